"""A study as its strategy and its goal see it."""

import numpy as np
import pandas as pd

from pyro_icebreaker.acquire.strategies.strategy import Situation
from pyro_icebreaker.files.price_list import build_prices
from pyro_icebreaker.study.fits import Fit, config_of
from pyro_icebreaker.study.snapshot import Snapshot
from pyro_icebreaker.tables.schema import Schema


def situation_of(snapshot: Snapshot, fit: Fit, seed: int | None = None) -> Situation:
    """With all that can be bought on offer, and no money."""
    names, sample_left = snapshot.schema.modelled, snapshot.sample_left
    groups = snapshot.schema.groups
    seed = snapshot.settings["seed"] if seed is None else seed
    return Situation(
        table=snapshot.table(names),
        buyable=snapshot.buyable[snapshot.visible],
        pending=snapshot.pending[snapshot.visible],
        schema=Schema(c for c in snapshot.rules.schema.values() if c.kind != "ignore"),
        target=snapshot.goal.target,
        prices=build_prices(snapshot.prices, names),
        money=0.0,
        rng=np.random.default_rng([seed, len(snapshot.rounds)]),
        fit=fit,
        goal=snapshot.goal,
        config=config_of(snapshot),
        capacity=None if sample_left is None else sample_left[snapshot.active],
        waves=waves_of(snapshot),
        groups=snapshot.table(groups) if groups else None,
        num_withdrawn=int(np.sum(~snapshot.active)),
        bought=snapshot.told[snapshot.visible],
    )


def waves_of(snapshot: Snapshot) -> pd.DataFrame | None:
    """The rounds that were drawn at random: round, row, probability and the strategy's notes."""
    if not snapshot.waves:
        return None
    waves = pd.concat(snapshot.waves, names=["round"]).reset_index("round").reset_index(drop=True)
    waves.insert(1, "row", snapshot.row_index.take(waves.pop("row_id").to_numpy(dtype=int)))
    return waves
