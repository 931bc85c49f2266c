"""What measuring two columns in the same row is worth for the user's goal.

To first order a prediction is a regression, and its excess log loss is a weighted sum of the
squared errors of the columns' correlations. A correlation is learned only from rows that hold
both its columns, and n such rows leave it a variance of 1 / (n0 + n). So

    excess loss ≈ Σ_(j ≤ k) importance[j, k] / (n0 + count[j, k]),

where the diagonal stands for the means. The importances come from posterior predictive traces.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pyro_icebreaker.acquire.goals.features import Features
from pyro_icebreaker.acquire.goals.gaps import FEWEST_VALUES
from pyro_icebreaker.acquire.strategies.strategy import Situation
from pyro_icebreaker.posterior.posterior import Posterior

PRIOR_ROWS = 10.0  # n0: the prior knows a correlation as well as this many rows would.
MEANS = 0.2  # With a target, the features' means matter less than their slopes suggest.
ROWS_COMPLETED, NUM_COMPLETIONS = 400, 16
RIDGE = 0.05  # Indicators of levels are collinear, and a sample's correlations nearly so.


@dataclass(frozen=True)
class Stakes:
    """``importance[column, column]``, and ``overlap[column, column]``, the share of a cell's
    worth that is lost when its row already holds the other column."""

    importance: np.ndarray
    overlap: np.ndarray

    @classmethod
    def before_data(cls, num_columns: int, targets: Sequence[int]) -> "Stakes":
        """All columns alike, which makes the first design one that measures them together."""
        squares = np.full((num_columns, num_columns), 1 / (PRIOR_ROWS + num_columns))
        np.fill_diagonal(squares, 1.0)
        return cls._from_moments(squares, squares, np.zeros_like(squares), targets)

    @classmethod
    def from_posterior(cls, posterior: Posterior, targets: Sequence[int]) -> "Stakes":
        """Read each draw's covariance of the columns from the traces of an empty row."""
        names = posterior.schema.modelled
        traces = posterior.traces(pd.DataFrame(np.nan, [0], names))
        spread = traces.variance[:, 0].sqrt()  # [draw, output]
        centred = traces.location[:, 0] - traces.mean
        factors = centred * traces.weights[:, 0, :, None].sqrt() / spread[:, None]
        noises = (traces.scale / spread).square()
        parts = factors.cpu().numpy(), noises.cpu().numpy(), traces.codec.output_columns
        return cls._from_moments(*_moments(*parts, targets), targets)

    @classmethod
    def from_completed_rows(cls, situation: Situation, targets: Sequence[int]) -> "Stakes":
        """For a model whose columns depend on each other: each draw's rank correlations in a sample
        of the table's own rows, completed by that draw."""
        table, rng = situation.table, situation.rng
        rows = rng.permutation(len(table))[:ROWS_COMPLETED]
        features = Features.of_table(table, situation.schema)
        sample, seed = situation.with_groups.iloc[rows], int(rng.integers(2**31))
        draws = features.encode(situation.fit().sample_array(sample, NUM_COMPLETIONS, seed))
        ranks = [pd.DataFrame(draw).rank() for draw in draws]
        factors = np.nan_to_num([(r - r.mean()) / r.std(ddof=0) for r in ranks])
        factors *= np.sqrt((1 - RIDGE) / len(rows))
        noises = 1 - np.square(factors).sum(axis=1)
        squares, slopes, overlap = _moments(factors, noises, features.column, targets)
        unseen = table.count().to_numpy() < FEWEST_VALUES
        is_open = (unseen[:, None] | unseen) & ~np.eye(len(unseen), dtype=bool)
        squares[is_open] = slopes[is_open] = 1 / (PRIOR_ROWS + len(unseen))
        return cls._from_moments(squares, slopes, overlap, targets)

    @classmethod
    def _from_moments(
        cls, squares: np.ndarray, slopes: np.ndarray, overlap: np.ndarray, targets: Sequence[int]
    ) -> "Stakes":
        """From the expected squares of the correlations, and of ``slopes[outcome, predictor]``.

        An error in the correlation of j and k shifts j's coefficient in proportion to k's slope
        (1 for the outcome itself), and costs half the square of that shift.
        """
        one_way = np.zeros_like(slopes)
        if not len(targets):
            one_way += slopes.mean(0) / 2
            np.fill_diagonal(one_way, slopes.mean(0) / 4)
        is_feature = ~np.isin(np.arange(len(slopes)), targets)
        for target in targets:
            # Few features carry most of a target, so those that may be among them count more.
            relevance = squares[target] * is_feature
            relevance *= is_feature.sum() / max(relevance.sum(), 1e-12)
            slope = slopes[target] * is_feature
            slope[target] = 1.0
            own = np.outer(relevance, slope) / 2
            np.fill_diagonal(own, MEANS * slope / 4)
            own[target, target] = 0.25
            one_way += own / len(targets)
            overlap[target] = overlap[:, target] = 0.0
        return cls(one_way + one_way.T + 1e-9, overlap.clip(0, 0.9))


def _moments(
    factors: np.ndarray, noises: np.ndarray, column_of: np.ndarray, targets: Sequence[int]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each [column, column]: the mean squares of the correlations and slopes, and the overlap.

    A draw's correlation is factorᵀ factor + diag(noise), with ``factors[draw, particle, output]``.
    """
    is_target = np.isin(column_of, targets)
    squares, slopes, mean = np.zeros((3, len(column_of), len(column_of)))
    for factor, noise in zip(factors.astype(float), noises, strict=True):
        correlation = factor.T @ factor + np.diag(noise)
        squares += correlation**2 / len(factors)
        slopes += _slopes(factor, noise, is_target) ** 2 / len(factors)
        mean += correlation / len(factors)
    squares, slopes, overlap = (_per_column(m, column_of) for m in (squares, slopes, mean**4))
    return squares, slopes, overlap


def _slopes(factor: np.ndarray, noise: np.ndarray, is_target: np.ndarray) -> np.ndarray:
    """[outcome, predictor]: each output's regression on all others that are no target, up to sign.

    From ``factor[particle, output]`` and ``noise[output]``.
    """
    if len(noise) <= len(factor):
        factor = np.linalg.qr(factor).R  # The same covariance from fewer rows.
    # Woodbury's identity.
    scaled = factor / noise * ~is_target
    explained = np.linalg.solve(scaled @ factor.T + np.eye(len(factor)), scaled)
    if is_target.any():
        return factor.T @ explained
    precision = np.diag(1 / noise) - scaled.T @ explained
    return precision / precision.diagonal()[:, None]


def _per_column(per_output: np.ndarray, column_of: np.ndarray) -> np.ndarray:
    """[column, column]. A categorical column counts as its most telling level."""
    order = np.argsort(column_of, kind="stable")
    starts = np.flatnonzero(np.diff(column_of[order], prepend=-1))
    rows = np.maximum.reduceat(per_output[order], starts, 0)
    return np.maximum.reduceat(rows[:, order], starts, 1)


class Tally:
    """How often each pair of columns is measured together, pending and chosen cells included.

    A feature's pair with the target counts the sum of squares of ``scores[row, dimension]`` over
    those rows (see `surprise.py`), so a row of a rare class or far value is worth several others.
    """

    def __init__(
        self, stakes: Stakes, held: np.ndarray, target: int | None, scores: np.ndarray
    ) -> None:
        self.stakes, self.target, self.scores = stakes, target, scores
        self.counts = (held.T.astype(np.float32) @ held.astype(np.float32)).astype(float)
        self._known = ~np.isnan(scores[:, 0])
        labelled, known_scores = held[self._known].T.astype(float), scores[self._known]
        self._num_labelled = labelled.sum(1)  # [column]
        self._sums = labelled @ known_scores  # [column, dimension]
        self._squares = labelled @ (known_scores**2).sum(1)
        self.worth = self._next_row(self.counts, stakes.importance)

    @staticmethod
    def _next_row(
        count: np.ndarray, importance: np.ndarray, step: np.ndarray | int = 1
    ) -> np.ndarray:
        return importance * (1 / (PRIOR_ROWS + count) - 1 / (PRIOR_ROWS + count + step))

    def leverage(self, rows: np.ndarray) -> np.ndarray:
        """``[row, column]``: how many ordinary rows each is worth for a pair with the target."""
        centre = self._sums / (self._num_labelled[:, None] + 1)
        distance = ((self.scores[rows, None] - centre) ** 2).sum(-1)
        return np.where(np.isnan(distance), 1 + (centre**2).sum(-1), distance)

    def worth_with_target(self, rows: np.ndarray) -> np.ndarray:
        """``[row, column]``: the fall in loss from pairing each column with each row's target."""
        spread = self._squares - (self._sums**2).sum(1) / (self._num_labelled + 1)
        count = self.counts[self.target] - self._num_labelled + spread
        return self._next_row(count, self.stakes.importance[self.target], self.leverage(rows))

    def add(self, row: int, before: np.ndarray, after: np.ndarray) -> None:
        """Count a row's step from holding ``before[column]`` to holding ``after[column]``."""
        block = np.ix_(after, after)
        self.counts[block] += 1 - np.outer(before[after], before[after])
        self.worth[block] = self._next_row(self.counts[block], self.stakes.importance[block])
        if self._known[row]:
            new = after & ~before
            self._num_labelled[new] += 1
            self._sums[new] += self.scores[row]
            self._squares[new] += (self.scores[row] ** 2).sum()
