"""The ledger at one moment, in memory."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pyro_icebreaker.study.ledger.records import Ledger
from pyro_icebreaker.study.outline import Outline
from pyro_icebreaker.tables.cells import as_number, is_missing, plain
from pyro_icebreaker.tables.prices import ROUNDING, money
from pyro_icebreaker.tables.rules import Known, Rules
from pyro_icebreaker.tables.rules.learning import learn_rules
from pyro_icebreaker.tables.schema import Schema
from pyro_icebreaker.tables.validate import are_missing_codes

# The lab did the work, whether or not it came off. Other closed orders give their money back.
PAID = ("ok", "failed")
NEVER_AGAIN = ("refused", "not_applicable")


class Snapshot(Outline):
    """All that a study holds but its cached fit.

    A change to a few cells need not read it all: `rows` narrows the orders, and `columns` the
    values. The totals and masks of such a snapshot are true of that part only.
    """

    def __init__(
        self, ledger: Ledger, *, rows: list[int] | None = None, columns: list[int] | None = None
    ) -> None:
        super().__init__(ledger)
        self.rounds = ledger.rounds()
        self.orders = ledger.orders(rows)
        self.results = ledger.results(columns)
        self.given = ledger.given(columns)
        self.waves = ledger.waves() if rows is None else {}
        self.figures = ledger.figures()

    @cached_property
    def open_orders(self) -> pd.DataFrame:
        return self.orders[self.orders["status"] == "open"]

    @cached_property
    def live_orders(self) -> pd.DataFrame:
        """The orders that are paid for or open."""
        return self.orders[self.orders["status"].isin(("open", *PAID))]

    @property
    def spent(self) -> float:
        return money(self.orders.loc[self.orders["status"].isin(PAID), "price"])

    @property
    def committed(self) -> float:
        """Money spent or on order."""
        return money(self.live_orders["price"])

    @property
    def money_left(self) -> float:
        budget = self.settings["budget"]
        return math.inf if budget is None else max(0.0, money([budget, -self.committed]))

    def cells(self, *statuses: str) -> np.ndarray:
        """Boolean [row, column]: the cells whose current result has one of these statuses."""
        results = self.results
        return self.mask(results[results["current"] & results["status"].isin(statuses)])

    @cached_property
    def as_given(self) -> np.ndarray:
        """Boolean [row, column]: the cells whose value from a sheet no result has replaced."""
        mask = np.zeros(self.shape, dtype=bool)
        for column, given in self.given.items():
            mask[given.rows, column] = True
        return mask & ~self.mask(self.results[self.results["replicate"] == 0])

    @cached_property
    def measured(self) -> np.ndarray:
        return (self.cells("ok") | self.as_given) & ~self.coded

    @cached_property
    def coded(self) -> np.ndarray:
        """Boolean [row, column]: the cells that hold a declared code for "not measured"."""
        mask = np.zeros(self.shape, dtype=bool)
        for column, declared in enumerate(self.declared):
            if declared is not None and declared.missing:
                codes, cells = pd.factorize(self._stored_values(column))
                is_code = are_missing_codes(list(cells), declared.missing)
                mask[:, column] = np.append(is_code, False)[codes]
        return mask

    @cached_property
    def bought(self) -> np.ndarray:
        """Boolean [row, column]: the measured cells that answer an order."""
        return self.measured & self.mask(self.orders[self.orders["status"] == "ok"])

    @property
    def told(self) -> np.ndarray:
        """Boolean [row, column]: the measured cells that came as results, ordered or not."""
        return self.measured & ~self.as_given

    @cached_property
    def pending(self) -> np.ndarray:
        return self.mask(self.open_orders)

    @cached_property
    def held(self) -> np.ndarray:
        """Boolean [row, column]: the cells that earn discounts and have started their rows."""
        return (self.measured | self.pending) & self.modelled

    @cached_property
    def wanting(self) -> np.ndarray:
        """Boolean [row, column]: the cells that could be ordered if no sample ever ran out."""
        wanting = self.in_play & ~(self.measured | self.pending | self.cells(*NEVER_AGAIN))
        wanting &= self.prices.for_sale
        if self.rules:
            wanting[self.visible] &= self.rules.orderable(self.known, self.pending[self.visible])
        return wanting

    @cached_property
    def rules(self) -> Rules:
        """The declared rules, and the columns that have so far been constant within groups."""
        if not self.schema.groups:
            return Rules(self.schema)
        # Without its formulas and conditions, learning has no breach to give a notice of.
        bare = (replace(c, formula=None, asked_if=None, otherwise=None) for c in self.columns)
        learned = learn_rules(self._table, Schema(bare))
        return Rules(
            Schema(c if c.formula else replace(c, per=learned[c.name].per) for c in self.columns)
        )

    @cached_property
    def known(self) -> Known:
        """What follows from the measured cells by the rules, for the `visible` cells."""
        return self.rules.read(self._table[[*self.rules.schema.rule_order(), *self.schema.groups]])

    @cached_property
    def buyable(self) -> np.ndarray:
        if self.sample_left is None:
            return self.wanting
        return self.wanting & (self.prices.uses <= self.sample_left[:, None] + ROUNDING)

    @cached_property
    def capacity(self) -> np.ndarray | None:
        """[row]: the sample before any order, NaN where it is not known. None is no limit."""
        if (name := self.settings["capacity"]) is None:
            return None
        return np.array([exact_number(v) for v in self.values(self.column_names.index(name))])

    @cached_property
    def sample_left(self) -> np.ndarray | None:
        """[row]. A row of unknown capacity has none, and a failed assay has used its share."""
        if self.capacity is None:
            return None
        # A cancelled order whose result came after all has used its share too.
        cancelled = self.orders[self.orders["status"] == "cancelled"]
        came = (self.measured & ~self.bought)[cancelled["row_id"], cancelled["column_id"]]
        late = cancelled[came].drop_duplicates(["row_id", "column_id"])
        used = pd.concat([self.live_orders, late])
        total = np.bincount(used["row_id"], used["uses"], minlength=self.shape[0])
        return np.maximum(np.nan_to_num(self.capacity) - total, 0.0)

    @cached_property
    def _readings_by_column(self) -> dict[Any, pd.DataFrame]:
        known = self.results[self.results["current"] & (self.results["status"] == "ok")]
        return dict(iter(known[["row_id", "value", "replicate"]].groupby(known["column_id"])))

    def values(self, column: int) -> np.ndarray:
        """Object [row]: the column's values, None where there is none."""
        values = self._stored_values(column)
        values[self.coded[:, column]] = None
        return values

    def _stored_values(self, column: int) -> np.ndarray:
        values = np.full(self.shape[0], None, dtype=object)
        if (given := self.given.get(column)) is not None:
            stands = self.as_given[given.rows, column]
            values[given.rows[stands]] = given.values[stands]
        if (readings := self._readings_by_column.get(column)) is not None:
            is_first = readings["replicate"] == 0
            values[readings["row_id"][is_first]] = readings["value"][is_first].to_numpy()
            for row, further in readings[~is_first].groupby("row_id")["value"]:
                values[row] = mean_of([values[row], *further])
        return values

    def series(self, column: int, values: np.ndarray | None = None) -> pd.Series:
        """A column over all rows, withdrawn ones included, with the dtype that suits it."""
        values = self.values(column) if values is None else values
        known = pd.notna(values)
        types = set(map(type, values[known]))
        if str in types and self.columns[column].is_numeric:
            # Numbers that arrived while the column was taken for text.
            values = np.array([_number_or_same(value) for value in values], dtype=object)
            types = set(map(type, values[known]))
        filled = np.where(known, values, np.nan)
        name = self.column_names[column]
        if types <= {int, float} and (self.modelled[column] or int not in types):
            return pd.Series(filled.astype(float), self.row_index, name=name)
        # pandas chooses its own dtype for text, which differs between its versions.
        return pd.Series(filled, self.row_index, None if types == {str} else object, name=name)

    @cached_property
    def _table(self) -> pd.DataFrame:
        columns = {name: self.series(column) for column, name in enumerate(self.column_names)}
        return pd.DataFrame(columns, index=self.row_index)[self.active]

    def table(self, names: list[Any] | None = None) -> pd.DataFrame:
        """The values of the rows not withdrawn, in the columns named or else in all."""
        return (self._table if names is None else self._table[names]).copy()


def storable(cell: Any) -> Any:
    """A cell as JSON can hold it; a date becomes its text."""
    if is_missing(cell):
        return None
    cell = plain(cell)
    return cell if isinstance(cell, str | int | float) else str(cell)


def exact_number(value: Any) -> float:
    """The value as a number; NaN for text, a censored result or nothing."""
    number = as_number(value)
    return number[0] if number is not None and number[1] == 0 else math.nan


def mean_of(readings: Sequence[Any]) -> Any:
    """A cell's value. Readings that are no numbers are only ever kept if they are all alike."""
    if len(set(readings)) == 1:
        return readings[0]
    return plain(statistics.mean(map(exact_number, readings)))


def _number_or_same(value: Any) -> Any:
    is_exact = isinstance(value, str) and not math.isnan(exact_number(value))
    return exact_number(value) if is_exact else value
