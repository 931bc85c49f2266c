"""Tracing the model on the guide, a few rows at a time."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import torch
from pyro.poutine import Trace
from torch import Tensor

from pyro_icebreaker.errors import IcebreakerError
from pyro_icebreaker.infer.isolation import isolated, seeded, with_params
from pyro_icebreaker.infer.loop import Draws
from pyro_icebreaker.infer.objectives import log_weights, site, trace_pair
from pyro_icebreaker.model.batch import Batch
from pyro_icebreaker.model.belgam import Belgam
from pyro_icebreaker.model.bends import Lines
from pyro_icebreaker.model.cells import Cells
from pyro_icebreaker.model.codec import Codec
from pyro_icebreaker.model.distributions import Noise
from pyro_icebreaker.model.gap_proposal import ProposedGaps
from pyro_icebreaker.model.guide import Guide
from pyro_icebreaker.model.inputs import Drawn
from pyro_icebreaker.model.proposal import balanced_noise
from pyro_icebreaker.model.strides import flip
from pyro_icebreaker.posterior.traces import Traces
from pyro_icebreaker.progress import progress

NUM_PARTICLES = 32
NUM_ROUNDS = 2  # Of the gaps' proposal. New rows can have far more gaps than the fitted ones.
# Entries of [draw, row, particle, output] in one chunk: the first fits a processor's cache, and
# the second bounds the memory that a wide table takes.
SMALL_CHUNK, LARGE_CHUNK = 2**20, 2**24
DRAWN_SCALE = 1e-3  # What is left of the noise once a cell is drawn.
TINY = 1e-7


@dataclass(frozen=True)
class Predictor:
    """A fitted model with some of its draws."""

    belgam: Belgam
    guide: Guide
    draws: Draws
    targets: tuple[Hashable, ...] = ()
    num_particles: int = NUM_PARTICLES

    def __len__(self) -> int:
        return len(self.position)

    @property
    def position(self) -> Tensor:
        """``[draw, coordinate]``, with the chains one after the other."""
        return self.draws.position.flatten(0, 1)

    @property
    def encoder(self) -> Tensor:
        return self.draws.encoder.flatten(0, 1)

    @property
    def noise(self) -> Noise:
        return self.belgam.noise

    @property
    def codec(self) -> Codec:
        return self.belgam.codec

    @contextmanager
    def running(self) -> Iterator[None]:
        """Where the model's methods can be called."""
        with isolated(), with_params(self.draws.params), torch.no_grad():
            yield

    @cached_property
    def is_drawn(self) -> np.ndarray:
        """``[column]``: whether the traces hold a column's drawn values."""
        is_own = [each.family is None for each in self.codec.likelihoods]
        return np.isin(np.arange(len(is_own)), self.belgam.inputs.columns) | is_own

    @cached_property
    def noise_scale(self) -> Tensor:
        """``[draw, output]``."""
        with self.running():
            return self.belgam.noise_scale(self.belgam.globals.values(self.position)).float()

    @cached_property
    def scale(self) -> Tensor:
        """``[draw, output]``, as the traces have it."""
        is_drawn = self.codec.tensor(self.is_drawn[self.codec.output_columns])
        return self.noise_scale.masked_fill(is_drawn, DRAWN_SCALE)

    @cached_property
    def bend(self) -> Lines:
        return self.belgam.bend(self.belgam.globals.values(self.position))

    def thinned(self, most: int) -> "Predictor":
        """At most this many draws, evenly spaced."""
        return self if most >= len(self) else self.resampled(most)

    def resampled(self, count: int) -> "Predictor":
        """Exactly this many draws, evenly spaced, and repeated if there are too few."""
        kept = ((np.arange(count) + 0.5) * len(self) / count).astype(int)
        position, encoder = self.position[kept][None], self.encoder[kept][None]
        return replace(self, draws=replace(self.draws, position=position, encoder=encoder))

    def with_particles(self, count: int) -> "Predictor":
        return replace(self, num_particles=count + count % 2)

    @cached_property
    def _shared_noise(self) -> Tensor:
        # The same for all rows, so that a row's result does not depend on its neighbours.
        generator, count = torch.Generator().manual_seed(0), self.num_particles
        draw = partial(balanced_noise, count, self.belgam.latent_dim, generator)
        for_z = torch.stack([draw() for _ in range(len(self))])
        size = len(self.codec.categoricals) + len(self.belgam.inputs)
        for_gaps = _stratified(len(self), count, size, generator)
        noise = torch.cat([for_z.mT, for_gaps.mT], 1).to(self.codec.device)
        return noise.mT

    def _noise(self, batch: Batch, generator: torch.Generator | None) -> Tensor:
        size = self.belgam.noise_size(batch)
        if generator is None:
            return self._shared_noise[:, None, :, :size]
        shape = (len(self), size, self.num_particles, len(batch))
        normal = torch.randn(shape, generator=generator, dtype=torch.float32)
        return flip(normal).to(self.codec.device)

    def run(
        self, batch: Batch, generator: torch.Generator | None = None
    ) -> tuple[Trace, Trace, Tensor]:
        """The model's and the guide's traces, and their log weights, ``[draw, row, particle]``.
        With a ``generator``, every row gets particles of its own."""
        model = partial(
            self.belgam.model, num_chains=len(self), num_particles=self.num_particles, predict=True
        )
        guide = partial(
            self.guide.program,
            belgam=self.belgam,
            position=self.position,
            weights=self.encoder,
            noise=self._noise(batch, generator),
            num_rounds=NUM_ROUNDS,
        )
        with self.running():
            model_trace, guide_trace = trace_pair(model, guide, batch)
            log_weight = log_weights(model_trace, guide_trace).float().mT
        if not log_weight.amax(-1).isfinite().all():
            raise IcebreakerError(
                "The model's predictions are not finite, so its chains must have diverged. "
                "Fit again with a smaller Config.step_size."
            )
        return model_trace, guide_trace, log_weight

    def traces(self, batch: Batch, generator: torch.Generator | None = None) -> Traces:
        model_trace, guide_trace, log_weight = self.run(batch, generator)
        log_evidence = log_weight.logsumexp(-1) - np.log(self.num_particles)
        if not self.belgam.config.importance_weighted:
            log_weight = torch.zeros_like(log_weight)
        location = site(model_trace, "location")["value"].squeeze(-2).float().contiguous()
        smooth = None
        if self.is_drawn.any():
            smooth = location, self.noise_scale.unsqueeze(1)
        if "gaps" in guide_trace:
            proposed = site(guide_trace, "gaps")["fn"]
            location = with_gaps(self.belgam, batch, location, proposed.drawn)
            smooth = _smooth(self.belgam, batch, location, self.noise_scale, proposed)
        if len(self.codec.own_outputs):
            seed = 0 if generator is None else int(torch.randint(2**62, (), generator=generator))
            location = with_own_cells(self.codec, location, self.noise_scale, seed)
        weights = log_weight.contiguous().softmax(-1)
        parts = self.scale, self.codec, self.noise, self.bend, self.targets, smooth
        return Traces(model_trace, weights, log_evidence, location, *parts)

    def chunks(
        self, cells: Cells, cost: float = 1.0, generator: torch.Generator | None = None
    ) -> Iterator[tuple[slice, Traces]]:
        """Traces of a few of the whole rows at a time. ``cost`` is how many times their memory
        the reader of the traces needs."""
        batch = self.belgam.encode(cells)
        per_particle = max(self.codec.num_outputs * cost, 32)
        # A row's precision is factorised beside an identity matrix, in double precision at worst.
        factorising = 4 * self.belgam.noise_size(batch) ** 2
        per_row = len(self) * max(self.num_particles * per_particle, factorising)
        size = max(1, int(SMALL_CHUNK / per_row), min(32, int(LARGE_CHUNK / per_row)))
        with progress(len(cells), "Predicting", "row") as bar:
            for start in range(0, len(cells), size):
                rows = slice(start, start + size)
                chunk = batch.take(rows, self.codec.num_level_outputs)
                yield rows, self.traces(chunk, generator)
                bar.update(len(chunk))

    def map_rows(
        self,
        cells: Cells,
        read: Callable[[Traces], Tensor],
        cost: float = 1.0,
        generator: torch.Generator | None = None,
    ) -> np.ndarray:
        """``read(traces)[row, ...]`` for all rows. Identical rows are traced once."""
        first, source = cells.distinct()
        # Rows with about as many gaps share a chunk, so that little of it is padding.
        order = np.argsort((~cells.exact[first][:, self.is_drawn]).sum(1), kind="stable")
        result = None
        for rows, traces in self.chunks(cells[first[order]], cost, generator):
            part = torch.as_tensor(read(traces)).cpu().numpy()
            if result is None:
                result = np.empty((len(first), *part.shape[1:]), dtype=part.dtype)
            result[order[rows]] = part
        assert result is not None
        return result if len(first) == len(cells) else result[source]

    def moments(self, cells: Cells) -> Tensor:
        """``[2, draw, row, output]``: the latent values' means and standard deviations."""

        def read(traces: Traces) -> Tensor:
            return torch.stack([traces.mean, traces.variance.sqrt()]).permute(2, 0, 1, 3)

        return self.codec.tensor(self.map_rows(cells, read)).permute(1, 2, 0, 3)


def _stratified(num_draws: int, count: int, size: int, generator: torch.Generator) -> Tensor:
    """``[draw, count, size]`` normal numbers that cover their range evenly, in mirrored pairs."""
    shape = (num_draws, count // 2, size)
    order, jitter, side = torch.rand(3, *shape, generator=generator, dtype=torch.float32)
    # The draws share out each stratum among them.
    turn = torch.rand(shape, generator=generator, dtype=torch.float32).argsort(0)
    ranks = order.argsort(1)
    within = (turn.gather(1, ranks) + jitter) / num_draws
    half = torch.special.ndtri(((ranks + within) / count).clamp_min(TINY)).copysign(side - 0.5)
    return torch.cat([half, -half], 1)


def _into_gaps(belgam: Belgam, batch: Batch, outputs: Tensor, values: Tensor) -> Tensor:
    """``outputs[draw, row, particle, output]`` with ``values[..., gap]`` in their places."""
    assert batch.sources is not None
    gaps, spare = batch.sources.gaps, outputs.shape[-1]
    index = torch.where(gaps >= 0, belgam.inputs.outputs[gaps], spare).unsqueeze(1)
    padded = torch.nn.functional.pad(outputs, (0, 1))
    values = flip(values).expand(*outputs.shape[:-1], -1)
    return padded.scatter_(-1, index.expand_as(values), values)[..., :spare]


def with_gaps(belgam: Belgam, batch: Batch, location: Tensor, drawn: Drawn) -> Tensor:
    """``location``, with the drawn values in the inputs' gaps."""
    assert batch.sources is not None
    codec = belgam.codec
    location = _into_gaps(belgam, batch, location, drawn.latents)
    if drawn.levels is not None:
        owners, own = codec.membership.argmax(1), location[..., len(codec.scalars) :]
        codes = torch.arange(len(owners), device=owners.device) - codec.membership.argmax(0)[owners]
        # A level's output is high for the level that was drawn, and low for the others.
        chosen = (
            torch.where(flip(drawn.levels)[..., owners] == codes, 1.0, -1.0) - codec.level_offsets
        )
        own[:] = torch.where(batch.sources.level_gaps[:, None, owners], chosen, own)
    return location


def _smooth(
    belgam: Belgam, batch: Batch, location: Tensor, scale: Tensor, proposed: ProposedGaps
) -> tuple[Tensor, Tensor]:
    """The drawn values less their own noise, and that noise's scale."""
    scale = scale[:, None, None].expand(-1, len(batch), -1, -1)
    return (
        location - _into_gaps(belgam, batch, torch.zeros_like(location), proposed.own_noise),
        _into_gaps(belgam, batch, scale, proposed.own_scale).squeeze(2),
    )


def with_own_cells(codec: Codec, location: Tensor, scale: Tensor, seed: int) -> Tensor:
    """``location``, with draws in place of the outputs that have a likelihood of their own."""
    location = location.clone()
    with seeded(seed):
        for output in codec.own_outputs:
            likelihood = codec.likelihoods[codec.scalars[output]]
            given = likelihood.distribution(location[..., output], scale[:, None, None, output])
            with np.errstate(divide="ignore"):  # A draw can round to the edge of its support.
                latents = likelihood.to_latent(given.sample().cpu().double().numpy())
            location[..., output] = codec.tensor(np.clip(latents, -20, 20))
    return location
