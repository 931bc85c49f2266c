"""Coefficients with their covariance, and robust variances from each row's influence."""

from dataclasses import dataclass

import numpy as np

from pyro_icebreaker.effects.regressions.base import sums_by
from pyro_icebreaker.errors import IcebreakerError

FEWEST_GROUPS = 5


@dataclass(frozen=True)
class Fitted:
    """An estimator's result.

    Attributes:
        coefficients: [coefficient].
        covariance: [coefficient, coefficient], about the population's values.
        degrees: [coefficient]: the degrees of freedom of each variance, for a t interval. NaN
            where there can be no interval.
        plain_variance: [coefficient]: that of the ordinary fit, were every row measured and
            independent of the others.
        excess_variance: [coefficient]: what the estimate has beyond the ordinary fit to all rows.
        removable_variance: [coefficient]: the part that measuring every row would remove.
    """

    coefficients: np.ndarray
    covariance: np.ndarray
    degrees: np.ndarray
    plain_variance: np.ndarray
    excess_variance: np.ndarray
    removable_variance: np.ndarray

    @classmethod
    def of_all_rows(
        cls, coefficients: np.ndarray, covariance: np.ndarray, degrees: np.ndarray
    ) -> "Fitted":
        variances = np.diag(covariance)
        return cls(coefficients, covariance, degrees, variances, 0 * variances, 0 * variances)

    def degrees_of(self, contrasts: np.ndarray) -> np.ndarray:
        """[contrast], for `contrasts` [contrast, coefficient]: the coefficients' harmonic mean, by
        their shares of the variance."""
        parts = contrasts**2 * np.diag(self.covariance)
        slowness = np.where(parts > 0, parts / self.degrees, 0).sum(-1)
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(slowness == 0, np.inf, parts.sum(-1) / slowness)


def sandwich(
    influence: np.ndarray, clusters: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The covariance of a sum of `influence` [row, coefficient], and its degrees of freedom.

    The rows of one of `clusters` [row] are summed first, with the usual factor for few clusters.
    """
    rows, size = influence.shape
    factor = 1.0
    if clusters is not None:
        codes = np.unique(clusters, return_inverse=True)[1]
        influence = sums_by(codes, influence)
        if len(influence) < FEWEST_GROUPS:
            raise IcebreakerError(
                f"Errors that respect groups need at least {FEWEST_GROUPS} groups, and there are "
                f"{len(influence)}. Declare that column categorical and add it to the formula."
            )
        factor = len(influence) / (len(influence) - 1) * (rows - 1) / (rows - size)
    most = rows - size if clusters is None else len(influence) - 1
    return factor * influence.T @ influence, degrees_of_freedom(influence**2, most)


def within_reach(degrees: np.ndarray, effective_rows: np.ndarray) -> np.ndarray:
    """No more degrees of freedom than the rows behind a coefficient give; NaN for a lone row."""
    return np.where(effective_rows < 1.5, np.nan, np.clip(effective_rows - 1, 1, degrees))


def degrees_of_freedom(parts: np.ndarray, most: int) -> np.ndarray:
    """Satterthwaite's 2 V^2 / var(V), for V = the sum of independent `parts` [row, coefficient].

    It is small when a few rows decide the variance, and the interval is then wider.
    """
    shares = parts / np.maximum(parts.sum(0), 1e-300)
    return np.clip(2 / np.maximum(len(parts) * shares.var(0), 1e-300), 1, most)


def rubin(fits: list[Fitted], num_independent: int) -> Fitted:
    """Rubin's rules over the completed tables' `fits`, with Barnard and Rubin's degrees.

    Neighbouring tables are alike, so the noise of their mean is judged from the means of
    `num_independent` runs of them.
    """
    if len(fits) == 1:
        return fits[0]
    within = Fitted(*(np.mean([vars(fit)[name] for fit in fits], axis=0) for name in vars(fits[0])))
    estimates = np.array([fit.coefficients for fit in fits])
    runs = estimates.reshape(num_independent, -1, estimates.shape[1]).mean(1)
    noise = np.atleast_2d(np.cov(runs.T)) / num_independent
    between = np.atleast_2d(np.cov(estimates.T, ddof=0)) + noise
    added = np.diag(between + noise)
    lost = added / (np.diag(within.covariance) + added)  # the share of information that is missing
    tables = np.diag(between) / np.maximum(np.diag(noise), 1e-300)
    observed = (within.degrees + 1) / (within.degrees + 3) * within.degrees * (1 - lost)
    degrees = 1 / (lost**2 / np.maximum(tables - 1, 1) + 1 / observed)
    return Fitted(
        within.coefficients,
        within.covariance + between + noise,
        np.maximum(degrees, 1),
        within.plain_variance,
        within.excess_variance + added,
        np.where(within.removable_variance > 0, within.removable_variance, added),
    )
