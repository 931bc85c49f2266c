"""From a table's cells to a fitted model: its sizes, its wiring, and then its chains."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from pyro_icebreaker.config import Config
from pyro_icebreaker.errors import IcebreakerError
from pyro_icebreaker.infer.isolation import isolated, seeded
from pyro_icebreaker.infer.loop import Chains, Draws, KernelFactory, draw_from_prior
from pyro_icebreaker.infer.ordering import wire
from pyro_icebreaker.infer.start import Problem
from pyro_icebreaker.infer.survey import survey
from pyro_icebreaker.model.belgam import Belgam
from pyro_icebreaker.model.blueprint import Blueprint
from pyro_icebreaker.model.cells import Cells, GroupIds
from pyro_icebreaker.model.codec import Codec, learn_likelihoods
from pyro_icebreaker.model.guide import Guide
from pyro_icebreaker.model.guides import built_in_guide
from pyro_icebreaker.model.links import Links, Wiring
from pyro_icebreaker.model.priors import SPREADS
from pyro_icebreaker.model.stack import stacking_key
from pyro_icebreaker.posterior import sizing
from pyro_icebreaker.posterior.convergence import Mixing, mixing_of, run_until_mixed
from pyro_icebreaker.posterior.diagnostics import fit_warnings
from pyro_icebreaker.posterior.fitted import Fitted
from pyro_icebreaker.posterior.predictive import Predictor
from pyro_icebreaker.tables.schema import Schema

Sampled = tuple[Predictor, tuple[str, ...]]  # With the fit's warnings.


@dataclass(frozen=True)
class Parts:
    """The user's own classes, in place of the built-in ones."""

    model: type[Belgam] | None = None
    guide: type[Guide] | None = None

    def __post_init__(self) -> None:
        for name, part, base in (("model", self.model, Belgam), ("guide", self.guide, Guide)):
            if part is not None and not (isinstance(part, type) and issubclass(part, base)):
                raise IcebreakerError(
                    f"{name} must be a subclass of ib.{base.__name__}, not {part!r}."
                )

    @property
    def concern_z(self) -> bool:
        """Whether they change how ``z`` acts, or how it is inferred."""
        return self.guide is not None or (self.model or Belgam).decode is not Belgam.decode

    def build(
        self, blueprint: Blueprint, seed: int = 0, links: Links | None = None
    ) -> tuple[Belgam, Guide]:
        with isolated(), seeded(seed):
            belgam = (self.model or Belgam)(blueprint)
            belgam.links = links or belgam.links
            belgam.globals  # noqa: B018 (found once, while no other program is being traced)
            if self.guide is None:
                return belgam, built_in_guide(belgam)
            sizes = (blueprint.codec.num_outputs, belgam.latent_dim)
            return belgam, self.guide(*sizes).to(blueprint.config.device, torch.float32)


@dataclass(frozen=True)
class Prepared:
    """A model whose chains have yet to run. ``training`` has the rows with any cell, and
    ``most_steps`` is the cap of a run that goes on until it has converged."""

    problem: Problem
    training: Cells
    most_steps: int | None

    def predictor(self, draws: Draws) -> Predictor:
        belgam = self.problem.belgam
        targets = tuple(belgam.codec.names[at] for at in belgam.blueprint.targets)
        return Predictor(belgam, self.problem.guide, draws, targets)


def prepare(
    training: Cells,
    schema: Schema,
    targets: tuple[int, ...],
    groups: GroupIds,
    config: Config,
    seed: int,
    parts: Parts,
) -> Prepared:
    names, num_groups = schema.modelled, tuple(map(len, groups.values()))
    cells = _without_repeats(training, schema, groups)
    columns, has_fixed_noise = [schema[name] for name in names], config.noise_scale is not None
    codec = Codec(learn_likelihoods(cells, columns, config.warp, has_fixed_noise), config.device)
    found = survey(codec, cells) if len(cells) else None
    num_factors = 0 if found is None else found.num_factors
    cap, most_groups = sizing.most_steps(config), max(num_groups, default=0)
    config = sizing.sized(
        config, cells.measured, codec.num_outputs, num_factors, most_groups, parts.concern_z
    )
    wiring = Wiring.none(codec.num_outputs)
    if found is not None and _has_links(config):
        wiring = wire(codec, training, found, targets, config)
    group_size = min(codec.num_outputs, sizing.GROUP_FACTORS)
    blueprint = Blueprint(codec, config, SPREADS, wiring, targets, num_groups, group_size)
    belgam, guide = parts.build(blueprint, seed)
    if not len(cells) and belgam.globals.has_evidence:
        cells = training = Cells.empty(1, len(names))  # The model's own statements are data.
    data = replace(codec.encode(cells), sources=belgam.encode(training, every_gap=False).sources)
    return Prepared(Problem.fresh(belgam, guide, data, seed, found), training, cap)


def warmed(fit: Prepared, earlier: Fitted) -> Prepared:
    """``fit`` from where an earlier one's chains ended, if its model and its size are alike."""
    belgam, draws = fit.problem.belgam, earlier.predictor.draws
    last = earlier.predictor.belgam, draws.position[:, -1], draws.encoder[:, -1]
    counts = (each.training.measured.sum(0) for each in (fit, earlier))
    # A model's own parameters are learned in the burn-in, which a warm fit cuts short.
    if (
        draws.params
        or (problem := fit.problem.after(*last)) is None
        or sizing.has_outgrown(*counts)
    ):
        return fit
    if (share := belgam.config.warm_start) is None:
        return replace(fit, problem=problem)
    num_steps = max(1, round(share * (belgam.config.num_steps or 0)))
    belgam.config = belgam.config.replace(num_steps=num_steps, warm_start=None)
    return replace(fit, problem=problem, most_steps=None)


def sample(fits: Sequence[Prepared], kernel: KernelFactory | None = None) -> list[Sampled]:
    """Run all their chains, in as few batches as pays."""
    done: dict[int, Sampled] = {}
    for at, fit in enumerate(fits):
        if not len((problem := fit.problem).data):
            done[at] = (
                fit.predictor(draw_from_prior(problem.belgam, problem.guide, problem.seed)),
                (),
            )
    for stack in _stacks({at: fit for at, fit in enumerate(fits) if at not in done}):
        for place, sampled in _sample_stack([fits[at] for at in stack], kernel):
            done[stack[place]] = sampled
    return [done[at] for at in range(len(fits))]


def _sample_stack(
    fits: list[Prepared], kernel: KernelFactory | None
) -> Iterator[tuple[int, Sampled]]:
    def judge(at: int, draws: Draws) -> Mixing | None:
        return mixing_of(fits[at].predictor(draws), fits[at].training)

    chains, cap = Chains([fit.problem for fit in fits], kernel), fits[0].most_steps
    for at, draws, mixing in run_until_mixed(chains, judge, cap or 0):
        predictor = fits[at].predictor(draws)
        predictor.belgam.config = predictor.belgam.config.replace(num_steps=chains.num_steps)
        yield at, (predictor, fit_warnings(predictor, fits[at].training, mixing, cap))


def _stacks(fits: dict[int, Prepared]) -> list[list[int]]:
    """The fits in sets of one kind and of about one size, the largest of each first."""
    stacks: list[tuple[Any, list[int]]] = []
    work = {at: sizing.step_work(fit.problem.belgam, fit.problem.data) for at, fit in fits.items()}
    for at in sorted(fits, key=work.__getitem__, reverse=True):
        problem = fits[at].problem
        key = stacking_key(problem.belgam, problem.guide, problem.data)
        for other, stack in stacks:
            is_alike = key is not None and (key, fits[at].most_steps) == other
            if is_alike and sizing.pays_to_stack(work[at], work[stack[0]], len(stack)):
                stack.append(at)
                break
        else:
            stacks.append(((key, fits[at].most_steps), [at]))
    return [stack for _, stack in stacks]


def _has_links(config: Config) -> bool:
    """A decoder that the user chose is the whole model. And unweighted particles need a guide
    that is the posterior, which the gaps' proposal is not."""
    is_default = config.decoder is None and config.network == "residual"
    return config.condition and config.importance_weighted and is_default


def _without_repeats(cells: Cells, schema: Schema, groups: GroupIds) -> Cells:
    """A value that a whole group shares is one measurement, however many rows repeat it."""
    if cells.groups is None:
        return cells
    repeats, names = np.zeros(cells.values.shape, dtype=bool), list(groups)
    for at, name in enumerate(schema.modelled):
        if (per := schema[name].per) in names:
            codes = np.where(cells.measured[:, at], cells.groups[:, names.index(per)], -1)
            repeats[:, at] = pd.Series(codes).duplicated() & (codes >= 0)
    return cells.without(repeats)
