"""The one rule that sizes the model and the run from the data."""

import math

from pyro_icebreaker.config import Config

BASE_STEPS, BASE_CELLS, MAX_STEPS = 180, 1200, 1200
WIDE = 200  # Columns from which every draw costs enough memory and time to keep fewer.


def sized(config: Config, num_rows: int, num_columns: int, num_cells: int) -> Config:
    """``config`` with every size filled in. The counts are of what was measured."""
    batch_size = config.batch_size
    if config.num_epochs is not None:
        # The paper's runs split even a small table in two.
        batch_size = max(1, min(batch_size, math.ceil(num_rows / 2)))
    if config.num_steps is not None:
        num_steps: float = config.num_steps
    elif config.num_epochs is not None:
        num_steps = config.num_epochs * math.ceil(num_rows / batch_size)
    else:
        # More cells make the posterior narrower, and the way to it longer.
        num_steps = min(MAX_STEPS, BASE_STEPS * max(1.0, num_cells / BASE_CELLS) ** 0.8)
    num_draws = config.num_draws
    if num_draws is None:
        num_draws = round((16 if num_columns >= WIDE else 64) * max(1.0, config.effort) ** 0.75)
    latent_dim = min(num_columns, 8 if num_cells < 4000 else 12)
    return config.replace(
        effort=1.0,
        num_steps=max(1, round(num_steps * config.effort)),
        num_draws=config.num_chains if config.point_estimate else num_draws,
        batch_size=batch_size,
        latent_dim=config.latent_dim or latent_dim,
        hidden_sizes=(24,) if config.hidden_sizes is None else config.hidden_sizes,
    )
