"""Posterior predictive traces. Every prediction and every score reads them."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from pyro.poutine import Trace
from torch import Tensor

from pyro_icebreaker.errors import IcebreakerError
from pyro_icebreaker.model.bends import Lines
from pyro_icebreaker.model.codec import Codec
from pyro_icebreaker.model.distributions import Noise


def between(below_cuts: Tensor) -> Tensor:
    """From P(latent < cut) as ``[..., cut]`` to the bins' masses, ``[..., cut + 1]``."""
    ends = below_cuts.new_zeros((*below_cuts.shape[:-1], 1))
    return below_cuts.diff(prepend=ends, append=ends + 1).clamp_min_(0)


@dataclass(frozen=True)
class Traces:
    """The model replayed on the guide's draws of ``z``, for every kept draw of the weights.

    The guide is a proposal, so an expectation over particles must use ``weights``. A column that
    is an input for others, or has a likelihood of your own, comes already drawn: its location is
    the drawn latent value, and its scale is negligible. Each draw has its own latent scale, since
    the columns' shapes are sampled; on all of them a column is about standard normal.

    Attributes:
        trace: The Pyro trace of the model. Its chains plate runs over the draws.
        weights: ``[draw, row, particle]``, importance weights that sum to 1 over particles.
        log_evidence: ``[draw, row]``, the estimate of log p(row | draw) on the latent scale.
        location: ``[draw, row, particle, output]``, the mean of each latent value.
        scale: ``[draw, output]``, the standard deviation around it.
        codec: The columns' likelihoods, and which outputs are whose.
        noise: The distribution of (latent value - location) / scale.
        bend: From the likelihoods' latent scale to each draw's own.
        targets: The names of the fit's targets.
        smooth: A location, and a scale as ``[draw, row or 1, output]``, with about the same
            moments and less sampling noise, or ``None``.
    """

    trace: Trace
    weights: Tensor
    log_evidence: Tensor
    location: Tensor
    scale: Tensor
    codec: Codec
    noise: Noise
    bend: Lines
    targets: tuple[Hashable, ...] = ()
    smooth: tuple[Tensor, Tensor] | None = None

    @property
    def columns(self) -> list[Hashable]:
        """The names of the columns that these traces hold."""
        return self.codec.names

    @property
    def output_columns(self) -> list[Hashable]:
        """The column of each output. A categorical column has one output per level."""
        return [self.columns[at] for at in self.codec.output_columns]

    def average(self, per_particle: Tensor) -> Tensor:
        """``[draw, row, particle, n]`` as each draw's weighted mean, ``[draw, row, n]``."""
        return (self.weights.unsqueeze(2) @ per_particle).squeeze(2)

    @cached_property
    def mean(self) -> Tensor:
        """``[draw, row, output]``: each latent value's mean given the row and the draw."""
        return self.average(self.location if self.smooth is None else self.smooth[0])

    @cached_property
    def variance(self) -> Tensor:
        """``[draw, row, output]``: its variance, noise included."""
        location, scale = self.smooth or (self.location, self.scale.unsqueeze(1))
        return self.average((location - self.mean.unsqueeze(2)).square_()) + scale.square()

    @cached_property
    def pooled_moments(self) -> tuple[Tensor, Tensor]:
        """The mean and the standard deviation over all draws, each ``[row, output]``."""
        spread = (self.variance.mean(0) + self.mean.var(0, correction=0)).sqrt()
        return self.mean.mean(0), spread

    def values(self, column: Hashable) -> np.ndarray:
        """``[draw, row, particle]``: a column's median given each particle, in original units.
        Text is given as its position among the column's levels."""
        at = self.codec.position(column)
        if self.codec.likelihoods[at].is_categorical:
            return self.levels(at).argmax(-1).cpu().numpy().astype(float)
        outputs = self.codec.outputs(at)
        latents = self.bend.only(outputs).inverse(self.location[..., outputs])[..., 0]
        return self.codec.likelihoods[at].to_value(latents.cpu().double().numpy())

    def levels(self, position: int | np.integer) -> Tensor:
        """P(level | particle) of ``columns[position]``, as ``[draw, row, particle, level]``."""
        codec = self.codec
        likelihood, outputs = codec.likelihoods[position], codec.outputs(position)
        own = slice(outputs[0], outputs[-1] + 1)
        location, scale = self.location[..., own], self.scale[:, None, None, own]
        if likelihood.is_categorical:
            logits = codec.level_logits(location, scale, outputs - len(codec.scalars))
            # A softmax along a short last axis is several times slower, as are subnormal numbers.
            logits = logits.movedim(-1, 0).contiguous()
            odds = logits.sub_(logits.amax(0)).clamp_min_(-60).exp_()
            return odds.div_(odds.sum(0)).movedim(0, -1)
        if likelihood.cuts is None:
            raise IcebreakerError(f"Column {self.columns[position]!r} has no levels.")
        cuts = self.bent(codec.tensor(likelihood.cuts)[None], outputs)[:, None]
        return between(self.noise.cdf((cuts - location) / scale))

    def bent(self, latents: Tensor, outputs: np.ndarray) -> Tensor:
        """``latents[..., output, n]`` on each draw's own scale, as ``[draw, ..., output, n]``."""
        return self.bend.only(outputs)(latents.mT[None]).mT

    def only(self, particle: Tensor) -> "Traces":
        """The traces of ``particle[draw, row]`` or ``particle[draw, row, pick]``."""
        particle = particle.unsqueeze(-1) if particle.dim() == 2 else particle
        location = self.location.take_along_dim(particle.unsqueeze(-1), 2)
        weights = location.new_full(particle.shape, 1 / particle.shape[-1])
        return replace(self, weights=weights, location=location, smooth=None)
