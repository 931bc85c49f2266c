"""What a cell tells about the weights: predictive traces in, nats out.

These scores compare the draws' predictions with each other. Particle noise would
pass for disagreement, so each draw's prediction of a scalar cell is the Gaussian with its
weighted moments, which balanced particles estimate with little error.
"""

import math

import numpy as np
from torch import Tensor
from torch.special import ndtr

from pyro_icebreaker.acquire.scores.outcomes import Bins, disagreement
from pyro_icebreaker.posterior.traces import Traces, between


def _standard_cuts(bins: Bins, traces: Traces, outputs: np.ndarray) -> Tensor:
    """``[draw, row, output, cut]`` in each draw's own standard deviations."""
    gap = bins.pooled_cuts(traces, outputs) - traces.mean[..., outputs, None]
    return gap.mul_(traces.variance[..., outputs, None].rsqrt())


def weight_information(bins: Bins, traces: Traces) -> Tensor:
    """R_I = I(x; θ | row) of Eq. 6, as ``[row, column]``."""
    codec = traces.codec
    scores = traces.weights.new_zeros(traces.weights.shape[1], len(codec.names))
    for size in np.unique(bins.sizes):
        outputs = np.flatnonzero(bins.sizes == size)
        per_draw = between(ndtr(_standard_cuts(bins, traces, outputs)))
        scores[:, codec.scalars[outputs]] = disagreement(per_draw)
    for column in codec.categoricals:
        scores[:, column] = disagreement(traces.average(bins.per_particle(traces, column)))
    return scores


def target_weight_information(bins: Bins, traces: Traces, target: int) -> Tensor:
    """R_P = I(y; θ | x, row) of Eq. 8, as ``[row, column]``, for rows that lack ``y``."""
    codec = traces.codec
    scores = traces.weights.new_zeros(traces.weights.shape[1], len(codec.names))
    by_particles = codec.categoricals
    if codec.likelihoods[target].is_categorical:
        by_particles = np.arange(len(codec.names))
    else:
        for size in np.unique(bins.sizes):
            outputs = np.flatnonzero(bins.sizes == size)
            joint = _gaussian_joint(bins, traces, outputs, codec.outputs(target))
            scores[:, codec.scalars[outputs]] = _given_first(joint)
    if len(by_particles):
        weighted = traces.weights.unsqueeze(-1) * bins.per_particle(traces, target)
        for column in by_particles:
            scores[:, column] = _given_first(bins.per_particle(traces, column).mT @ weighted)
    return scores


def _given_first(joint: Tensor) -> Tensor:
    """I(y; θ | x) = I(x, y; θ) - I(x; θ), for ``joint[draw, ..., x, y]``."""
    return (disagreement(joint.flatten(-2)) - disagreement(joint.sum(-1))).clamp_min(0)


def _gaussian_joint(bins: Bins, traces: Traces, outputs: np.ndarray, target: np.ndarray) -> Tensor:
    """P(x's bin, y's bin | θ) as ``[draw, row, output, x bin, y bin]``."""
    centred = traces.location[..., target] - traces.mean[:, :, None, target]
    covariance = traces.average(centred * traces.location[..., outputs])
    slope = (covariance * traces.variance[..., outputs].rsqrt()).unsqueeze(-1)
    # The standardised x within each of its bins: a truncated normal's mass, mean and variance.
    cuts = _standard_cuts(bins, traces, outputs)
    mass = between(ndtr(cuts))
    height = (-0.5 * cuts.square()).exp() / math.sqrt(2 * math.pi)
    safe_mass, zero = mass.clamp_min(1e-6), mass.new_zeros((*mass.shape[:-1], 1))
    mean = -height.diff(prepend=zero, append=zero) / safe_mass
    second = 1 - (cuts * height).diff(prepend=zero, append=zero) / safe_mass
    variance = (second - mean.square()).clamp(0, 1)
    y_mean = traces.mean[..., target, None] + slope * mean
    y_variance = traces.variance[..., target, None] - slope.square() * (1 - variance)
    # Given x, the draws are reweighted by p(x | θ), and y's grid follows that mixture.
    share = safe_mass / safe_mass.sum(0)
    centre = (share * y_mean).sum(0)
    spread = (share * (y_variance + (y_mean - centre).square())).sum(0).sqrt()
    y_cuts = bins.cuts(centre.unsqueeze(-1), spread.unsqueeze(-1), target)
    y_cuts = traces.bent(y_cuts, target).squeeze(-2)
    standard = (y_cuts - y_mean.unsqueeze(-1)) * y_variance.clamp_min(1e-8).rsqrt().unsqueeze(-1)
    return mass.unsqueeze(-1) * between(ndtr(standard))
