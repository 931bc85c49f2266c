"""Column types, and the schema that holds one for each column of a table."""

import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from pyro_icebreaker.errors import IcebreakerError
from pyro_icebreaker.tables.cells import fold, is_missing, is_number, listed, plain, shown
from pyro_icebreaker.tables.limits import MAX_LEVELS

NUMERIC_KINDS = ("real", "positive", "nonnegative", "count")
LEVEL_KINDS = ("binary", "categorical", "ordinal")
KINDS = (*NUMERIC_KINDS, *LEVEL_KINDS, "ignore", "unknown")
_OTHER_NAMES = {
    **dict.fromkeys(("number", "numeric", "float", "continuous"), "real"),
    **dict.fromkeys(("category", "nominal", "factor"), "categorical"),
    **dict.fromkeys(("bool", "boolean"), "binary"),
    "ignored": "ignore",
}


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

    def __post_init__(self) -> None:
        if isinstance(self.name, np.generic):
            object.__setattr__(self, "name", self.name.item())
        where = f"column {shown(self.name)}: "
        if self.kind not in KINDS:
            raise IcebreakerError(
                f"{where}there is no type {shown(self.kind)}; the types are {listed(KINDS[:-1])}"
            )
        object.__setattr__(self, "levels", _checked_levels(self.levels, where))
        if self.levels and self.kind in NUMERIC_KINDS:
            raise IcebreakerError(f"{where}a {self.kind} column has no levels")
        if self.kind == "binary" and len(self.levels) > 2:
            raise IcebreakerError(f"{where}a binary column has 2 levels, not {listed(self.levels)}")
        if self.kind == "ordinal" and self.is_numeric and sorted(self.levels) != list(self.levels):
            raise IcebreakerError(f"{where}list numeric levels from lowest to highest")
        self._check_range(where)

    def _check_range(self, where: str) -> None:
        for field in ("minimum", "maximum"):
            bound = getattr(self, field)
            if bound is not None:
                if not is_number(bound) or not math.isfinite(bound):
                    raise IcebreakerError(f"{where}the {field} {shown(bound)} is not a number")
                object.__setattr__(self, field, float(bound))
        if self.minimum is not None and self.maximum is not None and self.minimum > self.maximum:
            raise IcebreakerError(
                f"{where}the minimum {self.minimum:g} is above the maximum {self.maximum:g}"
            )

    @property
    def has_levels(self) -> bool:
        return self.kind in LEVEL_KINDS

    @property
    def is_constrained(self) -> bool:
        """Whether the user has said anything that a value could contradict."""
        return self.declared or self.minimum is not None or self.maximum is not None

    @property
    def is_numeric(self) -> bool:
        """Whether the values are numbers, so that a mean makes sense."""
        if self.kind in ("binary", "ordinal"):
            return bool(self.levels) and all(is_number(level) for level in self.levels)
        return self.kind in NUMERIC_KINDS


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
        """The names of all columns but the ignored ones."""
        return [name for name, column in self._columns.items() if column.kind != "ignore"]

    def to_frame(self) -> pd.DataFrame:
        """One row per column, in the layout of a schema file."""
        rows = [
            (c.name, c.kind, _joined(c.levels), c.unit, c.minimum, c.maximum, c.declared)
            for c in self._columns.values()
        ]
        fields = ["column", "type", "levels", "unit", "min", "max", "declared"]
        return pd.DataFrame(rows, columns=fields).astype({"min": float, "max": float})

    def to_json(self) -> list[dict[str, Any]]:
        return [asdict(c) | {"levels": list(c.levels)} for c in self._columns.values()]

    @classmethod
    def from_json(cls, columns: Iterable[Mapping[str, Any]]) -> "Schema":
        try:
            return cls(Column(**fields) for fields in columns)
        except TypeError as error:
            raise IcebreakerError(f"the stored schema is damaged: {error}") from error


def _joined(levels: tuple[Any, ...]) -> str | None:
    texts = [str(level).replace("|", "\\|") for level in levels]
    # Without any bar, a reader would split a lone level at its commas.
    end = "|" if len(texts) == 1 and set(texts[0]) & set(",;<") else ""
    return "|".join(texts) + end or None


SchemaLike: TypeAlias = Mapping[Any, Any] | pd.DataFrame | str | os.PathLike[str] | None
