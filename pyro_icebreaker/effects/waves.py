"""The record of a design that drew rows in several rounds, and the weights that follow from it.

Each round records, for every row, the probability q with which it was drawn, or would have been
had it still been open. A row is first drawn in round t with chance
f_t = q_t * prod(1 - q_s for s < t), and its weight is 1 / sum(f_t): all rounds are pooled.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from pyro_icebreaker.effects.cohort import Cohort
from pyro_icebreaker.effects.response import log_odds
from pyro_icebreaker.errors import IcebreakerError
from pyro_icebreaker.tables.cells import listed, shown

FIELDS = ["round", "row", "probability", "drawn", "open"]


@dataclass(frozen=True)
class Waves:
    """All are [round, row]. A row that took no part in a round has the probability 0 in it."""

    probability: np.ndarray
    drawn: np.ndarray
    open: np.ndarray

    @classmethod
    def of(cls, record: pd.DataFrame | None, index: pd.Index) -> Waves:
        """The rounds of `record` that stand. One whose rows were later open again is void."""
        record = pd.DataFrame(columns=FIELDS) if record is None else record
        if missing := [field for field in FIELDS if field not in record.columns]:
            raise IcebreakerError(f"A record of rounds lacks the columns {listed(missing)}.")
        rounds, rows = pd.factorize(record["round"], sort=True)[0], index.get_indexer(record["row"])
        known = rows >= 0

        def spread(values: Any, dtype: type) -> np.ndarray:
            array: np.ndarray = np.zeros((rounds.max(initial=-1) + 1, len(index)), dtype)
            array[rounds[known], rows[known]] = np.asarray(values, dtype)[known]
            return array

        waves = cls(
            spread(record["probability"], float),
            spread(record["drawn"], bool),
            spread(record["open"], bool),
        )
        open_later = np.cumsum(waves.open[::-1], axis=0)[::-1] > waves.open
        return waves[waves.drawn.any(1) & ~(waves.drawn & open_later).any(1)]

    @classmethod
    def single(cls, probabilities: Any, cohort: Cohort, all_were_drawn: bool = False) -> Waves:
        """One round with these probabilities, which drew the rows that have the costly cells."""
        index = cohort.table.index
        if isinstance(probabilities, pd.Series):
            probabilities = probabilities.reindex(index)
        try:
            values = np.asarray(probabilities, dtype=float)
            values = values.reshape(len(index)) if values.ndim else np.full(len(index), values)
        except (TypeError, ValueError):
            raise IcebreakerError(
                f"probabilities must be a column's name, or a number for each of the "
                f"{len(index):,} rows."
            ) from None
        drawn = cohort.settled | all_were_drawn
        wrong = (values < 0) | (values > 1) | (drawn & ~(values > 0))
        if wrong.any():
            raise IcebreakerError(
                f"row {shown(index[wrong.argmax()])}: its probability of being measured is "
                f"{values[wrong.argmax()]:g}, but must be above 0 and at most 1."
            )
        # An unmeasured row's probability is never used, unless it is 0: it may be left empty.
        everyone = np.ones((1, len(index)), dtype=bool)
        return cls(np.nan_to_num(values, nan=drawn.mean())[None], drawn[None], everyone)

    def __len__(self) -> int:
        return len(self.drawn)

    def __getitem__(self, at: Any) -> Waves:
        return Waves(self.probability[at], self.drawn[at], self.open[at])

    @property
    def first_drawn(self) -> np.ndarray:
        """f: the chance that a row is drawn in each round and not before, [round, row]."""
        return self.probability * self._undrawn

    @property
    def _closed(self) -> np.ndarray:
        return (self.probability > 0) & ~self.open

    @property
    def _undrawn(self) -> np.ndarray:
        passed_over = np.vstack([np.ones(self.drawn.shape[1]), 1 - self.probability])
        return passed_over.cumprod(0)[:-1]

    @property
    def pooled(self) -> np.ndarray:
        """[row]: the chance of being drawn in any round."""
        return self.first_drawn.sum(0)

    def represented(self, settled: np.ndarray) -> np.ndarray:
        """Boolean [row]: the rows that the settled ones can stand for."""
        had_a_chance = (self.drawn & settled).any(1) @ self.first_drawn > 0
        # Measured rows of a kind that was otherwise never offered would stand for a biased part.
        return had_a_chance | settled if settled[~had_a_chance].all() else had_a_chance

    def blocked(self, settled: np.ndarray) -> np.ndarray:
        """Boolean [round, row]: could not be drawn, as a cell that it lacks was not to be had."""
        return self._closed & ~self.drawn.any(0) & ~settled

    def weights(self, cohort: Cohort) -> tuple[np.ndarray, np.ndarray]:
        """How many rows each settled row stands for, and each row's chance of a result: [row].

        A weight's expectation is 1 for every row. So a row that was measured outside the draws
        gets the weight that it could still expect from them: 1 if that was before the first
        round, and 0 if after the last.
        """
        results = self.first_drawn * self._response_rates(cohort) * self._availability(cohort)
        chances, drawn = results.sum(0), self.drawn.any(0)
        closed = self._closed
        undrawn_then = np.where(closed, self._undrawn, 0).max(0)
        with np.errstate(divide="ignore", invalid="ignore"):
            expected = np.nan_to_num((results * closed).sum(0) / undrawn_then)
            weights = np.where(chances > 0, np.where(drawn, 1.0, expected) / chances, 1.0)
        weights = np.where(cohort.settled, weights, 0.0)
        return weights, np.where(np.isclose(weights, 1) & ~drawn, 1.0, chances)

    def _response_rates(self, cohort: Cohort) -> np.ndarray:
        """The chance that a drawn row gives a result, [round, row]."""
        rates = (self.drawn & cohort.settled).sum(1) / np.maximum(self.drawn.sum(1), 1)
        partial = (rates > 0) & (rates < 1)
        by_row = np.repeat(rates[:, None], len(cohort), axis=1)
        if partial.any():
            odds, drawn = logit(rates[partial]), self.drawn[partial]
            shift = log_odds(cohort, cohort.settled, drawn.any(0), odds @ drawn)
            by_row[partial] = expit(odds[:, None] + shift)
        return by_row

    def _availability(self, cohort: Cohort) -> np.ndarray:
        """The chance that a row was there to be drawn, [round, row]."""
        rates = np.ones(self.drawn.shape)
        for number, blocked in enumerate(self.blocked(cohort.settled)):
            if blocked.any():
                rates[number] = expit(log_odds(cohort, ~blocked, blocked | self.open[number]))
        return rates
