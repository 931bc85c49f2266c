"""Where the chains start."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from pyro_icebreaker.infer.survey import Survey
from pyro_icebreaker.model.belgam import Belgam
from pyro_icebreaker.model.decoders import Layers, Residual

INITIAL_SD = 0.3
SCATTER = 2.0  # Standard errors between a chain and the linear fit, so that R-hat means something.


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
