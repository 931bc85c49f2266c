"""Multiple imputation with the formula as the likelihood.

Plain draws know nothing of the formula, and so shrink its interactions and squares. Here BELGAM
draws the covariates with the outcome hidden, and the regression's own likelihood then chooses
among those draws: p(x | y, rest) is proportional to p(x | rest) p(y | x, rest). Choosing
alternates with drawing the coefficients.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import log_ndtr, ndtri_exp, softmax

from pyro_icebreaker.effects.checks import check_rows
from pyro_icebreaker.effects.cohort import Cohort
from pyro_icebreaker.effects.formulas.coding import DRAWN_OUTCOME, Values
from pyro_icebreaker.effects.limits.substitution import Substitution
from pyro_icebreaker.effects.regressions import regression_of
from pyro_icebreaker.effects.regressions.base import Regression
from pyro_icebreaker.effects.regressions.conditional import Conditional
from pyro_icebreaker.effects.regressions.glm import Linear
from pyro_icebreaker.effects.rows import Rows
from pyro_icebreaker.effects.selection import forward_selection

POOLS = 20  # each is one draw of BELGAM's weights
SWEEPS = 20  # in each pool
_WARM_UP = 40
_ROW_DRAWS = 1_000_000
_ROWS_PER_HELPER = 20


def can_draw_outcomes(cohort: Cohort) -> bool:
    """A row with no outcome tells of the effect only through helpers that predict the outcome.
    Its draw would ignore its group, its baseline and any limit, so those leave it out."""
    formula, has_limits = cohort.formula, set(cohort.formula.outcome_columns) & set(cohort.limits)
    return bool(cohort.helpers) and not (formula.has_baseline or cohort.clusters or has_limits)


class Imputer:
    """Completes the used rows of a cohort, in turn with drawing the outcome's coefficients.

    `weights` [used row] make those coefficients the cohort's, if the rows are a sample of it.

    Attributes:
        effective: The median number of draws that a row's choice was effectively made from.
    """

    def __init__(self, cohort: Cohort, weights: np.ndarray) -> None:
        used = cohort.used
        self._cohort, self._used, self._weights = cohort, used, weights
        self._rng = np.random.default_rng(cohort.seed)
        self._gaps, self._lacks_outcome = ~cohort.complete[used], ~cohort.has_outcome[used]
        self._values = cohort.values_at(used)
        self.effective = np.inf

    def tables(self, every: int) -> Iterator[Values]:
        """The completed values [used row], after every so many sweeps."""
        for number, pool in enumerate(self._pools()):
            if number == 0:
                self._start(pool)
            candidates = self._working_rows(pool, self._gaps)
            for sweep in range(1 - _WARM_UP if number == 0 else 1, SWEEPS + 1):
                self._sweep(pool, candidates)
                if sweep > 0 and sweep % every == 0:
                    drawn = {DRAWN_OUTCOME: self._model.rows.y} if self._lacks_outcome.any() else {}
                    yield {name: column.copy() for name, column in self._values.items()} | drawn

    def _pools(self) -> Iterator[Values]:
        """Draws [draw, row] of the incomplete rows' covariates, beside their measured outcomes."""
        cohort = self._cohort
        gaps = self._used & ~cohort.complete
        size = int(np.clip(_ROW_DRAWS // (POOLS * gaps.sum()), 40, 100))
        values = cohort.draw(POOLS * size, gaps, cohort.formula.outcome_columns, per_draw=size)
        is_drawn = {name: np.isnan(known) for name, known in cohort.values_at(gaps).items()}
        for first in range(0, POOLS * size, size):
            yield cohort.mended({n: v[first : first + size] for n, v in values.items()}, is_drawn)

    def _start(self, pool: Values) -> None:
        """From one draw. No row need be complete."""
        cohort, known = self._cohort, ~self._lacks_outcome
        for name, column in self._values.items():
            column[self._gaps] = pool[name][0]
        check_rows(cohort.coding.rows(self._values)[known], cohort.formula)
        self._limits = Substitution(cohort, self._values, self._weights)
        self._family, self._sides = regression_of(cohort.formula), np.zeros(len(known))
        self._limited = next(
            (n for n in self._limits.tails if n in cohort.formula.outcome_columns), None
        )
        if self._limited is not None:
            self._family = Linear
            self._sides = cohort.limits[self._limited].sides(self._values[self._limited])
        self._helpers = np.empty((len(known), 0))
        rows = self._working_rows(self._values, slice(None))
        self._ends = rows.y

        # Helpers that tell of the outcome join the likelihood, which would assume that none does.
        features, most = (
            cohort.features(cohort.helpers)[self._used],
            known.sum() // _ROWS_PER_HELPER,
        )
        if not cohort.has_small_strata:
            chosen, _ = forward_selection(
                self._family,
                rows[known],
                features[known],
                most,
                self._weights[known] / self._weights.mean(),
            )
            self._helpers = features[:, chosen]
        self._model = self._family.fit(rows.beside(self._helpers), self._weights)

    def _working_rows(self, values: Values, at: np.ndarray | slice) -> Rows:
        """An outcome with limits is taken on the scale on which it is normal."""
        rows = self._limits.expected(values, None).beside(self._helpers[at])
        if self._limited is None:
            return rows
        return replace(
            rows,
            y=self._limits.tails[self._limited].normal_scale(
                values[self._limited], self._sides[at]
            ),
        )

    def _sweep(self, pool: Values, candidates: Rows) -> None:
        model, rng = self._drawn_model(), self._rng
        chances = softmax(self._log_likelihood(model, candidates), axis=0)
        self.effective = float(np.median(1 / (chances**2).sum(0)))
        choice = (chances.cumsum(0)[:-1] < rng.random(chances.shape[1])).sum(0)
        moves = self._moving()
        picked, at = (choice[moves], np.flatnonzero(moves)), self._gaps.copy()
        at[at] = moves
        for name, column in self._values.items():
            column[at] = pool[name][picked]
        rows = model.rows.with_rows(at, candidates[picked])
        if self._lacks_outcome.any():
            rows.y[self._lacks_outcome] = model.draw(rows[self._lacks_outcome], rng)
        if (limited := self._sides != 0).any():
            rows.y[limited] = self._draw_beyond_limits(model, rows[limited], limited)
        self._model = self._family.fit(rows, self._weights, self._model.coefficients)

    def _drawn_model(self) -> Regression:
        """With coefficients from their large-sample posterior."""
        model, weights = self._model, self._weights
        covariance = model.inverse_information * model.noise**2
        if (weights != 1).any():
            influence = model.influence(model.rows) * weights[:, None]
            covariance = influence.T @ influence
        drawn = self._rng.multivariate_normal(model.coefficients, covariance, check_valid="ignore")
        return self._family(model.rows, weights, drawn)

    def _log_likelihood(self, model: Regression, candidates: Rows) -> np.ndarray:
        """[draw, incomplete row]."""
        found, sides = (
            model.log_likelihood_in_place(candidates, self._gaps, self._rng),
            self._sides[self._gaps],
        )
        if sides.any():
            beyond = log_ndtr(-sides * model.residuals(candidates) / model.noise)
            found = np.where(sides == 0, found, beyond)
        return np.where(self._lacks_outcome[self._gaps], 0.0, found)

    def _moving(self) -> np.ndarray:
        """Boolean [incomplete row]. A matched set's rows depend on each other, so one moves."""
        count = int(self._gaps.sum())
        if not (self._family is Conditional and self._cohort.is_matched):
            return np.ones(count, dtype=bool)
        sets = self._cohort.strata[self._used][self._gaps]
        return pd.Series(self._rng.random(count)).groupby(sets).rank().to_numpy() == 1

    def _draw_beyond_limits(self, model: Regression, rows: Rows, at: np.ndarray) -> np.ndarray:
        sides, means = self._sides[at], model.predictor(rows)
        log_mass = log_ndtr(sides * (means - self._ends[at]) / model.noise)
        return means - sides * model.noise * ndtri_exp(
            log_mass - self._rng.exponential(size=len(sides))
        )
