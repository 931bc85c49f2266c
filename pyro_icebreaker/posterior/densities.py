"""How probable the model finds given values."""

from dataclasses import replace

import numpy as np
from scipy.special import logsumexp, softmax
from torch import Generator, Tensor

from pyro_icebreaker.model.bends import Bent
from pyro_icebreaker.model.cells import Cells
from pyro_icebreaker.model.codec import Codec
from pyro_icebreaker.model.likelihoods import Likelihood
from pyro_icebreaker.posterior.fitted import Fitted
from pyro_icebreaker.posterior.predictive import TINY, Predictor
from pyro_icebreaker.posterior.traces import Traces

# The relative standard error up to which a count of particles gives a level's chance. For usual
# levels, it is no more than the error that a finite number of draws leaves anyway.
COUNT_ERROR = 0.2


def log_evidence(
    predictor: Predictor, cells: Cells, generator: Generator | None = None
) -> np.ndarray:
    """log p(the measured cells | draw) in original units, as ``[draw, row]``."""
    result = predictor.map_rows(
        cells, lambda traces: traces.log_evidence.T, generator=generator
    ).T.astype(float)
    for column, likelihood in enumerate(predictor.codec.likelihoods):
        if likelihood.count and not likelihood.column.has_levels:
            values, censor = cells.of(column)
            lower, upper = likelihood.evidence(values, censor)
            # Only a density has a Jacobian; the mass of an interval is the same on any scale.
            slopes = np.where(lower == upper, likelihood.log_slope(values), 0.0)
            result[:, cells.measured[:, column]] += slopes
    return result


def level_chances(predictor: Predictor, rows: Cells, at: int | np.integer) -> np.ndarray:
    """``[row, draw, level]`` of the column ``at``, which the ``rows`` lack."""
    likelihood = predictor.codec.levels(at)
    if not predictor.is_drawn[at] or len(likelihood.level_values) < len(likelihood.shares):
        found = predictor.map_rows(rows, lambda t: t.average(t.levels(at)).transpose(0, 1))
        return found.astype(float)
    # A count of the particles' levels would be coarse. p(level | row) ∝ p(row with that level).
    is_own = np.arange(rows.values.shape[1]) == at
    filled = [
        replace(rows, values=np.where(is_own, v, rows.values)) for v in likelihood.level_values
    ]
    return softmax(np.stack([log_evidence(predictor, each) for each in filled]).T, axis=-1)


def log_probabilities(fitted: Fitted, cells: Cells, truth: Cells) -> np.ndarray:
    """log p(truth | row) as ``[row, column]``, NaN where there is nothing to score."""
    scored = truth.measured & ~cells.measured & fitted.has_data
    result = np.full(scored.shape, np.nan)
    if len(rows := np.flatnonzero(scored.any(1))):
        result[rows] = _scores(fitted.for_fills, cells[rows], truth[rows], scored[rows])
    return result


def _scores(predictor: Predictor, cells: Cells, truth: Cells, scored: np.ndarray) -> np.ndarray:
    """``[row, column]``, for the cells that are ``scored``."""
    result = _from_traces(predictor, cells, truth, scored & ~predictor.is_drawn)
    has_levels = np.array([each.column.has_levels for each in predictor.codec.likelihoods])
    drawn = scored & predictor.is_drawn
    if (countable := drawn & has_levels & (truth.censor == 0)).any():
        result[countable] = _counted(predictor, cells, truth, countable)[countable]
    if (left := drawn & np.isnan(result)).any():
        without, log_q = log_evidence(predictor, cells), _proposed(predictor, cells, truth, left)
        for at in np.flatnonzero(left.any(0)):
            rows, own = np.flatnonzero(left[:, at]), log_q[:, np.nonzero(left)[1] == at]
            result[rows, at] = _of_drawn(
                predictor, cells[rows], truth[rows], at, without[:, rows], own
            )
    for at in np.flatnonzero(scored.any(0)):
        likelihood, rows = predictor.codec.likelihoods[at], np.flatnonzero(scored[:, at])
        values, (low, high) = truth.values[rows, at], likelihood.mean_range
        # A column that has shown one value has a made-up unit, and so no density for others.
        is_foreign = ~likelihood.supports(values) | ((low == high) & (values != low))
        foreign = rows[is_foreign & (truth.censor[rows, at] == 0)]
        if len(foreign):
            result[foreign, at] = _surprise(likelihood, truth.values[foreign, at])
    return result


def _counted(predictor: Predictor, cells: Cells, truth: Cells, scored: np.ndarray) -> np.ndarray:
    """``[row, column]``: the log share of the particles that drew the true level, or NaN where
    too few did. One pass serves all cells, where ``level_chances`` takes one for each level."""
    result = np.full(scored.shape, np.nan)
    for rows, traces in predictor.chunks(cells):
        for at in np.flatnonzero(scored[rows].any(0)):
            row = np.flatnonzero(scored[rows, at])
            codes = predictor.codec.levels(at).codes(truth.values[row + rows.start, at])
            shares = traces.average(traces.levels(at)).cpu().numpy()[:, row, codes]  # [draw, cell]
            share = shares.mean(0)
            is_sure = (share > TINY) & (shares.std(0) < COUNT_ERROR * share * len(shares) ** 0.5)
            result[row[is_sure] + rows.start, at] = np.log(share[is_sure])
    return result


def _proposed(predictor: Predictor, cells: Cells, truth: Cells, scored: np.ndarray) -> np.ndarray:
    """``[draw, scored cell]``: about the log density of the true value under the guide, or NaN for
    a column whose values the guide does not propose."""
    codec, (row, column) = predictor.codec, np.nonzero(scored)
    columns = np.intersect1d(codec.scalars, predictor.belgam.inputs.columns)
    is_proposed = np.isin(column, columns)
    lower, width, slope = _intervals(
        codec, truth, scored & np.isin(range(scored.shape[1]), columns)
    )
    log_q = np.full((len(predictor), len(row)), np.nan, np.float32)
    for rows, traces in predictor.chunks(cells) if is_proposed.any() else ():
        own = np.flatnonzero(is_proposed & (row >= rows.start) & (row < rows.stop))
        assert traces.smooth is not None
        at, outputs = (row[own], column[own]), codec.scalars.searchsorted(column[own])
        particles, noise = traces.smooth
        spread = (particles.var(2, correction=0) + noise.square()).sqrt()
        location, scale = (
            each[:, at[0] - rows.start, outputs].T.unsqueeze(-1)
            for each in (particles.mean(2), spread)
        )
        found = _log_probs(traces, outputs, lower[at], width[at], location, scale)
        log_q[:, own] = found[..., 0].T.cpu().numpy() + slope[at]
    return log_q


def _of_drawn(
    predictor: Predictor,
    cells: Cells,
    truth: Cells,
    at: np.integer,
    without: np.ndarray,
    log_q: np.ndarray,
) -> np.ndarray:
    """Drawn values have no density, but p(cell | row) = p(row with it) / p(row)."""
    if predictor.codec.likelihoods[at].column.has_levels and not truth.censor[:, at].any():
        codes = predictor.codec.levels(at).codes(truth.values[:, at])
        chances = level_chances(predictor, cells, at).mean(1)
        return np.log(chances[np.arange(len(cells)), codes].clip(TINY))
    values, censor = cells.values.copy(), cells.censor.copy()
    values[:, at], censor[:, at] = truth.values[:, at], truth.censor[:, at]
    ratios = log_evidence(predictor, replace(cells, values=values, censor=censor)) - without
    if not np.isnan(log_q).any():
        # In an odd row the N particles can miss most of p(row), and the ratio would be huge. So the
        # true value counts as one more particle: p = (N + 1) / (N / ratio + 1 / q).
        count = predictor.num_particles
        ratios = np.log(count + 1) - np.logaddexp(np.log(count) - ratios, -log_q)
    return logsumexp(ratios, axis=0) - np.log(len(predictor))


def _from_traces(
    predictor: Predictor, cells: Cells, truth: Cells, scored: np.ndarray
) -> np.ndarray:
    codec, result = predictor.codec, np.full(scored.shape, np.nan)
    if not scored.any():
        return result
    lower, width, slope = _intervals(codec, truth, scored)
    for rows, traces in predictor.chunks(cells):
        row, output = np.nonzero(scored[rows][:, codec.scalars])
        at = (row + rows.start, codec.scalars[output])
        location, scale = traces.location[:, row, :, output], traces.scale.T[output, :, None]
        per_particle = _log_probs(traces, output, lower[at], width[at], location, scale)
        weighted = per_particle + traces.weights.transpose(0, 1)[row].log()
        result[at] = weighted.logsumexp((1, 2)).cpu().numpy() - np.log(len(predictor)) + slope[at]
        for column in codec.categoricals[scored[rows][:, codec.categoricals].any(0)]:
            row = np.flatnonzero(scored[rows, column])
            levels = traces.average(traces.levels(column)).mean(0).clamp_min(1e-30).cpu().numpy()
            codes = truth.values[row + rows.start, column].astype(int)
            result[row + rows.start, column] = np.log(levels[row, codes])
    return result


def _intervals(codec: Codec, truth: Cells, scored: np.ndarray) -> np.ndarray:
    """``[3, row, column]``: each latent interval's lower end and width, and a point's Jacobian."""
    lower, width, slope = result = np.zeros((3, *scored.shape))
    for column in codec.scalars[scored[:, codec.scalars].any(0)]:
        known, likelihood = scored[:, column], codec.likelihoods[column]
        low, high = likelihood.interval(truth.values[known, column], truth.censor[known, column])
        lower[known, column], width[known, column] = low, high - low
        slope[known, column] = (high == low) * likelihood.log_slope(truth.values[known, column])
    return result


def _log_probs(
    traces: Traces,
    outputs: np.ndarray,
    lower: np.ndarray,
    width: np.ndarray,
    location: Tensor,
    scale: Tensor,
) -> Tensor:
    """``[cell, draw, particle]``, for some cells' latent intervals."""
    codec = traces.codec
    segments = np.zeros((2, len(outputs)), dtype=int)
    for output in np.unique(outputs):
        own = outputs == output
        segments[:, own] = codec.bends.segments(output, np.stack([lower, lower + width])[:, own])
    bent = Bent.under(
        traces.bend, *(codec.tensor(each[None]) for each in (lower, width, *segments))
    )
    start, bent_width, log_slope = (each.T.unsqueeze(-1) for each in vars(bent).values())
    return traces.noise.log_prob(start, bent_width, location, scale, log_slope)


def _surprise(likelihood: Likelihood, values: np.ndarray) -> np.ndarray:
    """The score of a number that the column's inferred type cannot produce: a tenth of the
    chance of something new after ``count`` values, falling with the squared distance."""
    low, middle, high = likelihood.to_value(np.array([-2.0, 0.0, 2.0]))
    spread = (high - low) or 1.0
    distance = np.abs(values - middle) / spread
    log_chance = np.log(0.1 / (likelihood.count + 2)) - 2 * np.log1p(distance)
    is_discrete = likelihood.column.has_levels or likelihood.column.kind == "count"
    return log_chance if is_discrete else log_chance - np.log(spread)
