"""The likelihood's sample sites: one wide site for each family of columns."""

import numpy as np
import pyro
import torch
from torch import Tensor

from pyro_icebreaker.model.batch import Batch
from pyro_icebreaker.model.bends import Bent
from pyro_icebreaker.model.codec import Codec
from pyro_icebreaker.model.distributions import Categories, Measurement, Noise
from pyro_icebreaker.model.plates import plate
from pyro_icebreaker.model.strides import flip


class Observer:
    """Samples ``"cells"``, ``"categories"``, and ``"column <name>"`` for a user's likelihood."""

    def __init__(self, codec: Codec, noise: Noise) -> None:
        self.codec, self.noise = codec, noise

    def __call__(
        self, batch: Batch, bent: Bent, located: Tensor, scale: Tensor, chains: torch.Size
    ) -> None:
        """``located`` and ``scale`` are flipped, with the plates ``chains`` as one axis."""
        sizes = [located.shape[1] - self.codec.num_level_outputs, self.codec.num_level_outputs]
        parts = [located, scale, bent.lower, bent.width, bent.log_slope]
        if len(chains) > 1:
            parts = [each if len(each) == 1 else each.unflatten(0, chains) for each in parts]
        if sizes[1]:
            parts, levels = zip(*(each.split(sizes, -3) for each in parts), strict=True)  # type: ignore[assignment]
            self._categories(batch, self.codec.categories(*levels[:2]))
        if sizes[0]:
            located, scale, lower, width, log_slope = map(flip, parts)
            mask = batch.mask[..., None, : sizes[0]]
            for place, output in enumerate(self.codec.own_outputs.tolist()):
                at, value = slice(output, output + 1), batch.own[:, place, None, None]
                self._own(output, located[..., at], scale[..., at], value, mask[..., at])
                mask = mask & (torch.arange(sizes[0], device=mask.device) != output)
            with plate("columns", sizes[0], -1, self.codec.device):
                cells = Measurement(located, scale, width, self.noise, log_slope)
                pyro.sample("cells", cells.mask(mask), obs=lower)

    def _categories(self, batch: Batch, levels: Categories) -> None:
        level = batch.level.unsqueeze(-2)
        with plate("categorical_columns", level.shape[-1], -1, self.codec.device):
            pyro.sample("categories", levels.mask(level >= 0), obs=level.clamp_min(0))

    def _own(
        self, output: int, located: Tensor, scale: Tensor, value: Tensor, mask: Tensor
    ) -> None:
        likelihood = self.codec.likelihoods[self.codec.scalars[output]]
        # Even under a mask, a value outside the support would make gradients NaN.
        typical = float(likelihood.to_value(np.zeros(1))[0])
        pyro.sample(
            own_site(likelihood.column.name),
            likelihood.distribution(located, scale).mask(mask),
            obs=torch.where(mask, value, typical),
        )


def own_site(column: object) -> str:
    return f"column {column}"
