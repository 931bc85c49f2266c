"""Decoders: maps from ``z`` to the outputs' locations, whose weights are one flat vector.

Weights are kept in units of their prior, so the default prior of every one is N(0, 1).
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor

from pyro_icebreaker.errors import IcebreakerError
from pyro_icebreaker.model.batch import Batch
from pyro_icebreaker.model.priors import Spreads
from pyro_icebreaker.model.sites import once
from pyro_icebreaker.model.strides import affine, flip


class Layout:
    """The shapes of the tensors that one flat vector per chain holds."""

    def __init__(self, shapes: Sequence[tuple[int, ...]]) -> None:
        self.shapes = list(shapes)
        self.sizes = [math.prod(shape) for shape in shapes]
        self.size = sum(self.sizes)

    def unpack(self, flat: Tensor) -> list[Tensor]:
        """``[chain, size]`` as tensors of ``[chain, *shape]``."""
        parts = flat.split(self.sizes, -1)
        return [p.view(len(flat), *shape) for p, shape in zip(parts, self.shapes, strict=True)]

    def spread(self, per_tensor: Sequence[float]) -> Tensor:
        """One number per tensor, repeated along the flat vector."""
        return torch.tensor(per_tensor, dtype=torch.float32).repeat_interleave(
            torch.tensor(self.sizes)
        )


def multiplier(log: Tensor) -> Tensor:
    """Like exp(log) near 0, but it grows only in proportion, which keeps a chain's steps stable."""
    return log.asinh().exp()


def heavy(normal: Tensor, tail: float | Tensor) -> Tensor:
    """A normal weight with heavier tails, so that a few of many can be large."""
    return normal * (1 + tail * normal.abs())


class Decoder(ABC):
    layout: Layout
    initial_sd: Tensor | float = 0.3

    @abstractmethod
    def __call__(self, weights: Tensor, z: Tensor, slots: Batch | None = None) -> Tensor:
        """``weights[chain, weight]`` and ``z[chain, row, particle, latent]`` give
        ``[chain, row, particle, output]``, or ``[..., cell]`` for the cells of ``slots``."""


def _read_out(features: Tensor, head: Tensor, bias: Tensor, slots: Batch | None) -> Tensor:
    """The last layer, ``head[chain, output, feature]`` and ``bias[chain, output]``, of flipped
    features."""
    if slots is None or slots.index is None:
        return flip(affine(features, head.mT, bias.unsqueeze(1)))
    return flip(features) @ slots.per_cell(head).mT + slots.per_cell(bias).unsqueeze(2)


def layer_shapes(widths: Sequence[int]) -> list[tuple[int, ...]]:
    return [shape for a, b in pairwise(widths) for shape in ((a, b), (1, b))]


class Mlp(Decoder):
    """The paper's decoder: a ReLU network.

    Under standard normal weights a unit is so loud that every output must hold its weight for it
    near 0. With many outputs, the posterior would rather have all units dead. If it
    ``is_scaled``, a layer's weights have the prior variance 1 / fan-in, which spares them.
    """

    def __init__(
        self, latent_dim: int, hidden_sizes: Sequence[int], num_outputs: int, is_scaled: bool
    ) -> None:
        widths = [latent_dim, *hidden_sizes]
        self.layout = Layout([*layer_shapes(widths), (num_outputs, widths[-1]), (num_outputs,)])
        self._sds = [sd for w in widths for sd in (w**-0.5 if is_scaled else 1.0, 1.0)]
        # Chains start at a useful network's size, however wide the prior is.
        starts = [(3 * w) ** -0.5 for w in widths for _ in range(2)]
        self.initial_sd = self.layout.spread(starts) / self.layout.spread(self._sds)

    def __call__(self, weights: Tensor, z: Tensor, slots: Batch | None = None) -> Tensor:
        parts = zip(self.layout.unpack(weights), self._sds, strict=True)
        *layers, head, bias = (part if sd == 1 else part * sd for part, sd in parts)
        hidden = flip(z)
        for slope, offset in zip(layers[::2], layers[1::2], strict=True):
            hidden = affine(hidden, slope, offset).relu()
        return _read_out(hidden, head, bias, slots)


@dataclass(frozen=True)
class Layers:
    """location = [z, network(z)] @ ``head``ᵀ + ``bias``, chain by chain."""

    hidden: list[tuple[Tensor, Tensor]]  # each tanh layer's [chain, in, out] and [chain, 1, out]
    head: Tensor  # [chain, output, latent + unit]
    bias: Tensor  # [chain, output]


class Residual(Decoder):
    """A linear map plus a small tanh network: with little data, Bayesian factor analysis.

    location = bias + gain * (linear(relevance * z) + strength * network(z)). Each factor's
    relevance, the network's strength and each output's gain are sampled too, which lets the data
    switch off what they do not need. The first factor's loadings share a sampled mean.
    """

    def __init__(
        self,
        latent_dim: int,
        hidden_sizes: Sequence[int],
        is_target: Tensor,
        spreads: Spreads,
    ) -> None:
        self.spreads, device, num_outputs = spreads, is_target.device, len(is_target)
        widths = [latent_dim, *hidden_sizes]
        num_hidden = widths[-1] if hidden_sizes else 0
        self.layout = Layout(
            [
                *layer_shapes(widths),
                (num_outputs, latent_dim + num_hidden),
                (num_outputs,),
                (num_outputs, 1),
                (1, latent_dim + 1),
                (3, 1, 1),
            ]
        )
        importance = spreads.importance(latent_dim).to(device)
        fan_in = [
            spreads.slope * importance[:, None],
            *(importance.new_tensor(w**-0.5) for w in widths[1:-1]),
        ]
        self.slope_sds = fan_in[: len(hidden_sizes)]
        network = importance.new_full((num_hidden,), spreads.network / max(num_hidden, 1) ** 0.5)
        self.head_sd = torch.cat([spreads.linear * importance, network]).repeat(num_outputs, 1)
        self.head_sd[is_target, 0] *= spreads.target_first
        self.head_sd[is_target, 1:] *= spreads.target_rest
        # The hidden units share the last relevance.
        self.owner = torch.arange(latent_dim + num_hidden, device=device).clamp_max(latent_dim)
        # A target may point either way from its features.
        self.common = torch.zeros_like(self.head_sd)
        self.common[~is_target, 0] = spreads.common

    def layers(self, weights: Tensor) -> Layers:
        *layers, head, bias, gain, relevance, shared = self.layout.unpack(weights)
        spreads, (common, strength, own) = self.spreads, shared.unbind(1)
        log_relevance = spreads.log_relevance * relevance + spreads.log_strength * strength
        log_gain = gain * (spreads.log_gain * (spreads.log_own * own).exp())
        sd = (log_relevance.index_select(-1, self.owner) + log_gain).exp() * self.head_sd
        hidden = zip(layers[::2], self.slope_sds, layers[1::2], strict=True)
        head = torch.addcmul(head * sd, common, self.common)
        scaled = [(slope * slope_sd, offset) for slope, slope_sd, offset in hidden]
        return Layers(scaled, head, bias * spreads.bias)

    def __call__(self, weights: Tensor, z: Tensor, slots: Batch | None = None) -> Tensor:
        layers = once(weights, "layers", lambda: self.layers(weights))
        features = hidden = flip(z)
        for slope, offset in layers.hidden:
            hidden = affine(hidden, slope, offset).tanh()
        if layers.hidden:
            features = torch.cat([features, hidden], 1)
        return _read_out(features, layers.head, layers.bias, slots)

    def weights_of(self, given: Layers) -> Tensor:
        """``[chain, weight]`` that give these layers, with the multipliers that suit them."""
        weights = given.bias.new_zeros(len(given.bias), self.layout.size)
        *layers, head, bias, _, relevance, shared = self.layout.unpack(weights)
        spreads, latent_dim = self.spreads, relevance.shape[-1] - 1
        for at, (slope, offset) in enumerate(given.hidden):
            layers[2 * at][:], layers[2 * at + 1][:] = slope / self.slope_sds[at], offset
        is_common = self.common[:, 0] > 0
        if is_common.any():
            first, count = given.head[:, is_common, 0], int(is_common.sum())
            shared[:, 0, 0, 0] = first.sum(1) / (count + 2) / spreads.common
        head[:] = (given.head - shared[:, 0] * self.common) / self.head_sd
        log_size = _log_size(head[..., :latent_dim], 1)
        strength = log_size.mean(-1, keepdim=True)
        shared[:, 1] = strength / spreads.log_strength
        relevance[..., :latent_dim] = (log_size - strength) / spreads.log_relevance
        head[..., :latent_dim] /= log_size.exp()
        head[..., latent_dim:] /= strength.exp()
        bias[:] = given.bias / spreads.bias
        return weights


def _log_size(weights: Tensor, dim: int) -> Tensor:
    """The log of the weights' root mean square, which few of them hardly move from 0."""
    count = weights.shape[dim]
    return 0.5 * ((weights.square().sum(dim, keepdim=True) + 4) / (count + 4)).log()


class Custom(Decoder):
    """A user's ``torch.nn.Module``, called with each chain's weights in place of its own."""

    def __init__(
        self,
        factory: Callable[[int, int], torch.nn.Module],
        latent_dim: int,
        num_outputs: int,
        device: str,
    ) -> None:
        with torch.random.fork_rng(devices=[]):
            module = factory(latent_dim, num_outputs)
        if not isinstance(module, torch.nn.Module) or not list(module.parameters()):
            raise IcebreakerError("Config.decoder must return a torch.nn.Module with parameters.")
        self.module = module.to(device, torch.float32).eval()
        shape = tuple(self.module(torch.zeros(2, latent_dim, device=device).float()).shape)
        if shape != (2, num_outputs):
            raise IcebreakerError(
                f"The custom decoder maps z of shape (2, {latent_dim}) to {shape}, "
                f"not to (2, {num_outputs})."
            )
        parameters = dict(self.module.named_parameters())
        self.names = list(parameters)
        self.layout = Layout([tuple(p.shape) for p in parameters.values()])
        self.sds = [p[0].numel() ** -0.5 if p.dim() > 1 else 1.0 for p in parameters.values()]

    def __call__(self, weights: Tensor, z: Tensor, slots: Batch | None = None) -> Tensor:
        parts = zip(self.names, self.layout.unpack(weights), self.sds, strict=True)
        parameters = {name: part * sd for name, part, sd in parts}
        located = torch.vmap(lambda own, x: torch.func.functional_call(self.module, own, (x,)))(
            parameters, z.flatten(1, 2)
        ).unflatten(1, z.shape[1:3])
        return located if slots is None else slots.pick(located)
