"""The arrays that ArviZ is given: quantities that mean the same in every chain."""

from collections.abc import Hashable, Iterable
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pyro_icebreaker.errors import IcebreakerError
from pyro_icebreaker.model.cells import Cells
from pyro_icebreaker.model.likelihoods.levels import Levels
from pyro_icebreaker.posterior.arviz_data import Export, Replicated
from pyro_icebreaker.posterior.convergence import steady_particles
from pyro_icebreaker.posterior.densities import level_chances, log_evidence
from pyro_icebreaker.posterior.fitted import Fitted
from pyro_icebreaker.posterior.marginals import Means
from pyro_icebreaker.posterior.predictive import NUM_PARTICLES, Predictor
from pyro_icebreaker.posterior.sampling import draw_rows
from pyro_icebreaker.posterior.traces import Traces

MAX_PREDICTED_ROWS, MAX_CHECKED_ROWS, MAX_COLUMNS = 12, 500, 40
REPLICATED_AT_ONCE = 2**22  # Entries of [draw, row, column].
MOST_ROW_DRAWS, LEAST_DRAWS = 2**19, 16  # A long table's export keeps fewer draws of each chain.


def gather(
    fitted: Fitted,
    table: tuple[Cells, pd.Index] | None,
    names: Iterable[Hashable] | None,
    weights: bool,
) -> Export:
    """``table`` holds the rows to predict, by default some of the fitted rows."""
    training, row_ids, predictor = fitted.training, fitted.row_ids, _thinned(fitted)
    belgam, draws = predictor.belgam, predictor.draws
    columns = _columns(fitted, names)
    telling = np.flatnonzero(training.measured[:, columns].any(1))
    telling = telling if len(telling) else np.arange(len(training))
    probed, checked = _spread(telling, MAX_PREDICTED_ROWS), _spread(telling, MAX_CHECKED_ROWS)
    cells, rows = table or (training[probed], row_ids[probed])

    def by_chain(array: np.ndarray) -> np.ndarray:
        return array.reshape(*draws.position.shape[:2], *array.shape[1:]).astype(float)

    count = steady_particles(len(training), least=NUM_PARTICLES)
    prediction, noise = _predictions(predictor.with_particles(count), cells, columns)
    generator = torch.Generator().manual_seed(0)  # Each row's own noise averages out in a sum.
    likelihood = by_chain(log_evidence(predictor.with_particles(16), training, generator))
    replicates = by_chain(_replicates(predictor, training[checked], columns))
    no_loo = _why_no_loo(fitted)
    return Export(
        rows=list(rows),
        columns=[fitted.names[at] for at in columns],
        prediction=by_chain(prediction),
        noise_scale=by_chain(noise) if belgam.config.noise_scale is None else None,
        weights=_array(belgam.globals.split(draws.position)["weights"]) if weights else None,
        bound=likelihood.sum(-1),
        kinetic_temperature=_array(draws.kinetic_temperature),
        divergences=draws.divergences.cpu().numpy().copy(),
        training_rows=list(row_ids),
        log_likelihood=None if no_loo else likelihood,
        replicated=_beside(fitted, training[checked], row_ids[checked], columns, replicates),
        why_no_loo=no_loo,
    )


def _thinned(fitted: Fitted) -> Predictor:
    if not len(fitted.training):
        raise IcebreakerError("This fit had no measured cell, so it has no chains to check.")
    draws = fitted.predictor.draws
    num_chains, num_draws = draws.position.shape[:2]
    most = max(LEAST_DRAWS, MOST_ROW_DRAWS // (num_chains * len(fitted.training)))
    kept = draws.only(_spread(np.arange(num_draws), most))
    return replace(fitted.predictor, draws=kept)


def _why_no_loo(fitted: Fitted) -> str | None:
    """``loo`` takes one row's likelihood out of the posterior, so the draws must be from that."""
    belgam = fitted.predictor.belgam
    config = belgam.config
    if config.point_estimate:
        return "a point estimate is no posterior"
    if config.temperature != 1:
        return f"the draws are tempered, at Config.temperature={config.temperature:g}"
    if config.conditional_weight and belgam.blueprint.targets:
        return "Config.conditional_weight puts the target first, which is no posterior"
    return None


def _array(tensor: Tensor) -> np.ndarray:
    """A copy, so that nothing done to the export reaches the posterior."""
    return tensor.cpu().numpy().astype(float)


def _spread(rows: np.ndarray, most: int) -> np.ndarray:
    return rows[np.linspace(0, len(rows) - 1, min(most, len(rows))).round().astype(int)]


def _columns(fitted: Fitted, names: Iterable[Hashable] | None) -> np.ndarray:
    """Positions of the named columns, or of those with the most measured cells."""
    if names is None:
        counts = fitted.training.measured.sum(0)
        fullest = np.argsort(-counts, kind="stable")[:MAX_COLUMNS]
        return np.sort(fullest[counts[fullest] > 0])
    names = [names] if isinstance(names, str) else list(dict.fromkeys(names))
    if not names:
        raise IcebreakerError("columns must name at least one column.")
    for name in names:
        if not fitted.has_data[fitted.position(name)]:
            raise IcebreakerError(f"Column {name!r} had no value in the fit.")
    return np.array([fitted.position(name) for name in names])


def _predictions(
    predictor: Predictor, cells: Cells, columns: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each cell given the rest of its row: its mean as ``[draw, row, column]``, which for text is
    the chance of the commonest level, and each column's spread as ``[draw, column]``."""
    means, spreads = [], []
    for at in columns:
        rows = cells.without(np.arange(cells.values.shape[1]) == at)
        if predictor.codec.likelihoods[at].column.has_levels:
            mean, variance = _of_levels(predictor, rows, at)
        else:
            mean, variance = _of_numbers(predictor, rows, at)
        means.append(mean.T)
        spreads.append(np.sqrt(variance.mean(0)))
    return np.stack(means, -1), np.stack(spreads, -1)


def _of_numbers(predictor: Predictor, rows: Cells, at: int) -> tuple[np.ndarray, np.ndarray]:
    """``[row, draw]``: the mean in original units, and the variance on the latent scale."""
    output = predictor.codec.outputs(at)
    means, unbend = Means(predictor, output), predictor.bend.only(output).inverse

    def read(traces: Traces) -> Tensor:
        centre, spread = traces.mean[..., output], traces.variance[..., output].sqrt()
        spread = (unbend(centre + spread) - unbend(centre - spread)) / 2
        mean = traces.average(means(traces.location[..., output]))
        return torch.cat([mean, spread**2], -1).transpose(0, 1)

    mean, variance = np.moveaxis(predictor.map_rows(rows, read).astype(float), -1, 0)
    return means.in_units(mean), variance


def _of_levels(predictor: Predictor, rows: Cells, at: int) -> tuple[np.ndarray, np.ndarray]:
    """The same, where the variance is the chance that two measurements would differ."""
    chances = level_chances(predictor, rows, at)
    scores = _scores(predictor.codec.levels(at))[: chances.shape[-1]]
    return chances @ scores, (1 - (chances**2).sum(-1)).clip(0)


def _scores(likelihood: Levels) -> np.ndarray:
    levels = np.arange(len(likelihood.shares))
    if likelihood.column.is_numeric:
        return likelihood.level_values.take(levels, mode="clip")
    return 1.0 * (levels == likelihood.shares.argmax())


def _replicates(predictor: Predictor, cells: Cells, columns: np.ndarray) -> np.ndarray:
    """``[draw, row, column]``: the rows drawn anew. Columns that all rows have may have decided
    which other cells were bought, so those others are drawn given them."""
    size = max(1, REPLICATED_AT_ONCE // (len(predictor) * cells.values.shape[1]))
    generator, is_complete = torch.Generator().manual_seed(0), np.asarray(cells.exact.all(0))

    def given(is_kept: np.ndarray) -> np.ndarray:
        rows, few = cells.without(~is_kept), predictor.with_particles(16 if is_kept.any() else 4)
        parts = [
            draw_rows(few, rows[at : at + size], generator)[..., columns]
            for at in range(0, len(rows), size)
        ]
        return np.concatenate(parts, axis=1)

    blank = given(np.zeros_like(is_complete))
    if is_complete[columns].all() or not is_complete.any():
        return blank
    return np.where(is_complete[columns], blank, given(is_complete))


def _beside(
    fitted: Fitted, cells: Cells, row_ids: pd.Index, columns: np.ndarray, replicates: np.ndarray
) -> list[Replicated]:
    """Each column's exact values, with the replicates of the same cells."""
    result = []
    for position, at in enumerate(columns):
        column, exact = fitted.schema[fitted.names[at]], cells.exact[:, at]
        if not exact.any():
            continue
        observed, drawn = cells.values[exact, at], replicates[:, :, exact, position]
        # ArviZ tells from the type whether to draw bars or a density.
        discrete = column.has_levels or column.kind == "count"
        if discrete and not (observed % 1).any() and not (drawn % 1).any():
            observed, drawn = observed.astype(np.int64), drawn.astype(np.int64)
        levels = () if column.is_numeric else column.levels
        result.append(Replicated(column.name, list(row_ids[exact]), observed, drawn, levels))
    return result
