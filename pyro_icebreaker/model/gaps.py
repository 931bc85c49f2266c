"""The distribution of the cells that are not known, but that later cells depend on."""

from collections.abc import Callable
from typing import Any

import torch
from pyro.distributions import constraints
from torch import Tensor

from pyro_icebreaker.model.batch import Sources
from pyro_icebreaker.model.bends import Lines
from pyro_icebreaker.model.distributions import Categories, FullyBatched, Noise
from pyro_icebreaker.model.inputs import Drawn, Inputs
from pyro_icebreaker.model.likelihoods import FAR
from pyro_icebreaker.model.sites import unheard
from pyro_icebreaker.model.strides import flip, flipped, look_up, pick


class Slots:
    """A batch's gaps under each chain's ``scale[chain, output]`` and ``bend``. All is flipped."""

    def __init__(
        self, inputs: Inputs, sources: Sources, noise: Noise, scale: Tensor, bend: Lines
    ) -> None:
        self.codec, self.sources, self.noise = inputs.codec, sources, noise
        self.outputs = look_up(inputs.outputs, sources.gap_inputs)
        self.is_used, self.side = sources.is_gap, flipped(sources.side)
        self.anchor = look_up(inputs.anchor, sources.gap_inputs)
        self.scale = look_up(scale, self.outputs)
        self.has_levels = bool(sources.level_gaps.any())
        self._level_scale = scale[:, len(self.codec.scalars) :, None, None]
        self.limit = None
        if self.side.any():
            intercept, slope = bend.on(flipped(sources.limit_segment))
            self.limit = torch.addcmul(intercept, slope, flipped(sources.limit))

    def pick(self, located: Tensor) -> Tensor:
        """The gaps' own among all outputs."""
        return pick(located, self.outputs)

    def categories(self, located: Tensor) -> Categories:
        return self.codec.categories(located[:, len(self.codec.scalars) :], self._level_scale)

    def log_levels(self, categories: Categories, levels: Tensor) -> Tensor:
        """``[chain, 1, particle, row]``."""
        each = flip(categories.log_prob(flip(levels))) * flipped(self.sources.level_gaps)
        return each.sum(1, keepdim=True)

    def confined(self, noise: Tensor, centre: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
        """``noise`` moved so that centre + scale * noise obeys the limits, and their log mass."""
        if self.limit is None:
            return noise, noise.new_zeros(())
        edge = (self.limit - centre) / scale
        lower, upper = (
            torch.where(self.side > 0, edge, -1e30),
            torch.where(self.side < 0, edge, 1e30),
        )
        inside, mass = self.noise.within(lower, upper, self.noise.cdf(noise))
        return torch.where(self.side != 0, inside, noise), mass.log() * (self.side != 0)


class Gaps(FullyBatched):
    """p(gaps | z, the measured inputs): each is a cell like any other, given those before it.

    A value is :attr:`Drawn.packed`. ``locate`` gives all outputs' locations for some such values.
    """

    arg_constraints: dict[str, constraints.Constraint] = {}
    support = constraints.real_vector

    def __init__(self, slots: Slots, locate: Callable[[Drawn], Tensor], plates: torch.Size) -> None:
        self.slots, self._locate = slots, locate
        self._seen: tuple[Tensor, Drawn, Tensor] | None = None
        size = slots.sources.num_gaps + slots.has_levels * len(slots.codec.categoricals)
        super().__init__(torch.Size((*plates, 1)), torch.Size([size]), validate_args=False)

    def given(self, value: Tensor) -> tuple[Drawn, Tensor]:
        """The gaps' values and all outputs' locations, which the measured cells need too."""
        if self._seen is None or self._seen[0] is not value:
            drawn = Drawn.unpack(value, self.slots.sources)
            self._seen = value, drawn, self._locate(drawn)
        return self._seen[1:]

    @torch.no_grad()
    def sample(self, sample_shape: Any = ()) -> Tensor:
        if sample_shape:
            return torch.stack([self.sample(sample_shape[1:]) for _ in range(sample_shape[0])])
        slots, count = self.slots, self.slots.sources.num_gaps
        uniform = torch.rand(self.shape(), dtype=torch.float32, device=slots.scale.device)
        shares = flip(uniform.flatten(0, -5).squeeze(-2)).clamp_min(1e-7)
        noise, drawn = slots.noise.icdf(shares[:, :count]), Drawn.unpack(0 * uniform, slots.sources)
        # Each round settles at least one more gap, from the first on.
        for _ in range(self.event_shape[0]):
            with unheard():
                located, levels = self._locate(drawn), None
            centre = slots.pick(located)
            if slots.has_levels:
                levels = flip(slots.categories(located).icdf(flip(shares[:, count:])))
            drawn = Drawn(
                centre + slots.scale * slots.confined(noise, centre, slots.scale)[0], levels
            )
        return drawn.packed.reshape(self.shape())

    def log_prob(self, value: Tensor) -> Tensor:
        slots, (drawn, located) = self.slots, self.given(value)
        centre, scale = slots.pick(located), slots.scale
        each = slots.noise.log_density((drawn.latents - centre) / scale) - scale.log()
        if slots.limit is not None:  # The site of the measured cells holds the limit's own mass.
            lower = torch.where(slots.side > 0, slots.limit, slots.limit - FAR)
            each = each - slots.side.abs() * slots.noise.log_prob(
                lower, lower * 0 + FAR, centre, scale
            )
        total = (each * slots.is_used).sum(1, keepdim=True)
        if drawn.levels is not None:
            total = total + slots.log_levels(slots.categories(located), drawn.levels)
        return flip(total).unflatten(0, self.batch_shape[:-3])
