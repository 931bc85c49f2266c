"""The regression on one table without gaps. Every estimator ends in this."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pyro_icebreaker.effects.cohort import Cohort
from pyro_icebreaker.effects.formulas.coding import Values
from pyro_icebreaker.effects.limits.substitution import Substitution
from pyro_icebreaker.effects.regressions import regression_of
from pyro_icebreaker.effects.regressions.base import Regression
from pyro_icebreaker.effects.rows import Rows
from pyro_icebreaker.effects.tilt import Tilt

_MOST_ROUNDS = 100


@dataclass(frozen=True)
class Solution:
    """A fit to `values` [row], with `weights` [row].

    Attributes:
        influence: [row, coefficient]: how far each row moves it, per unit of its weight.
    """

    values: Values
    weights: np.ndarray
    tilt: Tilt
    limits: Substitution
    model: Regression
    influence: np.ndarray

    def rows_of(self, values: Values) -> Rows:
        return self.limits.expected(values, self.model)

    def influence_of(self, values: Values) -> np.ndarray:
        """[..., row, coefficient]: that of other rows, apart from what they say of any tail."""
        return self.tilt.influence(self.model, self.rows_of(values))


def solve(
    cohort: Cohort,
    values: Values,
    weights: np.ndarray,
    tilt: Tilt | None = None,
    start: np.ndarray | None = None,
) -> Solution:
    family, limits = regression_of(cohort.formula), Substitution(cohort, values, weights)
    tilt = tilt or Tilt()
    if not limits.tails:
        rows = cohort.coding.rows(values)
        model = tilt.fit(family, rows, weights, start)
        return Solution(values, weights, tilt, limits, model, tilt.influence(model, rows))
    grid = limits.grid(values)
    model = tilt.fit(family, grid.expected(), weights, start)
    for _ in range(_MOST_ROUNDS):  # the offsets follow the coefficients
        before, model = model, tilt.fit(family, grid.expected(model), weights, model.coefficients)
        if np.abs(model.rows.x @ (model.coefficients - before.coefficients)).max() < 1e-8:
            break
    influence = limits.influence(model, lambda rows: tilt.influence(model, rows))
    return Solution(values, weights, tilt, limits, model, influence)
