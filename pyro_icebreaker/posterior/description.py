"""A fit as plain data and arrays, and back."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from pyro_icebreaker.config import Config
from pyro_icebreaker.errors import IcebreakerError, notice
from pyro_icebreaker.infer.loop import Draws
from pyro_icebreaker.model.belgam import Belgam
from pyro_icebreaker.model.blueprint import Blueprint
from pyro_icebreaker.model.cells import Cells, GroupIds
from pyro_icebreaker.model.codec import Codec
from pyro_icebreaker.model.guide import Guide
from pyro_icebreaker.model.guides import built_in_guide
from pyro_icebreaker.model.likelihoods import Likelihood, Segments, built_in
from pyro_icebreaker.model.links import Wiring
from pyro_icebreaker.model.priors import Spreads
from pyro_icebreaker.posterior.fitted import Fitted
from pyro_icebreaker.posterior.fitting import Parts
from pyro_icebreaker.posterior.predictive import Predictor
from pyro_icebreaker.tables.cells import plain
from pyro_icebreaker.tables.schema import Schema
from pyro_icebreaker.tables.validate import check_size

Description = dict[str, Any]
Arrays = dict[str, np.ndarray]
DRAW_ARRAYS = ("position", "encoder", "kinetic_temperature", "divergences")


@dataclass(frozen=True)
class Code:
    """What a file cannot carry, as the user passes it again."""

    decoder: Callable[[int, int], Any] | None = None
    prior: Any = None
    parts: Parts = field(default_factory=Parts)
    likelihoods: Mapping[Hashable, Likelihood] = field(default_factory=dict)


def describe(fitted: Fitted) -> tuple[Description, Arrays]:
    training, predictor = fitted.training, fitted.predictor
    belgam, draws, blueprint = predictor.belgam, predictor.draws, predictor.belgam.blueprint
    at = np.nonzero(training.measured)
    arrays = {"cells": np.stack(at), "values": training.values[at], "censor": training.censor[at]}
    if training.groups is not None:
        arrays["groups"] = training.groups
    arrays |= {name: getattr(draws, name).cpu().numpy() for name in DRAW_ARRAYS}
    arrays |= {f"params/{name}": value.cpu().numpy()[None] for name, value in draws.params.items()}
    arrays |= {
        f"wiring/{name}": np.array([value]) for name, value in vars(blueprint.wiring).items()
    }
    is_custom = {
        "decoder": belgam.config.decoder is not None,
        "prior": belgam.config.prior is not None,
        "model": type(belgam) is not Belgam,
        "guide": type(predictor.guide) is not type(built_in_guide(belgam)),
    }
    description = {
        "custom": [name for name, found in is_custom.items() if found],
        "schema": fitted.schema.to_json(),
        "targets": list(blueprint.targets),
        "groups": [list(fitted.groups.get(name, ())) for name in fitted.schema.groups],
        "group_size": blueprint.group_size,
        "rows": [plain(row) for row in fitted.row_ids],
        "fill_draws": fitted.fill_draws,
        "fill_particles": fitted.fill_particles,
        "warnings": list(fitted.warnings),
        "config": belgam.config.replace(decoder=None, prior=None, device="cpu").to_json(),
        "spreads": asdict(blueprint.spreads),
        "likelihoods": list(map(_describe_likelihood, belgam.codec.likelihoods)),
        "segments": [
            {name: np.asarray(value).tolist() for name, value in vars(each).items()}
            for each in belgam.codec.segments
        ],
    }
    return description, arrays


def _describe_likelihood(likelihood: Likelihood) -> Description:
    if likelihood.column.likelihood is not None:
        return {"count": likelihood.count, "own": True}
    return {"count": likelihood.count, **likelihood.state()}


class Stored:
    """What the files of all formats hold alike: the table, and what the user has to pass again."""

    def __init__(self, description: Description, arrays: Arrays, code: Code, device: str) -> None:
        _check_code(description["custom"], code)
        self.description, self.arrays, self.code, self.device = description, arrays, code, device
        self.schema = Schema.from_json(description["schema"])
        self.targets = tuple(description["targets"])
        groups = dict(zip(self.schema.groups, description["groups"], strict=True))
        self.groups: GroupIds = {name: ids for name, ids in groups.items() if ids}
        shape = len(description["rows"]), len(self.schema.modelled)
        check_size(*shape, sparse=True)
        self.training = replace(Cells.empty(*shape), groups=arrays.get("groups"))
        at = tuple(arrays["cells"])
        self.training.values[at], self.training.censor[at] = arrays["values"], arrays["censor"]

    def config(self, settings: Description) -> Config:
        own = {"decoder": self.code.decoder, "prior": self.code.prior, "device": self.device}
        return Config.from_json(settings).replace(**own)

    def likelihood(self, at: int, state: Description) -> Likelihood:
        column = self.schema[self.schema.modelled[at]]
        if not state.get("own"):
            return built_in(column).restored(column, state["count"], state)
        if (own := self.code.likelihoods.get(column.name)) is None:
            raise IcebreakerError(
                f"column {column.name!r} was fitted with a likelihood of your own; pass the "
                f"same one as load(schema={{{column.name!r}: ...}})."
            )
        return own.fitted(replace(column, likelihood=own), *self.training.of(at))

    def fitted(self, belgam: Belgam, guide: Guide, draws: Draws) -> Fitted:
        if draws.position.shape[-1] != belgam.globals.size:
            raise IcebreakerError("the decoder's size differs from that of the stored weights.")
        if draws.encoder.shape[-1] != guide.layout.size:
            raise IcebreakerError("the guide's size differs from that of the stored weights.")
        description, typed = self.description, [each.column for each in belgam.codec.likelihoods]
        targets = tuple(self.schema.modelled[at] for at in self.targets)
        return Fitted(
            Schema({**self.schema, **{column.name: column for column in typed}}),
            targets,
            self.groups,
            Predictor(belgam, guide, draws, targets),
            self.training,
            pd.Index(description["rows"]),
            description["fill_draws"],
            description["fill_particles"],
            tuple(description.get("warnings", ())),
        )


def assemble(stored: Stored) -> Fitted:
    description, arrays = stored.description, stored.arrays
    likelihoods = [stored.likelihood(*each) for each in enumerate(description["likelihoods"])]
    codec = Codec(likelihoods, stored.device, list(map(_segments, description["segments"])))
    blueprint = Blueprint(
        codec,
        stored.config(description["config"]),
        Spreads(**description["spreads"]),
        Wiring(**_named(arrays, "wiring/")),
        stored.targets,
        tuple(map(len, stored.groups.values())),
        description["group_size"],
    )
    params = {
        name: codec.tensor(value[None])[0] for name, value in _named(arrays, "params/").items()
    }
    draws = Draws(**{name: codec.tensor(arrays[name]) for name in DRAW_ARRAYS}, params=params)
    return stored.fitted(*stored.code.parts.build(blueprint), draws)


def _segments(stored: Description) -> Segments:
    knots, heights, slopes = (np.array(stored[name]) for name in ("knots", "heights", "slopes"))
    bends = np.reshape(stored["bends"], (-1, len(heights)))
    return Segments(knots, bends, heights, slopes, stored["unit_doubt"])


def _named(arrays: Arrays, prefix: str) -> dict[str, Any]:
    """The arrays under a prefix, without the first axis that lets a file hold a scalar."""
    return {
        name.removeprefix(prefix): each[0]
        for name, each in arrays.items()
        if name.startswith(prefix)
    }


def _check_code(custom: list[str], code: Code) -> None:
    given = {"decoder": code.decoder, "model": code.parts.model, "guide": code.parts.guide}
    for name, part in given.items():
        if part is None and name in custom:
            raise IcebreakerError(
                f"this model was fitted with a custom {name}; pass it again as load({name}=...)."
            )
    if code.decoder is not None and "decoder" not in custom:
        raise IcebreakerError("this model was fitted without a custom decoder, so load takes none.")
    if code.prior is None and "prior" in custom:
        notice(
            "This model was fitted with a custom prior. Its predictions do not need it, but "
            "posterior.model and posterior.config have the standard normal in its place unless "
            "you pass it as load(prior=...)."
        )
