"""A table's rows as a regression takes them, with BELGAM's draws of what they lack."""

from __future__ import annotations

import copy
from collections.abc import Hashable, Iterable
from functools import cached_property

import numpy as np
import pandas as pd

from pyro_icebreaker.config import Config
from pyro_icebreaker.effects.draws import Draws
from pyro_icebreaker.effects.formulas.coding import Coding, Values
from pyro_icebreaker.effects.formulas.formula import Formula, Variable
from pyro_icebreaker.effects.limits.choice import fitted_tail
from pyro_icebreaker.effects.limits.tail import NODES
from pyro_icebreaker.effects.measurements import Measurements
from pyro_icebreaker.errors import IcebreakerError
from pyro_icebreaker.tables.cells import shown
from pyro_icebreaker.tables.schema import Column, Schema

_ROW_DRAWS = 400_000
_ROWS_PER_FEATURE = 20  # with fewer measured rows, a model can learn their values by heart
_FOLDS = 5
_TABLES_FOR_QUANTILES = 10


class Cohort(Measurements):
    """Measurements with a design, and a model of their gaps.

    Attributes:
        used: Boolean [row]: those that enter the regression, once a design has said so.
        weights: [row]: how many rows of the cohort each of them stands for, if it says that.
        table_weights: [row]: the same for all rows. They are 1, unless the table is a sample alone.
    """

    def __init__(
        self,
        table: pd.DataFrame,
        schema: Schema,
        formula: Formula,
        config: Config | None = None,
        seed: int = 0,
        *,
        not_for_sale: Iterable[Hashable] = (),
        is_sampled: bool = False,
        bought: np.ndarray | None = None,
    ) -> None:
        super().__init__(table, schema, formula, not_for_sale, is_sampled, bought)
        self.config, self.seed = config, seed
        self.used, self.table_weights = np.ones(len(table), dtype=bool), np.ones(len(table))
        self.weights: np.ndarray | None = None

    def subset(self, rows: np.ndarray) -> Cohort:
        if rows.all():
            return self
        settings = self.schema, self.formula, self.config, self.seed
        return Cohort(
            self.table[rows],
            *settings,
            not_for_sale=self.not_for_sale,
            is_sampled=self.is_sampled,
            bought=self.bought[rows],
        )

    def using(self, rows: np.ndarray, weights: np.ndarray | None = None) -> Cohort:
        other = self._without("coding", "plausible")
        other.used, other.weights = rows, weights
        return other

    def as_a_sample(self, weights: np.ndarray) -> Cohort:
        other = self.using(self.used, weights * self.used)
        other.table_weights = weights
        return other

    def ignoring(self, helpers: Iterable[Hashable]) -> Cohort:
        other = self._without("plausible", "_draws", "_folds")
        other.cheap = [name for name in self.cheap if name not in set(helpers)]
        return other

    def without_model(self) -> Cohort:
        """A copy to keep: it holds no fit and no draws."""
        return self._without("plausible", "_draws")

    @cached_property
    def coding(self) -> Coding:
        """The formula's coding, with the levels of the rows that enter the regression."""
        return Coding(self.formula, self.schema, self.values_at(self.used), self.population)

    def population(self, variable: Variable) -> tuple[Values, np.ndarray]:
        """Values of the variable's columns, and weights with which they stand for the cohort."""
        names = variable.expression.columns
        values, weights = {name: self.values[name] for name in names}, self.table_weights
        if set(names) & set(self.costly) and self.weights is not None:
            weights = self.weights
        elif set(names) & set(self.costly):
            drawn = self.draw(_TABLES_FOR_QUANTILES, np.ones(len(self), dtype=bool))
            values = {name: drawn[name].ravel() for name in names}
            weights = np.tile(weights, _TABLES_FOR_QUANTILES)
        kept = (weights > 0) & ~np.isnan(list(values.values())).any(0)
        values, weights = {name: column[kept] for name, column in values.items()}, weights[kept]
        limited = [name for name in names if name in self.limits]
        if variable.function == "scale":
            return values | {n: self._with_tail(n, values[n], weights) for n in limited}, weights
        for name in limited:  # Quantiles and knots need only the values' order.
            weights = self.limits[name].ordered(values[name], weights)
        return {n: column[weights > 0] for n, column in values.items()}, weights[weights > 0]

    @property
    def num_draws(self) -> int:
        """Draws per row for a mean or a spread."""
        return int(np.clip(_ROW_DRAWS // len(self), 30, 100))

    @property
    def warnings(self) -> list[str] | None:
        """Those of the fits behind the draws, or None if there was none."""
        return self._draws.warnings if "_draws" in vars(self) else None

    def draw(
        self,
        count: int,
        rows: np.ndarray,
        hidden: Iterable[Hashable] = (),
        per_draw: int | None = None,
    ) -> dict[str, np.ndarray]:
        """The formula's columns in `rows`, each [draw, row], with BELGAM's draws in their gaps.

        The draws are given the rest of the row, but for the `hidden` columns.
        """
        drawn = self._as_reported(self._draws.sample(self._drawn, count, rows, hidden, per_draw))
        return {
            name: np.where(np.isnan(known), drawn.get(name, np.full((count, 1), np.nan)), known)
            for name, known in self.values_at(rows).items()
        }

    def mended(self, values: Values, is_drawn: Values) -> dict[str, np.ndarray]:
        """`values` [draw, row], with other rows' measured values in place of draws that the
        formula cannot take, such as log(-0.1)."""
        values, rng = (
            {name: np.array(v) for name, v in values.items()},
            np.random.default_rng(self.seed),
        )
        for _ in range(20):
            if not (wrong := ~self.coding.rows(values).finite).any():
                return values
            for name, column in values.items():
                at, known = wrong & is_drawn[name], self.values[name][~np.isnan(self.values[name])]
                column[at] = rng.choice(known, at.sum())
        raise IcebreakerError(
            f"For some rows, no likely value of the gaps gives {shown(self.formula.text)} a value."
        )

    @cached_property
    def plausible(self) -> tuple[Values, np.ndarray]:
        """What every row may hold given its cheap columns alone, and whether it would then be
        in the regression. Both are [draw, row].

        Nothing here may depend on a row's own costly values. So a measured row is treated like
        any other, and its group, whose effect would echo those values, is left out. Draws stay
        within the measured range: one far draw could outweigh the whole cohort's influence.
        """
        draws, folds = self._draws.without_groups(), self._folds
        for at in np.flatnonzero(self._filled_in.any(0)):
            draws = draws.blind_to(self._filled_in[:, at], [self.schema.modelled[at]])
        hidden = [name for name in draws.schema if name not in self.cheap]
        is_drawn = {
            name: np.isnan(self._at_the_start(name) if name in self.cheap else known)
            | (name in self.costly)
            for name, known in self.values.items()
        }
        names = [name for name in self._drawn if is_drawn[name].any()]
        drawn = {name: np.empty((self.num_draws, len(self))) for name in names}
        for fold in np.unique(folds) if names else ():
            rows = folds == fold
            fitted = draws.blind_to(rows, hidden) if folds.any() else draws
            for name, some in fitted.stratified(names, self.num_draws, rows, hidden).items():
                drawn[name][:, rows] = some
        values = {}
        for name, known in self.values.items():
            within = np.clip(drawn.get(name, known), np.nanmin(known), np.nanmax(known))
            within = self._as_reported({name: within})[name]
            cells = np.where(is_drawn[name], within, known)
            values[name] = np.broadcast_to(cells, (self.num_draws, len(self)))
        inside = np.all(~np.isnan(list(values.values())), axis=0)
        is_drawn = {name: at | ~inside for name, at in is_drawn.items()}
        return self.mended(values, is_drawn), inside

    @property
    def is_cross_fitted(self) -> bool:
        """Whether each row's draws come from a fit that did not see its costly values."""
        return bool(self._folds.any())

    def _without(self, *cached: str) -> Cohort:
        other = copy.copy(self)
        for name in cached:
            vars(other).pop(name, None)
        return other

    def _with_tail(self, name: str, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """[node, row]: the column with its limits spread over their intervals."""
        sides, ones = self.limits[name].sides(values), np.ones((len(values), 1))
        tail = fitted_tail(self.schema[name], self.formula, values, sides, ones, weights)
        spread, at = np.tile(values, (NODES, 1)), sides != 0
        spread[:, at] = tail.nodes(values[at], sides[at], ones[at])
        return spread

    def _as_reported(self, drawn: Values) -> dict[str, np.ndarray]:
        limits = self.limits
        return {n: limits[n].as_reported(v) if n in limits else v for n, v in drawn.items()}

    @property
    def _drawn(self) -> list[str]:
        """The formula's columns that BELGAM holds as they are."""
        apart = [*self.labels, *(self._hazard or ())[:1]]
        return [name for name in self.values if name not in apart]

    @cached_property
    def _folds(self) -> np.ndarray:
        """[row]: all 0 if one fit will do."""
        if self.features(self.cheap).shape[1] * _ROWS_PER_FEATURE <= self.measured.sum():
            return np.zeros(len(self), dtype=int)
        units = self.clusters[1] if self.clusters else np.arange(len(self))
        return np.random.default_rng(self.seed).permutation(units.max() + 1)[units] % _FOLDS

    @cached_property
    def _draws(self) -> Draws:
        groups = [name for name in self.schema.groups if name not in self.labels or self._ruled]
        kept = {*self.cheap, *self._drawn, *groups, *self._ruled}
        columns = {name: column for name, column in self.schema.items() if name in kept}
        if not self.is_matched:  # Centres may differ. A set is too small to show that.
            columns |= {name: Column(name, "group") for name in self.labels if name not in kept}
        table = self.table[list(columns)]
        if self._hazard is not None:
            name, hazard = self._hazard
            table = table.assign(**{name: hazard})
            columns[name] = Column(name, "real", declared=True)
        return Draws(table, Schema(columns), self.config, self.seed)
