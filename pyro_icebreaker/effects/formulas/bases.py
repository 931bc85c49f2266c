"""How one variable's numbers become columns of the design matrix."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.interpolate import BSpline

from pyro_icebreaker.effects.moments import mean_and_sd, quantiles


@dataclass(frozen=True)
class Number:
    """The variable itself, or in standard deviations from its mean."""

    mean: float = 0.0
    sd: float = 1.0

    @classmethod
    def scaled(cls, numbers: np.ndarray, weights: np.ndarray) -> Number:
        mean, sd = mean_and_sd(numbers, weights)
        return cls(mean, sd) if sd > 0 else cls()

    def columns(self, numbers: np.ndarray) -> np.ndarray:
        """[..., column]."""
        return ((numbers - self.mean) / self.sd)[..., None]


@dataclass(frozen=True)
class Levels:
    """A column for each of the `numbers`, of which the first is the reference."""

    numbers: np.ndarray
    labels: list[Any]

    def positions(self, numbers: np.ndarray) -> np.ndarray:
        """A level that no measured row has counts as the reference."""
        return (numbers[..., None] == self.numbers).argmax(-1)

    def columns(self, numbers: np.ndarray) -> np.ndarray:
        columns = np.eye(len(self.labels))[self.positions(numbers)]
        columns[np.isnan(numbers)] = np.nan
        return columns


@dataclass(frozen=True)
class Quantiles(Levels):
    """Groups of equal size, each with its upper cut point included. `numbers` are their medians."""

    cuts: np.ndarray

    @classmethod
    def of(cls, numbers: np.ndarray, weights: np.ndarray, count: int) -> Quantiles:
        """Equal values stay together, as results under a limit do, so groups may merge."""
        cuts = quantiles(numbers, weights, np.arange(1, count) / count)
        below_the_top = numbers[numbers < numbers.max()].max()
        cuts = np.unique(np.where(cuts < numbers.max(), cuts, below_the_top))
        cuts = cuts[np.unique(np.searchsorted(cuts, numbers))[:-1]]  # no group stays empty
        members = np.searchsorted(cuts, numbers) == np.arange(len(cuts) + 1)[:, None]
        medians = np.array([quantiles(numbers[at], weights[at], 0.5) for at in members])
        return cls(medians, [f"Q{group + 1}" for group in range(len(members))], cuts)

    def positions(self, numbers: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.cuts, numbers)


@dataclass(frozen=True)
class Spline:
    """A natural cubic spline, in the basis of R's ``ns``. It goes straight on beyond its ends."""

    knots: np.ndarray

    @classmethod
    def of(cls, numbers: np.ndarray, weights: np.ndarray, degrees: int) -> Spline:
        """Knots at quantiles. If many values lie on an end, they are those of the others."""
        shares, ends = np.arange(1, degrees) / degrees, [numbers.min(), numbers.max()]
        inner = quantiles(numbers, weights, shares)
        inside = ~np.isin(numbers, ends)
        if np.isin(inner, ends).any():
            inner = quantiles(numbers[inside], weights[inside], shares)
        return cls(np.unique([*ends, *inner]))

    def columns(self, numbers: np.ndarray) -> np.ndarray:
        ends = self.knots[[0, -1]]
        knots = np.pad(self.knots, 3, "edge")
        cubics = np.eye(len(knots) - 4)[:, 1:]  # the first would stand for the intercept
        bending = BSpline(knots, cubics, 3)(ends, nu=2)
        natural = BSpline(knots, cubics @ np.linalg.qr(bending.T, "complete")[0][:, 2:], 3)
        within = np.clip(numbers, *ends)
        return natural(within) + natural(within, nu=1) * (numbers - within)[..., None]


Basis = Number | Levels | Spline
