"""The posterior of a row's ``z`` and gaps, if the model were linear and its noise normal.

Each measured cell is then a Gaussian factor, and precisions add:

    P = I + Σ_cell slope slopeᵀ / variance,    P mean = Σ_cell slope (value - offset) / variance.

Tensors with a value for each cell or gap are flipped, ``[chain, n, 1, row or 1]``.
"""

import math
from dataclasses import replace
from functools import lru_cache

import torch
from torch import Tensor

from pyro_icebreaker.model.batch import Batch
from pyro_icebreaker.model.belgam import Belgam
from pyro_icebreaker.model.gaussians import Gaussians
from pyro_icebreaker.model.inputs import Drawn
from pyro_icebreaker.model.links import LinkWeights
from pyro_icebreaker.model.proposal import balanced_noise
from pyro_icebreaker.model.sites import Sites, once
from pyro_icebreaker.model.strides import affine, flip, flipped, look_up, pick

RESIDUAL_SHARE = 0.8  # Of what the linearised decoder misses, counted as noise in a factor.
# Intervals that agree say less than their Gaussian stand-ins, so the guide proposes wider.
SLACK_FACTOR = 1.3
SINGLE_REACH = 3e4  # Single precision cannot factorise a greater precision.
# What a tangent misses, as shares of: a level's effect through the units, a gap's doubt through
# them, and the square of its curvature.
OF_LEVELS, TURNING, CURVING = 0.2, 0.1, 0.25


def pool(belgam: Belgam, sites: Sites, batch: Batch) -> "Pooled":
    return once(sites["weights"], batch.mask, lambda: Pooled(belgam, sites, batch))


class Pooled:
    """A batch under the linearised model. The unknowns are the gaps less their anchors, the last
    gap first, and then ``z``.

    Attributes:
        gaussians: The unknowns' posterior.
        num_gaps: How many of them are gaps.
        gap_target, gap_slope: A gap's own noise is target - unknowns @ slope, where the slope is
            ``[chain, row, unknown, gap]``.
    """

    def __init__(self, belgam: Belgam, sites: Sites, batch: Batch) -> None:
        self.belgam, self.sites, self.batch, self.num_gaps = belgam, sites, batch, 0
        self._offset, self._slope, self._missed = linearised_decoder(belgam, sites)
        self._variance = belgam.noise_scale(sites).square()[..., None, None] + self._missed
        self._bent = belgam.bent(sites, batch)
        if batch.has_gaps:
            self._slots, measured = belgam.slots(sites, batch), belgam.with_inputs(sites, batch)
            self.num_gaps, links = self._slots.sources.num_gaps, belgam.link_weights(sites)
            with torch.no_grad():
                self.gaussians = self._of_gaps_and_z(measured, links)
        else:
            offset = self._cells(self._shifted(belgam.shift_given(sites, batch, None)))
            slope, variance = self._slope_of_cells(), self._cells(self._variance)
            self._stand_ins = self._find_stand_ins(offset, slope, variance)
            value, weight = self._points(variance)
            self.gaussians = _gaussians(slope, value - offset, weight)

    def of_z_given(self, drawn: Drawn) -> Gaussians:
        """z's posterior once the gaps are filled, particle by particle, with its gradients.
        A gap is now one more exact cell."""
        offset, slots = (
            self._shifted(self.belgam.shift_given(self.sites, self.batch, drawn)),
            self._slots,
        )
        value, weight = self._points(self._cells(self._variance))
        if self.batch.index is not None:
            value = value - self._cells(offset)
            return _gaussians(
                torch.cat([self._slope_of_cells(), self.gap_slope[:, :, self.num_gaps :]], -1),
                torch.cat([value, drawn.latents - slots.pick(offset)], 1),
                torch.cat([weight, slots.scale**-2], 1),
            )
        # Rows that have a place for every output can share their slopes.
        index, gaps = slots.outputs, drawn.latents * slots.is_used
        is_gap = torch.zeros_like(weight[: len(index)]).scatter_add_(1, index, slots.is_used)
        value = (value * (1 - is_gap)).expand_as(offset).scatter_add(1, index.expand_as(gaps), gaps)
        weight = torch.lerp(weight, self._variance.reciprocal(), is_gap)
        return _gaussians(self._slope_of_cells(), value - offset, weight)

    @property
    def is_linear_in_z(self) -> bool:
        return bool(self._missed.max() < 1e-8)

    def _shifted(self, shift: Tensor | None) -> Tensor:
        return self._offset if shift is None else self._offset + flip(shift)

    def _cells(self, per_output: Tensor) -> Tensor:
        return flip(self.batch.pick(flip(per_output)))

    def _slope_of_cells(self) -> Tensor:
        """``[chain, row or 1, latent, cell]``."""
        slope, is_open = (
            self.batch.per_cell(self._slope.mT).mT,
            self.belgam.open_latents(self.batch),
        )
        return slope if is_open is None else slope * is_open.unsqueeze(-1)

    def _of_gaps_and_z(self, measured: Batch, links: LinkWeights) -> Gaussians:
        """Each gap is one more unknown, with a factor of its own and a slope on later cells."""
        assert measured.inputs is not None
        slots = self._slots
        guess, doubt = self.belgam.inputs.guessed(flip(measured.inputs), slots.sources)
        offset = self._shifted(self.belgam.shift(self.sites, replace(measured, inputs=flip(guess))))
        moves, steepness = links.averaged(guess, doubt)
        offset, slope = offset + moves, self._slopes_of_unknowns(links, steepness)
        gain = look_up(self.belgam.inputs.gain.squeeze(-1), slots.sources.gap_inputs)
        at_guess = flip(pick(guess, slots.sources.gap_inputs) / gain.clamp_min(1e-3)).contiguous()
        offset = offset - flip(at_guess @ slope[:, :, : self.num_gaps]).contiguous()
        own = slope.gather(-1, flip(slots.outputs).expand(*slope.shape[:-1], -1))
        identity = torch.eye(own.shape[2], self.num_gaps, dtype=own.dtype, device=own.device)
        self.gap_slope = own.mul_(flip(slots.is_used)).sub_(identity)
        self.gap_target = (slots.anchor - slots.pick(offset)) * slots.is_used
        offset, slope = self._cells(offset), self.batch.pick(slope)
        variance = self._cells(self._variance + self._variance_from_gaps(links, doubt))
        self._stand_ins = self._find_stand_ins(offset, slope, variance)
        value, weight = self._points(variance)
        return _gaussians(
            torch.cat([slope, self.gap_slope], -1),
            torch.cat([value - offset, self.gap_target], 1),
            torch.cat([weight, slots.scale**-2], 1),
            self.num_gaps,
        )

    def _slopes_of_unknowns(self, links: LinkWeights, steepness: Tensor) -> Tensor:
        """``[chain, row, unknown, output]``, given the steepness of the links' units."""
        gain, gaps = self.belgam.inputs.gain, self._slots.sources.gaps
        # A last row of zeros stands for the padding.
        both = torch.nn.functional.pad(
            torch.cat([links.linear, links.inner], 2) * gain, (0, 0, 0, 1)
        )
        starts = torch.arange(len(both), device=both.device)[:, None, None] * both.shape[1]
        at = starts + gaps % both.shape[1]  # [chain, row, gap], counting through all chains
        both = both.flatten(0, 1).index_select(0, at.flatten()).unflatten(0, at.shape)
        linear, inner = both.split([links.linear.shape[2], links.inner.shape[2]], -1)
        inner = inner * steepness.contiguous().unsqueeze(2)
        of_gaps = (inner.flatten(1, 2) @ links.outer).view(linear.shape).add_(linear)
        of_z = self._slope.unsqueeze(1).expand(-1, len(self.batch), -1, -1)
        if (is_open := self.belgam.open_latents(self.batch)) is not None:
            of_z = of_z * is_open.unsqueeze(-1)
        return torch.cat([of_gaps, of_z], 2)

    def _variance_from_gaps(self, links: LinkWeights, doubt: Tensor) -> Tensor:
        """What the tangents miss of the gaps' effects: levels are no lines, and the units turn."""
        inputs, curves = self.belgam.inputs, slice(links.num_curves)
        through_units = links.inner.square() @ links.outer.square()
        curvature = links.inner[..., curves].square() @ links.outer[:, curves]
        missed = look_up(self._missed.flatten(1), torch.atleast_2d(inputs.outputs))
        hidden = inputs.slack + inputs.gain.square() * missed.unsqueeze(-1)
        of_levels = (links.linear.square() + OF_LEVELS * through_units) * hidden
        per_gap = torch.cat([of_levels, TURNING * through_units, curvature.square() * CURVING], 1)
        is_gap = 1 - flipped(self._slots.sources.known)
        return affine(torch.cat([is_gap, doubt, doubt.square()], 1), per_gap)

    @torch.no_grad()
    def _find_stand_ins(self, offset: Tensor, slope: Tensor, variance: Tensor) -> list[Tensor]:
        """For each interval, which end its stand-in moves with, how far off that it lies, and
        its variance. There are none if all cells are exact."""
        if not self.batch.has_intervals:
            return []
        lower, width = self._bent.lower, self._bent.width
        spread = variance + flip(slope.square().sum(2, keepdim=True))
        change, slack = _stand_in(lower, width, offset, spread)
        along = (change / (width + 1e-9)).clamp_(0, 1).round_()
        return [along, change.addcmul_(along, width, value=-1), slack.mul_(SLACK_FACTOR)]

    def _points(self, variance: Tensor) -> tuple[Tensor, Tensor]:
        """Each measurement as a noisy point: its value, and the precision of its factor."""
        value, mask = self._bent.lower, flipped(self.batch.mask).float()
        if not self._stand_ins:
            return value, mask / variance
        along, change, slack = self._stand_ins
        return torch.addcmul(value, along, self._bent.width) + change, mask / (variance + slack)


def _gaussians(slope: Tensor, target: Tensor, weight: Tensor, num_flat: int = 0) -> Gaussians:
    """Given target ≈ unknowns @ ``slope[chain, row or 1, unknown, cell]``, with the precisions
    ``weight``. The unknowns are standard normal, but for the first ``num_flat``."""
    size = slope.shape[2]
    if slope.detach().abs().amax() ** 2 * weight.detach().amax() > SINGLE_REACH:
        slope, target, weight = slope.double(), target.double(), weight.double()
    prior = torch.diag((torch.arange(size, device=slope.device) >= num_flat).to(slope))
    if slope.shape[1] < max(target.shape[-1], weight.shape[-1]):  # All rows share the slopes.
        shared = slope.squeeze(1).mT  # [chain, cell, unknown]
        outer = (shared.unsqueeze(-1) * shared.unsqueeze(-2)).flatten(-2)
        joint = affine(weight, outer, prior.view(1, 1, -1)).view(len(slope), size, size, -1)
        return Gaussians(joint, affine(weight * target, shared))
    both = (slope * flip(weight).contiguous()) @ torch.cat([slope, flip(target)], 2).mT
    joint, pull = both.permute(0, 2, 3, 1).tensor_split([size], 2)
    return Gaussians((joint.contiguous() + prior.unsqueeze(-1)), pull)


@lru_cache(maxsize=8)
def _probes(latent_dim: int) -> Tensor:
    """``[latent, probe]``."""
    generator = torch.Generator().manual_seed(0)
    return balanced_noise(2 * latent_dim + 32, latent_dim, generator).T.contiguous()


def linearised_decoder(belgam: Belgam, sites: Sites) -> tuple[Tensor, Tensor, Tensor]:
    """output ≈ offset + z @ slope[chain, latent, output], and the variance that this misses, by
    regression on probes from the prior."""
    probes = _probes(belgam.latent_dim).to(sites["weights"].device)
    z = flip(probes[:, None].expand(len(sites["weights"]), -1, -1, -1))
    located = flip(belgam.decode(sites, z)).squeeze(2)  # [chain, output, probe]
    offset, slope = located.mean(2, keepdim=True), located @ (probes.T / probes.shape[1])
    with torch.no_grad():
        missed = (located - offset - slope @ probes).square_().mean(2, keepdim=True)
    return offset.unsqueeze(2), slope.mT, RESIDUAL_SHARE * missed.unsqueeze(2)


def _stand_in(
    lower: Tensor, width: Tensor, mean: Tensor, variance: Tensor
) -> tuple[Tensor, Tensor]:
    """The noisy point measurement that moves N(mean, variance) to the moments that it has within
    an interval: its distance from the lower end, and its variance. Both are 0 for an exact value.
    """
    sd, start = variance.sqrt(), lower - mean
    half = width / (2 * sd)
    middle = start / sd + half
    # Mirrored into the lower tail, and held within the reach of single precision.
    half = half.clamp_min(0.05)
    top = half - middle.abs()
    near = top.clamp(-4.0, 4.0)
    bottom = (top - 2 * half).minimum(near - 2 * half.clamp_max(2)).clamp_min_(-9.0)
    at_top, at_bottom = ((end * end).mul_(-0.5).exp_() for end in (near, bottom))
    mass = ((near / -math.sqrt(2)).erfc_() - (bottom / -math.sqrt(2)).erfc_()) * math.sqrt(
        math.pi / 2
    )
    moved = (at_bottom - at_top) / mass
    settled = (moved * moved - (bottom * at_bottom - near * at_top) / mass).clamp_(0.01, 1)
    moved = (moved + (top - near).clamp_max_(0)) * -middle.sign()
    # 1 / (1 - settled) = 1 + variance / slack, and moved = settled * (value - mean) / sd.
    is_wide = width.sign()
    return (sd * moved / settled - start) * is_wide, variance * (1 / settled - 1) * is_wide
