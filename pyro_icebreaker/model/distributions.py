"""The distributions of the model's wide sites."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from pyro.distributions import MaskedDistribution, TorchDistribution, constraints
from torch import Tensor

from pyro_icebreaker.model.strides import flip

LOGISTIC_SD = math.pi / math.sqrt(3)


def _normal_cdf(standard: Tensor) -> Tensor:
    """In single precision, torch's own is 0 below -5.4."""
    return torch.special.erfc(standard / -math.sqrt(2)) / 2


class _LogSigmoidProduct(torch.autograd.Function):
    """log(σ(x) σ(span - x)). It is the hottest line of a fit, and this takes a third of the time
    of two ``logsigmoid`` calls. The value stops falling at -85; the gradient stays exact."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, span: Tensor) -> Tensor:
        # The clamps keep exp away from subnormal numbers, which are slow.
        left, right = x.clamp(-85, 20).sigmoid_(), (span - x).clamp_(-85, 20).sigmoid_()
        ctx.save_for_backward(left, right)
        return (left * right).clamp_min_(1e-37).log_()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None]:
        left, right = ctx.saved_tensors
        of_span = (1 - right).mul_(gradient) if ctx.needs_input_grad[1] else None
        return (right - left).mul_(gradient), of_span


@dataclass(frozen=True)
class Noise:
    """Logistic or normal noise with mean 0 and standard deviation 1."""

    family: str

    def cdf(self, standard: Tensor) -> Tensor:
        if self.family == "logistic":
            return (standard * LOGISTIC_SD).sigmoid_()
        return _normal_cdf(standard)

    def icdf(self, share: Tensor) -> Tensor:
        if self.family == "logistic":
            return torch.logit(share) / LOGISTIC_SD
        return torch.special.ndtri(share)

    def log_density(self, standard: Tensor) -> Tensor:
        if self.family == "logistic":
            zero = standard.new_zeros(())
            return _LogSigmoidProduct.apply(standard * LOGISTIC_SD, zero) + math.log(LOGISTIC_SD)
        return -0.5 * (standard.square() + math.log(2 * math.pi))

    def from_normal(self, normal: Tensor) -> Tensor:
        """The noise at the same quantile as a standard normal value."""
        if self.family == "logistic":
            return self.icdf(_normal_cdf(-normal.abs())).copysign(normal)
        return normal

    def within(self, lower: Tensor, upper: Tensor, uniform: Tensor) -> tuple[Tensor, Tensor]:
        """Noise between two limits, by inverting its distribution function, and their mass."""
        # Mirrored into the lower tail, where the distribution function keeps its digits.
        sign = torch.where(lower + upper > 0, -1.0, 1.0)
        start, stop = (self.cdf(sign * end) for end in (lower, upper))
        share = torch.lerp(start, stop, uniform).clamp(1e-30, 1 - 1e-7)
        return (sign * self.icdf(share)).clamp(lower, upper), (stop - start).abs().clamp_min(1e-30)

    def log_prob(
        self, lower: Tensor, width: Tensor, loc: Tensor, scale: Tensor, add: Tensor | float = 0.0
    ) -> Tensor:
        """log P(lower < latent < lower + width), or the log density where the width is 0."""
        if not width.any():
            return self.log_density((lower - loc) / scale) + (add - scale.log())
        # The branch that is not taken must stay finite, or its gradient would be NaN.
        exact = 1 - width.detach().sign()
        safe_width = width + exact
        if self.family == "logistic":
            # σ(b) - σ(a) = σ(b) σ(-a) (1 - exp(a - b)), and the density is its limit.
            rate = LOGISTIC_SD / scale
            gap = torch.lerp(
                -torch.expm1((safe_width * -rate).clamp_min(-30)), rate.to(exact), exact
            ).log()
            return _LogSigmoidProduct.apply((loc - lower) * rate, width * rate) + (gap + add)
        start = (lower - loc) / scale
        density = -0.5 * start**2 - (scale.log() + 0.5 * math.log(2 * math.pi))
        # Mirrored into the lower tail, where the normal distribution function keeps its digits.
        half = (safe_width / (2 * scale)).clamp_min(1e-3)
        middle = -(start + half).abs()
        high, low = torch.special.log_ndtr(middle + half), torch.special.log_ndtr(middle - half)
        return torch.where(exact > 0, density, high + torch.log(-torch.expm1(low - high))) + add


class FullyBatched(TorchDistribution):
    """A distribution built in the shape of its plates, which therefore need not wrap it."""

    def expand(self, batch_shape: Sequence[int], _instance: None = None) -> TorchDistribution:
        return self if tuple(batch_shape) == self.batch_shape else super().expand(batch_shape)

    def mask(self, mask: Tensor) -> TorchDistribution:
        return _Masked(self, mask)


class _Masked(FullyBatched, MaskedDistribution):
    """Pyro's masked distribution, which would otherwise be rebuilt once per enclosing plate."""

    def __init__(self, base_dist: TorchDistribution, mask: Tensor) -> None:
        super().__init__(base_dist, mask)
        self._factor = flip(mask).float()

    def log_prob(self, value: Tensor) -> Tensor:
        # Placeholders have finite densities, and a product is ten times as fast as a choice.
        return flip(flip(self.base_dist.log_prob(value)) * self._factor)


class StandardNormal(FullyBatched):
    """N(0, I), without the arithmetic on a mean and a scale that are known."""

    arg_constraints: dict[str, constraints.Constraint] = {}
    support = constraints.real_vector

    def __init__(self, batch_shape: Sequence[int], size: int, device: str) -> None:
        self.device = device
        super().__init__(torch.Size(batch_shape), torch.Size([size]), validate_args=False)

    def expand(self, batch_shape: Sequence[int], _instance: None = None) -> "StandardNormal":
        return StandardNormal(batch_shape, self.event_shape[0], self.device)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        shape = self._extended_shape(sample_shape)
        return torch.randn(shape, dtype=torch.float32, device=self.device)

    def log_prob(self, value: Tensor) -> Tensor:
        lengths = value.movedim(-1, 0).square().sum(0) if value.dim() < 4 else _lengths(value)
        return -0.5 * (lengths + value.shape[-1] * math.log(2 * math.pi))


def _lengths(value: Tensor) -> Tensor:
    """Squared lengths of ``[..., row, particle, 1, n]``."""
    flipped = value.transpose(-1, -4)
    return (flipped * flipped).sum(-4, keepdim=True).transpose(-1, -4).squeeze(-1)


class Measurement(FullyBatched):
    """A latent value ``loc + scale * noise`` that is known only up to ``width``.

    ``log_prob(lower)`` is the log probability of ``[lower, lower + width]``, and the log density
    where the width is 0. Levels, counts, zeros and censored results are all such intervals, so
    one sample site serves every scalar column. ``log_slope`` is added, as the Jacobian of the
    sampled map that gave the value.
    """

    arg_constraints = {"loc": constraints.real, "scale": constraints.positive}
    support = constraints.real

    def __init__(
        self, loc: Tensor, scale: Tensor, width: Tensor, noise: Noise, log_slope: Tensor
    ) -> None:
        self.loc, self.scale, self.width, self.noise = loc, scale, width, noise
        self.log_slope = log_slope
        super().__init__(loc.shape, validate_args=False)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        share = torch.rand_like(self.loc.expand(self._extended_shape(sample_shape)))
        return (self.loc + self.scale * self.noise.icdf(share.clamp_min(1e-7))).detach()

    def log_prob(self, value: Tensor) -> Tensor:
        return flip(
            self.noise.log_prob(
                *map(flip, (value, self.width, self.loc, self.scale, self.log_slope))
            )
        )


class Categories(FullyBatched):
    """One categorical distribution per column, over ``logits[..., level output]``.

    The levels of all columns lie side by side, and ``membership[level output, column]`` says
    whose each is. That spares the padding, and the slow softmax over a short axis.
    """

    arg_constraints = {"logits": constraints.real}
    support = constraints.nonnegative_integer

    def __init__(self, logits: Tensor, membership: Tensor) -> None:
        self.membership, self._logits = membership, flip(logits).clamp(-40, 40)
        super().__init__(torch.Size((*logits.shape[:-1], membership.shape[1])), validate_args=False)

    @property
    def logits(self) -> Tensor:
        return flip(self._logits)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        shape = self._extended_shape(sample_shape)
        return self.icdf(torch.rand(shape, dtype=self.logits.dtype, device=self.logits.device))

    def _sums(self, per_level: Tensor) -> Tensor:
        """Over each column's levels, flipped."""
        return (self.membership.T @ per_level.flatten(-2)).unflatten(-1, per_level.shape[-2:])

    def icdf(self, value: Tensor) -> Tensor:
        """The levels at the shares ``value[..., column]``."""
        odds, owners = self._logits.exp(), self.membership.argmax(1)
        is_earlier = (owners[:, None] == owners).tril().to(odds)
        passed = (is_earlier @ odds.flatten(-2)).view_as(odds)
        wanted = (flip(value) * self._sums(odds)).index_select(-3, owners)
        level = self._sums((passed < wanted).to(odds))
        return flip(level.minimum(self.membership.sum(0)[:, None, None] - 1).long())

    def log_prob(self, value: Tensor) -> Tensor:
        firsts = self.membership.argmax(0)[:, None, None]
        totals = self._sums(self._logits.exp()).log()
        return flip(self._logits.gather(-3, (flip(value) + firsts).expand_as(totals)) - totals)
