"""The sampled part of the columns' maps: their shapes, and the thresholds between their levels.

A likelihood's own map to the latent scale follows the bought values, which are no random sample.
So each draw bends that scale, by an increasing map that is straight between the column's knots.
A bend keeps the mean and the variance of a normal latent value, since the decoder samples those.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import ndtr
from torch import Tensor

from pyro_icebreaker.model.batch import Batch
from pyro_icebreaker.model.likelihoods.base import Segments
from pyro_icebreaker.model.strides import flipped, look_up


@dataclass(frozen=True)
class Lines:
    """``intercept + slope * x`` on each segment, both ``[chain, output, segment]``, with the
    segments' ends in ``knots[chain or 1, output, knot]``."""

    knots: Tensor
    intercept: Tensor
    slope: Tensor

    def on(self, segments: Tensor) -> tuple[Tensor, Tensor]:
        """The intercepts and slopes of ``segments[chain or 1, ...]``, which count through all
        outputs, each as ``[chain, ...]``."""
        intercepts, slopes = self.intercept.flatten(1), self.slope.flatten(1)
        return look_up(intercepts, segments), look_up(slopes, segments)

    def __call__(self, x: Tensor) -> Tensor:
        """The images of ``x[chain or 1, ..., output]``, as ``[chain, ..., output]``."""
        shape = (len(self.slope), *x.shape[1:])
        points = x.expand(shape).unsqueeze(1).flatten(1, -2).mT.contiguous()
        knots = self.knots.expand(shape[0], -1, -1).contiguous()
        segments = torch.searchsorted(knots, points, right=True)
        images = self.intercept.gather(2, segments) + self.slope.gather(2, segments) * points
        return images.mT.reshape(shape)

    def only(self, outputs: Tensor | np.ndarray | slice) -> "Lines":
        return Lines(self.knots[:, outputs], self.intercept[:, outputs], self.slope[:, outputs])

    @property
    def knot_images(self) -> Tensor:
        images = self.intercept[..., 1:] + self.slope[..., 1:] * self.knots
        return images.cummax(-1).values  # Rounding must not put repeated knots out of order.

    @property
    def inverse(self) -> "Lines":
        return Lines(self.knot_images, -self.intercept / self.slope, 1 / self.slope)


@dataclass(frozen=True)
class Bent:
    """A batch's measurements on each chain's scale, as ``[chain or 1, cell, 1, row]``.
    ``log_slope`` is the bend's Jacobian at an exact value, and 0 for an interval."""

    lower: Tensor
    width: Tensor
    log_slope: Tensor

    @classmethod
    def of(cls, batch: Batch, bend: Lines | None) -> "Bent":
        lower, width = flipped(batch.lower), flipped(batch.width)
        if bend is None:
            return cls(lower, width, torch.zeros_like(lower))
        top_segment = flipped(batch.top_segment) if batch.has_intervals else None
        return cls.under(bend, lower, width, flipped(batch.segment), top_segment)

    @classmethod
    def under(
        cls, bend: Lines, lower: Tensor, width: Tensor, segment: Tensor, top_segment: Tensor | None
    ) -> "Bent":
        """Any intervals, given the segments of their ends, all ``[chain or 1, ...]``."""
        intercept, slope = bend.on(segment)
        bent_lower, log_slope = torch.addcmul(intercept, slope, lower), slope.log()
        if top_segment is None:
            return cls(bent_lower, width, log_slope)
        # As a sum of differences, which keeps the digits of a narrow interval.
        top_intercept, top_slope = bend.on(top_segment)
        extra = torch.addcmul(top_intercept - intercept, top_slope - slope, lower + width)
        bent_width = torch.addcmul(extra, slope, width).maximum(
            width.clamp_max(1e-6) * slope.detach()
        )
        return cls(bent_lower, bent_width, log_slope * (1 - width.sign()))


class Bends:
    """All outputs' :class:`Segments` as tensors. Outputs with fewer knots repeat their last."""

    PER_TABLE = {
        "constant": ("unit_doubt", "_runs", "_masses", "_mean", "_variance"),
        "edge": ("knots", "heights", "slopes", "_basis", "_left"),
    }

    def __init__(self, segments: Sequence[Segments], device: str) -> None:
        num_knots = max(len(each.knots) for each in segments)
        size = max(len(each.bends) for each in segments)
        doubts = [[each.unit_doubt] for each in segments]
        self.unit_doubt = torch.tensor(doubts, dtype=torch.float32, device=device)
        self.is_fixed = not size and not self.unit_doubt.any()

        def tensor(arrays: list[np.ndarray], length: int) -> Tensor:
            padded = [a[..., np.minimum(np.arange(length), a.shape[-1] - 1)] for a in arrays]
            return torch.tensor(np.array(padded), dtype=torch.float32, device=device)

        self.knots = tensor([each.knots for each in segments], num_knots)  # [output, knot]
        self.heights = tensor([each.heights for each in segments], num_knots + 1)
        self.slopes = tensor([each.slopes for each in segments], num_knots + 1)
        basis = [np.pad(each.bends, ((0, size - len(each.bends)), (0, 0))) for each in segments]
        self._basis = tensor(basis, num_knots + 1)  # [output, bend, segment]
        self._runs = self.knots.diff(prepend=self.knots[:, :1])
        self._left = torch.cat([self.knots[:, :1], self.knots], 1)  # a point of each segment
        # Each knot stands for the normal mass around it.
        knots = self.knots.cpu().double().numpy()
        below = np.pad(ndtr((knots[:, 1:] + knots[:, :-1]) / 2), ((0, 0), (1, 0)))
        self._masses = tensor(list(np.diff(below, append=1.0)), num_knots)
        self._mean, self._variance = self._moments(self.knots)
        self._knots = knots

    @property
    def num_segments(self) -> int:
        return self.slopes.shape[-1]

    @property
    def size(self) -> int:
        """The coefficients of an output's shape."""
        return self._basis.shape[-2]

    def segments(self, output: int | np.integer, latents: np.ndarray) -> np.ndarray:
        """Which segments hold one output's ``latents``, counting through all outputs."""
        own = np.searchsorted(self._knots[output], latents, side="right")
        return output * self.num_segments + own

    def straight(self, num_chains: int) -> Lines:
        slope = torch.ones_like(self.slopes).expand(num_chains, -1, -1)
        return self._lines(torch.zeros_like(slope), slope)

    def __call__(self, coefficients: Tensor, log_unit: Tensor) -> Lines:
        """From the latent scale to each chain's, for ``coefficients[chain, output, bend]`` and
        ``log_unit[chain, output, 1]``."""
        slope = (coefficients.unsqueeze(-1) * self._basis).sum(-2).clamp(-12, 12).exp()
        images = (slope[..., :-1] * self._runs).cumsum(-1)
        mean, variance = self._moments(images)
        stretch = (self._variance / variance).sqrt() * log_unit.exp()
        images, slope = torch.addcmul(self._mean, images - mean, stretch), slope * stretch
        at_left = torch.cat([images[..., :1], images], -1)
        return self._lines(torch.addcmul(at_left, slope, self._left, value=-1), slope)

    def _lines(self, intercept: Tensor, slope: Tensor) -> Lines:
        return Lines(self.knots.view(-1, *self.knots.shape[-2:]), intercept, slope)

    def _moments(self, images: Tensor) -> tuple[Tensor, Tensor]:
        mean = (self._masses * images).sum(-1, keepdim=True)
        return mean, (self._masses * (images - mean).square()).sum(-1, keepdim=True) + 1e-12
