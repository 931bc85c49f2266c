"""A table's modelled columns as arrays of numbers."""

import hashlib
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from pyro_icebreaker.errors import IcebreakerError
from pyro_icebreaker.tables.groups import group_codes
from pyro_icebreaker.tables.schema import Schema
from pyro_icebreaker.tables.validate import check_table, parse_column

GroupIds = Mapping[Hashable, Sequence[str]]


@dataclass(frozen=True)
class Cells:
    """``values[row, column]``, NaN if missing, and ``censor`` alike.

    ``groups[row, group column]`` holds positions among the fit's groups, and -1 for any other.
    ``taken_as[row, column]`` is what the model reads in place of a far-out value that its row
    does not bear out, and NaN elsewhere.
    """

    values: np.ndarray
    censor: np.ndarray
    groups: np.ndarray | None = None
    taken_as: np.ndarray | None = None

    @classmethod
    def parse(cls, table: pd.DataFrame, schema: Schema, groups: GroupIds | None = None) -> "Cells":
        """A column that the table lacks counts as not measured."""
        check_table(table)
        for name in table.columns:
            if name not in schema:
                raise IcebreakerError(f"Column {name!r} is not one of the model's columns.")
        names = schema.modelled
        values = np.full((len(table), len(names)), np.nan, order="F")
        censor = np.zeros(values.shape, dtype=np.int8, order="F")
        for position, name in enumerate(names):
            if name in table.columns and schema[name].kind != "unknown":
                values[:, position], censor[:, position] = parse_column(table[name], schema[name])
        if not groups:
            return cls(values, censor)
        codes = np.column_stack(
            [group_codes(table, schema[n], ids)[0] for n, ids in groups.items()]
        )
        is_seen = codes < [len(ids) for ids in groups.values()]
        return cls(values, censor, np.where(is_seen, codes, -1))

    @classmethod
    def empty(cls, num_rows: int, num_columns: int) -> "Cells":
        shape = (num_rows, num_columns)
        return cls(np.full(shape, np.nan), np.zeros(shape, dtype=np.int8))

    @property
    def measured(self) -> np.ndarray:
        return ~np.isnan(self.values)

    @property
    def exact(self) -> np.ndarray:
        """Measured, and more than a limit."""
        return self.measured & (self.censor == 0)

    @property
    def started(self) -> np.ndarray:
        """``[row]``: whether any cell is measured."""
        return self.measured.sum(1) > 0

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: np.ndarray | slice) -> "Cells":
        groups = None if self.groups is None else self.groups[rows]
        taken_as = None if self.taken_as is None else self.taken_as[rows]
        return Cells(self.values[rows], self.censor[rows], groups, taken_as)

    def only(self, columns: np.ndarray) -> "Cells":
        """The columns at these increasing positions."""
        if len(columns) == self.values.shape[1]:
            return self
        taken_as = None if self.taken_as is None else self.taken_as[:, columns]
        return Cells(self.values[:, columns], self.censor[:, columns], self.groups, taken_as)

    def of(self, column: int | np.integer) -> tuple[np.ndarray, np.ndarray]:
        """One column's measured ``(values, censor)``, as the model reads them."""
        known = ~np.isnan(self.values[:, column])
        values = self.values[known, column]
        if self.taken_as is not None:
            taken_as = self.taken_as[known, column]
            values = np.where(np.isnan(taken_as), values, taken_as)
        return values, self.censor[known, column]

    def without(self, hidden: np.ndarray) -> "Cells":
        """A copy with gaps at ``hidden[row, column]``."""
        values, censor = np.where(hidden, np.nan, self.values), np.where(hidden, 0, self.censor)
        return replace(self, values=values, censor=censor.astype(np.int8))

    def distinct(self) -> tuple[np.ndarray, np.ndarray]:
        """The first of each kind of row, and each row's position among those."""
        groups = np.zeros((len(self), 0)) if self.groups is None else self.groups
        digests = [
            hashlib.sha1(
                b"".join(part.tobytes() for part in row), usedforsecurity=False
            ).hexdigest()
            for row in zip(self.values, self.censor, groups, strict=True)
        ]
        source = pd.factorize(np.array(digests, dtype=object))[0]
        return np.unique(source, return_index=True)[1], source
