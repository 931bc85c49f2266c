"""The one rule that sizes the run from the data. No size changes the model or its priors."""

import math

import numpy as np

from pyro_icebreaker.config import Config
from pyro_icebreaker.model.batch import Batch
from pyro_icebreaker.model.belgam import Belgam

FIRST_STEPS, MOST_STEPS = 200, 800  # Before the first look at the chains, and in all.
FEW_PARTICLES, PARTICLES = 4, 16
BATCH_SIZE = 512
LARGE = 4000  # Cells from which the posterior is narrow enough for fewer draws in a fill.
HUGE = 50_000
WIDE = 200  # Columns from which every draw costs enough memory and time to keep fewer.
LEAST_FACTORS, SPARE_FACTORS = 8, 2  # The prior shrinks those that the data do not need.
GROUP_FACTORS = 10
LINK_UNITS, MLP_UNITS = 32, 24
ROWS_PER_GROUP = 8  # A minibatch holds this many of a group's rows, or else all of them.
# Entries of [chain, row, particle, output] that take as long as a step's own overhead, and the
# multiple of that from which a stack's tensors outgrow a processor's cache.
OVERHEAD, MOST_STACKED = 50_000, 16
REFRESH = 1.5


def sizes_for_fills(config: Config, measured: np.ndarray) -> tuple[int, int]:
    """The draws and the particles that means and quantiles are taken over."""
    num_cells, is_wide = measured.sum(), measured.shape[1] >= WIDE
    draws = config.num_draws or (
        16 if num_cells >= HUGE else 32 if is_wide or num_cells >= LARGE else 64
    )
    return draws, 8 if is_wide else 16 if num_cells >= LARGE else 32


def most_steps(config: Config) -> int | None:
    """The cap of a run that goes on until it has converged; ``None`` if its length is set."""
    is_set = config.num_steps or config.num_epochs or config.effort < 1 or config.point_estimate
    return None if is_set else round(MOST_STEPS * config.effort)


def sized(
    config: Config,
    measured: np.ndarray,
    num_outputs: int,
    num_factors: int,
    num_groups: int,
    has_own_parts: bool,
) -> Config:
    """``config`` with every size filled in, given ``measured[started row, column]``.

    ``num_factors`` is what a linear fit needed. ``has_own_parts`` says that the user wrote the
    guide or the map from ``z``.
    """
    num_rows, num_columns = measured.shape
    batch_size, num_steps = _batch_size(config, num_rows, num_groups), config.num_steps
    if num_steps is None and config.num_epochs is not None:
        num_steps = config.num_epochs * math.ceil(num_rows / batch_size)
    num_draws = config.num_draws or config.num_chains * (16 if num_columns >= WIDE else 64)
    is_linear = _is_linear(config) and not has_own_parts
    most_factors = min(num_columns, _most_factors(num_outputs) if is_linear else num_columns)
    hidden_sizes = () if config.network == "residual" else (MLP_UNITS,)
    link_units = 0 if config.hidden_sizes == () else LINK_UNITS
    return config.replace(
        effort=1.0,
        num_steps=max(1, round((FIRST_STEPS if num_steps is None else num_steps) * config.effort)),
        num_draws=config.num_chains if config.point_estimate else num_draws,
        batch_size=batch_size,
        num_particles=config.num_particles or (FEW_PARTICLES if is_linear else PARTICLES),
        conditional_weight=config.conditional_weight or 0.0,
        latent_dim=config.latent_dim
        or min(most_factors, max(LEAST_FACTORS, num_factors + SPARE_FACTORS)),
        hidden_sizes=hidden_sizes if config.hidden_sizes is None else config.hidden_sizes,
        link_units=link_units if config.link_units is None else config.link_units,
    )


def has_outgrown(counts: np.ndarray, earlier: np.ndarray) -> bool:
    """Whether a table of ``counts[column]`` cells must not go on from an earlier one's chains.

    It must not once its cells pass a power of ``REFRESH``, or those of the columns that most new
    cells went to. So chains start afresh now and then, and cannot keep a mode that few cells chose.
    """

    def passes(now: np.ndarray, before: np.ndarray) -> np.ndarray:
        powers = np.log1p([now, before]) // math.log(REFRESH)
        return powers[0] != powers[1]

    new = np.abs(counts - earlier)
    is_mostly_new = 2 * new[passes(counts, earlier)].sum() > new.sum()
    return bool(not earlier.any() or passes(counts.sum(), earlier.sum()) or is_mostly_new)


def step_work(belgam: Belgam, data: Batch) -> float:
    """About a step's arithmetic, as a multiple of the overhead that any step has."""
    config = belgam.config
    assert config.batch_size is not None and config.num_particles is not None
    widths = belgam.codec.num_outputs + belgam.noise_size(data) + sum(config.hidden_sizes or ()) / 8
    rows = config.num_chains * min(len(data), config.batch_size)
    return rows * config.num_particles * widths / OVERHEAD


def pays_to_stack(work: float, largest: float, count: int) -> bool:
    """Whether a table joins ``count`` others. It saves its overhead, and is padded to the
    ``largest``."""
    return largest - work < 0.5 and (count + 1) * largest <= MOST_STACKED


def _is_linear(config: Config) -> bool:
    """Whether ``z`` acts linearly, and the guide knows it, so that it is nearly exact."""
    is_default = config.decoder is None and config.network == "residual"
    return is_default and not config.hidden_sizes and config.encoder == "factors"


def _most_factors(num_outputs: int) -> int:
    """Ledermann's bound: with their noises, this many have a weight for every covariance."""
    return max(1, math.ceil(num_outputs + 0.5 - math.sqrt(2 * num_outputs + 0.25)))


def _batch_size(config: Config, num_rows: int, num_groups: int) -> int:
    # Half a table is not worth its noise.
    size = config.batch_size or (2 * BATCH_SIZE if num_rows <= 2 * BATCH_SIZE else BATCH_SIZE)
    if config.num_epochs is not None:
        # The paper's runs split even a small table in two.
        return max(1, min(size, math.ceil(num_rows / 2)))
    return max(size, min(num_rows, ROWS_PER_GROUP * num_groups))
