"""The interface of a goal, and the answer that it gives."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from pyro_icebreaker.errors import IcebreakerError
from pyro_icebreaker.tables.cells import Names, listed, plain, shown

if TYPE_CHECKING:
    from pyro_icebreaker.acquire.strategies.strategy import Situation, Strategy
    from pyro_icebreaker.tables.schema import Schema

# The goals that a file can name. Each lives in the module of its name.
GOAL_NAMES = ("fill", "predict", "learn", "effect")


@dataclass(frozen=True, eq=False, repr=False)
class Answer:
    """What the measured cells say about a goal, today.

    Attributes:
        headline: The answer in one or two plain sentences.
        table: The details, with a line for each column, target or term, and headings fit to show.
        error: The goal's error today, or None while there is too little to tell.
        method: How the figures were obtained, and what they assume.
        tables: Further tables for a report, by their titles.
        curves: The same for plots. Each has a column's values, an estimate, `low` and `high`.
        warnings: Those of the fits that the goal made for itself, or None if it made none.
    """

    headline: str
    table: pd.DataFrame
    error: float | None = None
    method: str = ""
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    curves: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    warnings: list[str] | None = None

    def __repr__(self) -> str:
        details = self.table.to_string(index=False, na_rep="", float_format="{:.3g}".format)
        return self.headline if self.table.empty else f"{self.headline}\n\n{details}"

    def to_json(self) -> dict[str, Any]:
        return {
            "headline": self.headline,
            "table": _stored_table(self.table),
            "error": self.error,
            "method": self.method,
            "tables": {title: _stored_table(table) for title, table in self.tables.items()},
            "curves": {title: _stored_table(curve) for title, curve in self.curves.items()},
            "warnings": self.warnings,
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Answer:
        tables, curves = (
            {title: pd.DataFrame(**table) for title, table in stored.get(part, {}).items()}
            for part in ("tables", "curves")
        )
        first = stored["headline"], pd.DataFrame(**stored["table"]), stored["error"]
        return cls(*first, stored["method"], tables, curves, stored.get("warnings"))


def _stored_table(table: pd.DataFrame) -> dict[str, Any]:
    finite = table.replace([np.inf, -np.inf], np.nan)
    cells = finite.astype(object).where(finite.notna(), None).to_numpy()
    return {"columns": list(finite), "data": [[_stored(cell) for cell in line] for line in cells]}


def _stored(cell: Any) -> Any:
    cell = cell.item() if isinstance(cell, np.generic) else cell
    return cell if isinstance(cell, str | int | float | None) else str(cell)


class Goal(ABC):
    """What the user wants to know: what to buy for it, its error, its answer and its forecast.

    A goal is plain data and never changes. Whatever it computes, it computes from a
    :class:`Situation`, so it sees no more than a strategy does.

    Attributes:
        name: What files and commands call this kind of goal.
        error_name: What the goal's error measures, as an axis would be labelled.
        about_own_rows: Whether the goal is about the table's own rows. A replay then sells the
            whole table and scores it with :meth:`replay_error`; otherwise it sets test rows aside.
        is_blind: Whether the reasons for a purchase would give its row's outcome away. They then
            stay in a study's ledger.
    """

    name: ClassVar[str]
    error_name: ClassVar[str]
    about_own_rows: ClassVar[bool] = False
    is_blind: ClassVar[bool] = False

    @property
    def targets(self) -> tuple[Hashable, ...]:
        """The columns that the model is fitted to predict. The first comes with a row's first
        cell."""
        return ()

    @property
    def target(self) -> Hashable | None:
        """The first of the targets, or None."""
        return self.targets[0] if self.targets else None

    @abstractmethod
    def describe(self) -> str:
        """The goal as the end of the sentence "The goal is to ..."."""

    def checked(self, schema: Schema) -> Goal:
        """This goal with its columns spelled as in `schema`. Refuses one that does not fit."""
        return self

    @abstractmethod
    def strategy(self) -> Strategy:
        """What the strategy "auto" means under this goal."""

    @abstractmethod
    def answer(self, situation: Situation) -> Answer:
        """The answer from the measured cells. It may fit, and it never fails for lack of data."""

    @abstractmethod
    def forecast(self, situation: Situation, budgets: Iterable[float]) -> pd.DataFrame:
        """The error after spending each of `budgets` more: `budget`, `error`, `low`, `high`.

        `low` and `high` bound a 90% interval. It raises an IcebreakerError that says what is
        lacking when too little is measured to tell.
        """

    def plan(
        self, situation: Situation, budgets: Iterable[float], **assumptions: Any
    ) -> pd.DataFrame:
        """The forecast before there is a study. A goal may take assumptions in place of a pilot."""
        if assumptions:
            raise IcebreakerError(
                f"The goal {self.name!r} is planned from a pilot, and takes no assumption such as "
                f"{listed(assumptions)}."
            )
        return self.forecast(situation, budgets)

    def replay_error(self, situation: Situation, truth: pd.DataFrame) -> dict[str, float]:
        """For a goal `about_own_rows`: its `error` and any other metrics, given the whole table."""
        raise NotImplementedError(f"{type(self).__name__} is judged on test rows.")

    def to_json(self) -> dict[str, Any]:
        """The goal as plain data: its name under "goal", and what it was made from."""
        return {"goal": self.name}

    @classmethod
    def from_fields(cls, fields: Mapping[str, Any]) -> Goal:
        """The goal of this class whose `to_json` holds `fields` beside its name."""
        return cls(**fields)

    @staticmethod
    def from_json(stored: Mapping[str, Any]) -> Goal:
        """The inverse of :meth:`to_json`, for the built-in goals."""
        name = stored.get("goal") if isinstance(stored, Mapping) else None
        if name not in GOAL_NAMES:
            raise IcebreakerError(
                f"There is no goal {shown(name)}; the goals are {listed(GOAL_NAMES)}."
            )
        kind = getattr(import_module(f"{__package__}.{name}"), name.capitalize())
        try:
            return kind.from_fields({key: stored[key] for key in stored if key != "goal"})
        except (TypeError, KeyError) as error:
            raise IcebreakerError(f"The stored goal {name!r} is damaged: {error}") from error


def goal_of(goal: Goal | None, target: Any, default: Goal) -> Goal:
    """The goal that the keywords `goal=` and `target=` state; `default` if neither is given."""
    from pyro_icebreaker.acquire.goals.predict import Predict

    if goal is not None and not isinstance(goal, Goal):
        raise IcebreakerError(
            "goal must be ib.Fill(), ib.Predict(...), ib.Learn() or ib.Effect(...), "
            f"not {shown(goal)}."
        )
    if target is None:
        return default if goal is None else goal
    predict = Predict(*target) if isinstance(target, list) else Predict(target)
    if goal is not None and goal != predict:
        raise IcebreakerError("Give a goal or a target, not both: a target is short for Predict.")
    return predict


def column_names(names: Iterable[Any], what: str) -> tuple[Hashable, ...]:
    """Distinct names of columns, at least one, as plain values."""
    names = tuple(plain(name) for name in names)
    for name in names:
        if name is None or not isinstance(name, Hashable):
            raise IcebreakerError(f"{what} takes names of columns, not {shown(name)}.")
    if not names:
        raise IcebreakerError(f"{what} needs at least one column.")
    return tuple(dict.fromkeys(names))


def modelled_names(names: Iterable[Hashable], schema: Schema, where: str) -> list[Hashable]:
    """The schema's spelling of each name. An unknown or ignored column is refused."""
    known, modelled = Names(schema, "column"), set(schema.modelled)
    found = [name if name in schema else known.find(name, where) for name in names]
    for name in found:
        if name not in modelled:
            raise IcebreakerError(f"{where}the column {shown(name)} is ignored; declare its type")
    return found


def checked_budgets(budgets: Iterable[float] | float) -> np.ndarray:
    """Amounts of money as floats [budget]."""
    try:
        amounts = np.array(list(budgets) if isinstance(budgets, Iterable) else [budgets], float)
    except (TypeError, ValueError):
        amounts = np.empty(0)
    valid = amounts.ndim == 1 and amounts.size and (np.isfinite(amounts) & (amounts >= 0)).all()
    if isinstance(budgets, str) or not valid:
        raise IcebreakerError(
            f"budgets must be a list of amounts of money from 0 up, not {shown(budgets)}."
        )
    return amounts


def in_words(names: Iterable[Hashable]) -> str:
    """Names as "a, b and c"."""
    *first, last = map(str, names)
    return f"{', '.join(first)} and {last}" if first else last
