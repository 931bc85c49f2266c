"""Running the chains until they agree, on quantities that mean the same in all of them."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import ndtri
from scipy.stats import rankdata
from torch import Tensor

from pyro_icebreaker.infer.loop import Chains, Draws, schedule
from pyro_icebreaker.model.cells import Cells
from pyro_icebreaker.posterior.densities import log_evidence
from pyro_icebreaker.posterior.predictive import Predictor
from pyro_icebreaker.posterior.traces import Traces
from pyro_icebreaker.progress import progress

# A fit has converged when this share of the R-hats is under the limit. The limit is below the
# customary 1.1, since a run that stops on these very figures has been lucky with them.
SHARE, LIMIT = 0.95, 1.07
GROWTH = 1.4  # How much longer a run is at each look.
NUM_ROWS, USUAL_COLUMNS = 32, 32  # Rows that are predicted, and the width past which fewer are.
MOST_CELLS, MOST_LEVELS = 512, 32  # Predictions of numbers, and of levels.
ROWS_PER_PARTICLE = 50

# The ``columns[cell]`` of some cells, and their ``means`` and ``spreads`` as ``[draw, cell]``.
Predicted = tuple[np.ndarray, np.ndarray, np.ndarray]


def r_hat(draws: np.ndarray) -> np.ndarray:
    """Of ``draws[chain, draw, quantity]``: split and rank-normalised, and the worse of the
    centre's and the spread's (Vehtari, Gelman, Simpson, Carpenter and Bürkner 2021)."""
    half = draws.shape[1] // 2
    halves = np.concatenate([draws[:, :half], draws[:, -half:]])
    pooled, ratios = np.concatenate(halves), []
    for values in (pooled, np.abs(pooled - np.median(pooled, 0))):
        scores = ndtri((rankdata(values, axis=0) - 3 / 8) / (len(values) + 1 / 4))
        scores = scores.reshape(halves.shape)
        within = scores.var(1, ddof=1).mean(0) + 1e-12
        ratios.append(np.sqrt((half - 1) / half + scores.mean(1).var(0, ddof=1) / within))
    return np.maximum(*ratios)


@dataclass(frozen=True)
class Mixing:
    """How well the chains agree on the predictions of some cells, and on the noise.

    Attributes:
        columns: ``[prediction]``, whose each is.
        of_predictions, of_noise: R-hats, ``[prediction]`` and ``[column of numbers]``.
        gaps: ``[prediction]``, the chains' standard deviation over the predictive one.
    """

    columns: np.ndarray
    of_predictions: np.ndarray
    of_noise: np.ndarray
    gaps: np.ndarray

    @property
    def r_hat(self) -> float:
        """The figure that must be under ``LIMIT``."""
        parts = (self.of_predictions, self.of_noise)
        return max((float(np.quantile(each, SHARE)) for each in parts if len(each)), default=1.0)


def steady_particles(num_rows: int, least: int) -> int:
    """The particles' noise would pass for good mixing, so it must shrink as the posterior does."""
    return int(np.clip(num_rows // ROWS_PER_PARTICLE, least, 3 * least))


def some_hidden(training: Cells, most: int) -> tuple[Cells, np.ndarray]:
    """Evenly spaced rows, and ``[row, column]`` that marks one measured cell of each."""
    count = min(len(training), most, max(8, most * USUAL_COLUMNS // training.values.shape[1]))
    rows = training[np.linspace(0, len(training) - 1, count).astype(int)]
    hidden = (rows.measured * np.random.default_rng(0).random(rows.values.shape)).argmax(1)
    return rows, hidden[:, None] == np.arange(rows.values.shape[1])


def mixing_of(predictor: Predictor, training: Cells) -> Mixing | None:
    """``None`` if the draws are too few to tell."""
    shape = predictor.draws.position.shape[:2]
    if shape[0] < 2 or shape[1] < 8:
        return None
    predictor = predictor.with_particles(steady_particles(len(training), least=16))
    has_levels = np.array([each.column.has_levels for each in predictor.codec.likelihoods])
    is_measured = training.measured.any(0)  # Among ratings, even an unrated item `has_data`.
    numbers = _of_numbers(predictor, training, is_measured & ~has_levels)
    levels = _of_levels(predictor, training, is_measured & has_levels)
    columns, means, spreads = (
        np.concatenate(pair, -1) for pair in zip(numbers, levels, strict=True)
    )
    by_chain = means.reshape(*shape, -1)
    gaps = by_chain.mean(1).std(0, ddof=1) / np.sqrt((spreads**2).mean(0) + means.var(0) + 1e-12)
    noise = np.log(numbers[2]) @ (numbers[0][:, None] == np.unique(numbers[0]))
    return Mixing(columns, r_hat(by_chain), r_hat(noise.reshape(*shape, noise.shape[1])), gaps)


def _of_numbers(predictor: Predictor, training: Cells, is_wanted: np.ndarray) -> Predicted:
    """Of the gaps in a few rows, on the likelihoods' latent scale, which all draws share."""
    whole, is_hidden = some_hidden(training, NUM_ROWS)
    rows, columns = np.nonzero((is_hidden | ~whole.measured) & is_wanted)
    if not len(rows):
        return _nothing(predictor)

    def ends(traces: Traces) -> Tensor:
        spread = traces.variance.sqrt()
        return torch.stack(
            [traces.bend.inverse(traces.mean + spread * side) for side in (-1, 1)]
        ).permute(2, 0, 1, 3)

    some = np.linspace(0, len(rows) - 1, min(len(rows), MOST_CELLS)).astype(int)
    outputs = predictor.codec.scalars.searchsorted(columns[some])
    low, high = predictor.map_rows(whole.without(is_hidden), ends)[
        rows[some], :, :, outputs
    ].transpose(1, 2, 0)
    return columns[some], (low + high) / 2, (high - low).clip(1e-6) / 2


def _of_levels(predictor: Predictor, training: Cells, is_wanted: np.ndarray) -> Predicted:
    """The chance of a measured level given the rest of its row, p(row) / p(row without it).
    Unlike a latent value's moments, that is the same wherever the likelihood is."""
    wanted = np.flatnonzero(is_wanted)
    if not len(wanted):
        return _nothing(predictor)
    rng, count = np.random.default_rng(0), min(MOST_LEVELS, 8 * len(wanted))
    columns = np.resize(rng.permutation(wanted), count)
    whole = training[
        np.array([rng.choice(np.flatnonzero(training.measured[:, at])) for at in columns])
    ]
    rest = whole.without(columns[:, None] == np.arange(len(is_wanted)))
    log_chances = log_evidence(predictor, whole) - log_evidence(predictor, rest)
    chances = np.exp(log_chances.clip(max=1))  # Particles that miss p(rest) must not overflow it.
    return columns, chances, np.sqrt((chances * (1 - chances)).clip(1e-3))


def _nothing(predictor: Predictor) -> Predicted:
    return np.zeros(0, dtype=int), np.zeros((len(predictor), 0)), np.zeros((len(predictor), 0))


def run_until_mixed(
    chains: Chains, judge: Callable[[int, Draws], Mixing | None], most_steps: int
) -> Iterator[tuple[int, Draws, Mixing | None]]:
    """Run the configured steps, and then go on for as long as a problem's chains disagree, to at
    most ``most_steps``. The burn-in stays the same share of the run. Each problem's position comes
    with its draws as soon as it is done."""
    burn_in, steps = chains.config.burn_in, schedule(chains.config, len(chains.problems[0].data))
    with progress(max(most_steps, steps[-1] + 1), "Fitting") as bar:
        pools, kept = dict(enumerate(chains.run(steps, bar.update))), np.array(steps)
        while True:
            settled = np.flatnonzero(kept >= min(burn_in * chains.num_steps, kept[-1]))
            spaced = np.linspace(0, len(settled) - 1, min(len(settled), len(steps)))
            chosen = settled[spaced.astype(int)]
            for at in chains.running:
                pools[at] = pools[at].only(chosen)
                mixing = judge(at, pools[at])
                if mixing is None or mixing.r_hat <= LIMIT or chains.num_steps >= most_steps:
                    yield at, pools.pop(at), mixing
            if not pools:
                return
            chains.stop(set(chains.running) - set(pools))
            stop = math.ceil(GROWTH * chains.num_steps)
            stop = most_steps if stop > 0.9 * most_steps else stop
            thinning = max(1, int(stop * (1 - burn_in)) // len(steps))
            more = range(stop - 1, chains.num_steps - 1, -thinning)[::-1]
            later = zip(chains.running, chains.run(more, bar.update), strict=True)
            pools = {at: pools[at].joined(draws) for at, draws in later}
            kept = np.append(kept[chosen], more)
