"""One small Gaussian for each chain and row, given by its precision P and its pull P @ mean.

Vectors are flipped, and matrices are ``[chain, n, n, row]``.
"""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from pyro_icebreaker.model.strides import times


class Gaussians:
    """h = (``loc`` + noise) @ ``root``, for standard normal noise. Nothing here has a gradient.

    Attributes:
        root: Lower triangular, so that an entry depends only on those after it.
        factor: The inverse of ``root``, P's Cholesky factor, but only below the diagonal.
        loc: With as many particles as the pull has.
    """

    @torch.no_grad()
    def __init__(self, precision: Tensor, pull: Tensor) -> None:
        self._precision, self._pull = precision, pull
        self.factor, self.root, self.loc = (each.float() for each in _factorise(precision, pull))

    @cached_property
    def mean(self) -> Tensor:
        return times(self.loc, self.root)

    @cached_property
    def log_volume(self) -> Tensor:
        """The log of the root's determinant, ``[chain, 1, 1, row]``."""
        return self.root.diagonal(0, 1, 2).log().sum(-1)[:, None, None]

    def noise_of_last(self, point: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """The noise that gives a ``point`` its last ``count`` entries if the others are known, and
        the log volume of that Gaussian."""
        lines, pull = self._precision[:, :, -count:], self._pull[:, -count:]
        given = Gaussians(lines[:, -count:], times(point.to(lines), lines) - pull)
        return given.loc, given.log_volume

    def followed(self, draws: Tensor) -> tuple[Tensor, Tensor]:
        """Zeros with gradients: how the ``draws`` move when the precision and the pull do, and
        the log of how their volume changes, ``[chain, 1, 1, row]``."""
        return _Follow.apply(
            self._precision.float(), self._pull.float(), self.root, (draws + self.mean) / 2
        )


def _factorise(precision: Tensor, pull: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Eliminate on [P, pull, I] for all rows at once. LAPACK, called row by row, takes four times
    as long for matrices this small."""
    (chains, size, _, rows), given = precision.shape, precision.shape[1] + pull.shape[2]
    work = precision.new_zeros(size, given + size, chains, rows)
    by_chain = work.permute(2, 0, 1, 3)
    by_chain[:, :, :size], by_chain[:, :, size:given] = precision, pull
    work[:, given:].diagonal().fill_(1)
    for at in range(size):
        live = work[at:, at : at + given + 1]
        pivot = live[0]
        # Rounding can take a pivot below 0. The draws' weights make up for any root.
        pivot *= pivot[0].clamp_min(1e-2).rsqrt_()
        live[1:].addcmul_(pivot[1 : size - at, None], pivot, value=-1)
    upper, loc, root = by_chain.tensor_split([size, given], 2)
    return upper.transpose(1, 2), root, loc


class _Follow(torch.autograd.Function):
    """With C = P⁻¹, a draw moves by C (d pull - dP (draw + mean) / 2), whose divergence is
    -tr(C dP) / 2."""

    @staticmethod
    def forward(
        ctx: Any, precision: Tensor, pull: Tensor, root: Tensor, midway: Tensor
    ) -> tuple[Tensor, Tensor]:
        ctx.saved = root, midway, pull.shape
        return torch.zeros_like(midway), torch.zeros_like(pull[:, :1, :1])

    @staticmethod
    def backward(ctx: Any, of_draws: Tensor, of_volume: Tensor) -> tuple[Tensor | None, ...]:
        root, midway, pull_shape = ctx.saved
        covariance = root.new_zeros(root.shape)
        for at, line in enumerate(root.unbind(1), start=1):
            line = line[:, :at]
            covariance[:, :at, :at].addcmul_(line.unsqueeze(2), line.unsqueeze(1))
        of_pull = times(of_draws, covariance)
        of_precision = covariance.mul_(of_volume / -2)
        for point, pulled in zip(midway.split(1, 2), of_pull.unsqueeze(1).unbind(3), strict=True):
            of_precision.addcmul_(point, pulled, value=-1)
        return of_precision, of_pull.sum_to_size(pull_shape), None, None
