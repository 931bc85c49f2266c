"""All that a fit found, in the model's own terms: positions, cells and draws."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from torch import Tensor

from pyro_icebreaker.errors import IcebreakerError
from pyro_icebreaker.model.cells import Cells, GroupIds
from pyro_icebreaker.posterior.outliers import with_outliers_weighed
from pyro_icebreaker.posterior.predictive import NUM_PARTICLES, Predictor
from pyro_icebreaker.posterior.traces import Traces
from pyro_icebreaker.tables.rules import Known, Rules
from pyro_icebreaker.tables.schema import Schema


@dataclass(frozen=True)
class Rows:
    """A table as the model sees it, and what its rules say of it, if it has any."""

    cells: Cells
    known: Known | None

    @classmethod
    def read(cls, table: pd.DataFrame, rules: Rules, groups: GroupIds) -> "Rows":
        cells = Cells.parse(table, rules.schema, groups)
        if not rules:
            return cls(cells, None)
        known = rules.complete(cells.values, cells.censor, rules.groups(table))
        return cls(replace(cells, values=rules.answers(known)), known)

    @property
    def given(self) -> np.ndarray:
        """``[row, column]``: the cells that the table itself holds."""
        if self.known is None:
            return self.cells.measured
        return ~np.isnan(self.known.values) & ~self.known.follows


@dataclass(frozen=True)
class Fitted:
    """``training`` holds the rows that had a measured cell, and ``row_ids`` their names."""

    schema: Schema
    targets: tuple[Hashable, ...]
    groups: GroupIds
    predictor: Predictor
    training: Cells
    row_ids: pd.Index
    fill_draws: int | None = None
    fill_particles: int = NUM_PARTICLES
    warnings: tuple[str, ...] = ()
    old_file: bytes | None = None  # A file of an earlier format is saved again as it was.

    @property
    def has_data(self) -> np.ndarray:
        """``[column]``."""
        return self.predictor.codec.has_data

    @cached_property
    def rules(self) -> Rules:
        return Rules(self.schema)

    @cached_property
    def names(self) -> list[Hashable]:
        return self.schema.modelled

    def position(self, name: Hashable) -> int:
        if name not in self.names:
            raise IcebreakerError(f"Column {name!r} is not among the modelled columns.")
        return self.names.index(name)

    def parse(self, table: pd.DataFrame) -> Rows:
        return Rows.read(table, self.rules, self.groups)

    def read(self, table: pd.DataFrame) -> Rows:
        """Rows to predict from."""
        rows = self.parse(table)
        return replace(rows, cells=with_outliers_weighed(self.for_fills, rows.cells, table.index))

    @cached_property
    def for_fills(self) -> Predictor:
        """The draws and particles that means, quantiles and densities are taken over."""
        predictor = self.predictor.with_particles(self.fill_particles)
        return predictor.thinned(self.fill_draws or len(predictor))

    def map_rows(
        self,
        cells: Cells,
        read: Callable[[Traces], Tensor],
        cost: float = 1.0,
        num_draws: int | None = None,
    ) -> np.ndarray:
        """``read(traces)[row, column]`` for all rows with a gap, and 0 for the others."""
        result = np.zeros(cells.values.shape, dtype=np.float32)
        if len(rows := np.flatnonzero(~cells.exact.all(1))):
            predictor = self.predictor.thinned(self.fill_draws or len(self.predictor))
            predictor = predictor.thinned(num_draws or len(predictor))
            some = cells if len(rows) == len(cells) else cells[rows]
            result[rows] = predictor.map_rows(some, read, cost)
        return result
