"""Column types, and the schema that holds one for each column of a table."""

import dataclasses
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, fields
from graphlib import CycleError, TopologicalSorter
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from pyro_icebreaker.errors import IcebreakerError
from pyro_icebreaker.tables.cells import Names, fold, is_missing, is_number, listed, plain, shown
from pyro_icebreaker.tables.expressions import Expression
from pyro_icebreaker.tables.limits import MAX_LEVELS

NUMERIC_KINDS = ("real", "positive", "nonnegative", "count")
LEVEL_KINDS = ("binary", "categorical", "ordinal")
KINDS = (*NUMERIC_KINDS, *LEVEL_KINDS, "date", "group", "ignore", "unknown")
_OTHER_NAMES = {
    **dict.fromkeys(("number", "numeric", "float", "continuous"), "real"),
    **dict.fromkeys(("category", "nominal", "factor"), "categorical"),
    **dict.fromkeys(("bool", "boolean"), "binary"),
    **dict.fromkeys(("datetime", "timestamp"), "date"),
    "cluster": "group",
    "ignored": "ignore",
}
# Every stored column has these. The other fields are stored only where they are set.
_FORMAT_1_FIELDS = ("name", "kind", "levels", "unit", "minimum", "maximum", "declared")


def kind_named(name: str) -> str:
    """The kind that a user means by "Non-negative" or "numeric"; else `name` as it is."""
    key = re.sub(r"[ ._-]", "", fold(name))
    return key if key in KINDS else _OTHER_NAMES.get(key, name)


def _checked_levels(levels: Iterable[Any], where: str) -> tuple[Any, ...]:
    if isinstance(levels, str | set | frozenset) or not isinstance(levels, Iterable):
        raise IcebreakerError(f"{where}levels must be a list, such as ['low', 'high']")
    levels = tuple(plain(level) for level in levels)
    for level in levels:
        if is_missing(level) or not isinstance(level, str | int | float):
            raise IcebreakerError(f"{where}a level must be text or a number, not {shown(level)}")
    if len(levels) > MAX_LEVELS:
        raise IcebreakerError(f"{where}{len(levels):,} levels; the limit is {MAX_LEVELS:,}")
    if len(set(levels)) < len(levels):
        raise IcebreakerError(f"{where}a level is repeated in {listed(levels)}")
    return levels


def checked_codes(codes: Any, where: str = "") -> tuple[Any, ...]:
    """One code for "not measured", or several, as a tuple."""
    several = isinstance(codes, Iterable) and not isinstance(codes, str)
    codes = tuple(plain(code) for code in (codes if several else [codes]))
    for code in codes:
        if not isinstance(code, str | int | float) or is_missing(code):
            raise IcebreakerError(f"{where}a missing code is text or a number, not {shown(code)}")
    return codes


@dataclass(frozen=True, init=False)
class _Levels:
    levels: tuple[Any, ...]

    def __init__(self, levels: Iterable[Any]) -> None:
        object.__setattr__(self, "levels", _checked_levels(levels, f"{type(self).__name__}: "))


class Ordinal(_Levels):
    """Declares a column of ordered levels, lowest first: ``Ordinal(["I", "II", "III"])``."""


class Categorical(_Levels):
    """Declares a column of levels that have no order: ``Categorical(["A", "B", "AB", "O"])``."""


@dataclass(frozen=True)
class Column:
    """One column's type. A `declared` type refuses values outside it; an inferred one does not."""

    name: Any
    kind: str
    levels: tuple[Any, ...] = ()
    unit: str | None = None
    minimum: float | None = None
    maximum: float | None = None
    declared: bool = False
    formula: str | None = None  # the column follows from others in its row
    asked_if: str | None = None  # it is measured only where this holds...
    otherwise: Any = None  # ...and elsewhere has this value, or none
    missing: tuple[Any, ...] = ()  # codes that mean "not measured"
    location: float | None = None  # with `scale`: standardise by these, not by the measured cells
    scale: float | None = None
    per: Any = None  # the group column within whose groups this one is constant
    otherwise_is_no_answer: bool = False  # learned: no row that was asked has that value
    likelihood: Any = dataclasses.field(default=None, compare=False)  # the user's; never stored

    def __post_init__(self) -> None:
        if isinstance(self.name, np.generic):
            object.__setattr__(self, "name", self.name.item())
        where = f"column {shown(self.name)}: "
        if self.kind not in KINDS:
            raise IcebreakerError(
                f"{where}there is no type {shown(self.kind)}; the types are {', '.join(KINDS[:-1])}"
            )
        object.__setattr__(self, "levels", _checked_levels(self.levels, where))
        object.__setattr__(self, "missing", checked_codes(self.missing, where))
        object.__setattr__(self, "otherwise", plain(self.otherwise))
        self._check_levels(where)
        self._check_numbers(where)
        self._check_rules(where)

    def _check_levels(self, where: str) -> None:
        if self.levels and self.kind in (*NUMERIC_KINDS, "date", "group"):
            raise IcebreakerError(f"{where}a {self.kind} column has no levels")
        if self.kind == "binary" and len(self.levels) > 2:
            raise IcebreakerError(f"{where}a binary column has 2 levels, not {listed(self.levels)}")
        if self.kind == "ordinal" and self.is_numeric and sorted(self.levels) != list(self.levels):
            raise IcebreakerError(f"{where}list numeric levels from lowest to highest")
        if both := [code for code in self.missing if code in (*self.levels, self.otherwise)]:
            raise IcebreakerError(f"{where}{listed(both)} cannot be both a value and missing")

    def _check_numbers(self, where: str) -> None:
        for field in ("minimum", "maximum", "location", "scale"):
            number = getattr(self, field)
            if number is not None:
                if not is_number(number) or not math.isfinite(number):
                    raise IcebreakerError(f"{where}the {field} {shown(number)} is not a number")
                object.__setattr__(self, field, float(number))
        if self.minimum is not None and self.maximum is not None and self.minimum > self.maximum:
            raise IcebreakerError(
                f"{where}the minimum {self.minimum:g} is above the maximum {self.maximum:g}"
            )
        if self.kind == "date" and (self.minimum, self.maximum) != (None, None):
            raise IcebreakerError(f"{where}a date column takes no minimum or maximum")
        if (self.location is None) != (self.scale is None):
            raise IcebreakerError(f"{where}give both a location and a scale, or neither")
        if self.scale is not None and self.scale <= 0:
            raise IcebreakerError(f"{where}the scale must be above 0, not {self.scale:g}")

    def _check_rules(self, where: str) -> None:
        if self.expressions and not self.is_modelled:
            raise IcebreakerError(f"{where}the type {self.kind} takes no formula or asked_if")
        if self.formula is not None and not (self.is_numeric or self.levels in ((), (False, True))):
            raise IcebreakerError(
                f"{where}a formula gives a number, not one of the levels {listed(self.levels)}"
            )
        if self.otherwise is None:
            return
        if self.asked_if is None:
            raise IcebreakerError(f"{where}otherwise needs a condition in asked_if")
        if not isinstance(self.otherwise, str | int | float) or is_missing(self.otherwise):
            raise IcebreakerError(f"{where}otherwise must be text or a number, or be left out")
        if self.kind == "date" or (self.is_numeric and isinstance(self.otherwise, str)):
            raise IcebreakerError(
                f"{where}otherwise is {shown(self.otherwise)}, but the column is {self.kind}; "
                "leave otherwise out to keep such cells empty"
            )

    @property
    def expressions(self) -> dict[str, Expression]:
        """Those of ``formula`` and ``asked_if`` that are set, parsed and checked."""
        texts = {"formula": self.formula, "asked_if": self.asked_if}
        where = f"column {shown(self.name)}: "
        return {key: Expression(text, where) for key, text in texts.items() if text is not None}

    @property
    def is_modelled(self) -> bool:
        """Whether its cells are predicted, and can be ordered."""
        return self.kind not in ("ignore", "group")

    @property
    def has_levels(self) -> bool:
        return self.kind in LEVEL_KINDS

    @property
    def is_constrained(self) -> bool:
        """Whether the user has said anything that a value could contradict."""
        return self.declared or self.minimum is not None or self.maximum is not None

    @property
    def is_numeric(self) -> bool:
        """Whether the values are numbers, so that a mean makes sense. Dates count as days."""
        if self.kind in ("binary", "ordinal"):
            return bool(self.levels) and all(is_number(level) for level in self.levels)
        return self.kind in NUMERIC_KINDS or self.kind == "date"


class Schema(Mapping[Any, Column]):
    """The type of each column, by name, in the table's order. It never changes."""

    def __init__(self, columns: Iterable[Column] | Mapping[Any, Column] = ()) -> None:
        given = columns.values() if isinstance(columns, Mapping) else columns
        self._columns = {column.name: column for column in given}

    def __getitem__(self, name: Any) -> Column:
        return self._columns[name]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)

    def __repr__(self) -> str:
        frame = self.to_frame().dropna(axis="columns", how="all")
        return frame.to_string(index=False, na_rep="", max_rows=60, max_colwidth=50)

    @property
    def modelled(self) -> list[Any]:
        """The names of all columns but the ignored ones and the groups."""
        return [name for name, column in self._columns.items() if column.is_modelled]

    @property
    def groups(self) -> list[Any]:
        """The names of the columns that say which rows belong together."""
        return [name for name, column in self._columns.items() if column.kind == "group"]

    def inputs(self, name: Any) -> dict[str, Any]:
        """The columns that this one's formula and condition read, by their spelling there."""
        names, found = Names(self, "column"), {}
        for field, expression in self[name].expressions.items():
            where = f"column {shown(name)}: {field} {shown(expression.text)}: "
            for spelling in expression.columns:
                found[spelling] = names.find(spelling, where)
                if not self[found[spelling]].is_modelled:
                    raise IcebreakerError(
                        f"{where}{shown(spelling)} is not modelled; declare another type for it"
                    )
        return found

    def rule_order(self) -> list[Any]:
        """The columns that rules join, each after its inputs. Refuses rules that cannot hold."""
        for name, column in self._columns.items():
            if column.per is not None and column.per not in self.groups:
                raise IcebreakerError(
                    f"column {shown(name)}: per must name a column of the type group, "
                    f"not {shown(column.per)}"
                )
        ruled = [name for name, c in self.items() if c.formula or c.asked_if or c.per is not None]
        graph = {name: list(self.inputs(name).values()) for name in ruled}
        try:
            return list(TopologicalSorter(graph).static_order())
        except CycleError as error:
            circle = " needs ".join(map(shown, reversed(error.args[1])))
            raise IcebreakerError(f"the formulas and conditions are circular: {circle}") from None

    def to_frame(self) -> pd.DataFrame:
        """One row per column, in the layout of a schema file."""
        rows = [
            (c.name, c.kind, _joined(c.levels), c.unit, c.minimum, c.maximum, c.declared)
            for c in self._columns.values()
        ]
        heads = ["column", "type", "levels", "unit", "min", "max", "declared"]
        frame = pd.DataFrame(rows, columns=heads).astype({"min": float, "max": float})
        for field in ("formula", "asked_if", "otherwise", "missing", "location", "scale", "per"):
            cells = [getattr(column, field) for column in self._columns.values()]
            cells = [_joined(cell) if field == "missing" else cell for cell in cells]
            if any(cell is not None for cell in cells):
                frame[field] = pd.Series(cells, dtype=object)
        return frame

    def to_json(self) -> list[dict[str, Any]]:
        return [_stored(column) for column in self._columns.values()]

    @classmethod
    def from_json(cls, columns: Iterable[Mapping[str, Any]]) -> "Schema":
        try:
            schema = cls(Column(**stored) for stored in columns)
        except TypeError as error:
            raise IcebreakerError(f"the stored schema is damaged: {error}") from error
        schema.rule_order()
        return schema


def _stored(column: Column) -> dict[str, Any]:
    return {
        each.name: list(value) if isinstance(value, tuple) and each.name != "name" else value
        for each in fields(column)
        if each.compare
        and ((value := getattr(column, each.name)) != each.default or each.name in _FORMAT_1_FIELDS)
    }


def _joined(levels: tuple[Any, ...]) -> str | None:
    texts = [str(level).replace("|", "\\|") for level in levels]
    # Without any bar, a reader would split a lone level at its commas.
    end = "|" if len(texts) == 1 and set(texts[0]) & set(",;<") else ""
    return "|".join(texts) + end or None


SchemaLike: TypeAlias = Mapping[Any, Any] | pd.DataFrame | str | os.PathLike[str] | None
