"""Running the chains until they agree, on quantities that mean the same in all of them."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.special import ndtri
from scipy.stats import rankdata
from torch import Tensor

from pyro_icebreaker.infer.loop import Chains, Draws, schedule
from pyro_icebreaker.model.cells import Cells
from pyro_icebreaker.model.priors import KNOBS
from pyro_icebreaker.posterior.predictive import Predictor
from pyro_icebreaker.posterior.traces import Traces
from pyro_icebreaker.progress import progress

# A fit has converged when this share of the R-hats is under the limit. The limit is below the
# customary 1.1, since a run that stops on these very figures has been lucky with them.
SHARE, LIMIT = 0.95, 1.07
GROWTH = 1.4  # How much longer a run is at each look.
NUM_ROWS, NUM_CELLS = 16, 2**11  # Probed rows at most, and their cells.


def r_hat(draws: np.ndarray) -> np.ndarray:
    """Of ``draws[chain, draw, quantity]``: split and rank-normalised, and the worse of the
    centre's and the spread's (Vehtari, Gelman, Simpson, Carpenter and Bürkner 2021)."""
    half = draws.shape[1] // 2
    halves = np.concatenate([draws[:, :half], draws[:, -half:]])
    pooled, ratios = halves.reshape(-1, draws.shape[2]), []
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
        outputs: ``[prediction]``, whose each is.
        of_predictions, of_noise: R-hats, ``[prediction]`` and ``[output]``.
        gaps: ``[prediction]``, the chains' standard deviation over the predictive one.
    """

    outputs: np.ndarray
    of_predictions: np.ndarray
    of_noise: np.ndarray
    gaps: np.ndarray

    @property
    def r_hat(self) -> float:
        """The figure that must be under ``LIMIT``."""
        parts = (self.of_predictions, self.of_noise)
        return max(float(np.quantile(each, SHARE)) for each in parts if len(each))


class Probe:
    """Fitted rows that each have one measured cell hidden. Their gaps are predicted too."""

    def __init__(self, training: Cells, most: int = NUM_ROWS) -> None:
        rng, measured = np.random.default_rng(0), training.measured
        count = min(len(training), most, max(8, most * NUM_CELLS // NUM_ROWS // measured.shape[1]))
        self.whole = training[np.linspace(0, len(training) - 1, count).astype(int)]
        hidden = (self.whole.measured * rng.random(self.whole.values.shape)).argmax(1)
        self.is_hidden = hidden[:, None] == np.arange(measured.shape[1])
        self.cells = self.whole.without(self.is_hidden)

    def mixing(self, predictor: Predictor) -> Mixing | None:
        """``None`` if the draws are too few to tell."""
        codec, shape = predictor.codec, predictor.draws.position.shape[:2]
        if shape[0] < 2 or shape[1] < 8:
            return None
        # Particle noise that differs from draw to draw would pass for good mixing.
        steady = replace(predictor.with_particles(KNOBS.get('pp', 48)), same_particles=True)
        means, spreads = steady.map_rows(self.cells, _predictions).transpose(1, 2, 0, 3)
        has_data = codec.has_data[codec.output_columns]
        rows, outputs = np.nonzero(~self.cells.measured[:, codec.output_columns] & has_data)
        some = np.linspace(0, len(rows) - 1, min(len(rows), NUM_CELLS // 4)).astype(int)
        means, spreads = (each[:, rows[some], outputs[some]] for each in (means, spreads))
        by_chain = means.reshape(*shape, -1)
        gaps = by_chain.mean(1).std(0, ddof=1) / np.sqrt((spreads**2).mean(0) + means.var(0))
        # A column with levels has no spread of its own.
        is_own = outputs[some, None] == np.unique(outputs[some][(spreads != 1).any(0)])
        noise = (np.log(spreads) @ is_own).reshape(*shape, -1)
        return Mixing(outputs[some], r_hat(by_chain), r_hat(noise) if noise.size else np.zeros(0), gaps)


def _predictions(traces: Traces) -> Tensor:
    """``[row, 2, draw, output]``: each draw's predictive median and spread on the shared latent
    scale. For a column with levels, which has no such scale, in units of that spread."""
    codec, mean, spread = traces.codec, traces.mean, traces.variance.sqrt()
    has_levels = codec.tensor(np.array([each.column.has_levels for each in codec.likelihoods]))
    has_levels, centre = has_levels[codec.output_columns], codec.bends.knots.mean(1)
    centre[len(codec.scalars) :] = -codec.level_offsets
    low, high = (traces.bend.inverse(mean + side * spread) for side in (-1, 1))
    middles = torch.where(has_levels, (mean - centre) / spread, (low + high) / 2)
    spreads = torch.where(has_levels, 1.0, (high - low).clamp_min(1e-6) / 2)
    return torch.stack([middles, spreads]).permute(2, 0, 1, 3)


def run_until_mixed(
    chains: Chains, predictor_of: "type[Predictor] | object", probe: Probe, most_steps: int
) -> tuple[Draws, Mixing | None]:
    """Run the configured steps, and then go on for as long as the chains disagree, to at most
    ``most_steps``. The burn-in stays the same share of the run."""
    config = chains.config
    steps = schedule(config, chains.num_rows)
    with progress(max(most_steps, steps[-1] + 1), "Fitting") as bar:
        pool, kept = chains.run(steps, bar.update), np.array(steps)
        while True:
            is_settled = kept >= min(config.burn_in * chains.num_steps, kept[-1])
            chosen = np.flatnonzero(is_settled)
            chosen = chosen[np.linspace(0, len(chosen) - 1, min(len(chosen), len(steps))).astype(int)]
            draws = pool.only(chosen)
            mixing = probe.mixing(predictor_of(draws))  # type: ignore[operator]
            if KNOBS.get("v"):
                print(chains.num_steps, mixing and [float(np.quantile(e, SHARE).round(2)) for e in (mixing.of_predictions, mixing.of_noise)], end="; ")
            if mixing is None or mixing.r_hat <= LIMIT or chains.num_steps >= most_steps:
                return draws, mixing
            stop = min(math.ceil(GROWTH * chains.num_steps), most_steps)
            thinning = max(1, int(stop * (1 - config.burn_in)) // len(steps))
            more = range(stop - 1, chains.num_steps - 1, -thinning)[::-1]
            pool, kept = draws.joined(chains.run(more, bar.update)), np.append(kept[chosen], more)
