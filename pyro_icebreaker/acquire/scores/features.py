"""What features tell about their own row's target: predictive traces in, nats out.

Cells are independent given a particle, so p(x, y) = Σ_particle weight p(x | .) p(y | .). That sum
fails for a *sharp* column, which a particle fixes almost exactly, as it does an input of later
columns: few particles share a bin, so the bin seems to tell all that they know about the target.
Sharp columns are therefore valued by how well a smooth rule predicts the target from them.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from pyro_icebreaker.acquire.scores.outcomes import NUM_BINS, Bins, disagreement, mutual_information
from pyro_icebreaker.posterior.traces import Traces

SHARP = 0.05  # The noise's scale, where a column's own is about 1.
NUM_SAMPLES = 256
RIDGE = 1e-3  # In units of a feature's variance.


def target_information(bins: Bins, traces: Traces, target: int) -> Tensor:
    """I(y; x | row) of Eq. 18, as ``[row, column]``."""
    outcomes = bins.per_particle(traces, target)
    weighted, scores = traces.weights.unsqueeze(-1) * outcomes, []
    for column in range(len(traces.columns)):
        own = bins.per_particle(traces, column)
        if column != target and own.shape[-1] >= NUM_BINS and _is_sharp(traces, column):
            scores.append(_by_rule(traces, {column: own}, outcomes))
        else:
            scores.append(mutual_information((own.mT @ weighted).mean(0)))
    return torch.stack(scores, 1)


def joint_target_information(
    bins: Bins, traces: Traces, target: int, columns: Sequence[int]
) -> Tensor:
    """I(y; several cells | row), as ``[row]``."""
    outcomes = bins.per_particle(traces, target)
    panel = {column: bins.per_particle(traces, column) for column in columns}
    if any(_is_sharp(traces, column) for column in columns):
        return _by_rule(traces, panel, outcomes)
    return _by_reweighting(traces, list(panel.values()), outcomes)


def _is_sharp(traces: Traces, column: int) -> bool:
    return bool(traces.scale[:, traces.codec.outputs(column)].mean() < SHARP)


def _pooled(per_particle: Tensor) -> Tensor:
    """``[draw, row, particle, n]`` as ``[row, draw * particle, n]``."""
    return per_particle.transpose(0, 1).flatten(1, 2)


def _drawn(probabilities: Tensor, uniform: Tensor) -> Tensor:
    """One outcome of each ``probabilities[..., outcome]``, by ``uniform[..., 1]``."""
    return (probabilities.cumsum(-1)[..., :-1] < uniform.to(probabilities.device)).sum(-1)


def _by_reweighting(traces: Traces, panel: list[Tensor], outcomes: Tensor) -> Tensor:
    """E_x KL(p(y | x) || p(y)), over sampled results x, each of which reweights the particles."""
    generator = torch.Generator().manual_seed(0)
    weights = _pooled(traces.weights.unsqueeze(-1)).squeeze(-1) / len(traces.weights)
    strata = (torch.arange(NUM_SAMPLES).to(weights) + 0.5) / NUM_SAMPLES
    sources = torch.searchsorted(weights.cumsum(1), strata.repeat(len(weights), 1))
    sources = sources.clamp_max(weights.shape[1] - 1).unsqueeze(-1)  # [row, sample, 1]
    log_weights = weights.log().unsqueeze(1)  # [row, sample, particle]
    for own in map(_pooled, panel):
        shuffled = strata[torch.randperm(NUM_SAMPLES, generator=generator), None]
        seen = _drawn(own.take_along_dim(sources, 1), shuffled)
        log_weights = log_weights + (own + 1e-30).log().mT.take_along_dim(seen[..., None], 1)
    given = log_weights.softmax(-1) @ _pooled(outcomes)
    return disagreement(given.transpose(0, 1))


def _by_rule(traces: Traces, panel: dict[int, Tensor], outcomes: Tensor) -> Tensor:
    """The better of two lower bounds: a straight rule's, and one's that can bend into a U."""
    straight = torch.cat([_results(traces, column, own) for column, own in panel.items()], -1)
    bent = torch.cat([straight, straight.abs()], -1)
    return torch.maximum(*(_by_discriminant(traces, each, outcomes) for each in (straight, bent)))


def _results(traces: Traces, column: int, probabilities: Tensor) -> Tensor:
    """A result for each particle, as ``[draw, row, particle, feature]``: its level, one-hot, or
    how far its bin lies from the middle."""
    num_draws, _, num_particles, num_outcomes = probabilities.shape
    generator = torch.Generator().manual_seed(int(column))
    seen = _drawn(probabilities, torch.rand(num_draws, 1, num_particles, 1, generator=generator))
    if traces.codec.likelihoods[column].is_categorical:
        return torch.nn.functional.one_hot(seen, num_outcomes)[..., 1:].to(probabilities)
    return seen.to(probabilities).unsqueeze(-1) - (num_outcomes - 1) / 2


def _by_discriminant(traces: Traces, features: Tensor, outcomes: Tensor) -> Tensor:
    """The bound I(y; x) ≥ E log q(y | x) / q(y), as ``[row]``, which is tight for normal x and y.

    Each half of the particles fits a q, which is judged on all of them: its luck on its own half
    then cancels its error on the other.
    """
    mass = _pooled(traces.weights.unsqueeze(-1) * outcomes) / len(outcomes)  # [row, particle, y]
    weights, features = mass.sum(-1, keepdim=True), _pooled(features)
    features = features - (weights * features).sum(1, keepdim=True)
    features = features * ((weights * features.square()).sum(1, keepdim=True) + 1e-6).rsqrt()
    halves = zip(features.chunk(2, 1), mass.chunk(2, 1), strict=True)
    gains = [(mass * _log_ratio(*half, features)).sum((1, 2)) for half in halves]
    return torch.stack(gains).mean(0).clamp_min(0)


def _log_ratio(features: Tensor, mass: Tensor, at: Tensor) -> Tensor:
    """log q(y | x) / q(y) as ``[row, particle of at, y]``, where x given y is normal with one
    covariance for all y: linear discriminant analysis."""
    mass = mass / mass.sum((1, 2), keepdim=True)
    shares = mass.sum(1, keepdim=True) + 1e-9  # [row, 1, y]
    means = features.mT @ mass / shares  # [row, feature, y]
    within = (features * mass.sum(-1, keepdim=True)).mT @ features - (means * shares) @ means.mT
    slopes = torch.linalg.solve(within + RIDGE * torch.eye(means.shape[1]).to(within), means)
    logits = at @ slopes - (means * slopes).sum(1, keepdim=True) / 2
    return logits - (logits + shares.log()).logsumexp(-1, keepdim=True)
