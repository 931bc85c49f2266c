"""One cell's predictive distribution, read from traces: a weighted mixture over particles."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from pyro_icebreaker.model.cells import Cells
from pyro_icebreaker.model.likelihoods import FAR
from pyro_icebreaker.posterior.fitted import Fitted
from pyro_icebreaker.posterior.mixture import Mixture
from pyro_icebreaker.posterior.predictive import TINY, Predictor
from pyro_icebreaker.posterior.traces import Traces

# Locations at which means are tabulated: even up to NEAR, and then geometric out to about FAR.
NEAR, STEP, LOG_STEP, NUM_FAR = 8.0, 0.125, 0.15, 24
_FAR = NEAR * np.exp(LOG_STEP * np.arange(1, NUM_FAR + 1))
GRID = np.concatenate([-_FAR[::-1], np.arange(-NEAR, NEAR + STEP, STEP), _FAR])
NUM_NODES = 48  # Of the noise, for a mean.


@dataclass
class Marginals:
    """``means[row, column]``, with the likeliest level for text; ``quantiles[q]`` alike; and
    ``levels[column]`` as ``[row, level]``. Only the gaps' entries mean anything."""

    means: np.ndarray
    quantiles: dict[float, np.ndarray]
    levels: dict[int, np.ndarray] = field(default_factory=dict)


def marginals(
    fitted: Fitted, cells: Cells, shares: Sequence[float] = (), wanted: np.ndarray | None = None
) -> Marginals:
    """All of them in one pass over the distinct rows that have a gap in a ``wanted[column]``."""
    wanted = fitted.has_data if wanted is None else wanted & fitted.has_data
    shape = cells.values.shape
    found = Marginals(np.full(shape, np.nan), {q: np.full(shape, np.nan) for q in shares})
    if len(rows := np.flatnonzero((~cells.exact & wanted).any(1))):
        predictor = fitted.for_fills
        reader = _Reader(predictor, shares, wanted)
        table = predictor.map_rows(cells if len(rows) == len(cells) else cells[rows], reader)
        reader.unpack(table, rows, found)
    return found


class _Reader:
    """Reads a chunk's traces into one ``[row, entry]`` tensor, and unpacks those into values."""

    def __init__(self, predictor: Predictor, shares: Sequence[float], wanted: np.ndarray) -> None:
        self.predictor, self.codec, self.shares = predictor, predictor.codec, shares
        codec = self.codec
        is_smooth = np.array([codec.likelihoods[at].cuts is None for at in codec.scalars], bool)
        self.smooth = np.flatnonzero(is_smooth & wanted[codec.scalars])  # outputs
        self.means = Means(predictor, self.smooth)
        # Ordered columns with equally many levels are read together.
        by_size: dict[int, list[tuple[int, np.ndarray]]] = {}
        for output in np.flatnonzero(~is_smooth & wanted[codec.scalars]):
            cuts = codec.likelihoods[codec.scalars[output]].cuts
            assert cuts is not None
            by_size.setdefault(len(cuts), []).append((int(output), cuts))
        self.ordered = [
            (
                np.array([output for output, _ in alike]),
                codec.tensor(np.array([c for _, c in alike])),
            )
            for alike in by_size.values()
        ]
        self.unordered = codec.categoricals[wanted[codec.categoricals]]

    def __call__(self, traces: Traces) -> Tensor:
        is_input = self.predictor.belgam.inputs.is_input
        numbers = Mixture(traces, self.smooth, is_input)
        parts = [traces.average(self.means(numbers.location)).mean(0)]
        parts += [numbers.quantile(share) for share in self.shares]
        for outputs, cuts in self.ordered:
            parts.append(Mixture(traces, outputs, is_input).masses(cuts[None]).flatten(1))
        parts += [traces.average(traces.levels(column)).mean(0) for column in self.unordered]
        return torch.cat(parts, 1)

    def unpack(self, table: np.ndarray, rows: np.ndarray, found: Marginals) -> None:
        codec = self.codec
        smooth, size = codec.scalars[self.smooth], len(self.smooth)
        found.means[np.ix_(rows, smooth)] = self.means.in_units(table[:, :size])
        for number, share in enumerate(self.shares, start=1):
            for at, latents in zip(smooth, table[:, number * size :].T, strict=False):
                values = codec.likelihoods[at].to_value(latents.astype(float))
                found.quantiles[share][rows, at] = values
        start = size * (1 + len(self.shares))
        ordered = [at for outputs, _ in self.ordered for at in codec.scalars[outputs]]
        for at in (*ordered, *self.unordered):
            stop = start + len(codec.levels(at).shares)
            self._unpack_levels(at, table[:, start:stop].astype(float), rows, found)
            start = stop

    def _unpack_levels(
        self, at: int, chances: np.ndarray, rows: np.ndarray, found: Marginals
    ) -> None:
        likelihood, column = self.codec.levels(at), int(at)
        if self.predictor.is_drawn[at] and likelihood.is_categorical:
            # A level that no particle met is not impossible.
            chances = chances + 0.1 / (len(self.predictor) * self.predictor.num_particles)
        chances = chances.clip(TINY)  # Single precision cannot tell a smaller chance from none.
        chances /= chances.sum(1, keepdims=True)
        if column not in found.levels:
            found.levels[column] = np.full((len(found.means), chances.shape[1]), np.nan, np.float32)
        found.levels[column][rows] = chances
        values = likelihood.level_values.take(range(chances.shape[1]), mode="clip")
        is_numeric = likelihood.column.is_numeric
        found.means[rows, column] = chances @ values if is_numeric else values[chances.argmax(1)]
        for share in self.shares:
            passed = (chances.cumsum(1) < share).sum(1)
            found.quantiles[share][rows, column] = values.take(passed, mode="clip")


class Means:
    """E[value | location], tabulated once per draw and output, so a particle costs one look-up.

    Tables are kept near 0 and 1, since single precision cannot add to 1e9.
    """

    def __init__(self, predictor: Predictor, outputs: np.ndarray) -> None:
        codec, noise, grid = predictor.codec, predictor.noise, predictor.codec.tensor(GRID)
        nodes = noise.icdf(codec.tensor((np.arange(NUM_NODES) + 0.5) / NUM_NODES))
        nodes = nodes / nodes.square().mean().sqrt()
        # [output]
        self._lowest, self._centre, self._highest, self._unit = np.zeros((4, len(outputs)))
        table = np.zeros((len(predictor), len(GRID), len(outputs)))
        for at, output in enumerate(outputs):
            likelihood = codec.likelihoods[codec.scalars[output]]
            own = nodes[:1] * 0 if predictor.is_drawn[codec.scalars[output]] else nodes
            bent = grid[:, None] + predictor.scale[:, output, None, None] * own
            latents = predictor.bend.only(slice(output, output + 1)).inverse(bent.unsqueeze(-1))
            marks = likelihood.to_value(np.array([-FAR, -2, 0, 2, FAR]))
            self._lowest[at], self._centre[at], self._highest[at] = marks[::2]
            self._unit[at] = (marks[3] - marks[1]) or 1.0
            values = likelihood.to_value(latents[..., 0].cpu().double().numpy())
            table[..., at] = values.clip(*likelihood.mean_range).mean(-1)
        table = ((table - self._centre) / self._unit).clip(-1e30, 1e30)
        slope = np.diff(table, axis=1) / np.diff(GRID)[:, None]
        self._slope = codec.tensor(slope)
        self._intercept = codec.tensor(table[:, :-1] - slope * GRID[:-1, None])

    def __call__(self, location: Tensor) -> Tensor:
        """``[draw, row, particle, output]``, in the tables' units."""
        x = location.flatten(1, 2).clamp(GRID[0], GRID[-1])
        near = x.clamp(-NEAR, NEAR)
        along = (x.abs() / NEAR).clamp_min_(1).log_().copysign_(x).div_(LOG_STEP).add_(near / STEP)
        index = along.add_(len(GRID) // 2).clamp_(0, len(GRID) - 2).long()
        means = self._intercept.gather(1, index).addcmul_(self._slope.gather(1, index), x)
        return means.view_as(location)

    def in_units(self, means: np.ndarray) -> np.ndarray:
        """``means[..., output]`` in original units. Rounding must not take one past a bound."""
        return (means * self._unit + self._centre).clip(self._lowest, self._highest)
