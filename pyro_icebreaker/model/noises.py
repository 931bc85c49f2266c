"""The columns' noise scales, which are alike as far as the data show."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from pyro_icebreaker.model.codec import Codec
from pyro_icebreaker.model.priors import Spreads


class Noises:
    """scale = floor + ceiling * sigmoid(median + shared * normal + spread * the column's normal).

    The weights are ``[chain, size]``: the shared normal, one that sets how much the columns
    differ, and the columns' own.
    """

    def __init__(self, codec: Codec, targets: Sequence[int], spreads: Spreads) -> None:
        self.spreads, self.size = spreads, 2 + len(codec.names)
        is_target = np.isin(np.arange(len(codec.names)), targets)
        is_class = is_target & [each.column.has_levels for each in codec.likelihoods]
        medians = np.where(is_class, spreads.class_noise_median, spreads.noise_median)
        self._is_target, self._medians = codec.tensor(is_target), codec.tensor(medians)
        self._columns = codec.tensor(codec.output_columns)

    def __call__(self, weights: Tensor) -> Tensor:
        """``[chain, output]``."""
        prior, (shared, unlike, own) = self.spreads, weights.tensor_split([1, 2], -1)
        logit = torch.addcmul(
            self._medians + prior.noise_shared * shared, self._spread(unlike), own
        )
        scale = prior.noise_floor + prior.noise_ceiling * logit.sigmoid()
        return scale.index_select(1, self._columns)

    def _spread(self, unlike: Tensor) -> Tensor:
        prior = self.spreads
        of_features = prior.noise_own * (prior.log_own * unlike).exp()
        return torch.where(self._is_target, prior.target_noise, of_features)

    def weights_of(self, scale: Tensor) -> Tensor:
        """The weights that give ``scale[chain, column]``, as far as the prior allows."""
        prior = self.spreads
        share = (scale - prior.noise_floor).maximum(0.1 * scale) / prior.noise_ceiling
        excess = share.clamp_max(0.85).logit() - self._medians
        shared = excess.sum(1, keepdim=True) / (excess.shape[1] + 1)
        unlike = torch.zeros_like(shared)
        own = (excess - shared) / self._spread(unlike)
        return torch.cat([shared / prior.noise_shared, unlike, own], 1)
