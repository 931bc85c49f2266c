"""A real study: order cells, take the results as they come, lose nothing."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from pyro_icebreaker.acquire.goals.fill import Fill
from pyro_icebreaker.acquire.goals.goal import Goal, checked_budgets, goal_of
from pyro_icebreaker.acquire.strategies.strategy import Strategy
from pyro_icebreaker.errors import IcebreakerError, notice
from pyro_icebreaker.files.results import read_results
from pyro_icebreaker.study import (
    asking,
    changes,
    checks,
    exports,
    figures,
    lab_file,
    orders,
    sheets,
)
from pyro_icebreaker.study.column_types import reading_schema
from pyro_icebreaker.study.fits import Fit
from pyro_icebreaker.study.ledger import file
from pyro_icebreaker.study.ledger.file import is_study
from pyro_icebreaker.study.ledger.records import now
from pyro_icebreaker.study.outline import Outline, as_list
from pyro_icebreaker.study.receipt import Receipt
from pyro_icebreaker.study.results import as_lines, record
from pyro_icebreaker.study.situations import situation_of
from pyro_icebreaker.study.snapshot import Snapshot
from pyro_icebreaker.study.status import Status, status_of
from pyro_icebreaker.tables.cells import listed, shown
from pyro_icebreaker.tables.validate import check_table
from pyro_icebreaker.tables.wording import amount, counted

if TYPE_CHECKING:
    from pyro_icebreaker.config import Config
    from pyro_icebreaker.effects.results.result import Estimate
    from pyro_icebreaker.posterior.posterior import Posterior
    from pyro_icebreaker.tables.prices import PricesLike
    from pyro_icebreaker.tables.schema import Schema, SchemaLike

__all__ = ["Study", "is_study"]

AUDIT_SHARE = 0.05
_KEEP: Any = object()


class Study:
    """A table being bought cell by cell, kept in one SQLite file.

    Make one with `create` or `open`. The object holds no data and needs no closing: each call
    reads the file, and changes it wholly or not at all, so several processes can share a study.
    """

    def __init__(self, path: str | os.PathLike[str], strategy: str | Strategy | None = None):
        self.path = Path(path).resolve()
        self._strategy = strategy

    def __repr__(self) -> str:
        return f"Study.open({str(self.path)!r})"

    @classmethod
    def create(
        cls,
        path: str | os.PathLike[str],
        table: pd.DataFrame,
        target: Any = None,
        prices: PricesLike = None,
        budget: float | None = None,
        schema: SchemaLike = None,
        config: Config | None = None,
        strategy: str | Strategy = "auto",
        seed: int = 0,
        *,
        row_fee: float = 0.0,
        audit_share: float = AUDIT_SHARE,
        inputs: Iterable[str | os.PathLike[str]] = (),
        goal: Goal | None = None,
        capacity: Any = None,
    ) -> Study:
        """Start a study in a new file.

        Args:
            path: The file to make. An existing one is never replaced.
            table: The rows and columns, with any values known so far. It may be all NaN.
            target: A column to predict, or a list of them: short for `goal=Predict(...)`.
            prices: A price list; a column that it leaves out costs 1.
            budget: The most that orders may cost in all, or None for no limit.
            schema: Types for some columns; the others are learned as results arrive.
            config: The model's settings.
            strategy: A strategy's name. Your own `Strategy` is used but never stored.
            seed: The same seed and the same results give the same orders.
            row_fee: The fee for starting a row.
            audit_share: The share of the money that buys random cells to check predictions.
            inputs: Files that the commands must never overwrite, such as the table's.
            goal: What you want to know: `Fill()` unless a target is given, or `Predict`, `Learn`
                or `Effect`.
            capacity: The column that gives each row's amount of sample, of which every assay
                takes what the price list says that it `uses`.
        """
        check_table(table)
        goal = goal_of(goal, target, Fill())
        study = cls(path, strategy if isinstance(strategy, Strategy) else None)
        with file.creating(study.path) as ledger:
            id_column = table.index.name
            ledger.write_settings(
                created=now(),
                id_column=None if id_column is None else str(id_column),
                seed=checks.checked_seed(seed),
                config=checks.stored_config(config),
                strategy=checks.stored_strategy(strategy),
                row_fee=checks.checked_amount(row_fee or getattr(prices, "row_fee", 0), "row_fee"),
                audit_share=checks.checked_share(audit_share),
                budget=None if budget is None else checks.checked_amount(budget, "budget"),
            )
            sheets.add_rows(ledger, table.index)
            columns = sheets.add_columns(ledger, table, schema)
            sheets.enter_sheet(ledger, table, columns, "first sheet")
            changes.set_capacity(ledger, capacity)
            changes.settle_goal(ledger, goal)
            changes.set_prices(ledger, prices, columns)
            ledger.remember_inputs(prices, schema, *inputs)
        return study

    @classmethod
    def open(cls, path: str | os.PathLike[str], *, strategy: str | Strategy | None = None) -> Study:
        """Open an existing study. `strategy` replaces the stored one, for this object only."""
        study = cls(path, strategy)
        try:
            study._outline().check()
        except IcebreakerError as error:
            is_named = str(study.path) in str(error)
            raise IcebreakerError(str(error) if is_named else f"{study.path}: {error}") from error
        return study

    def ask(
        self,
        spend: float,
        columns: Any = None,
        rows: Any = None,
        *,
        strategy: str | Strategy | None = None,
        seed: int | None = None,
    ) -> pd.DataFrame:
        """Order the best cells that `spend` buys, or that the rest of the budget does.

        Returns one line an order: row, column, price, gain, reason, an empty value and status
        to fill in, and the order's number. No cell is ever on two open orders. `columns` and
        `rows` hold the round to some assays or samples. `strategy` and `seed` replace the
        study's own for this round's choice.

        Send the lab :meth:`lab_sheet`. Under `Effect`, `gain` and `reason` would tell who is a
        case, so they are empty here, and only the ledger has them.
        """
        request = asking.Request(
            spend=checks.checked_amount(spend, "spend"),
            strategy=strategy or self._strategy,
            seed=None if seed is None else checks.checked_seed(seed),
            rows=None if rows is None else as_list(rows),
            columns=None if columns is None else as_list(columns),
        )
        return asking.ask(self.path, request)

    def order(self, rows: Any, columns: Any = None, *, reason: str = "by hand") -> pd.DataFrame:
        """Order `columns` (None: all) in each of `rows`, leaving out what cannot be bought."""
        with file.writing(self.path) as ledger:
            return orders.order_by_hand(ledger, rows, columns, reason)

    def orders(self) -> pd.DataFrame:
        """The open orders, laid out as `ask` gave them."""
        with file.reading(self.path) as ledger:
            snapshot = Snapshot(ledger, columns=[])
        return orders.order_sheet(snapshot, snapshot.open_orders)

    def lab_sheet(self, orders: pd.DataFrame | None = None) -> pd.DataFrame:
        """The open orders, or those that `ask` or `order` gave, for the lab to fill in.

        The lines are in random order and give no reason. An assay in plates has `plate` and `well`.
        """
        with file.reading(self.path) as ledger:
            snapshot = Snapshot(ledger, columns=[])
        return lab_file.lab_sheet(snapshot, self.orders() if orders is None else orders)

    def cancel(self, rows: Any = None, columns: Any = None, *, numbers: Any = None) -> pd.DataFrame:
        """Cancel the open orders that match every argument given (none: all), and return them."""
        with file.writing(self.path) as ledger:
            snapshot = Snapshot(ledger, columns=[])
            numbers = None if numbers is None else as_list(numbers)
            matching = orders.matching(snapshot, rows, columns, numbers)
            orders.close(ledger, snapshot, dict.fromkeys(matching["id"], "cancelled"))
            return orders.order_sheet(snapshot, matching).assign(status="cancelled")

    def tell(
        self,
        results: pd.DataFrame | str | os.PathLike[str],
        *,
        correct: bool = False,
        dry_run: bool = False,
        replicates: bool = False,
        **options: Any,
    ) -> Receipt:
        """Record results, all of them or none. Telling the same again changes nothing.

        Args:
            results: A DataFrame or file: an order with its values filled in (row, column, value
                and optionally status), or a sheet of rows by columns. A status is "failed",
                "refused", "not_applicable" or "cancelled".
            correct: Let a result replace a different one. The ledger keeps both.
            dry_run: Check and count, but save nothing.
            replicates: Take several values for one cell. The ledger keeps each, and the cell is
                their mean.
            **options: Those of `read_table`, such as `decimal` and `sheet`.
        """
        is_file = isinstance(results, str | os.PathLike)
        with (file.reading if dry_run else file.writing)(self.path) as ledger:
            outline = Outline(ledger)
            schema = reading_schema(outline)
            options = {"id_column": outline.settings["id_column"]} | options
            found = read_results(results, rows=outline.row_names, schema=schema, **options)
            if found.empty:
                notice("These results hold no value and no status; is it the right file?")
            lines = as_lines(outline, found)
            source = Path(str(results)).name if is_file else "DataFrame"
            try:
                receipt = record(
                    ledger, lines, source, correct=correct, replicates=replicates, dry_run=dry_run
                )
            except IcebreakerError as error:
                raise IcebreakerError(f"{results}: {error}" if is_file else str(error)) from None
            if not dry_run:
                ledger.remember_inputs(results)
            return receipt

    def add(
        self,
        table: pd.DataFrame | None = None,
        *,
        rows: Any = (),
        columns: Any = (),
        schema: SchemaLike = None,
        prices: PricesLike = None,
        inputs: Iterable[str | os.PathLike[str]] = (),
    ) -> Receipt:
        """Add `rows` and `columns` by name, and those of `table` with its values.

        Names that the study already has are left as they are.
        """
        if table is not None:
            check_table(table)
        sheet = pd.DataFrame() if table is None else table
        names = dict.fromkeys([*sheet.columns, *as_list(columns)])
        with file.writing(self.path) as ledger:
            new_rows = sheets.add_rows(ledger, [*sheet.index, *as_list(rows)])
            new_columns = sheets.add_columns(ledger, sheet.reindex(columns=list(names)), schema)
            changes.set_types(ledger, schema, skip=new_columns)
            changes.set_prices(ledger, prices, new_columns)
            receipt = sheets.enter_sheet(ledger, sheet, new_columns, "added sheet")
            changes.settle_goal(ledger)
            for noun, new in (("row", new_rows), ("column", new_columns)):
                if new:
                    ledger.log_change(f"Added {counted(len(new), noun)}: {listed(new)}")
                    ledger.forget_fit()
            if not new_rows and not new_columns:
                notice("The study already has every one of these rows and columns.")
            ledger.remember_inputs(prices, schema, *inputs)
            return receipt

    def withdraw(self, rows: Any) -> None:
        """Take rows out for good: their values are erased from the file, their orders cancelled.

        Their ids and the money spent on them stay in the ledger.
        """
        with file.writing(self.path) as ledger:
            changes.withdraw(ledger, rows)
        # Deleted records are already overwritten; this also clears what was left in moving them.
        try:
            file.compact(self.path)
        except IcebreakerError as error:
            raise IcebreakerError(
                f"The rows are withdrawn, but {self.path} could not be rebuilt ({error.__cause__}),"
                " so traces may remain in it. Withdraw them again."
            ) from error

    def change(
        self,
        *,
        budget: float | None = _KEEP,
        prices: PricesLike = None,
        row_fee: float | None = None,
        schema: SchemaLike = None,
        target: Any = _KEEP,
        strategy: str | None = None,
        audit_share: float | None = None,
        config: Config | None = _KEEP,
        inputs: Iterable[str | os.PathLike[str]] = (),
        goal: Goal | None = None,
        capacity: Any = _KEEP,
    ) -> None:
        """Change the settings given, all or none. Open orders stay, at their old prices.

        `prices` and `schema` change only the columns that they list. None lifts the budget or
        the capacity, and restores the default config. `target=None` makes the goal `Fill()`.
        """
        if isinstance(strategy, Strategy):
            raise IcebreakerError("A study stores no code; pass your strategy to ask or to open.")
        if goal is not None or target is not _KEEP:
            goal = goal_of(goal, None if target is _KEEP else target, Fill())
        with file.writing(self.path) as ledger:
            said = []
            changes.set_types(ledger, schema)
            if capacity is not _KEEP:
                changes.set_capacity(ledger, capacity)
                said.append(f"capacity to {'no limit' if capacity is None else shown(capacity)}")
            settled = changes.settle_goal(ledger, goal)
            if goal is not None:
                said.append(f"goal to: {settled.describe()}")
            if budget is not _KEEP:
                changes.set_budget(ledger, budget)
                said.append(f"budget to {'no limit' if budget is None else amount(budget)}")
            if prices is not None:
                said.append(f"price of {listed(changes.set_prices(ledger, prices))}")
            if row_fee is not None:
                ledger.write_settings(row_fee=checks.checked_amount(row_fee, "row_fee"))
                said.append(f"row fee to {amount(row_fee)}")
            if strategy is not None:
                ledger.write_settings(strategy=checks.stored_strategy(strategy))
                said.append(f"strategy to {strategy}")
            if audit_share is not None:
                ledger.write_settings(audit_share=checks.checked_share(audit_share))
                said.append(f"audit share to {100 * audit_share:g}%")
            if config is not _KEEP:
                ledger.write_settings(config=checks.stored_config(config))
                ledger.forget_fit()
                ledger.write_chain_ends(None)
                said.append("model's settings")
            for what in said:
                ledger.log_change(f"Changed the {what}")
            ledger.remember_inputs(prices, schema, *inputs)

    def table(self) -> pd.DataFrame:
        """The measured values. NaN is "not measured"; withdrawn rows are gone."""
        return self._snapshot().table()

    def schema(self) -> Schema:
        """The column types, as declared or learned so far."""
        return self._outline().schema

    def prices(self) -> pd.DataFrame:
        """The price list that the next order will use."""
        return self._outline().prices.to_frame()

    def ledger(self) -> pd.DataFrame:
        """Every order, result and change, oldest first, with the values since corrected."""
        with file.reading(self.path) as ledger:
            return exports.entries(ledger)

    def goal(self) -> Goal:
        """What the study is to find out."""
        return self._outline().goal

    def status(self, *, refresh: bool = False) -> Status:
        """The goal's answer, the money, the audit and advice on stopping.

        It fits nothing, and gives the answer of the last `ask` or report, with its age.
        `refresh` brings that up to date first, which may take a fit.
        """
        return status_of(figures.current(self.path) if refresh else self._snapshot())

    def forecast(self, budgets: Iterable[float]) -> pd.DataFrame:
        """The goal's error after spending each of `budgets` more, beyond the open orders.

        The columns are `budget`, `error`, and `low` and `high`, the ends of a 90% interval.
        """
        amounts, snapshot = checked_budgets(budgets), self._snapshot()
        return snapshot.goal.forecast(situation_of(snapshot, Fit(self.path, snapshot)), amounts)

    def estimate(
        self,
        formula: str | None = None,
        family: str | None = None,
        *,
        terms: Iterable[str] | None = None,
        method: str | None = None,
        seed: int = 0,
    ) -> Estimate:
        """The goal's regression, or that of `formula`, as :func:`estimate` gives it.

        If rows were drawn at random, their recorded probabilities keep it valid where the model
        is wrong. Otherwise the gaps are imputed. The `method` is by default the goal's.
        """
        from pyro_icebreaker.study import estimates

        return estimates.estimate(self._snapshot(), formula, family, terms, method, seed)

    def describe(
        self, by: Any = None, columns: Iterable[Any] | None = None, *, numbers: bool = False
    ) -> pd.DataFrame:
        """Table 1: each column in all rows, and at each level of `by`. It fits nothing.

        Under `Effect`, the weighted sample stands beside the cohort. Cells are text for a paper,
        or with `numbers`, one statistic each.
        """
        from pyro_icebreaker.study import estimates

        return estimates.described(self._snapshot(), by, columns, numbers)

    def weights(self, seed: int = 0) -> pd.DataFrame:
        """The measured table with the design of the goal's estimate, for R's survey package.

        After the table's columns come `sampled`, `probability`, `weight`, `raked_weight`, and
        `raking_1`, `raking_2`, ..., whose totals the weights were raked to. Then come the
        regression's own columns, for the manual's R recipe.
        """
        from pyro_icebreaker.study import estimates

        return estimates.weighted_table(self._snapshot(), seed)

    def posterior(self) -> Posterior:
        """The model given all results so far. The fit is kept until the data change."""
        return self._fitted()[1]

    def filled(self, coverage: float = 0.9, *, valid: bool = False) -> pd.DataFrame:
        """The table with its gaps imputed, but for those that are not applicable.

        After a column `x` come `x (source)`, then `x (low)` and `x (high)`, the ends of a central
        interval, or `x (probability)`, that of the level given. With `valid`, numeric levels
        and counts are filled with possible values, not with means.
        """
        exports.check_coverage(coverage)
        return exports.filled(*self._fitted(), coverage, valid)

    def imputations(self, num_samples: int = 20, seed: int = 0) -> list[pd.DataFrame]:
        """Completed tables for multiple imputation. Cells that are not applicable stay NaN."""
        return exports.imputations(*self._fitted(), num_samples, seed)

    def _snapshot(self) -> Snapshot:
        with file.reading(self.path) as ledger:
            return Snapshot(ledger)

    def _outline(self) -> Outline:
        with file.reading(self.path) as ledger:
            return Outline(ledger)

    def _fitted(self) -> tuple[Snapshot, Posterior]:
        snapshot = self._snapshot()
        return snapshot, Fit(self.path, snapshot)()
