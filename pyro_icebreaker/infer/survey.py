"""A first, linear look at the cells. It tells where the chains start, and how long z must be."""

from dataclasses import dataclass

import numpy as np
import torch

from pyro_icebreaker.infer.linear import Factors, factor_analysis
from pyro_icebreaker.model.cells import Cells
from pyro_icebreaker.model.codec import Codec
from pyro_icebreaker.model.likelihoods.numbers import BENDS, Real

MAX_ROWS = 1000
FIRST_FACTORS, MAX_FACTORS = 12, 48
PRECISE = 0.25  # Below this noise, a warp's slight bends are a large share of the error.


@dataclass(frozen=True)
class Survey:
    """A factor analysis of some rows' Gaussian stand-ins, which are ``[row, output]``.

    ``bends[output, bend]`` are the coefficients under which it was made.
    """

    values: np.ndarray
    mask: np.ndarray
    slack: np.ndarray
    bends: np.ndarray
    factors: Factors
    log_score: float  # Σ log p(cell | the rest of its row), on the unbent scale

    @property
    def num_factors(self) -> int:
        return self.factors.loadings.shape[1]

    @property
    def filled(self) -> np.ndarray:
        return np.where(self.mask, self.values, self.factors.expected)


def survey(codec: Codec, cells: Cells) -> Survey:
    """Columns in a nearly exact linear relation show it only if none of them is warped, and a
    chain would not find its way there. So that start is tried too."""
    cells = cells[_some_rows(cells)]
    bends = np.zeros((codec.num_outputs, codec.bends.size))
    found = _look(codec, cells, bends)
    is_warped = [
        isinstance(codec.likelihoods[at], Real) and len(codec.segments[at].bends) > 0
        for at in codec.output_columns
    ]
    if not (is_precise := is_warped & (found.factors.noise < PRECISE)).any():
        return found
    straight = bends.copy()
    straight[is_precise, 0] = 1 / BENDS[0]
    return max(found, _look(codec, cells, straight), key=lambda each: each.log_score)


def _look(codec: Codec, cells: Cells, bends: np.ndarray) -> Survey:
    batch = codec.encode(cells, dense=True)
    bent, slopes = batch.value, torch.ones_like(batch.value)
    if bends.any():
        bend = codec.bends(codec.tensor(bends[None]), bent.new_zeros(1, len(bends), 1))
        bent, slopes = bend(bent[None])[0], bend.on(batch.segment[None])[1][0]
    values, slack, log_slopes = (
        t.cpu().double().numpy() for t in (bent, batch.slack, slopes.log())
    )
    mask, most, limit = batch.mask.cpu().numpy(), FIRST_FACTORS, min(MAX_FACTORS, len(bends) - 1)
    factors = factor_analysis(values, mask, slack, max(1, min(most, limit)))
    while factors.loadings.shape[1] == most < limit:
        most = min(2 * most, limit)
        factors = factor_analysis(values, mask, slack, most)
    misses = (values - factors.expected) ** 2 / factors.variance + np.log(factors.variance)
    return Survey(values, mask, slack, bends, factors, (log_slopes - misses / 2)[mask].sum())


def _some_rows(cells: Cells) -> np.ndarray:
    """At most ``MAX_ROWS`` rows, with those that hold rarely measured columns first."""
    if len(cells) <= MAX_ROWS:
        return np.arange(len(cells))
    measured = cells.measured
    wanted = (measured / measured.sum(0).clip(1)).max(1)
    keys = np.random.default_rng(0).exponential(size=len(cells)) / wanted
    return np.sort(np.argsort(keys)[:MAX_ROWS])
