"""From a table's cells to a fitted model: its sizes, its wiring, and then its chains."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
import torch

from pyro_icebreaker.config import Config
from pyro_icebreaker.errors import IcebreakerError
from pyro_icebreaker.infer.isolation import isolated, seeded
from pyro_icebreaker.infer.loop import Chains, KernelFactory, draw_from_prior
from pyro_icebreaker.infer.ordering import wire
from pyro_icebreaker.infer.survey import survey
from pyro_icebreaker.model.belgam import Belgam
from pyro_icebreaker.model.blueprint import Blueprint
from pyro_icebreaker.model.cells import Cells, GroupIds
from pyro_icebreaker.model.codec import Codec, learn_likelihoods
from pyro_icebreaker.model.guide import Guide
from pyro_icebreaker.model.guides import built_in_guide
from pyro_icebreaker.model.links import Links, Wiring
from pyro_icebreaker.model.priors import SPREADS
from pyro_icebreaker.posterior import sizing
from pyro_icebreaker.posterior.convergence import mixing_of, run_until_mixed
from pyro_icebreaker.posterior.diagnostics import fit_warnings
from pyro_icebreaker.posterior.predictive import Predictor
from pyro_icebreaker.tables.schema import Schema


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


def fit_cells(
    training: Cells,
    schema: Schema,
    targets: tuple[int, ...],
    groups: GroupIds,
    config: Config,
    seed: int,
    parts: Parts,
    kernel: KernelFactory | None,
) -> tuple[Predictor, tuple[str, ...]]:
    """``training`` has the rows with any cell."""
    names, num_groups = schema.modelled, tuple(map(len, groups.values()))
    cells = _without_repeats(training, schema, groups)
    codec = Codec(learn_likelihoods(cells, [schema[n] for n in names], config.warp), config.device)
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
    predictor_of = partial(Predictor, belgam, guide, targets=tuple(names[at] for at in targets))
    if not len(cells):
        if not belgam.globals.has_evidence:
            return predictor_of(draw_from_prior(belgam, guide, seed)), ()
        cells = training = Cells.empty(1, len(names))  # The model's own statements are data.
    data = replace(codec.encode(cells), sources=belgam.encode(training, every_gap=False).sources)
    chains = Chains(belgam, guide, data, seed, kernel, found)
    draws, mixing = run_until_mixed(
        chains, lambda d: mixing_of(predictor_of(d), training), cap or 0
    )
    belgam.config = config.replace(num_steps=chains.num_steps)
    return predictor_of(draws), fit_warnings(predictor_of(draws), training, mixing, cap)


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
