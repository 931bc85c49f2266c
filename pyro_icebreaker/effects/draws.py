"""BELGAM as the estimators use it: fitted once, when first asked, and asked only for draws."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from pyro_icebreaker.config import Config
from pyro_icebreaker.tables.schema import Schema

if TYPE_CHECKING:
    from pyro_icebreaker.posterior.posterior import Posterior

_CELLS_AT_A_TIME = 10_000_000
_THINNING = 5  # leaves about a quarter of the variance of a rare level's share


@dataclass(frozen=True, eq=False)
class Draws:
    """The source of draws for one table. Copies with other cells add to the same `warnings`."""

    table: pd.DataFrame
    schema: Schema
    config: Config | None
    seed: int
    warnings: list[str] = field(default_factory=list)

    @cached_property
    def posterior(self) -> Posterior:
        from pyro_icebreaker.posterior.fit import fit  # a table with no gap needs no torch

        posterior = fit(self.table, schema=self.schema, config=self.config, seed=self.seed)
        self.warnings.extend(text for text in posterior.warnings if text not in self.warnings)
        return posterior

    def without_groups(self) -> Draws:
        if not self.schema.groups:
            return self
        schema = Schema(replace(self.schema[name], per=None) for name in self.schema.modelled)
        return replace(self, table=self.table[list(schema)], schema=schema)

    def blind_to(self, rows: np.ndarray, columns: Iterable[Hashable]) -> Draws:
        """Draws from a fit that lacks these columns in these rows."""
        cells = np.outer(rows, self.table.columns.isin(list(columns)))
        return replace(self, table=self.table.mask(cells))

    def sample(
        self,
        names: list[str],
        count: int,
        rows: np.ndarray,
        hidden: Iterable[Hashable] = (),
        per_draw: int | None = None,
    ) -> dict[str, np.ndarray]:
        """The columns `names` of the `rows`, each [draw, row], given all but the `hidden` ones.

        Each run of `per_draw` draws shares one draw of BELGAM's weights.
        """
        table = self.table[rows].drop(columns=list(hidden)).reindex(columns=self.table.columns)
        at = [self.posterior.schema.modelled.index(name) for name in names]
        step = max(1, _CELLS_AT_A_TIME // (count * len(self.schema)))
        sample = self.posterior.sample_array
        parts = [
            sample(table[first : first + step], count, self.seed + first, per_draw)[..., at]
            for first in range(0, len(table), step)
        ]
        return dict(zip(names, np.moveaxis(np.concatenate(parts, axis=1), -1, 0), strict=True))

    def stratified(
        self, names: list[str], count: int, rows: np.ndarray, hidden: Sequence[Hashable]
    ) -> dict[str, np.ndarray]:
        """As `sample`, for means and spreads: a row's draws cover its distribution evenly.

        In 100 plain draws, rows that share a chance of 3% seem to have from 0% to 7%. So more are
        drawn and ranked, by the hidden columns first, and the middle one of each few is kept.
        """
        drawn = self.sample(names, _THINNING * count, rows, hidden)
        ranked = np.lexsort([drawn[n] for n in sorted(names, key=hidden.__contains__)], axis=0)
        middles = ranked[_THINNING // 2 :: _THINNING]
        kept = np.random.default_rng(self.seed).permuted(middles, axis=0)  # so tables are alike
        return {name: np.take_along_axis(values, kept, axis=0) for name, values in drawn.items()}
