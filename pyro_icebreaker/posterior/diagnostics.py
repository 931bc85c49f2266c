"""Whether a fit can be trusted: do its chains agree, and does it explain its own cells?"""

import numpy as np
from torch.special import ndtr

from pyro_icebreaker.model.cells import Cells
from pyro_icebreaker.posterior.convergence import SHARE, Mixing, some_hidden
from pyro_icebreaker.posterior.predictive import Predictor
from pyro_icebreaker.tables.cells import listed

CUSTOMARY_R_HAT = 1.1
# A run whose length the user has set is told only of chains that disagree enough to matter:
GROSS_R_HAT, GROSS_GAP = 1.5, 0.35  # the latter in predictive standard deviations
MAX_Z = 4.5  # standard errors that a column's cells may be off by, as one of many columns
NUM_CHECKED_ROWS = 96


def fit_warnings(
    predictor: Predictor, training: Cells, mixing: Mixing | None, cap: int | None
) -> tuple[str, ...]:
    """What went wrong in a fit, in plain words. ``cap`` is the most steps that it could take."""
    found = []
    if count := int(predictor.draws.divergences.sum()):
        found.append(
            f"The sampler diverged {count} times and went on with smaller steps. "
            "If the results look wrong, lower Config.step_size."
        )
    if mixing is not None and (names := _names(predictor, _unmixed(predictor, mixing))):
        found.append(
            f"The sampler's chains disagree about {listed(names)}, so another seed may give "
            "different answers. For a longer run, pass config=Config(effort=4)."
        )
    elif mixing is not None and cap is not None and mixing.r_hat > CUSTOMARY_R_HAT:
        found.append(
            f"The sampler stopped at its cap of {cap:,} steps before it had converged: R-hat is "
            f"{mixing.r_hat:.2f}, and should be under {CUSTOMARY_R_HAT}. Its chains' predictions "
            f"differ by up to {np.quantile(mixing.gaps, SHARE):.0%} of a cell's own uncertainty. "
            "For a longer run, pass config=Config(effort=4)."
        )
    if names := _names(predictor, _unexplained(predictor, training)):
        found.append(
            f"The fit does not explain the measured values of {listed(names)}, so its predictions "
            "may be wrong. Check the columns' types, and try config=Config(effort=4)."
        )
    return tuple(found)


def _names(predictor: Predictor, is_bad: np.ndarray) -> list:
    codec = predictor.codec
    return [codec.names[at] for at in np.flatnonzero(is_bad & codec.has_data)]


def _unmixed(predictor: Predictor, mixing: Mixing) -> np.ndarray:
    """``[column]``: whether the chains differ beyond their own noise, and by enough to matter."""
    is_bad = np.zeros(len(predictor.codec.names), dtype=bool)
    for column in np.unique(mixing.columns):
        own = mixing.columns == column
        is_apart = np.median(mixing.of_predictions[own]) > GROSS_R_HAT
        is_bad[column] = is_apart and np.sqrt(np.mean(mixing.gaps[own] ** 2)) > GROSS_GAP
    return is_bad


def _unexplained(predictor: Predictor, training: Cells) -> np.ndarray:
    """``[column]``: whether hidden cells lie off their predictions, or far outside their
    intervals."""
    codec, (whole, is_hidden) = predictor.codec, some_hidden(training, NUM_CHECKED_ROWS)
    predictor = predictor.thinned(16).with_particles(16)
    truth = codec.encode(whole, dense=True)
    mean, spread = predictor.moments(whole.without(is_hidden))
    start, stop = (
        ndtr((predictor.bend(end[None]) - mean) / spread).mean(0).cpu().numpy()
        for end in (truth.lower, truth.lower + truth.width)
    )
    # The share of the prediction below the cell is uniform if the fit is right.
    share = start + (stop - start) * np.random.default_rng(1).random(start.shape)
    is_scalar = np.arange(codec.num_outputs) < len(codec.scalars)
    counted = is_hidden[:, codec.output_columns] & is_scalar
    counts = counted.sum(0).clip(1)
    bias = ((share - 0.5) * counted).sum(0) * np.sqrt(12 / counts)
    is_outside = (np.abs(share - 0.5) > 0.475) & counted
    excess = (is_outside.sum(0) - 0.1 * counts - 1) / np.sqrt(0.09 * counts)
    pooled = (is_outside.sum() - 0.1 * counted.sum() - 1) / np.sqrt(0.09 * counted.sum() + 1e-9)
    is_bad = (np.abs(bias) > MAX_Z) | (excess > MAX_Z) | (is_outside.any(0) & (pooled > MAX_Z))
    return np.isin(np.arange(len(codec.names)), codec.output_columns[is_bad])
