"""The Gaussian that a guide proposes ``z`` from."""

import math
from typing import Any, Self

import torch
from pyro.distributions import constraints
from torch import Tensor

from pyro_icebreaker.model.distributions import FullyBatched
from pyro_icebreaker.model.strides import flip, times


class Proposal(FullyBatched):
    """The Gaussian ``z = (loc + exp(log_scale) * noise) @ root``, for triangular ``root``.

    Shapes: ``loc`` and ``log_scale`` are ``[chain, row, 1, latent]``, and ``root`` is
    ``[chain, row, latent, latent]``, or ``None`` for the identity. Draws are
    ``[chain, row, particle, 1, latent]``. Given ``noise[..., particle, latent]``, there is one
    ``draw``, and no global generator is used.
    """

    arg_constraints: dict[str, constraints.Constraint] = {}
    support = constraints.real_vector
    has_rsample = True

    def __init__(
        self, loc: Tensor, log_scale: Tensor, root: Tensor | None, noise: Tensor | None = None
    ) -> None:
        self.loc, self.log_scale, self.root, self.noise = loc, log_scale, root, noise
        self.draw = None if noise is None else self._place(noise)
        self._extra: Tensor | float = 0.0  # Zeros whose gradients the draw's density has besides.
        batch_shape = torch.Size((*loc.shape[:2], 1 if noise is None else noise.shape[-2], 1))
        super().__init__(batch_shape, loc.shape[-1:], validate_args=False)

    @classmethod
    def by_weights(cls, loc: Tensor, log_scale: Tensor, root: Tensor | None, noise: Tensor) -> Self:
        """A proposal that learns from its draws' importance weights alone, and so comes to cover
        the posterior (Bornschein and Bengio 2015). Under equal weights it stays as it is."""
        proposal = cls(loc.detach(), log_scale.detach(), root, noise)
        if loc.requires_grad:
            loc, log_scale, noise = flip(loc), flip(log_scale), flip(noise)
            # The score of the density, at each draw.
            scores = torch.addcmul(
                noise * (loc * (-log_scale.detach()).exp()), noise * noise, log_scale
            )
            scores = scores.sum(1, keepdim=True)
            lead = scores - scores.mean(2, keepdim=True)
            proposal._extra = lead.detach() - lead
        return proposal

    def _place(self, noise: Tensor) -> Tensor:
        z = torch.addcmul(flip(self.loc), flip(noise), flip(self.log_scale).exp())
        if self.root is not None and z.dim() == 4 and not z.requires_grad:
            return flip(times(z, self.root.permute(0, 2, 3, 1))).unsqueeze(-2)
        return (flip(z) if self.root is None else flip(z) @ self.root).unsqueeze(-2)

    def move(self, draw: Tensor, log_volume: Tensor) -> None:
        """Replace the draw by its flipped image under a map that stretches by ``log_volume``."""
        self.draw, self._extra = flip(draw).unsqueeze(-2), self._extra - log_volume

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        if self.draw is not None and not sample_shape:
            return self.draw
        shape = (*sample_shape, *self.batch_shape[:-1], *self.event_shape)
        return self._place(torch.randn(shape, dtype=self.loc.dtype, device=self.loc.device))

    def log_prob(self, value: Tensor) -> Tensor:
        if value is self.draw and self.noise is not None:
            noise = self.noise  # Saves a triangular solve in every step.
        else:
            whitened = value.squeeze(-2)
            if self.root is not None:
                whitened = torch.linalg.solve_triangular(
                    self.root, whitened, upper=False, left=False
                )
            noise = (whitened - self.loc) / self.log_scale.exp()
        noise, log_scale = flip(noise), flip(self.log_scale)
        if self.root is not None:
            log_scale = log_scale + self.root.diagonal(0, -2, -1).mT.unsqueeze(2).log()
        volume = log_scale.sum(-3, keepdim=True)
        squares = (noise * noise).sum(-3, keepdim=True) + noise.shape[-3] * math.log(2 * math.pi)
        return flip(squares / -2 - volume + self._extra)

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
