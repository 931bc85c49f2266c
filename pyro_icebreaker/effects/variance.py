"""Coefficients with their covariance, and robust variances from each row's influence."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from pyro_icebreaker.effects.regressions.base import sums_by
from pyro_icebreaker.errors import IcebreakerError

FEWEST_GROUPS = 5


@dataclass(frozen=True)
class Sandwich:
    """A covariance that is a sum over independent units, such as rows or groups.

    Attributes:
        parts: [part, unit, coefficient]. Their outer products add up to the covariance.
        most: The degrees of freedom if all units count alike.
        reach: [row, coefficient]: as `Regression.reach`, if there is a regression.
    """

    parts: np.ndarray
    most: int
    reach: np.ndarray | None = None

    @classmethod
    def of(
        cls,
        influence: np.ndarray,
        clusters: np.ndarray | None = None,
        reach: np.ndarray | None = None,
    ) -> Sandwich:
        """For a sum of `influence` [row, coefficient].

        The rows of one of `clusters` [row] are summed first, with the usual factor for few.
        """
        rows, size = influence.shape
        if clusters is None:
            return cls(influence[None], rows - size, reach)
        sums = sums_by(np.unique(clusters, return_inverse=True)[1], influence)
        if len(sums) < FEWEST_GROUPS:
            raise IcebreakerError(
                f"Errors that respect groups need at least {FEWEST_GROUPS} groups, and there are "
                f"{len(sums)}. Declare that column categorical and add it to the formula."
            )
        factor = len(sums) / (len(sums) - 1) * (rows - 1) / (rows - size)
        return cls(np.sqrt(factor) * sums[None], len(sums) - 1, reach)

    @property
    def covariance(self) -> np.ndarray:
        return np.tensordot(self.parts, self.parts, ([0, 1], [0, 1]))

    def degrees(self, contrasts: np.ndarray | None = None) -> np.ndarray:
        """Satterthwaite's 2 V^2 / var(V), for each coefficient or each of `contrasts`.

        It is small when a few units decide the variance. Nor is it more than the rows behind the
        contrast give, and a lone row gives NaN. Residuals cannot show that, as its own is 0.
        """
        along = np.eye(self.parts.shape[-1]) if contrasts is None else contrasts.T
        shares = _shares(((self.parts @ along) ** 2).sum(0))
        degrees = np.clip(2 / np.maximum(len(shares) * shares.var(0), 1e-300), 1, self.most)
        if self.reach is None:
            return degrees
        rows = 1 / np.maximum((_shares((self.reach @ along) ** 2) ** 2).sum(0), 1e-300)
        return np.where(rows < 1.5, np.nan, np.clip(rows - 1, 1, degrees))


def _shares(amounts: np.ndarray) -> np.ndarray:
    return amounts / np.maximum(amounts.sum(0), 1e-300)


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
        sandwich: What the covariance was made from, if it is a robust one.
    """

    coefficients: np.ndarray
    covariance: np.ndarray
    degrees: np.ndarray
    plain_variance: np.ndarray
    excess_variance: np.ndarray
    removable_variance: np.ndarray
    sandwich: Sandwich | None = None

    @classmethod
    def classical(cls, coefficients: np.ndarray, covariance: np.ndarray, degrees: float) -> Fitted:
        variances = np.diag(covariance)
        each, none = np.full(len(variances), degrees), 0 * variances
        return cls(coefficients, covariance, each, variances, none, none)

    @classmethod
    def robust(cls, coefficients: np.ndarray, sandwich: Sandwich) -> Fitted:
        plain = cls.classical(coefficients, sandwich.covariance, np.nan)
        return replace(plain, degrees=sandwich.degrees(), sandwich=sandwich)

    def degrees_of(self, contrasts: np.ndarray) -> np.ndarray:
        """[contrast], for `contrasts` [contrast, coefficient].

        They are the sandwich's, changed as the coefficients' own were, by imputation for one.
        """
        parts = contrasts**2 * np.diag(self.covariance)

        def harmonic_mean(degrees: np.ndarray) -> np.ndarray:
            with np.errstate(divide="ignore", invalid="ignore"):
                return parts.sum(-1) / np.where(parts > 0, parts / degrees, 0).sum(-1)

        degrees = harmonic_mean(self.degrees)
        if self.sandwich is not None:
            degrees *= self.sandwich.degrees(contrasts) / harmonic_mean(self.sandwich.degrees())
        return np.where(parts.any(-1), np.maximum(degrees, 1), np.inf)


def rubin(fits: list[Fitted], num_independent: int) -> Fitted:
    """Rubin's rules over the completed tables' `fits`, with Barnard and Rubin's degrees.

    Neighbouring tables are alike, so the noise of their mean is judged from the means of
    `num_independent` runs of them.
    """
    if len(fits) == 1:
        return fits[0]
    arrays = [name for name in vars(fits[0]) if name != "sandwich"]
    within = Fitted(**{name: np.mean([vars(fit)[name] for fit in fits], axis=0) for name in arrays})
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
        fits[0].sandwich,
    )
