"""Model files of formats 1 and 2, as special cases of today's model.

Such a file holds up to three *stages*: models of some columns, each given those of the stages
before. Side by side they are one model, whose z is all of theirs, whose columns' ranks are their
stages, and whose maps are not bent. A file of format 1 has one stage.
"""

from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyro_icebreaker.errors import IcebreakerError, notice
from pyro_icebreaker.infer.loop import Draws
from pyro_icebreaker.model.belgam import Belgam
from pyro_icebreaker.model.blueprint import Blueprint
from pyro_icebreaker.model.codec import Codec
from pyro_icebreaker.model.decoders import Layers, Layout, Residual, layer_shapes
from pyro_icebreaker.model.likelihoods import Likelihood
from pyro_icebreaker.model.likelihoods.numbers import Real
from pyro_icebreaker.model.links import Links, LinkWeights, Wiring
from pyro_icebreaker.model.priors import Spreads
from pyro_icebreaker.posterior.description import Arrays, Description, Stored
from pyro_icebreaker.posterior.fitted import Fitted
from pyro_icebreaker.posterior.fitting import prepare, sample
from pyro_icebreaker.posterior.predictive import NUM_PARTICLES

# Only units: they have to let any old weight and noise scale through.
SPREADS = Spreads(noise_floor=0.0, noise_ceiling=100.0)
MOST_GROUP_FACTORS, FEATURE_REACH = 10, 8.0
SIZES_AND_SAMPLER = (
    "num_steps",
    "num_draws",
    "num_particles",
    "batch_size",
    "latent_dim",
    "hidden_sizes",
    "preconditioner",
    "step_size",
    "friction",
)


def from_format_1(old: Description, arrays: Arrays) -> tuple[Description, Arrays]:
    """As format 2."""
    counts, spreads = np.array([each["count"] for each in old["scales"]]), old["spreads"]
    floor = spreads["noise_floor"] + spreads["noise_scarcity"] / (1 + (counts / 4) ** 2)
    stage = {"columns": list(range(len(counts))), "likelihoods": old["scales"]}
    stage |= {"config": old["config"], "spreads": spreads, "noise_floor": floor.tolist()}
    description = {name: old[name] for name in ("custom", "schema", "rows")} | {
        "targets": [] if old["target"] is None else [old["target"]],
        "groups": [],
        "fill_draws": None,
        "fill_particles": NUM_PARTICLES,
        "stages": [stage],
    }
    return description, arrays | {f"0/{name}": array for name, array in arrays.items()}


def from_format_2(stored: Stored) -> Fitted:
    described = stored.description["stages"]
    if any("config" not in each for each in described):
        raise IcebreakerError("it is a study's cache, which lacks a part of its model.")
    if len(described) > 1 and stored.code.parts.model is not None:
        return _fitted_again(stored)
    by_column = {
        at: _likelihood(stored, at, state)
        for each in described
        for at, state in zip(each["columns"], each["likelihoods"], strict=True)
    }
    codec = Codec([by_column[at] for at in sorted(by_column)], stored.device)
    stages = [_Stage(stored, codec, number) for number in range(len(described))]
    config = stages[-1].config.replace(
        latent_dim=sum(stage.latent_dim for stage in stages),
        hidden_sizes=tuple(len(stages) * size for size in stages[-1].config.hidden_sizes or ()),
    )
    num_groups = tuple(map(len, stored.groups.values()))
    group_size = sum(stage.group_size for stage in stages)
    wiring = _wiring(codec, stages)
    blueprint = Blueprint(codec, config, SPREADS, wiring, stored.targets, num_groups, group_size)
    links = _Regressions(codec, wiring, stages[1:]) if len(stages) > 1 else None
    belgam, guide = stored.code.parts.build(blueprint, links=links)
    position = _position(belgam, stages).unflatten(0, stages[0].array("position").shape[:2])
    # The stages' guides do not fit together, and pooled factors need no correction to be right.
    encoder = position.new_zeros(*position.shape[:2], guide.layout.size)
    draws = Draws(
        position,
        encoder if links else stages[0].array("encoder"),
        torch.stack([stage.array("kinetic_temperature") for stage in stages]).mean(0),
        torch.stack([stage.array("divergences") for stage in stages]).sum(0),
    )
    return stored.fitted(belgam, guide, draws)


def _fitted_again(stored: Stored) -> Fitted:
    notice(
        "This file holds a separate copy of your model class for each of its stages, which one "
        "model cannot hold. So the model is fitted again, to the cells in the file, with "
        "today's sizes and sampler."
    )
    last = stored.config(stored.description["stages"][-1]["config"])
    config = last.replace(**{name: getattr(type(last), name) for name in SIZES_AND_SAMPLER})
    own = stored.code.likelihoods
    schema = type(stored.schema)(
        replace(c, likelihood=own.get(c.name)) for c in stored.schema.values()
    )
    arguments = stored.training, schema, stored.targets, stored.groups, config
    ((predictor, warnings),) = sample([prepare(*arguments, 0, stored.code.parts)])
    return replace(
        stored.fitted(predictor.belgam, predictor.guide, predictor.draws), warnings=warnings
    )


def _likelihood(stored: Stored, at: int, state: Description) -> Likelihood:
    if "plausible" in state:
        (low, high), is_robust = state["plausible"], state["robust"]
        wild = np.interp([-5, 5], state["latents"], state["values"], -np.inf, np.inf)
        state = state | {
            "body": (low, high),
            "mean_range": (low, high),
            "tame": wild if is_robust and low < high else (-np.inf, np.inf),
            "trusted": wild,
            "rims": (-np.inf, np.inf),
            "is_flat": is_robust and low == high,
        }
    found = stored.likelihood(at, state)
    return found.assigned(found.column, found.count, straight=True)


class _Stage:
    """One stage's stored numbers, and where its outputs lie among those of ``codec``."""

    def __init__(self, stored: Stored, codec: Codec, number: int) -> None:
        self.stored, self.codec, self.number = stored, codec, number
        self.described = described = stored.description["stages"][number]
        self.config, self.prior = (
            stored.config(described["config"]),
            SimpleNamespace(**described["spreads"]),
        )
        self.columns = np.array(described["columns"])
        self.outputs = np.flatnonzero(np.isin(codec.output_columns, self.columns))
        self.group_size = min(len(self.outputs), MOST_GROUP_FACTORS)
        self.latent_dim, self.hidden_sizes = (
            self.config.latent_dim or 0,
            self.config.hidden_sizes or (),
        )
        self.num_hidden = self.hidden_sizes[-1] if self.hidden_sizes else 0
        self.is_regression = number > 0 and len(self.columns) == 1

    def array(self, name: str) -> Tensor:
        return self.codec.tensor(self.stored.arrays[f"{self.number}/{name}"])

    def importance(self, size: int) -> Tensor:
        return replace(SPREADS, decay=self.prior.decay).importance(size).to(self.codec.device)

    def widened(self, per_output: Tensor) -> Tensor:
        """``[..., own output]`` as ``[..., output]``, with zeros for the other stages."""
        whole = per_output.new_zeros(*per_output.shape[:-1], self.codec.num_outputs)
        return whole.index_copy(-1, self.codec.tensor(self.outputs), per_output)

    @property
    def decoder_layout(self) -> Layout:
        count, size = len(self.outputs), self.latent_dim
        if self.is_regression:
            return Layout([(count,)])
        own = [(count, size + self.num_hidden), (count,), (count, 1), (1, size + 1), (1, 1)]
        return Layout([*layer_shapes([size, *self.hidden_sizes]), *own])

    @property
    def regression_layout(self) -> Layout:
        inputs, units, outputs = self.array("matrix").shape[1], self.num_hidden, len(self.outputs)
        weights = [(inputs, outputs), (inputs, units), (1, units), (units, outputs)]
        return Layout([*weights, (inputs, 1), (1, outputs), (1, 2)])

    def sites(self, belgam: Belgam) -> dict[str, Tensor]:
        """``[draw, coordinate]`` by name. A site that the user added has today's size."""
        sizes = dict(belgam.globals.sizes)
        if isinstance(belgam.decoder, Residual):
            sizes["weights"] = self.decoder_layout.size
        own = {
            "noise": 1 + len(self.columns),
            "slopes": self.number and self.regression_layout.size,
        }
        for at, grouping in enumerate(belgam.groupings):
            own[f"group_loadings_{at}"] = self.group_size * (len(self.outputs) + 1)
            own[f"group_effects_{at}"] = self.group_size * grouping.num_groups
        sizes |= {name: size for name, size in own.items() if name in sizes}
        position = self.array("position").flatten(0, 1)
        if position.shape[1] != sum(sizes.values()):
            raise IcebreakerError("the decoder's size differs from that of the stored weights.")
        return dict(zip(sizes, position.split(list(sizes.values()), 1), strict=True))

    def layers(self, weights: Tensor) -> Layers:
        prior, size, units = self.prior, self.latent_dim, self.num_hidden
        if self.is_regression:
            shapes = layer_shapes([size, *self.hidden_sizes])
            zeros = [weights.new_zeros(len(weights), *shape) for shape in shapes]
            head = weights.new_zeros(len(weights), len(self.outputs), size + units)
            return Layers(
                list(zip(zeros[::2], zeros[1::2], strict=True)), head, prior.bias * weights
            )
        *layers, head, bias, gain, relevance, common = self.decoder_layout.unpack(weights)
        importance = self.importance(size)
        fan_in = [prior.slope * importance[:, None], *(w**-0.5 for w in self.hidden_sizes)]
        network = importance.new_full((units,), prior.network / max(units, 1) ** 0.5)
        sd = torch.cat([prior.linear * importance, network]).repeat(len(self.outputs), 1)
        owners = self.codec.output_columns[self.outputs]
        is_target = self.codec.tensor(np.isin(owners, self.stored.targets))
        sd[is_target, 0] *= prior.target_first
        sd[is_target, 1:] *= prior.target_rest
        relevance = relevance[..., np.arange(size + units).clip(max=size)]
        head = head * sd * (prior.log_relevance * relevance + prior.log_gain * gain).exp()
        head[..., size - 1] += prior.common * common[..., 0]
        hidden = zip(layers[::2], fan_in, layers[1::2], strict=False)
        return Layers(
            [(slope * sd, offset) for slope, sd, offset in hidden], head, prior.bias * bias
        )

    def noise_scale(self, weights: Tensor) -> Tensor:
        prior, floor = self.prior, self.codec.tensor(np.array(self.described["noise_floor"]))
        log_scale = prior.noise_own * weights[:, 1:] + prior.noise_shared * weights[:, :1]
        return floor + (log_scale + prior.noise_log_median).exp()

    def group_loadings(self, weights: Tensor) -> Tensor:
        size, prior = self.group_size, self.prior
        loadings, relevance = Layout([(size, len(self.outputs)), (size, 1)]).unpack(weights)
        sd = (
            prior.group
            * self.importance(size)[:, None]
            * (prior.group_log_relevance * relevance).exp()
        )
        return self.widened(loadings * sd)

    def regression(self, weights: Tensor) -> list[Tensor]:
        """The first four parts of its :class:`LinkWeights`, on the stage's own features."""
        linear, inner, offset, outer, relevance, gain, strengths = self.regression_layout.unpack(
            weights
        )
        prior, gain = self.prior, (self.prior.log_gain * gain).exp()
        relevance = (prior.input_log_relevance * relevance).exp() / linear.shape[1] ** 0.5
        strengths = (prior.input_log_strength * strengths).exp()
        linear = linear * relevance * (prior.input_linear * strengths[..., :1] * gain)
        outer = outer * (
            prior.input_network / max(self.num_hidden, 1) ** 0.5 * strengths[..., 1:] * gain
        )
        return [
            self.widened(linear),
            inner * prior.input_slope * relevance,
            offset,
            self.widened(outer),
        ]


def _wiring(codec: Codec, stages: list[_Stage]) -> Wiring:
    if len(stages) == 1:
        return Wiring.none(codec.num_outputs)
    ranks = np.zeros(codec.num_outputs, dtype=int)
    for stage in stages:
        ranks[stage.outputs] = stage.number
    inputs = np.concatenate([stage.outputs for stage in stages[:-1]])
    zeros, ones = np.zeros(len(inputs)), np.ones(len(inputs))
    has_levels = np.array(
        [codec.likelihoods[at].column.has_levels for at in codec.output_columns[inputs]]
    )
    coding = {"centre": zeros, "spread": ones, "anchor": zeros, "slack": 0.25 * has_levels}
    gain = 1.0 * (inputs < len(codec.scalars))
    coding |= {"gain": gain, "strength": ones}
    contrasts, unit_ranks = np.zeros((len(inputs), 0)), np.zeros(0, dtype=int)
    return Wiring(ranks, inputs, np.diag(ones), contrasts, unit_ranks, 0, **coding)


def _position(belgam: Belgam, stages: list[_Stage]) -> Tensor:
    """``[draw, coordinate]``: the stages' weights as today's model has them."""
    old = [stage.sites(belgam) for stage in stages]
    sites = dict(old[-1])

    def parts(name: str, convert: Any) -> list[Any]:
        return [convert(stage, own[name]) for stage, own in zip(stages, old, strict=True)]

    if isinstance(belgam.decoder, Residual):
        layers = _side_by_side(stages, parts("weights", _Stage.layers))
        sites["weights"] = belgam.decoder.weights_of(layers)
    if "noise" in sites:
        order = np.argsort(np.concatenate([stage.columns for stage in stages]))
        sites["noise"] = belgam.noises.weights_of(
            torch.cat(parts("noise", _Stage.noise_scale), 1)[:, order]
        )
    if "slopes" in sites:
        sites["slopes"] = torch.cat([own["slopes"] for own in old], 1)
    for at, grouping in enumerate(belgam.groupings):
        loadings, effects = f"group_loadings_{at}", f"group_effects_{at}"
        joined = torch.cat(parts(loadings, _Stage.group_loadings), 1) / grouping.sd
        sites[loadings] = torch.nn.functional.pad(joined.flatten(1), (0, grouping.size))
        by_group = [own[effects].unflatten(1, (grouping.num_groups, -1)) for own in old]
        sites[effects] = torch.cat(by_group, 2).flatten(1)
    return torch.cat(list(sites.values()), 1)


def _blocks(matrices: list[Tensor]) -> Tensor:
    """Each draw's block diagonal matrix."""
    return torch.stack([torch.block_diag(*each) for each in zip(*matrices, strict=True)])


def _side_by_side(stages: list[_Stage], layers: list[Layers]) -> Layers:
    hidden = [
        (_blocks([slope for slope, _ in depth]), torch.cat([offset for _, offset in depth], 2))
        for depth in zip(*(each.hidden for each in layers), strict=True)
    ]
    heads = [
        stage.widened(each.head.mT).tensor_split([stage.latent_dim], 1)
        for stage, each in zip(stages, layers, strict=True)
    ]
    head = torch.cat([linear for linear, _ in heads] + [network for _, network in heads], 1)
    biases = [stage.widened(each.bias) for stage, each in zip(stages, layers, strict=True)]
    return Layers(hidden, head.mT, torch.stack(biases).sum(0))


class _Regressions(Links):
    """The later stages' regressions as links. Each stage had its own coding of its inputs."""

    def __init__(self, codec: Codec, wiring: Wiring, stages: list[_Stage]) -> None:
        self.codec, self.wiring, self.stages = codec, wiring, stages
        self.layout = Layout([(stage.regression_layout.size,) for stage in stages])
        self._codings = [self._coding(stage) for stage in stages]
        # For the guide, how the features move with each input: [input, feature].
        steps = torch.eye(len(wiring.inputs), dtype=torch.float32, device=codec.device)[
            None, :, None
        ]
        spans = codec.tensor(np.where(wiring.gain > 0, 2.0, 1.0))
        self._tangent = (
            (self.features(steps) - self.features(steps * (1 - spans)))[0, :, 0].div(spans).T
        )

    def _coding(self, stage: _Stage) -> list[tuple[int, Likelihood]]:
        columns = np.unique(self.codec.output_columns[self.wiring.ranks < stage.number])
        states = zip(columns, stage.described["inputs"]["likelihoods"], strict=True)
        return [(at, _likelihood(stage.stored, at, state)) for at, state in states]

    def features(self, inputs: Tensor) -> Tensor:
        """All stages' features, of flipped inputs."""
        latents, found = inputs.detach().movedim(1, -1).cpu().double().numpy(), []
        owners = self.codec.output_columns[self.wiring.inputs]
        for stage, coding in zip(self.stages, self._codings, strict=True):
            straight = stage.described["inputs"]["straight"]
            raw = [self._raw(latents[..., owners == at], at, each, straight) for at, each in coding]
            centre, matrix = (
                stage.stored.arrays[f"{stage.number}/{n}"] for n in ("centre", "matrix")
            )
            found.append((np.concatenate(raw, -1) - centre) @ matrix)
        features = np.concatenate(found, -1).clip(-FEATURE_REACH, FEATURE_REACH)
        return self.codec.tensor(np.moveaxis(features, -1, 1))

    def _raw(self, latents: np.ndarray, at: int, coding: Likelihood, straight: bool) -> np.ndarray:
        if coding.is_categorical:
            return latents
        # A zero comes as its cut, which rounding may have put on the wrong side.
        own = self.codec.likelihoods[at]
        values = own.to_value(np.where(latents < own.zero_cut + 1e-5, latents - 1e-4, latents))
        if not isinstance(coding, Real):
            return values if straight else coding.to_latent(values)
        if not straight:
            return coding.to_latent(values).clip(-4, 4)
        low, start, stop, high = coding.warp.to_value(np.array([-5.0, -2.0, 2.5, 5.0]))
        return (values.clip(low, high) - start) / ((stop - start) or 1.0)

    def __call__(self, weights: Tensor) -> LinkWeights:
        own = zip(self.stages, self.layout.unpack(weights), strict=True)
        linear, inner, offset, outer = zip(
            *(stage.regression(each) for stage, each in own), strict=True
        )
        exact = LinkWeights(
            torch.cat(linear, 1), _blocks(list(inner)), torch.cat(offset, 2), torch.cat(outer, 1)
        )
        tangents = self._tangent @ exact.linear, self._tangent @ exact.inner
        return _Recoded(*tangents, exact.offset, exact.outer, links=self, exact=exact)


@dataclass(frozen=True, kw_only=True)
class _Recoded(LinkWeights):
    """The ``exact`` weights act on the stages' features; the others are for the guide."""

    links: _Regressions
    exact: LinkWeights

    def __call__(self, inputs: Tensor) -> Tensor:
        return self.exact(self.links.features(inputs))

    def averaged(self, inputs: Tensor, doubt: Tensor) -> tuple[Tensor, Tensor]:
        features = self.links.features(inputs)
        return self.exact.averaged(features, torch.zeros_like(features))
