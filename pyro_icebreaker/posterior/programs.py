"""A fitted posterior as one Pyro model and one guide, for ``Predictive`` and the like."""

from typing import Any

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from pyro.contrib.autoname import scope
from pyro.poutine import Trace
from pyro.poutine.runtime import get_plates
from torch import Tensor

from pyro_icebreaker.infer.isolation import with_params
from pyro_icebreaker.infer.objectives import site
from pyro_icebreaker.model.batch import Batch
from pyro_icebreaker.model.inputs import Drawn
from pyro_icebreaker.posterior.predictive import (
    DRAWN_SCALE,
    NUM_PARTICLES,
    TINY,
    Predictor,
    with_gaps,
    with_own_cells,
)
from pyro_icebreaker.posterior.sampling import choose, draw_values
from pyro_icebreaker.posterior.traces import Traces


def model(predictor: Predictor, batch: Batch) -> None:
    """``Belgam.model``, and then the sites ``location`` and ``values``."""
    belgam, count = predictor.belgam, _num_particles(predictor)
    with with_params(predictor.draws.params):
        with poutine.block(hide=["location"]), poutine.trace() as tracer:
            belgam.model(batch, len(predictor), count, predict=True)
        # A scope outside may have renamed the sites by now.
        nodes: dict[str, Any] = {
            name.rpartition("/")[2]: node["value"] for name, node in tracer.trace.nodes.items()
        }
        with poutine.block():
            sites = belgam.globals.flat(nodes)
            scale, bend = belgam.noise_scale(sites), belgam.bend(sites)
    plates, location = nodes["location"].shape[:-2], nodes["location"].flatten(0, -5).squeeze(-2)
    with torch.no_grad():
        if "gaps" in nodes:
            assert batch.sources is not None
            location = with_gaps(
                belgam, batch, location, Drawn.unpack(nodes["gaps"], batch.sources)
            )
        drawn = with_own_cells(belgam.codec, location, scale, int(torch.randint(2**62, ())))
        is_drawn = belgam.codec.tensor(predictor.is_drawn[belgam.codec.output_columns])
        weights = torch.ones_like(location[..., 0]) / count
        parts = drawn, scale.masked_fill(is_drawn, DRAWN_SCALE), belgam.codec, belgam.noise, bend
        values = _values(Traces(Trace(), weights, weights[..., 0], *parts), batch)
    with scope(prefix="all"):  # The rows' plate can be declared only once under one name.
        chains, rows, particles = belgam.plates(batch, len(predictor), count)
    with chains, rows, particles:
        pyro.deterministic("location", location.reshape(*plates, 1, -1), 1)
        pyro.deterministic("values", values.reshape(*plates, 1, -1), 1)


def guide(predictor: Predictor, batch: Batch) -> None:
    """The kept draws of the globals, and particles that are resampled by their weights."""
    belgam, count = predictor.belgam, _num_particles(predictor)
    generator = torch.Generator().manual_seed(int(torch.randint(2**62, ())))
    many = predictor.with_particles(max(4 * count, 2 * NUM_PARTICLES))
    _, proposed, log_weight = many.run(batch, generator)
    weights = (log_weight * belgam.config.importance_weighted).softmax(-1)
    chains, rows, particles = belgam.plates(batch, len(predictor), count)
    with chains:
        belgam.globals.sample_at(predictor.position)
        with rows, particles:
            picks = _picks(weights)
            for name in ("z", "gaps"):
                if name in proposed:
                    values = site(proposed, name)["value"].squeeze(-2)
                    pyro.sample(name, dist.Delta(_picked(values, picks), event_dim=1))


def _num_particles(predictor: Predictor) -> int:
    return predictor.belgam.config.num_particles or 1


def _picks(weights: Tensor) -> Tensor:
    """``[..., draw, row, particle]`` for the plates that are open, any outer ones included."""
    sizes = {frame.dim: frame.size for frame in get_plates() if frame.dim is not None}
    shape = [sizes.get(dim, 1) for dim in range(min(sizes), -1)]
    uniform = torch.rand(shape, dtype=torch.float32, device=weights.device)
    return choose(weights.expand(*shape[:-1], -1), uniform)


def _picked(per_particle: Tensor, picks: Tensor) -> Tensor:
    expanded = per_particle.expand(*picks.shape[:-1], -1, -1)
    return expanded.take_along_dim(picks.unsqueeze(-1), -2).unsqueeze(-2)


def _values(traces: Traces, batch: Batch) -> Tensor:
    """``[draw, row, particle, column]`` in original units: measured cells, and draws for gaps."""
    assert batch.table is not None
    codec, cells = traces.codec, batch.table[batch.rows.cpu().numpy()]

    def uniform(*shape: int) -> Tensor:
        return torch.rand(shape, dtype=torch.float32, device=codec.device).clamp_min(TINY)

    drawn = np.where(codec.has_data, draw_values(traces, cells, uniform), np.nan)
    return torch.as_tensor(np.where(cells.exact[:, None], cells.values[:, None], drawn))
