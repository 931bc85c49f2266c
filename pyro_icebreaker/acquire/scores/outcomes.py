"""What measuring a cell can show, as a few bins, so that entropies are sums and never noisy.

A column with levels has its own bins. A continuous one gets a grid across its predictive range.
"""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from pyro_icebreaker.model.codec import Codec
from pyro_icebreaker.model.likelihoods import FAR
from pyro_icebreaker.posterior.traces import Traces, between

NUM_BINS = 20
GRID_REACH = 3.0  # Predictive standard deviations on each side.


def entropy(probabilities: Tensor) -> Tensor:
    """-Σ p log p over the last axis."""
    return -(probabilities * probabilities.clamp_min(1e-30).log()).sum(-1)


def mutual_information(joint: Tensor) -> Tensor:
    """I(a; b) = H[a] + H[b] - H[a, b] of ``joint[..., a, b]``."""
    marginals = entropy(joint.sum(-1)) + entropy(joint.sum(-2))
    return (marginals - entropy(joint.flatten(-2))).clamp_min(0)


def disagreement(cases: Tensor) -> Tensor:
    """I(outcome; case) = H[mean p] - mean H[p], for equally likely ``[case, ..., outcome]``."""
    return (entropy(cases.mean(0)) - entropy(cases).mean(0)).clamp_min(0)


class Bins:
    """The bins of the scalar outputs, at most ``most`` each."""

    def __init__(self, codec: Codec, most: int = NUM_BINS) -> None:
        scales = [codec.likelihoods[column] for column in codec.scalars]
        own = [s.cuts if s.cuts is not None and len(s.cuts) < most else None for s in scales]
        self.sizes = np.array([most if cuts is None else len(cuts) + 1 for cuts in own], dtype=int)
        fixed = np.full((len(scales), most - 1), FAR)
        for output, cuts in enumerate(own):
            if cuts is not None:
                fixed[output, : len(cuts)] = cuts
        self._fixed = codec.tensor(fixed)
        self._gridded = codec.tensor(np.array([cuts is None for cuts in own], dtype=bool))
        # All zeros of a column look alike, so no cut may lie among them.
        self._floor = codec.tensor(np.array([scale.zero_cut for scale in scales]))
        self._grid = codec.tensor(np.linspace(-GRID_REACH, GRID_REACH, most - 1))

    def cuts(self, centre: Tensor, spread: Tensor, outputs: np.ndarray) -> Tensor:
        """``[..., output, cut]`` for predictions of ``[..., output]``."""
        count = self.sizes[outputs].max() - 1
        grid = centre.unsqueeze(-1) + spread.unsqueeze(-1) * self._grid[:count]
        grid = grid.maximum(self._floor[outputs, None])
        return torch.where(self._gridded[outputs, None], grid, self._fixed[outputs, :count])

    def pooled_cuts(self, traces: Traces, outputs: np.ndarray) -> Tensor:
        """``[draw, row, output, cut]``: the same bins in all draws, on each one's own scale."""
        centre, spread = traces.pooled_moments
        return traces.bent(self.cuts(centre[:, outputs], spread[:, outputs], outputs), outputs)

    def per_particle(self, traces: Traces, column: int | np.integer) -> Tensor:
        """P(bin | particle) of one column, as ``[draw, row, particle, bin]``."""
        codec = traces.codec
        if codec.likelihoods[column].is_categorical:
            return traces.levels(column)
        output = codec.outputs(column)
        gap = self.pooled_cuts(traces, output) - traces.location[..., output]
        return between(traces.noise.cdf(gap.div_(traces.scale[:, None, None, output])))


@lru_cache(maxsize=2)
def bins_of(codec: Codec) -> Bins:
    """A table is traced a few rows at a time, and all its chunks share their bins."""
    return Bins(codec)
