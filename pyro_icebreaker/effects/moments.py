"""Weighted summaries that are the usual ones when all weights are equal."""

from typing import Any

import numpy as np


def mean_and_sd(numbers: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    if len(numbers) < 2:
        return (float(numbers[0]) if len(numbers) else np.nan), np.nan
    mean = np.average(numbers, weights=weights)
    variance = np.average((numbers - mean) ** 2, weights=weights)
    return float(mean), float(np.sqrt(variance * len(numbers) / (len(numbers) - 1)))


def quantiles(numbers: np.ndarray, weights: np.ndarray, shares: Any) -> np.ndarray:
    """Interpolated between the values, each of which stands at the middle of its weight."""
    order = np.argsort(numbers)
    middles = weights[order].cumsum() - weights[order] / 2
    wanted = middles[0] + np.asarray(shares) * (middles[-1] - middles[0])
    return np.interp(wanted, middles, numbers[order])
