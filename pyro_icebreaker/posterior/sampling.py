"""Joint draws of whole rows from the posterior predictive distribution."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from pyro_icebreaker.model.cells import Cells
from pyro_icebreaker.model.codec import Codec
from pyro_icebreaker.posterior.fitted import Fitted, Rows
from pyro_icebreaker.posterior.predictive import TINY, Predictor
from pyro_icebreaker.posterior.traces import Traces

FAR_LIMIT = 1e6


def choose(probabilities: Tensor, uniform: Tensor) -> Tensor:
    """Inverts the distribution of ``probabilities[..., option]`` at ``uniform[..., n]``."""
    passed = torch.searchsorted(probabilities.cumsum(-1).contiguous(), uniform.contiguous())
    return passed.clamp_max(probabilities.shape[-1] - 1)


def draw_tables(
    fitted: Fitted, rows: Rows, count: int, seed: int, per_draw: int | None = None
) -> np.ndarray:
    """``[sample, row, column]``: completed tables that obey the rules. With ``per_draw``, that
    many in a row share one draw of the weights."""
    cells, generator = rows.cells, torch.Generator().manual_seed(int(seed))
    values = np.repeat(cells.values[None], count, 0)
    gaps = ~cells.exact & fitted.has_data
    if len(some := np.flatnonzero(gaps.any(1))):
        predictor = fitted.predictor.with_particles(fitted.fill_particles)
        picks = per_draw or math.ceil(count / len(predictor))
        predictor = predictor.resampled(math.ceil(count / picks))
        # Few of each row's particles are kept, so more of them make the draw more exact.
        predictor = predictor.with_particles(2 * max(predictor.num_particles, picks))
        drawn = draw_rows(predictor, cells[some], generator, picks)
        if per_draw is None:  # Neighbouring tables should differ in their weights too.
            drawn = drawn.reshape(len(predictor), picks, *drawn.shape[1:]).swapaxes(0, 1)
        drawn = drawn.reshape(-1, *drawn.shape[-2:])[:count]
        values[:, some] = np.where(gaps[some], drawn, values[:, some])
    values[:, ~cells.exact & ~fitted.has_data] = np.nan
    return values if rows.known is None else fitted.rules.obey(values, rows.known, seed)


def draw_rows(
    predictor: Predictor, cells: Cells, generator: torch.Generator, picks: int = 1
) -> np.ndarray:
    """``[draw * pick, row, column]``: new values of all cells given each row's
    measured ones. A censored cell's value respects its limit."""
    codec = predictor.codec

    def uniform(*shape: int) -> Tensor:
        drawn = torch.rand(shape, generator=generator, dtype=torch.float32)
        return drawn.clamp_min_(TINY).to(codec.device)

    values = np.empty((len(predictor), picks, *cells.values.shape))
    cost = max(1.0, picks / predictor.num_particles / 4)
    for rows, traces in predictor.chunks(cells, cost, generator):
        chosen = traces.only(choose(traces.weights, uniform(*traces.weights.shape[:2], picks)))
        values[:, :, rows] = draw_values(chosen, cells[rows], uniform).swapaxes(1, 2)
    return values.reshape(-1, *cells.values.shape)


def draw_values(traces: Traces, cells: Cells, uniform: Callable[..., Tensor]) -> np.ndarray:
    """``[draw, row, particle, column]``: one new value of each cell for each particle."""
    codec, num_scalars = traces.codec, len(traces.codec.scalars)
    location, scale = traces.location[..., :num_scalars], traces.scale[:, None, None, :num_scalars]
    shares, bend = uniform(*location.shape), traces.bend.only(slice(num_scalars))
    if cells.censor.any():
        ends = (codec.tensor(end[None, :, None, codec.scalars]) for end in _limits(codec, cells))
        lower, upper = ((bend(end) - location) / scale for end in ends)
        noise, _ = traces.noise.within(lower, upper, shares)
    else:
        noise = traces.noise.icdf(shares)
    latents = bend.inverse(location + scale * noise) if num_scalars else location
    values = np.empty((*location.shape[:-1], len(codec.names)))
    for output, column in enumerate(codec.scalars):
        to_value = codec.likelihoods[column].to_value
        values[..., column] = to_value(latents[..., output].cpu().double().numpy())
    for column in codec.categoricals:
        levels = traces.levels(column)
        values[..., column] = choose(levels, uniform(*levels.shape[:-1], 1))[..., 0].cpu().numpy()
    if not cells.censor.any():
        return values
    # A limit far beyond the bought values can lie outside the warp's reach.
    side, limit = cells.censor[:, None], cells.values[:, None]
    return np.where(side * (values - limit) < 0, limit, values)


def _limits(codec: Codec, cells: Cells) -> tuple[np.ndarray, np.ndarray]:
    """``[row, column]``: the latent values that censored cells lie between."""
    lower, upper = (np.full(cells.values.shape, end) for end in (-FAR_LIMIT, FAR_LIMIT))
    for column in np.flatnonzero(cells.censor.any(0)):
        at = (np.flatnonzero(cells.censor[:, column]), column)
        lower[at], upper[at] = codec.likelihoods[column].interval(
            cells.values[at], cells.censor[at]
        )
    return lower, upper
