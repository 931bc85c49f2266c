"""The gaps of a table as the model sees them: a covariance for each row, from joint draws."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from pyro_icebreaker.acquire.goals.covariance import RowCovariances
from pyro_icebreaker.acquire.goals.features import Features, exact_values
from pyro_icebreaker.acquire.strategies.strategy import Situation
from pyro_icebreaker.tables.rules import Rules

NUM_DRAWS = 256
# A draw of the weights costs a factorisation for each row, so several draws of a row share one.
WEIGHT_DRAWS = 64
# Until a column has been measured, it is taken to have this correlation with its like.
ASSUMED_CORRELATION = 0.3
FEWEST_VALUES = 3
REACH = 0.5  # of the measured values' range, beyond either end of it
_MOST_ROWS, _MOST_ENTRIES = 1000, 2**23  # in the draws, or the covariances, of one group of rows
_EMPTY_ROWS_DRAWN = 8


class Gaps:
    """All that is needed to value the cells of the columns that have a gap.

    Attributes:
        measured: Boolean [row, any column]: measured, or following from cells that are.
        columns: The positions of those columns. Every axis "column" below runs over them.
        weights: [column], 1 if its error counts, else 0.
        counts: [column], how many values are measured.
        known: [column], whether it has enough values for the model to speak of it.
        rows_at_a_time: How many rows' covariances to hold in memory.
    """

    def __init__(self, situation: Situation, wanted: Sequence[Hashable] | None) -> None:
        table = situation.table
        self.situation = situation
        self.measured = table.notna().to_numpy(dtype=bool)
        if rules := Rules(situation.schema):
            self.measured = self.measured | rules.read(situation.with_groups).follows
        self.columns = np.flatnonzero(~self.measured.all(axis=0))
        names = table.columns[self.columns]
        self.weights = np.ones(len(names)) if wanted is None else names.isin(wanted).astype(float)
        self.features = Features.of_table(table, situation.schema).only(self.columns)
        self.counts = self.measured[:, self.columns].sum(axis=0)
        self.known = self.counts >= FEWEST_VALUES
        size = max(1, len(self.features.column))
        per_row = max(size * size, NUM_DRAWS * max(size, table.shape[1]))
        self.rows_at_a_time = int(np.clip(_MOST_ENTRIES // per_row, 1, _MOST_ROWS))
        self.variance = self._column_variances()

    def draws(self, rows: np.ndarray, count: int) -> np.ndarray:
        """[draw, row, feature], in original units; NaN where a question is not asked."""
        seed = int(self.situation.rng.integers(2**31))
        table = self.situation.with_groups.iloc[rows]
        values = self.situation.fit().sample_array(
            table, count, seed, per_draw=math.ceil(count / WEIGHT_DRAWS)
        )
        return self.features.encode(values[..., self.columns].clip(*self._limits))

    @cached_property
    def _limits(self) -> tuple[np.ndarray, np.ndarray]:
        """[column]: the lowest and highest draw that counts. After a few values a skewed column's
        tail is a guess, and one draw from far out would decide a whole covariance."""
        table, schema = self.situation.table.iloc[:, self.columns], self.situation.schema
        values = pd.DataFrame(exact_values(table, schema))
        low, high = values.min().to_numpy(), values.max().to_numpy()
        is_open = ~(high > low) | np.array([schema[name].has_levels for name in table.columns])
        margin = REACH * (high - low)
        return np.where(is_open, -np.inf, low - margin), np.where(is_open, np.inf, high + margin)

    def covariances(self, rows: np.ndarray) -> RowCovariances:
        """Those of these rows, given their measured cells."""
        column_of, size = self.features.column, len(self.features.column)
        matrix, means = np.zeros((len(rows), size, size)), np.zeros((len(rows), size))
        if self.known.any():
            self._fill_from_draws(rows, matrix, means)
        unknown = np.flatnonzero(~self.known[column_of])
        matrix[:, unknown[:, None], unknown] = self._assumed(unknown)
        is_gap = ~self.measured[np.ix_(rows, self.columns[column_of])]
        matrix *= is_gap[:, :, None] & is_gap[:, None, :]
        absent = np.where(self.features.level < 0, 1.0, 1 - means)
        return RowCovariances(matrix, self.features, self.weights, absent, NUM_DRAWS)

    def after_pending(self, rows: np.ndarray, covariances: RowCovariances) -> RowCovariances:
        """The covariances of these rows, changed in place as if the pending cells had come."""
        pending = self.situation.pending[np.ix_(rows, self.columns)]
        for column in np.flatnonzero(pending.any(axis=0)).tolist():
            covariances.measure(np.flatnonzero(pending[:, column]), column)
        return covariances

    def _fill_from_draws(self, rows: np.ndarray, matrix: np.ndarray, means: np.ndarray) -> None:
        known = self.known[self.features.column]
        unit = np.sqrt(np.where(self.variance > 0, self.variance, 1.0))[self.features.column]
        started = self.measured[rows].any(axis=1)
        # Empty rows are all alike, so a few of them pool their draws for all.
        groups = [(started, rows[started], started.sum())]
        groups += [(~started, rows[~started][:_EMPTY_ROWS_DRAWN], 1)]
        for members, drawn, num_distinct in groups:
            if len(drawn):
                draws = self.draws(drawn, NUM_DRAWS)
                draws = draws.reshape(-1, num_distinct, len(unit)).swapaxes(0, 1)
                counted = known & ~np.isnan(draws)  # [row, draw, feature]
                centre = draws.sum(axis=1, where=counted) / counted.sum(axis=1).clip(1)
                standard = np.where(counted, (draws - centre[:, None]) / unit, 0.0)
                means[members] = centre
                matrix[members] = standard.swapaxes(1, 2) @ standard / (draws.shape[1] - 1)

    def _assumed(self, features: np.ndarray) -> np.ndarray:
        """[feature, feature] for columns that the model knows nothing of: each has variance 1."""
        columns = self.features.column[features]
        is_first = np.diff(columns, prepend=-1) != 0
        correlation = np.where(np.eye(len(features)), 1.0, ASSUMED_CORRELATION)
        return correlation * np.outer(is_first, is_first)

    def _column_variances(self) -> np.ndarray:
        """[column], over completed tables, since the measured cells are no random sample."""
        if not self.known.any():
            return np.ones(len(self.columns))
        rows = self.situation.rng.permutation(len(self.measured))[: self.rows_at_a_time]
        draws = self.draws(rows, max(16, 2000 // len(rows)))
        flat = np.ma.masked_invalid(draws.reshape(-1, draws.shape[-1]))
        return self.features.per_column(flat.var(axis=0).filled(0.0))
