"""How probable the model finds given values."""

import numpy as np
from scipy.special import logsumexp
from torch import Generator, Tensor

from pyro_icebreaker.model.bends import Bent
from pyro_icebreaker.model.cells import Cells
from pyro_icebreaker.model.likelihoods import Likelihood
from pyro_icebreaker.posterior.fitted import Fitted
from pyro_icebreaker.posterior.predictive import Predictor
from pyro_icebreaker.posterior.traces import Traces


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
    if (drawn := np.flatnonzero(scored.any(0) & predictor.is_drawn)).size:
        # Drawn values have no density, but p(cell | row) = p(row with it) / p(row).
        without = log_evidence(predictor, cells)
        for at in drawn:
            rows, column = np.flatnonzero(scored[:, at]), at
            revealed = cells[rows]
            revealed.values[:, column] = truth.values[rows, column]
            revealed.censor[:, column] = truth.censor[rows, column]
            ratios = log_evidence(predictor, revealed) - without[:, rows]
            result[rows, at] = logsumexp(ratios, axis=0) - np.log(len(predictor))
    for at in np.flatnonzero(scored.any(0)):
        likelihood, rows = predictor.codec.likelihoods[at], np.flatnonzero(scored[:, at])
        foreign = rows[~likelihood.supports(truth.values[rows, at]) & (truth.censor[rows, at] == 0)]
        if len(foreign):
            result[foreign, at] = _surprise(likelihood, truth.values[foreign, at])
    return result


def _from_traces(
    predictor: Predictor, cells: Cells, truth: Cells, scored: np.ndarray
) -> np.ndarray:
    codec, result = predictor.codec, np.full(scored.shape, np.nan)
    if not scored.any():
        return result
    lower, width, slope = np.zeros((3, *scored.shape))
    for column in codec.scalars[scored[:, codec.scalars].any(0)]:
        known, likelihood = scored[:, column], codec.likelihoods[column]
        low, high = likelihood.interval(truth.values[known, column], truth.censor[known, column])
        lower[known, column], width[known, column] = low, high - low
        slope[known, column] = (high == low) * likelihood.log_slope(truth.values[known, column])
    for rows, traces in predictor.chunks(cells):
        row, output = np.nonzero(scored[rows][:, codec.scalars])
        at = (row + rows.start, codec.scalars[output])
        per_particle = _log_probs(traces, row, output, lower[at], width[at])
        weighted = per_particle + traces.weights.transpose(0, 1)[row].log()
        result[at] = weighted.logsumexp((1, 2)).cpu().numpy() - np.log(len(predictor)) + slope[at]
        for column in codec.categoricals[scored[rows][:, codec.categoricals].any(0)]:
            row = np.flatnonzero(scored[rows, column])
            levels = traces.average(traces.levels(column)).mean(0).clamp_min(1e-30).cpu().numpy()
            codes = truth.values[row + rows.start, column].astype(int)
            result[row + rows.start, column] = np.log(levels[row, codes])
    return result


def _log_probs(
    traces: Traces, rows: np.ndarray, outputs: np.ndarray, lower: np.ndarray, width: np.ndarray
) -> Tensor:
    """``[cell, draw, particle]``, for some cells' latent intervals."""
    codec = traces.codec
    segments = np.zeros((2, len(rows)), dtype=int)
    for output in np.unique(outputs):
        own = outputs == output
        segments[:, own] = codec.bends.segments(output, np.stack([lower, lower + width])[:, own])
    bent = Bent.under(traces.bend, *map(codec.tensor, (lower, width, *segments)))
    start, bent_width, log_slope = (each.T.unsqueeze(-1) for each in vars(bent).values())
    location, scale = traces.location[:, rows, :, outputs], traces.scale.T[outputs, :, None]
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
