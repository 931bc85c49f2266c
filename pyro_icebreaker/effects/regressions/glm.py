"""Linear, logistic and Poisson regression."""

from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.special import expit, log_expit

from pyro_icebreaker.effects.regressions.base import Regression, bounded_exp
from pyro_icebreaker.effects.rows import Rows


class Linear(Regression):
    title, ratio, mean = "linear regression", None, "mean"

    @classmethod
    def fit(
        cls, rows: Rows, weights: np.ndarray | None = None, start: np.ndarray | None = None
    ) -> Self:
        weights = np.ones(len(rows.y)) if weights is None else weights
        return cls(rows, weights, _least_squares(rows.x, rows.y - rows.offset, weights))

    @cached_property
    def noise(self) -> float:
        return float(np.sqrt(np.average(self.residuals(self.rows) ** 2, weights=self.weights)))

    def residuals(self, rows: Rows) -> np.ndarray:
        return rows.y - self.predictor(rows)

    def curvatures(self, rows: Rows) -> np.ndarray:
        return np.ones(rows.y.shape)

    def log_likelihood(self, rows: Rows) -> np.ndarray:
        return -0.5 * (self.residuals(rows) / self.noise) ** 2

    def pooled_predictor(self, predictors: np.ndarray, chances: np.ndarray) -> np.ndarray:
        return np.tensordot(chances, predictors, 1)

    def draw(self, rows: Rows, rng: np.random.Generator) -> np.ndarray:
        return rng.normal(self.predictor(rows), self.noise)


class Logistic(Regression):
    title, ratio, mean = "logistic regression", "odds ratio", "prevalence"
    inverse_link = staticmethod(expit)

    def residuals(self, rows: Rows) -> np.ndarray:
        return rows.y - expit(self.predictor(rows))

    def curvatures(self, rows: Rows) -> np.ndarray:
        chance = expit(self.predictor(rows))
        return chance * (1 - chance)

    def log_likelihood(self, rows: Rows) -> np.ndarray:
        predictor = self.predictor(rows)
        return rows.y * predictor - np.logaddexp(0, predictor)

    def pooled_predictor(self, predictors: np.ndarray, chances: np.ndarray) -> np.ndarray:
        log_mean = super().pooled_predictor
        return log_mean(log_expit(predictors), chances) - log_mean(log_expit(-predictors), chances)

    def draw(self, rows: Rows, rng: np.random.Generator) -> np.ndarray:
        return rng.binomial(1, expit(self.predictor(rows))).astype(float)


class Poisson(Regression):
    """Poisson's estimating equation. Draws allow for more spread, by the negative binomial."""

    title, ratio, mean = "Poisson regression", "rate ratio", "rate"

    @staticmethod
    def inverse_link(predictor: Any) -> Any:
        return np.exp(predictor)

    @classmethod
    def _start(cls, rows: Rows, weights: np.ndarray) -> np.ndarray:
        smoothed = (rows.y + rows.y.mean()) / 2
        return _least_squares(rows.x, np.log(smoothed) - rows.offset, weights * smoothed)

    @cached_property
    def objective(self) -> float:
        predictor = self.predictor(self.rows)
        return float(self.weights @ (self.rows.y * predictor - bounded_exp(predictor)))

    @cached_property
    def shape(self) -> float:
        """k in variance = mean + mean^2 / k, by the method of moments."""
        means = self.curvatures(self.rows)
        excess = self.weights @ ((self.rows.y - means) ** 2 - means) / (self.weights @ means**2)
        return 1 / max(float(excess), 1e-6)

    def residuals(self, rows: Rows) -> np.ndarray:
        return rows.y - self.curvatures(rows)

    def curvatures(self, rows: Rows) -> np.ndarray:
        return bounded_exp(self.predictor(rows))

    def log_likelihood(self, rows: Rows) -> np.ndarray:
        predictor = self.predictor(rows)
        return rows.y * predictor - (rows.y + self.shape) * np.log1p(
            bounded_exp(predictor) / self.shape
        )

    def draw(self, rows: Rows, rng: np.random.Generator) -> np.ndarray:
        means = np.minimum(self.curvatures(rows), 1e12)
        return rng.poisson(rng.gamma(self.shape, means / self.shape)).astype(float)


def _least_squares(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    root, units = np.sqrt(weights), np.maximum(np.abs(x).max(0), 1e-300)
    return np.linalg.lstsq(x / units * root[:, None], y * root)[0] / units
