"""q(gaps | z, row): values for the cells that later cells depend on."""

from typing import Any

import torch
from pyro.distributions import Delta
from torch import Tensor

from pyro_icebreaker.model.batch import Batch
from pyro_icebreaker.model.belgam import Belgam
from pyro_icebreaker.model.distributions import FullyBatched
from pyro_icebreaker.model.inputs import Drawn
from pyro_icebreaker.model.pooling import pool
from pyro_icebreaker.model.sites import Sites
from pyro_icebreaker.model.strides import flip, times


class ProposedGaps(FullyBatched, Delta):
    """The gaps' values, with their log density under the guide.

    Attributes:
        drawn: The values. They, and all else here, are flipped.
        on_tangent: What they were under the linearised model, less their anchors.
        own_noise: The part of a value that nothing before it explains.
        own_scale: That part's standard deviation.
    """

    def __init__(
        self,
        drawn: Drawn,
        log_density: Tensor,
        on_tangent: Tensor,
        own_noise: Tensor,
        own_scale: Tensor,
    ) -> None:
        self.on_tangent = on_tangent
        self.drawn, self.own_noise, self.own_scale = drawn, own_noise, own_scale
        super().__init__(drawn.packed, flip(log_density), event_dim=1, validate_args=False)

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        return super().rsample(sample_shape) if sample_shape else self.v

    def log_prob(self, value: Tensor) -> Tensor:
        return self.log_density


def propose_gaps(
    belgam: Belgam, sites: Sites, batch: Batch, z: Tensor, normal: Tensor, num_rounds: int
) -> ProposedGaps:
    """Draw from the linearised model, and then move each gap by what that misses of its location.

    A gap's move depends only on the gaps before it, so it changes no density. Where no later
    cell is measured, enough rounds give an exact draw from the model.
    """
    pooled, slots = pool(belgam, sites, batch), belgam.slots(sites, batch)
    count, gaussians = pooled.num_gaps, pooled.gaussians
    with torch.no_grad():
        for_levels, normal = normal.tensor_split([len(belgam.codec.categoricals)], 1)
        noise = belgam.noise.from_normal(normal[:, :count])
        root = gaussians.root[:, :count, :count]
        own_scale = root.diagonal(0, 1, 2).mT.unsqueeze(2)
        given_z = gaussians.loc[:, :count] - times(z, gaussians.factor[:, count:, :count])
        linear = times(given_z + noise, root) + slots.anchor
        # Each gap's noise under the linear model, but for what the gaps explain of each other.
        among, of_z = pooled.gap_slope.permute(0, 2, 3, 1).contiguous().tensor_split([count], 1)
        target = pooled.gap_target - times(z, of_z)
        # A gap that later cells pin down follows less of what was missed.
        share = own_scale / slots.scale.square() * slots.is_used
        locate, drawn, own = belgam.locator(sites, flip(z), batch), Drawn(linear, None), noise
        log_density = log_mass = z.new_zeros(())
        for _ in range(num_rounds + slots.has_levels):
            located, latents, levels = locate(drawn), drawn.latents, None
            missed = slots.pick(located) - latents + target - times(latents - slots.anchor, among)
            if slots.limit is None:
                latents = linear + times(missed * share, root)
            else:
                centre = linear + times(missed * share + own - noise, root) - own_scale * own
                own, log_mass = slots.confined(noise, centre, own_scale)
                latents = centre + own_scale * own
            if slots.has_levels:
                categories = slots.categories(located)
                levels = flip(categories.icdf(flip(torch.special.ndtr(for_levels))))
                log_density = slots.log_levels(categories, levels)
            drawn = Drawn(latents, levels)
        on_tangent = linear - slots.anchor
        if slots.limit is not None:
            on_tangent = on_tangent + times(own - noise, root)
        each = belgam.noise.log_density(own) - own_scale.log() - log_mass
        log_density = log_density + (each * slots.is_used).sum(1, keepdim=True)
        if slots.limit is not None:  # A censored value keeps its distance from the limit.
            with torch.set_grad_enabled(slots.limit.requires_grad):
                moves = (slots.limit - slots.limit.detach()) * slots.side.abs()
                drawn = Drawn(drawn.latents + moves, drawn.levels)
    return ProposedGaps(drawn, log_density, on_tangent, own * own_scale, own_scale)
