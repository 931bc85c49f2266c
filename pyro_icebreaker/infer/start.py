"""Where the chains start."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyro_icebreaker.config import Config
from pyro_icebreaker.infer.isolation import isolated
from pyro_icebreaker.infer.survey import Survey
from pyro_icebreaker.model.batch import Batch
from pyro_icebreaker.model.belgam import Belgam
from pyro_icebreaker.model.decoders import Layers, Residual
from pyro_icebreaker.model.guide import Guide

INITIAL_SD = 0.3
SCATTER = 2.0  # Standard errors between a chain and the linear fit, so that R-hat means something.


@dataclass(frozen=True)
class Problem:
    """A model, the rows that hold its data, and the chains' first ``position[chain, coordinate]``
    and ``encoder[chain, weight]``. They go on with the ``generator`` that drew those."""

    belgam: Belgam
    guide: Guide
    data: Batch
    position: Tensor
    encoder: Tensor
    seed: int
    generator: torch.Generator

    @classmethod
    def fresh(
        cls, belgam: Belgam, guide: Guide, data: Batch, seed: int, found: Survey | None = None
    ) -> "Problem":
        config, generator = belgam.config, torch.Generator().manual_seed(seed)
        with isolated():
            position = initial_position(belgam, found, generator)
        encoder = guide.initial_weights(config.num_chains, generator).to(config.device)
        return cls(belgam, guide, data, position, encoder, seed, generator)

    @property
    def config(self) -> Config:
        return self.belgam.config

    def after(self, earlier: Belgam, position: Tensor, encoder: Tensor) -> "Problem | None":
        """The chains going on from an earlier model's, or ``None`` if that one is not like it.
        A weight that it lacks keeps its fresh start."""
        belgam, carried = self.belgam, self.position.clone()
        if _outline(earlier) != _outline(belgam) or encoder.shape != self.encoder.shape:
            return None
        last = earlier.globals.split(position.to(carried))
        for name, site in belgam.globals.split(carried).items():
            if name == "slopes":
                belgam.links.carry(site, earlier.links, last[name])
            elif belgam.layout(name).shapes == earlier.layout(name).shapes:
                site[:] = last[name]
        return replace(self, position=carried, encoder=encoder.to(self.encoder).clone())


def _outline(belgam: Belgam) -> tuple[Any, ...]:
    """What gives the weights their meaning."""
    codec, config = belgam.codec, belgam.config
    outputs = [(codec.names[at], codec.likelihoods[at].column.kind) for at in codec.output_columns]
    choices = config.network, config.encoder, config.pooling, config.link_units, config.warp
    parts = type(belgam), type(belgam.links), list(belgam.globals.sizes)
    return outputs, choices, parts, belgam.blueprint.targets, belgam.decoder.layout.shapes


def initial_position(belgam: Belgam, found: Survey | None, generator: torch.Generator) -> Tensor:
    """``[chain, coordinate]``: scattered around a linear fit, or else well inside the prior."""

    def normal(*shape: int) -> Tensor:
        shape = (belgam.config.num_chains, *shape)
        return torch.randn(shape, generator=generator, dtype=torch.float32)

    parts = [
        normal(size) * (belgam.decoder.initial_sd if name == "weights" else INITIAL_SD)
        for name, size in belgam.globals.sizes.items()
    ]
    position = torch.cat(parts, 1).to(belgam.config.device)
    if found is not None and isinstance(belgam.decoder, Residual) and belgam.config.prior is None:
        _move_to(belgam, position, found, lambda *shape: normal(*shape).to(position.device))
    return position


def _move_to(
    belgam: Belgam, position: Tensor, found: Survey, normal: Callable[..., Tensor]
) -> None:
    codec, sites, decoder = belgam.codec, belgam.globals.split(position), belgam.decoder
    assert isinstance(decoder, Residual) and belgam.config.latent_dim is not None
    counts, factors = found.mask.sum(0), found.factors
    # A stand-in cannot show how little noise a column of levels has, nor can a few cells.
    vague = (found.slack * found.mask).sum(0) / counts.clip(1)
    noise = np.hypot(factors.noise, np.sqrt(0.25 * vague.clip(max=1) + 1 / (1 + counts**2 / 4)))
    # The factors would take the groups' part for their own.
    loadings = factors.loadings[:, : 0 if belgam.groupings else belgam.config.latent_dim]
    # A target starts as a regression on its inputs, as far as it has any.
    is_target = np.isin(codec.output_columns, belgam.blueprint.targets)
    direct = is_target * belgam.blueprint.wiring.strength.sum() / max((~is_target).sum(), 1)
    loadings = loadings * (1 - direct.clip(max=1))[:, None]
    noise = np.maximum(noise, 0.5 * direct)
    if belgam.groupings:
        noise = noise.clip(0.5)
    errors = codec.tensor((SCATTER * noise / np.sqrt(counts + 1)).clip(max=0.3))
    random = decoder.layers(sites["weights"] / INITIAL_SD)
    head = normal(*random.head.shape[1:]) * errors[:, None] / random.head.shape[2] ** 0.5
    head[..., : loadings.shape[1]] += codec.tensor(loadings)
    bias = codec.tensor(factors.offsets) + normal(codec.num_outputs) * errors
    sites["weights"][:] = decoder.weights_of(Layers(random.hidden, head, bias))
    if "noise" in sites:
        per_column = np.array([noise[codec.outputs(at)].mean() for at in range(len(codec.names))])
        sites["noise"].mul_(0.3).add_(belgam.noises.weights_of(codec.tensor(per_column[None])))
    if "bends" in sites:
        own = sites["bends"].unflatten(1, (codec.num_outputs, -1))
        own.mul_(errors[:, None])
        own[..., 1:] += codec.tensor(found.bends)
    if "slopes" in sites:
        linear, inner, offset, outer, *_ = belgam.links.layout.unpack(sites["slopes"])
        for part, scale in ((linear, errors), (outer, errors), (inner, 2.0), (offset, 2.0)):
            part.mul_(scale)
