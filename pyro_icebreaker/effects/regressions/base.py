"""What the families share: Newton's method, influence and leverage."""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import logsumexp

from pyro_icebreaker.effects.rows import Rows
from pyro_icebreaker.errors import IcebreakerError
from pyro_icebreaker.tables.cells import shown

_MAX_STEPS = 30  # Newton's method settles in about ten; under separation it never does
_SETTLED = 1e-6  # the last step's largest change of a linear predictor
_LARGEST_EXPONENT = 200.0


class NoFiniteEstimate(IcebreakerError):
    """The likelihood has no maximum."""


class Regression(ABC):
    """A family at given coefficients, on weighted rows. `fit` finds the best coefficients."""

    title: ClassVar[str]
    ratio: ClassVar[str | None]  # what exp(coefficient) is called
    mean: ClassVar[str] = ""  # what the intercept alone estimates

    def __init__(self, rows: Rows, weights: np.ndarray, coefficients: np.ndarray) -> None:
        self.rows, self.weights, self.coefficients = rows, weights, coefficients

    @classmethod
    def fit(
        cls, rows: Rows, weights: np.ndarray | None = None, start: np.ndarray | None = None
    ) -> Self:
        weights = np.ones(len(rows.y)) if weights is None else weights
        model = cls(rows, weights, cls._start(rows, weights) if start is None else start)
        step = model.coefficients
        for _ in range(_MAX_STEPS):
            try:
                step = model.inverse_information @ (weights @ model.scores(rows))
            except np.linalg.LinAlgError:
                break
            if np.abs(rows.x @ step).max() < _SETTLED:
                return cls(rows, weights, model.coefficients + step)
            model = model._climbed(step)
        culprit = rows.names[int(np.argmax(np.abs(step) * rows.x.std(0)))]
        raise NoFiniteEstimate(
            f"The effect of {shown(culprit)} has no finite estimate: among the measured rows it "
            "separates the outcome perfectly, alone or with other terms. Measure more rows, merge "
            "rare levels, or leave the term out."
        )

    def _climbed(self, step: np.ndarray) -> Self:
        for halvings in range(30):
            moved = type(self)(self.rows, self.weights, self.coefficients + step / 2**halvings)
            if moved.objective >= self.objective - 1e-10 * abs(self.objective):
                break
        return moved

    @classmethod
    def _start(cls, rows: Rows, weights: np.ndarray) -> np.ndarray:
        return np.zeros(len(rows.names))

    @cached_property
    def noise(self) -> float:
        """The scale that `information` and `scores` leave out. Only a linear model has one."""
        return 1.0

    def predictor(self, rows: Rows) -> np.ndarray:
        return rows.x @ self.coefficients + rows.offset

    @abstractmethod
    def residuals(self, rows: Rows) -> np.ndarray:
        """Observed less expected outcome, [..., row]."""

    @abstractmethod
    def curvatures(self, rows: Rows) -> np.ndarray:
        """Minus the log-likelihood's second derivative in the linear predictor, [..., row]."""

    @abstractmethod
    def log_likelihood(self, rows: Rows) -> np.ndarray:
        """[..., row], up to what does not depend on `rows.x`."""

    def log_likelihood_in_place(
        self, rows: Rows, at: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """The same, were `rows` to replace those of the fit's own that the Boolean `at` marks."""
        return self.log_likelihood(rows)

    @staticmethod
    def inverse_link(predictor: Any) -> Any:
        return predictor

    def draw(self, rows: Rows, rng: np.random.Generator) -> np.ndarray:
        """New outcomes for these rows."""
        raise NotImplementedError

    def pooled_predictor(self, predictors: np.ndarray, chances: np.ndarray) -> np.ndarray:
        """The one predictor [...] that gives the same expected outcome as `predictors` [node, ...]
        do with `chances` [node]. Under a log link, that is log(sum(chance * exp(predictor)))."""
        return logsumexp(predictors.T, b=chances, axis=-1).T

    def scores(self, rows: Rows) -> np.ndarray:
        """U = x (y - mean), [..., row, coefficient]. The fit solves sum(w U) = 0."""
        return rows.x * self.residuals(rows)[..., None]

    def influence(self, rows: Rows) -> np.ndarray:
        """How far each row moves the coefficients: U / information, [..., row, coefficient]."""
        return self.scores(rows) @ self.inverse_information

    @cached_property
    def objective(self) -> float:
        return float(self.weights @ self.log_likelihood(self.rows))

    @cached_property
    def information(self) -> np.ndarray:
        return (self.rows.x.T * (self.weights * self.curvatures(self.rows))) @ self.rows.x

    @cached_property
    def inverse_information(self) -> np.ndarray:
        diagonal = np.diag(self.information)
        if not (diagonal > 0).all():
            raise np.linalg.LinAlgError
        units = np.sqrt(np.outer(diagonal, diagonal))
        return np.linalg.inv(self.information / units) / units

    def leverages(self) -> np.ndarray:
        """The share of its own fitted value that each row decides, [row]."""
        reach = ((self._centred_x @ self.inverse_information) * self._centred_x).sum(-1)
        return self.weights * self.curvatures(self.rows) * reach

    def reach(self) -> np.ndarray:
        """[row, coefficient]: each row's influence, were its residual of the usual size."""
        mass = np.maximum(self.weights * self.curvatures(self.rows), 0)
        return np.sqrt(mass)[:, None] * (self._centred_x @ self.inverse_information)

    @property
    def _centred_x(self) -> np.ndarray:
        return self.rows.x


def bounded_exp(values: np.ndarray) -> np.ndarray:
    return np.exp(np.clip(values, -_LARGEST_EXPONENT, _LARGEST_EXPONENT))


def sums_by(codes: np.ndarray, amounts: np.ndarray, count: int = 0) -> np.ndarray:
    """[code, column]: the sums of `amounts` [row, column] over the rows of each of `codes`."""
    count = max(count, codes.max(initial=-1) + 1)
    sums = [np.bincount(codes, column, count) for column in amounts.T]
    return np.reshape(sums, (amounts.shape[1], count)).T


def centred_within(strata: np.ndarray, x: np.ndarray, mass: np.ndarray) -> np.ndarray:
    """`x` [row, coefficient] less its mean in the row's stratum, weighted by `mass` [row]."""
    codes = np.unique(strata, return_inverse=True)[1]
    totals = np.maximum(np.bincount(codes, mass), 1e-300)[:, None]
    return x - (sums_by(codes, x * mass[:, None]) / totals)[codes]
