"""Bounds on the log joint, computed from traces of the model and the guide."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from pyro import poutine
from pyro.distributions.util import scale_and_mask
from pyro.infer import ELBO
from pyro.poutine import Trace
from pyro.poutine.util import site_is_subsample
from torch import Tensor

from pyro_icebreaker.errors import IcebreakerError
from pyro_icebreaker.model.batch import Batch
from pyro_icebreaker.model.belgam import Belgam
from pyro_icebreaker.model.sites import has_density, one_pass
from pyro_icebreaker.model.strides import flip

Program = Callable[[Batch], None]


def trace_pair(model: Program, guide: Program, batch: Batch) -> tuple[Trace, Trace]:
    with one_pass():
        guide_trace = poutine.trace(guide).get_trace(batch)
        model_trace = poutine.trace(poutine.replay(model, trace=guide_trace)).get_trace(batch)
    for name in model_trace.stochastic_nodes:
        if name not in guide_trace and not site_is_subsample(site(model_trace, name)):
            raise IcebreakerError(
                f"The model samples {name!r} outside sample_globals, where nothing would infer it."
            )
    return model_trace, guide_trace


def site(trace: Trace, name: str) -> Any:
    """A sample site. Pyro's own annotation knows its ``"fn"`` only as a function."""
    return trace.nodes[name]


def _sites(trace: Trace, in_rows: bool) -> list[Any]:
    """The sample sites that have a density, of the rows or else of the globals."""
    return [
        node
        for node in trace.nodes.values()
        if has_density(node)
        and any(frame.name == "rows" for frame in node["cond_indep_stack"]) == in_rows
    ]


def _log_prob(node: Any) -> Tensor:
    """With the site's own mask and scale, but without the scale of the rows' minibatch."""
    log_prob = node["fn"].log_prob(node["value"])
    rows = [frame for frame in node["cond_indep_stack"] if frame.name == "rows"]
    scale = node["scale"] * (rows[0].size / rows[0].full_size if rows else 1)
    is_one = not isinstance(scale, Tensor) and math.isclose(scale, 1)
    return scale_and_mask(log_prob, 1 if is_one else scale, node["mask"])


def _per_particle(nodes: list[Any]) -> Tensor:
    """``[chain, particle, row]``."""
    first, *rest = (flip(_log_prob(node)).sum(-3) for node in nodes)
    return sum(rest, first)


def log_weights(model_trace: Trace, guide_trace: Trace) -> Tensor:
    """log p(row, z, gaps | globals) - log q(z, gaps | row), as ``[chain, particle, row]``."""
    return _per_particle(_sites(model_trace, True)) - _per_particle(_sites(guide_trace, True))


def _log_prior(model_trace: Trace, guide_trace: Trace) -> Tensor:
    """``[chain]``: all that the model states outside the rows, observed sites and factors
    included, as a density of the unconstrained coordinates."""
    terms = [_log_prob(node) for node in _sites(model_trace, False)]
    # The guide's point masses carry the Jacobians of constrained sites.
    densities = [node["fn"].log_density for node in _sites(guide_trace, False)]
    terms += [-density for density in densities if density.requires_grad]
    return torch.cat([term.flatten(1) for term in terms], 1).sum(1)


class RowBound(ELBO):
    """The loss -(N / B) Σ_row bound(row) - log p(weights), summed over chains.

    With importance weights a row's bound is log mean_particle w, otherwise mean_particle log w
    (Eq. 2). The minibatch scale N / B stays outside the logarithm, unlike in ``RenyiELBO``,
    so the sum stays below the evidence. ``bound[chain]`` keeps the last value without the prior.
    A minibatch may come in several pieces, each with its rows' ``weights``.
    """

    def __init__(self, importance_weighted: bool, prior_weight: float = 1.0) -> None:
        super().__init__(max_plate_nesting=4)
        self.importance_weighted, self.prior_weight = importance_weighted, prior_weight
        self.bound = torch.zeros(0)

    def _get_trace(self, model: Program, guide: Program, args: Any, kwargs: Any) -> Any:
        return trace_pair(model, guide, *args)

    def row_terms(self, model: Program, guide: Program, batch: Batch) -> tuple[Tensor, Tensor]:
        """Each row's bound, ``[chain, row]``, and the log prior, ``[chain]``."""
        model_trace, guide_trace = trace_pair(model, guide, batch)
        return self._bound(model_trace, guide_trace), _log_prior(model_trace, guide_trace)

    def _bound(self, model_trace: Trace, guide_trace: Trace) -> Tensor:
        weights = log_weights(model_trace, guide_trace)
        if self.importance_weighted:
            return weights.logsumexp(1) - math.log(weights.shape[1])
        return weights.mean(1)

    def _losses(self, model: Program, guide: Program, *pieces: Batch) -> Iterator[Tensor]:
        self.bound = torch.zeros(())
        for piece in pieces:
            rows, log_prior = self.row_terms(model, guide, piece)
            weights = piece.num_rows / len(piece) if piece.weights is None else piece.weights
            bound = (rows * weights).sum(1)
            self.bound = self.bound + bound.detach()
            yield -(bound + self.prior_weight / len(pieces) * log_prior).sum()

    def differentiable_loss(self, model: Program, guide: Program, *pieces: Batch) -> Tensor:
        return torch.stack(list(self._losses(model, guide, *pieces))).sum()

    def loss(self, model: Program, guide: Program, *pieces: Batch) -> float:
        with torch.no_grad():
            return self.differentiable_loss(model, guide, *pieces).item()

    def loss_and_grads(self, model: Program, guide: Program, *pieces: Batch) -> float:
        total = 0.0
        for loss in self._losses(model, guide, *pieces):
            loss.backward()  # Piece by piece, so that only one graph is held.
            total += loss.item()
        return total


class TargetBound(RowBound):
    """A bound that favours the targets by β. They are ``[output]`` and ``[categorical column]``."""

    def __init__(
        self,
        importance_weighted: bool,
        prior_weight: float,
        beta: float,
        target_outputs: Tensor,
        target_categorical: Tensor,
    ) -> None:
        super().__init__(importance_weighted, prior_weight)
        self.beta, self.outputs, self.categorical = beta, target_outputs, target_categorical

    def features(self, batch: Batch) -> Batch:
        return batch.keeping(~self.outputs, ~self.categorical)

    def log_targets(self, model: Program, guide_trace: Trace, batch: Batch) -> Tensor:
        """log p(y | z) at the guide's draws, as ``[chain, particle, row]``."""
        targets = batch.keeping(self.outputs, self.categorical)
        trace = poutine.trace(poutine.replay(model, trace=guide_trace)).get_trace(targets)
        return _per_particle([node for node in _sites(trace, True) if node["is_observed"]])

    def conditional(
        self, model: Program, with_target: Trace, without_target: Trace, batch: Batch
    ) -> Tensor:
        """Eq. 14 from the guide's traces, as ``[chain, row]``. It is 0 for a row without a target.

        E_q(z | x, y) log p(y | z) - KL(q(z | x, y) || q(z | x))
        """
        divergence = site(with_target, "z")["fn"].kl(site(without_target, "z")["fn"])
        return self.log_targets(model, with_target, batch).mean(1) - divergence


class ConditionalBound(TargetBound):
    """Eq. 15 as printed: β conditional + (1 - β) (ELBO(x) + log p(weights))."""

    def row_terms(self, model: Program, guide: Program, batch: Batch) -> tuple[Tensor, Tensor]:
        model_trace, without_target = trace_pair(model, guide, self.features(batch))
        with_target = poutine.trace(guide).get_trace(batch)
        conditional = self.conditional(model, with_target, without_target, batch)
        joint, rest = self._bound(model_trace, without_target), 1 - self.beta
        log_prior = _log_prior(model_trace, without_target)
        return self.beta * conditional + rest * joint, rest * log_prior


class AuthorsBound(TargetBound):
    """What the authors ran: β conditional + (1 - β) ELBO(x, y) + log p(weights). No gradient
    passes through q(z | x), which thus learns only from rows that lack their target."""

    def row_terms(self, model: Program, guide: Program, batch: Batch) -> tuple[Tensor, Tensor]:
        model_trace, with_target = trace_pair(model, guide, batch)
        with torch.no_grad():
            without_target = poutine.trace(guide).get_trace(self.features(batch))
        conditional = self.conditional(model, with_target, without_target, batch)
        rows = self.beta * conditional + (1 - self.beta) * self._bound(model_trace, with_target)
        return rows, _log_prior(model_trace, with_target)


class PredictiveBound(TargetBound):
    """log p(y | x) + (1 - β) log p(x): a fit that puts the target first.

    Both terms come from one set of particles, which the guide proposes without seeing the
    target, as at prediction time: p(x) ≈ mean w and p(x, y) ≈ mean w p(y | z). The target and
    the prior keep their full weight, so only what is learned about the features is tempered.
    """

    def row_terms(self, model: Program, guide: Program, batch: Batch) -> tuple[Tensor, Tensor]:
        features_trace, guide_trace = trace_pair(model, guide, self.features(batch))
        weights = log_weights(features_trace, guide_trace)
        joint = weights + self.log_targets(model, guide_trace, batch)
        rows = joint.logsumexp(1) - self.beta * weights.logsumexp(1)
        log_prior = _log_prior(features_trace, guide_trace)
        return rows - (1 - self.beta) * math.log(joint.shape[1]), log_prior


def objective_of(belgam: Belgam) -> RowBound:
    config, codec, targets = belgam.config, belgam.codec, belgam.blueprint.targets
    prior_weight = 0.0 if config.point_estimate else 1.0
    if not targets or not config.conditional_weight:
        return RowBound(config.importance_weighted, prior_weight)
    unweighted = AuthorsBound if config.objective == "authors" else ConditionalBound
    return (PredictiveBound if config.importance_weighted else unweighted)(
        config.importance_weighted,
        prior_weight,
        config.conditional_weight,
        codec.tensor(np.isin(codec.output_columns, targets)),
        codec.tensor(np.isin(codec.categoricals, targets)),
    )
