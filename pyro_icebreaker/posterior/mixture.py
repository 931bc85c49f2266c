"""The distribution function of latent values, as a weighted mixture over draws and particles."""

import numpy as np
import torch
from torch import Tensor

from pyro_icebreaker.posterior.traces import Traces, between

IN_CACHE = 2**17  # Entries that stay in the processor's cache over several passes.


class Mixture:
    """Some ``outputs`` of the traces, on the likelihoods' latent scale.

    An input's gap comes as drawn values, whose count in a bin is noisy. But the guide's own
    chance of that bin is known, so only the mean weight in it is counted (post-stratification).
    """

    def __init__(self, traces: Traces, outputs: np.ndarray, is_input: np.ndarray) -> None:
        def own(tensor: Tensor) -> Tensor:
            return tensor if len(outputs) == tensor.shape[-1] else tensor[..., outputs]

        self.traces, self.bend = traces, traces.bend.only(outputs)
        self.location, self.scale = own(traces.location), own(traces.scale).unsqueeze(1)
        self._is_input, self._proposed = traces.codec.tensor(is_input[outputs]), None
        if traces.smooth is not None and is_input[outputs].any():
            self._proposed = own(traces.smooth[0]), own(traces.smooth[1])

    def masses(self, cuts: Tensor) -> Tensor:
        """``[row, output, bin]``, of the bins between ``cuts[row or 1, output, cut]``."""
        weights = self.traces.weights.unsqueeze(2)
        bent = self.bend(cuts.mT[None])  # [draw, row or 1, cut, output]
        if self._proposed is None:
            return self._binned(bent, self.location, self.scale, weights)[0]
        equal = torch.full_like(weights, 1 / weights.shape[-1])
        both = torch.cat([weights, equal], 2)
        weighted, counted = self._binned(bent, self.location, self.scale, both)
        (exact,) = self._binned(bent, *self._proposed, equal)
        half = 0.5 / (len(weights) * weights.shape[-1])  # A bin that no particle met has weight 1.
        masses = exact * (weighted + half) / (counted + half)
        return torch.where(self._is_input[:, None], masses / masses.sum(-1, keepdim=True), weighted)

    def _binned(self, cuts: Tensor, location: Tensor, scale: Tensor, weights: Tensor) -> Tensor:
        """``[set, row, output, bin]`` under each set of ``weights[draw, row, set, particle]``."""
        precision = 1 / scale.unsqueeze(2)
        below = location.new_zeros(cuts.shape[2], *weights.shape[1:3], location.shape[-1])
        size = max(1, IN_CACHE // max(1, location[0].numel()))
        for start in range(0, len(location), size):
            draws = slice(start, start + size)
            for at, cut in enumerate(cuts[draws].unsqueeze(3).unbind(2)):
                standard = (cut - location[draws]).mul_(precision[draws]).clamp_(-20, 20)
                below[at] += (weights[draws] @ self.traces.noise.cdf(standard)).sum(0)
        return between(below.permute(2, 1, 3, 0) / len(location))

    def quantile(self, share: float) -> Tensor:
        """``[row, output]``: where the distribution function reaches ``share``."""
        # Cantelli's inequality brackets each draw's quantile; bisection and a secant find theirs.
        centre = self.traces.average(self.location)
        spread = self.traces.average((self.location - centre.unsqueeze(2)).square_())
        spread = (spread + self.scale.square()).sqrt()
        low = self.bend.inverse(centre - spread * ((1 - share) / share) ** 0.5).amin(0)
        high = self.bend.inverse(centre + spread * (share / (1 - share)) ** 0.5).amax(0)
        at_low, at_high = torch.full_like(low, -share), torch.full_like(low, 1 - share)
        for _ in range(6 + int(-np.log2(min(share, 1 - share)) / 2)):
            middle = (low + high) / 2
            at_middle = self.masses(middle.unsqueeze(-1))[..., 0] - share
            short = at_middle < 0
            low, at_low = torch.where(short, middle, low), torch.where(short, at_middle, at_low)
            high, at_high = torch.where(short, high, middle), torch.where(short, at_high, at_middle)
        return low + (high - low) * at_low / (at_low - at_high)
