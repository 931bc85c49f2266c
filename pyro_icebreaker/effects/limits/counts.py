"""How a count lies beyond its limits: a censored negative binomial regression."""

import numpy as np
from scipy import optimize, stats

from pyro_icebreaker.effects.limits.tail import NODES, NUDGE, SLOPE_PRIOR

_STEP = 1e-3
# A normal prior on the log shape, as a mean and a precision in rows. A Poisson's is infinite.
_LOG_SHAPE, _SHAPE_PRIOR = 2.0, 0.25


class CountTail:
    """log(mean) = features @ slopes, and variance = mean + mean^2 / shape. "<5" is 4 or fewer.

    It has `Tail`'s attributes and methods. Its parameters are the slopes and log(shape).
    """

    nudges = NUDGE * np.eye(2)
    description = "a censored negative binomial regression"

    def __init__(
        self, values: np.ndarray, sides: np.ndarray, features: np.ndarray, weights: np.ndarray
    ) -> None:
        self._counts, self._sides, self._features = np.round(values), sides, features
        shares, size = weights / weights.mean(), features.shape[1]
        priors, usual = np.append(np.full(size, SLOPE_PRIOR), _SHAPE_PRIOR), np.eye(size + 1)[-1]
        usual = usual * _LOG_SHAPE

        def slope(parameters: np.ndarray) -> np.ndarray:
            return priors * (parameters - usual) - shares @ self._scores(parameters)

        def loss(parameters: np.ndarray) -> float:
            return priors @ (parameters - usual) ** 2 / 2 - shares @ self._log_likelihood(
                parameters
            )

        start = usual + np.eye(size + 1)[0] * np.log(values.mean() + 0.5)
        self.parameters = optimize.minimize(loss, start, jac=slope, method="BFGS").x
        curvature = optimize.approx_fprime(self.parameters, slope, _STEP)
        self.influence = self._scores(self.parameters) @ np.linalg.pinv(curvature) / weights.mean()

    def normal_scale(self, values: np.ndarray, sides: np.ndarray) -> np.ndarray:
        return np.sqrt(values + 0.5 * (1 + sides))

    def nodes(
        self,
        limits: np.ndarray,
        sides: np.ndarray,
        features: np.ndarray,
        nudge: np.ndarray | None = None,
    ) -> np.ndarray:
        """[node, row]: the means of equally likely slices beyond each row's limit."""
        mean, shape, chance = self._law(features, self.parameters, nudge)
        last_below = np.round(limits) - (sides < 0)
        cut = np.clip(stats.nbinom.cdf(last_below, shape, chance), 1e-9, 1 - 1e-9)
        edges = np.linspace(np.where(sides < 0, 0, cut), np.where(sides < 0, cut, 1), NODES + 1)
        counts = stats.nbinom.ppf(edges.clip(0, 1 - 1e-15), shape, chance).clip(0)
        # The integral of the quantile function, as E[X; X < k] = mean P(X' < k - 1) for shape + 1.
        below = mean * stats.nbinom.cdf(counts - 2, shape + 1, chance)
        integrals = below + counts * (edges - stats.nbinom.cdf(counts - 1, shape, chance))
        means = np.diff(integrals, axis=0) / np.diff(edges, axis=0)
        return np.where(sides < 0, means.clip(0, last_below), means.clip(last_below + 1))

    def _log_likelihood(
        self, parameters: np.ndarray, nudge: np.ndarray | None = None
    ) -> np.ndarray:
        law, counts = self._law(self._features, parameters, nudge)[1:], self._counts
        beyond = np.where(
            self._sides < 0, stats.nbinom.cdf(counts - 1, *law), stats.nbinom.sf(counts, *law)
        )
        exact = stats.nbinom.logpmf(counts, *law)
        return np.where(self._sides == 0, exact, np.log(np.maximum(beyond, 1e-300)))

    def _scores(self, parameters: np.ndarray) -> np.ndarray:
        by_mean, by_shape = (
            (self._log_likelihood(parameters, step) - self._log_likelihood(parameters, -step))
            / (2 * _STEP)
            for step in _STEP * np.eye(2)
        )
        return np.column_stack([self._features * by_mean[:, None], by_shape])

    @staticmethod
    def _law(
        features: np.ndarray, parameters: np.ndarray, nudge: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The mean [row], and scipy's two parameters."""
        shift, wider = np.zeros(2) if nudge is None else nudge
        mean = np.exp(np.clip(features @ parameters[:-1] + shift, -30, 30))
        shape = np.exp(np.clip(parameters[-1] + wider, -10, 15))
        return mean, shape, shape / (shape + mean)
