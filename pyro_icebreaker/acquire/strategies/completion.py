"""The cells that would complete each row for a formula, and their price."""

from collections.abc import Hashable

import numpy as np

from pyro_icebreaker.acquire.strategies.strategy import Situation
from pyro_icebreaker.effects.cohort import Cohort
from pyro_icebreaker.tables.prices import ROUNDING


class Completion:
    """What to order for a row that is drawn.

    A question whose condition is not known yet waits for a later round, and the condition's
    columns are ordered first. A derived column is measured, or its inputs are if that is cheaper.
    A cheap covariate that cannot be had is left to imputation.

    Attributes:
        cells: Boolean [row, column]: those to order.
        possible: Boolean [row]: nothing stands in the way of completing it.
        prices: [row]: the price of its `cells`.
        units: [row]: rows with one number are drawn together, as they are matched or
            share a costly value.
    """

    def __init__(self, situation: Situation, cohort: Cohort) -> None:
        self._situation, self._cohort = situation, cohort
        self._names = list(situation.table.columns)
        self.cells = np.zeros(situation.buyable.shape, dtype=bool)
        self.possible = np.ones(len(cohort), dtype=bool)
        self.units = cohort.strata if cohort.is_matched else np.arange(len(cohort))
        # Inputs come first, so that what follows from them is not paid for.
        ruled = [name for name in cohort.schema.rule_order() if name in cohort.values]
        for name in dict.fromkeys([*ruled, *cohort.values]):
            if name in cohort.columns:
                before = self.possible.copy()
                self._need(name, ~cohort.complete & ~cohort.skipped)
                if name not in (*cohort.costly, *cohort.formula.outcome_columns):
                    self.possible = before
        if situation.capacity is not None:
            self.possible &= self.cells @ situation.prices.uses <= situation.capacity + ROUNDING
        self.cells &= self.possible[:, None]
        self._share_within_groups()
        self.prices = situation.prices.bundle_cost(situation.held, self.cells)

    @property
    def usual_prices(self) -> np.ndarray:
        """[row]: each unit's price spread over its rows. A row with nothing to order has the
        typical price, which is about what it cost."""
        sizes = np.bincount(self.units)[self.units]
        prices = np.bincount(self.units, self.prices)[self.units] / sizes
        has_cells = np.bincount(self.units, self.cells.any(1))[self.units] > 0
        return np.where(has_cells, prices, np.median(prices[has_cells]) if has_cells.any() else 1)

    def _need(self, name: Hashable, rows: np.ndarray) -> None:
        situation, known, at = self._situation, self._cohort.known, self._names.index(name)
        column, inputs = self._cohort.schema[name], self._cohort.schema.inputs(name)
        rows = rows & np.isnan(known.values[:, at]) & ~known.skipped[:, at]
        if column.asked_if is not None:
            for spelling in column.expressions["asked_if"].columns:
                self._need(inputs[spelling], rows & ~known.asked[:, at])
        rows &= self._cohort.rules.orderable(known, situation.pending | self.cells)[:, at]
        if column.formula is not None:
            parts = [inputs[spelling] for spelling in column.expressions["formula"].columns]
            by_parts = rows & self._parts_are_better(at, np.isin(self._names, parts))
            for part in parts:
                self._need(part, by_parts)
            rows &= ~by_parts
        self.cells[:, at] |= rows & situation.buyable[:, at]
        self.possible &= ~rows | situation.buyable[:, at]

    def _parts_are_better(self, at: int, parts: np.ndarray) -> np.ndarray:
        situation = self._situation
        held = situation.held | self.cells | ~np.isnan(self._cohort.known.values)
        for_sale = (situation.buyable | held)[:, parts].all(1)
        price_of_parts = situation.prices.bundle_cost(held, parts)
        is_cheaper = price_of_parts < situation.prices.next_cost(held)[:, at]
        return ~situation.buyable[:, at] | (for_sale & is_cheaper)

    def _share_within_groups(self) -> None:
        """Of a column that is constant within groups, one cell in each group will do."""
        for at in np.flatnonzero(self.cells.any(0)):
            if (group := self._cohort.schema[self._names[at]].per) is not None:
                numbers = self._cohort.group_numbers(group)
                rows = np.flatnonzero(self.cells[:, at])
                self.cells[:, at] = False
                self.cells[rows[np.unique(numbers[rows], return_index=True)[1]], at] = True
                if numbers.max() < self.units.max():
                    self.units = numbers
