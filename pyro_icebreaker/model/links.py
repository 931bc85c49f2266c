"""How a cell depends directly on the cells of the columns before its own."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyro_icebreaker.model.decoders import Layout, heavy, multiplier
from pyro_icebreaker.model.priors import Spreads
from pyro_icebreaker.model.strides import affine

CODING = ("centre", "spread", "gain", "anchor", "slack")
CURVE_RISE = 0.7  # A hyperbola's mean is about sqrt(1 + mean² + CURVE_RISE * variance).


@dataclass(frozen=True)
class Wiring:
    """Which outputs are inputs of which. An input feeds every output of a higher rank.

    Attributes:
        ranks: ``[output]``, the place of each output's column in the model's order.
        inputs: ``[input]``, the outputs that others depend on, by rank.
        strength: ``[input]``, from 0 to 1, multiplies the prior spread of an input's weights.
        centre, spread: ``[input]``, which standardise an input.
        gain, anchor, slack: ``[input]``. For the guide, a standardised input is about
            gain * (its latent value - anchor), and has the variance ``slack`` besides.
        covariance: ``[input, input]``, about that of the standardised inputs.
        contrasts: ``[input, contrast]``, whitened differences of inputs that are nearly
            collinear, as in a spectrum. They are inputs too, of the rank of their last part.
        unit_ranks: ``[hidden unit]``. A unit sees the inputs of lower rank, and feeds the rest.
        num_curves: How many of the units, from the first on, are hyperbolas.
    """

    ranks: np.ndarray
    inputs: np.ndarray
    covariance: np.ndarray
    contrasts: np.ndarray
    unit_ranks: np.ndarray
    num_curves: int
    strength: np.ndarray
    centre: np.ndarray
    spread: np.ndarray
    gain: np.ndarray
    anchor: np.ndarray
    slack: np.ndarray

    @classmethod
    def none(cls, num_outputs: int) -> "Wiring":
        nothing, square = np.zeros(0, dtype=int), np.zeros((0, 0))
        coding = dict.fromkeys(("strength", *CODING), np.zeros(0))
        return cls(np.zeros(num_outputs, dtype=int), nothing, square, square, nothing, 0, **coding)


class _Units(torch.autograd.Function):
    """Flipped x through the hyperbola sqrt(1 + x²), and from unit ``split`` on through tanh."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, split: int) -> Tensor:
        y = torch.empty_like(x)
        torch.addcmul(x.new_ones(()), x[:, :split], x[:, :split], out=y[:, :split]).sqrt_()
        # tanh(x) = 2 sigmoid(2 x) - 1, which takes a third of the time.
        torch.mul(x[:, split:], 2, out=y[:, split:]).clamp_(-30, 30).sigmoid_().mul_(2).sub_(1)
        ctx.save_for_backward(x, y)
        ctx.split = split
        return y

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        x, y = ctx.saved_tensors
        return _steepness(x, y, ctx.split).mul_(gradient), None


def _steepness(x: Tensor, y: Tensor, split: int) -> Tensor:
    slope = torch.empty_like(x)
    torch.div(x[:, :split], y[:, :split], out=slope[:, :split])
    torch.addcmul(x.new_ones(()), y[:, split:], y[:, split:], value=-1, out=slope[:, split:])
    return slope


@dataclass(frozen=True)
class LinkWeights:
    """shift = ``bias`` + x @ ``linear`` + units(x @ ``inner`` + ``offset``) @ ``outer``.

    The first ``num_curves`` units are hyperbolas: squares near 0, of which a few make a product,
    and straight far out. The others are tanh, and make steps.
    """

    linear: Tensor  # [chain, input, output]
    inner: Tensor  # [chain, input, unit]
    offset: Tensor  # [chain, 1, unit]
    outer: Tensor  # [chain, unit, output]
    bias: Tensor | None = None  # [chain, 1, output]
    num_curves: int = 0

    def __call__(self, inputs: Tensor) -> Tensor:
        """From flipped inputs to flipped outputs."""
        hidden = _Units.apply(affine(inputs, self.inner, self.offset), self.num_curves)
        return affine(inputs, self.linear, self.bias) + affine(hidden, self.outer)

    @torch.no_grad()
    def averaged(self, inputs: Tensor, doubt: Tensor) -> tuple[Tensor, Tensor]:
        """If flipped inputs are unsure by the variance ``doubt``: how far that moves the outputs'
        means, and the units' mean derivatives, ``[chain, row, unit]``. A tangent would miss a
        step that lies within the doubt."""
        split, x = self.num_curves, affine(inputs, self.inner, self.offset)
        variance = affine(doubt.expand(len(x), -1, -1, -1), self.inner.square())
        # With w² = 1 + variance π / 2, E tanh ≈ tanh(x / w), and E hyperbola' ≈ hyperbola'(x / w).
        width = (1 + variance * (math.pi / 2)).sqrt_()
        means = _Units.apply(x / width, split)
        slopes = _steepness(x / width, means, split)
        slopes[:, split:] /= width[:, split:]
        means[:, :split] = (1 + x[:, :split].square() + CURVE_RISE * variance[:, :split]).sqrt_()
        return affine(means - _Units.apply(x, split), self.outer), slopes.squeeze(2).mT


class Links:
    """A linear map plus a small network, from a row's inputs to its later cells.

    Each input's relevance and each output's share of the two parts are sampled too, so the data
    can switch off an input, or all curvature. Weights are one flat vector per chain, in units of
    their prior.
    """

    PER_TABLE = {
        "constant": ("_linear_sd", "_inner_sd", "_outer_sd", "_covariance", "_mixing"),
        "most": ("_has_contrasts",),
    }

    def __init__(
        self, wiring: Wiring, is_target: np.ndarray, spreads: Spreads, device: str
    ) -> None:
        self.spreads, self.num_curves, self._inputs = spreads, wiring.num_curves, wiring.inputs
        num_inputs, num_contrasts = wiring.contrasts.shape
        last_parts = (np.arange(num_inputs)[:, None] * (wiring.contrasts != 0)).max(0, initial=0)
        parts = np.append(np.arange(num_inputs), last_parts)
        ranks, strength = wiring.ranks[wiring.inputs[parts], None], wiring.strength[parts, None]
        is_contrast = np.arange(len(parts))[:, None] >= num_inputs

        def fanned(seen: np.ndarray) -> np.ndarray:
            """Prior spreads of ``[source, receiver]`` that leave each receiver a variance of 1."""
            return seen / np.sqrt(np.maximum(np.square(seen).sum(0), 1.0))

        def tensor(array: np.ndarray) -> Tensor:
            return torch.tensor(array, dtype=torch.float32, device=device)

        strength = strength * np.where(is_contrast, spreads.contrast, 1.0)
        linear = np.where(is_target, spreads.target_linear, spreads.link_linear)
        network = np.where(is_target, spreads.target_network, spreads.link_network)
        self._linear_sd = tensor(linear * fanned(strength * (ranks < wiring.ranks)))
        is_curve = np.arange(len(wiring.unit_ranks)) < wiring.num_curves
        slope = np.where(is_curve, spreads.curve_slope, spreads.step_slope)
        self._inner_sd = tensor(slope * fanned(strength * (ranks < wiring.unit_ranks)))
        self._offset_sd = tensor(np.where(is_curve, spreads.curve_offset, 1.0))
        self._outer_sd = tensor(
            network * fanned(1.0 * (wiring.unit_ranks[:, None] <= wiring.ranks))
        )
        self._outer_tail = tensor(spreads.curve_tail * is_curve[:, None])
        self._kinds = tensor(np.stack([is_curve, ~is_curve]))  # [kind, unit]
        self._relevance_sd = tensor(
            np.array([spreads.link_log_relevance, spreads.step_log_relevance])
        )
        self._covariance = tensor(wiring.covariance)
        self._mixing = tensor(np.hstack([np.eye(num_inputs), wiring.contrasts]))
        self._has_contrasts = num_contrasts > 0

    @cached_property
    def layout(self) -> Layout:
        sources, (units, outputs) = self._mixing.shape[-1], self._outer_sd.shape[-2:]
        return Layout(
            [
                (sources, outputs),
                (sources, units),
                (1, units),
                (units, outputs),
                (sources, 2),
                (3, outputs),
                (3, 1),
            ]
        )

    def __call__(self, weights: Tensor) -> LinkWeights:
        linear, inner, offset, outer, relevance, own, shared = self.layout.unpack(weights)
        spreads = self.spreads
        relevance = (self._relevance_sd * relevance).exp() @ self._kinds
        shares = multiplier(spreads.link_log_own * own + spreads.link_log_shared * shared)
        linear = heavy(linear, spreads.link_tail) * (self._linear_sd * shares[:, :1])
        inner = inner * (self._inner_sd * relevance)
        if self._has_contrasts:
            linear, inner = self._mixing @ linear, self._mixing @ inner
        outer = heavy(outer, self._outer_tail) * (self._outer_sd * (self._kinds.T @ shares[:, 1:]))
        return self._centred(linear, inner, offset * self._offset_sd, outer)

    def carry(self, weights: Tensor, earlier: "Links", last: Tensor) -> None:
        """Write into ``weights`` the ``last`` ones of an earlier wiring, input by input. Where
        that had no link, its weight was a draw from the prior, and is left behind."""
        _, at, was = np.intersect1d(self._inputs, earlier._inputs, return_indices=True)
        linear, inner, offset, outer, relevance, own, shared = self.layout.unpack(weights)
        old = earlier.layout.unpack(last)
        linear[:, at] = old[0][:, was].where(earlier._linear_sd[was] > 0, linear[:, at])
        outer[:] = old[3].where(earlier._outer_sd > 0, outer)
        inner[:, at], relevance[:, at] = old[1][:, was], old[4][:, was]
        offset[:], own[:], shared[:] = old[2], old[5], old[6]

    def _centred(self, linear: Tensor, inner: Tensor, offset: Tensor, outer: Tensor) -> LinkWeights:
        """Takes away about each hyperbola's mean, and its mean slope, offset / mean. They would
        tie its weights to the biases and the linear links, which slows the chains."""
        is_curve = self._kinds[0]
        variance = (inner * (self._covariance @ inner)).sum(1, keepdim=True)
        mean = (1 + offset.square() + CURVE_RISE * variance).sqrt()  # [chain, 1, unit]
        linear = linear - (inner * (offset / mean * is_curve)) @ outer
        bias = (mean * -is_curve) @ outer
        return LinkWeights(linear, inner, offset, outer, bias, self.num_curves)
