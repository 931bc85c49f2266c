"""The set encoder: from whichever cells a row has to a Gaussian over its ``z``."""

import math
from collections.abc import Callable
from typing import Any

import torch
from pyro.distributions import constraints
from torch import Tensor

from pyro_icebreaker.model.batch import Batch
from pyro_icebreaker.model.decoders import Layout
from pyro_icebreaker.model.likelihoods import FullyBatched

RESIDUAL_SHARE = 0.8  # Of what the linearised decoder misses, counted as noise in a factor.
CORRECTION = 0.3  # Damps the network's change to the pooled factors.


class Proposal(FullyBatched):
    """The Gaussian ``z = (loc + exp(log_scale) * noise) @ root``, for triangular ``root``.

    Shapes: ``loc`` and ``log_scale`` are ``[chain, row, 1, latent]``, and ``root`` is
    ``[chain, row, latent, latent]``, or ``None`` for the identity. Draws are
    ``[chain, row, particle, 1, latent]``. Given ``noise[..., particle, latent]``, they use it and
    no global generator.
    """

    arg_constraints: dict[str, constraints.Constraint] = {}
    support = constraints.real_vector
    has_rsample = True

    def __init__(
        self,
        loc: Tensor,
        log_scale: Tensor,
        root: Tensor | None,
        num_particles: int = 1,
        noise: Tensor | None = None,
    ) -> None:
        self.loc, self.log_scale, self.root, self.noise = loc, log_scale, root, noise
        self._drawn: tuple[Tensor, Tensor] | None = None
        batch_shape = torch.Size((*loc.shape[:2], num_particles, 1))
        super().__init__(batch_shape, loc.shape[-1:], validate_args=False)

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        noise = self.noise
        if noise is None or sample_shape:
            shape = (*sample_shape, *self.batch_shape[:-1], *self.event_shape)
            noise = torch.randn(shape, device=self.loc.device)
        z = torch.addcmul(self.loc, self.log_scale.exp(), noise)
        z = (z if self.root is None else z @ self.root).unsqueeze(-2)
        self._drawn = (z, noise)
        return z

    def log_prob(self, value: Tensor) -> Tensor:
        if self._drawn is not None and value is self._drawn[0]:
            noise = self._drawn[1]  # Saves a triangular solve in every step.
        else:
            whitened = value.squeeze(-2)
            if self.root is not None:
                whitened = torch.linalg.solve_triangular(
                    self.root, whitened, upper=False, left=False
                )
            noise = (whitened - self.loc) / self.log_scale.exp()
        log_volume = self.log_scale.sum(-1) + 0.5 * noise.shape[-1] * math.log(2 * math.pi)
        if self.root is not None:
            log_volume = log_volume + self.root.diagonal(0, -2, -1).log().sum(-1, keepdim=True)
        return (-0.5 * noise.square().sum(-1) - log_volume).unsqueeze(-1)

    def kl(self, other: "Proposal") -> Tensor:
        """KL(self || other) as ``[chain, row]``."""
        shift, gap = self.loc - other.loc, other.log_scale - self.log_scale
        if self.root is None or other.root is None:
            squares = (-2 * gap).exp() + (shift / other.log_scale.exp()).square()
            return (0.5 * (squares - 1) + gap).sum((-2, -1))
        # Both written in the other's whitened coordinates.
        change = torch.linalg.solve_triangular(other.root, self.root, upper=False, left=False)
        factor = self.log_scale.exp().mT * change / other.log_scale.exp()
        shift = (self.loc @ change - other.loc) / other.log_scale.exp()
        squares = factor.square().sum((-2, -1)) + shift.square().sum((-2, -1))
        return 0.5 * (squares - shift.shape[-1]) - factor.diagonal(0, -2, -1).log().sum(-1)


def balanced_noise(count: int, dim: int, generator: torch.Generator) -> Tensor:
    """``[count, dim]`` normal draws in mirrored pairs, with exactly the identity as covariance
    when there are enough of them. A linear function of them has no Monte Carlo error."""
    half = torch.randn(count // 2, dim, generator=generator, dtype=torch.float64)
    if len(half) >= dim:
        left, _, right = torch.linalg.svd(half, full_matrices=False)
        half = left @ right * math.sqrt(len(half))
    return torch.cat([half, -half]).float()


def pool_factors(
    batch: Batch, decode: Callable[[Tensor], Tensor], noise_scale: Tensor, probes: Tensor
) -> tuple[Tensor, Tensor]:
    """The posterior of ``z`` if the decoder were linear, as a :class:`Proposal`'s loc and root.

    Regressing the decoder on ``probes[probe, latent]`` from the prior gives
    output ≈ offset + slope · z. Each measured cell is then a Gaussian factor, and precisions add:
    P = I + Σ_cell slope slopeᵀ / variance, and P mean = Σ_cell slope (value - offset) / variance.
    """
    count, dim = probes.shape
    located = decode(probes.expand(len(noise_scale), 1, -1, -1)).squeeze(1)
    offset = located.mean(1)  # [chain, output]
    slope = located.mT @ probes / count  # [chain, output, latent]
    unexplained = located.square().mean(1) - offset.square() - slope.square().sum(-1)
    variance = noise_scale.square() + RESIDUAL_SHARE * unexplained.clamp_min(0)
    precision = batch.mask / (batch.per_cell(variance) + batch.slack)  # [chain, row, cell]
    pull = batch.pool(precision * (batch.value - batch.per_cell(offset)), slope)
    if batch.index is None:
        outer = (slope.unsqueeze(-1) * slope.unsqueeze(-2)).flatten(-2)
        joint = (precision @ outer).unflatten(-1, (dim, dim))
    else:
        slopes = batch.per_cell(slope)
        joint = (slopes * precision.unsqueeze(-1)).mT @ slopes
    identity = torch.eye(dim, device=probes.device)
    cholesky = torch.linalg.cholesky_ex(joint + identity).L
    root = torch.linalg.solve_triangular(cholesky, identity.expand_as(joint), upper=False)
    return pull.unsqueeze(-2) @ root.mT, root


class SetNetwork:
    """g(Σ_cell h(value, embedding)), with one flat weight vector per chain.

    On its own it is the paper's encoder. Beside :func:`pool_factors` it corrects their mean and
    scale; ``h`` is then linear, which makes the pooling one matrix product.
    """

    def __init__(self, num_outputs: int, latent_dim: int, embedding_dim: int, alone: bool) -> None:
        self.alone = alone
        pooled, hidden = (20, 100) if alone else (embedding_dim, 32)
        inputs = pooled if alone else pooled + latent_dim
        if alone:
            cell = [(num_outputs, embedding_dim), (embedding_dim, 2 * pooled), (1, 2 * pooled)]
            cell_sds = [1.0, embedding_dim**-0.5 / 2, 0.1]
        else:
            cell = [(num_outputs, pooled)] * 2
            cell_sds = [min(num_outputs, 100) ** -0.5] * 2
        head = [(inputs, hidden), (1, hidden), (hidden, 2 * latent_dim), (1, 2 * latent_dim)]
        self.layout = Layout([*cell, *head])
        # The last layer starts at zero: at the prior, or at the pooled factors.
        first_sd = (inputs * (min(num_outputs, 100) if alone else 1)) ** -0.5
        self.initial_sd = self.layout.spread([*cell_sds, first_sd, 0.1, 0.0, 0.0])

    def __call__(self, weights: Tensor, batch: Batch, mean: Tensor | None) -> tuple[Tensor, Tensor]:
        """A shift and a log scale, each ``[chain, row, 1, latent]``."""
        *cell, inner, inner_bias, outer, outer_bias = self.layout.unpack(weights)
        mask = batch.mask.to(weights.dtype)
        value = torch.where(batch.mask, batch.value, 0.0)
        if mean is None:
            embedding, layer, bias = cell
            slope, offset = batch.per_cell(torch.baddbmm(bias, embedding, layer)).chunk(2, -1)
            features = torch.addcmul(offset, value.unsqueeze(-1), slope).relu()
            pooled = (mask.unsqueeze(-2) @ features).squeeze(-2)
        else:
            pooled = batch.pool(value, cell[0]) + batch.pool(mask, cell[1])
            pooled = torch.cat([pooled, mean], -1)
        hidden = torch.baddbmm(inner_bias, pooled, inner)
        hidden = hidden.relu() if mean is None else CORRECTION * hidden.tanh()
        shift, log_scale = torch.baddbmm(outer_bias, hidden, outer).unsqueeze(2).chunk(2, -1)
        return shift, log_scale.clamp(-7.0, 2.0)
