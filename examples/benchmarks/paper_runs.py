"""The Icebreaker paper's experiments and methods, as replays at the paper's sizes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import common
import numpy as np
import pandas as pd
from paper_claims import BASELINES
from ratings import load_ratings

import pyro_icebreaker as ib
from pyro_icebreaker.acquire.strategies.basket import Basket
from pyro_icebreaker.acquire.strategies.drawing import buy_rows, depth, fullest_first

PARTS = ("curves", "purchases", "information", "first_choices")
# What makes the runs affordable. The authors' runs have the second line, and no warm start.
QUICKER = {"num_particles": 2, "shared_pass": True, "warm_start": 1 / 15}
AUTHORS = {"num_particles": 10, "shared_pass": False}
# In the paper a row's target comes with its first feature. At a price of 0 all would be known.
TARGET_PRICE = 1e-6
# The measurements of the ICU table that MIMIC's benchmark has too. Its coma scale is one total.
ICU = [
    *("gcs", "glucose", "heart_rate", "resp_rate", "temperature", "fio2", "sao2", "ph"),
    *("systolic_bp_cuff", "diastolic_bp_cuff", "mean_bp_cuff", "height_cm", "weight_kg"),
]


def load_uci(data: Path | None, table: str) -> pd.DataFrame:
    return common.load_table(data, table).select_dtypes("number")


def load_movielens(data: Path | None, table: str) -> pd.DataFrame:
    return load_ratings(data, top_users=2000, top_items=1000).sparse.to_dense()


def load_icu(data: Path | None, table: str) -> pd.DataFrame:
    """All deaths, and as many survivors."""
    frame, target = load_uci(data, table), common.TARGETS[table]
    frame = frame if data is None else frame[[*ICU, target]]
    rarest = frame[target].value_counts().min()
    return frame.groupby(target).sample(rarest, random_state=0).sort_index()


@dataclass(frozen=True)
class Experiment:
    """The ``scored`` rounds are fitted afresh, and the last of them ends a run."""

    tables: tuple[str, ...]
    load: Callable[[Path | None, str], pd.DataFrame]
    preset: str
    seeds: int
    spend: int
    scored: tuple[int, ...]
    predicts: bool = False
    start: float = 0.02
    hidden: float = 0.4

    def target(self, table: str) -> str | None:
        return common.TARGETS[table] if self.predicts else None

    def schema(self, table: str, frame: pd.DataFrame) -> dict[str, Any]:
        """Real columns with the whole table's location and scale, which all ratings share."""
        values, axis = frame.to_numpy(dtype=float), None if self.preset == "movielens" else 0
        moments = (
            np.broadcast_to(f(values, axis), frame.shape[1]) for f in (np.nanmean, np.nanstd)
        )
        schema: dict[str, Any] = {
            name: {"type": "real", "location": location, "scale": scale}
            for name, location, scale in zip(frame.columns, *moments, strict=True)
        }
        return schema | ({self.target(table): "binary"} if table in common.CLASS_TARGETS else {})

    @property
    def methods(self) -> list[str]:
        """A target's nll is comparable under any types. On ratings, where a run takes an hour, the
        paper has no Row AT, and one run of the default is enough."""
        if self.preset == "movielens":
            return [name for name in METHODS if name not in ("Row AT", "default")]
        return [name for name in METHODS if not self.predicts or name != "default, all real"]

    @property
    def quick(self) -> "Experiment":
        return replace(self, tables=self.tables[-1:], seeds=2, spend=10, scored=(1, 2), start=0.1)


EXPERIMENTS = {
    "imputation": Experiment(
        ("boston", "concrete", "wine_red"), load_uci, "uci", 10, 50, (1, 2, 3, 5, 10, 15, 20)
    ),
    "prediction": Experiment(("boston", "energy"), load_uci, "uci", 10, 25, (10, 22, 50, 90), True),
    "movielens": Experiment(
        ("movielens",), load_movielens, "movielens", 3, 2000, (1, 2, 5, 10, 15), False, 0.005, 0.2
    ),
    "icu": Experiment(
        ("icu_physionet2012",), load_icu, "mimic", 10, 50, (5, 10, 20, 35, 50), True, 0.005
    ),
}


class RowAt(ib.Strategy):
    """The paper's Row AT. It sees each row's features before it buys them, which no real strategy
    can, and takes the rows whose target would teach the model most."""

    name = "row_at"

    def __init__(self, whole: pd.DataFrame) -> None:
        self.whole = whole

    def choose(self, situation: ib.Situation) -> pd.DataFrame:
        seen = self.whole.loc[situation.table.index].where(situation.buyable | situation.held)
        seen[situation.target] = np.nan
        scores = ib.cell_scores(situation.fit(), seen, score="R_I")[situation.target].to_numpy()
        order, is_started = fullest_first(situation), depth(situation, situation.held) > 0
        order = order[np.lexsort((-scores[order], ~is_started[order]))]
        basket = Basket(situation)
        buy_rows(basket, situation, order, situation.buyable, "its target is the most informative")
        return basket.to_frame()


@dataclass(frozen=True)
class Method:
    """A strategy, and changes to the paper's model. With none, it is our default model."""

    strategy: str
    changes: dict[str, Any] | None
    together: int | None = None
    fresh: str = "scored"  # Or "all" rounds, or "none".
    infers_types: bool = False  # In place of the paper's schema, in which all is real.
    last: int = -1  # Which of the scored rounds ends a run.

    def config(self, experiment: Experiment, is_quick: bool) -> ib.Config:
        if self.changes is None:
            return common.quick_config() if is_quick else ib.Config(warm_start=0.25)
        settings = QUICKER | {"objective": "authors"} | self.changes
        return ib.Config.paper(
            experiment.preset, **settings | {"num_epochs": 4} if is_quick else settings
        )


METHODS = {
    "Icebreaker": Method("icebreaker", {}),
    "PA-BELGAM": Method("scatter", {}),
    "P-VAE": Method("scatter", {"point_estimate": True}),
    "Row AT": Method("row_bald", {}),
    "default": Method("auto", None, infers_types=True),
    # A level's probability is no density, so only this one's nll of all cells is comparable.
    "default, all real": Method("auto", None),
}
PAPERS_METHODS = ("Icebreaker", *BASELINES)
COMMON_CHANGES = {"Eq. 15": {"objective": "printed"}, "10 particles, two passes": AUTHORS}


def all_with(change: str) -> dict[str, str]:
    """The name of each of the paper's methods' variants. Icebreaker's is the change's own."""
    return {name: f"{name}, {change}" for name in PAPERS_METHODS} | {"Icebreaker": change}


# Each changes one thing.
VARIANTS = {
    "one seed at a time": Method("icebreaker", {}, together=1),
    "every round afresh": Method("icebreaker", {}, fresh="all"),
    "scored rounds warm too": Method("icebreaker", {}, fresh="none"),
    "to 550 cells, every round afresh": Method("icebreaker", {}, fresh="all", last=1),
    "to 550 cells, 10 particles, two passes": Method("icebreaker", AUTHORS, last=1),
    **{
        variant: replace(METHODS[name], changes=METHODS[name].changes | settings)
        for change, settings in COMMON_CHANGES.items()
        for name, variant in all_with(change).items()
    },
    "PA-BELGAM, temperature 0.1": Method("scatter", {"temperature": 0.1}),
    "whole rows at random": Method("rows", {}),
    "default, one seed at a time": Method("auto", None, together=1, infers_types=True),
    "default, every round afresh": Method("auto", None, fresh="all", infers_types=True),
    "default, scored rounds warm too": Method("auto", None, fresh="none", infers_types=True),
}


def replay(
    name: str, table: str, method: str, seeds: Sequence[int], data: Path | None
) -> dict[str, Any]:
    """One method's runs, as plain data."""
    experiment, how = experiment_of(name, data), (METHODS | VARIANTS)[method]
    experiment = replace(
        experiment, scored=(*experiment.scored[: how.last], experiment.scored[how.last])
    )
    frame, target, rounds = (
        experiment.load(data, table),
        experiment.target(table),
        experiment.scored[-1],
    )
    # "auto" would take every target that is next to free, so it pays for them.
    target_price = 1 if how.changes is None else TARGET_PRICE
    with common.timed() as seconds:
        result = ib.replay(
            frame,
            [RowAt(frame) if target and how.strategy == "row_bald" else how.strategy],
            experiment.spend * (1 + bool(target) * TARGET_PRICE),
            rounds,
            target,
            target and {column: target_price if column == target else 1 for column in frame},
            None if how.infers_types else experiment.schema(table, frame),
            how.config(experiment, is_quick=data is None),
            seeds,
            experiment.start,
            auic=experiment.predicts,
            hidden=experiment.hidden,
            score_rounds=experiment.scored,
            together=how.together,
            fresh_rounds={"scored": experiment.scored, "all": range(rounds + 1), "none": ()}[
                how.fresh
            ],
        )
    parts = {part: getattr(result, part).drop(columns="strategy") for part in PARTS}
    parts["purchases"] = parts["purchases"].drop(columns=["price", "gain", "reason"])
    return {part: lines.to_dict("list") for part, lines in parts.items()} | {"seconds": seconds()}


def experiment_of(name: str, data: Path | None) -> Experiment:
    return EXPERIMENTS[name].quick if data is None else EXPERIMENTS[name]


def replays(
    name: str,
    table: str,
    methods: Sequence[str],
    args: Any,
    variants: Mapping[str, str] | None = None,
) -> tuple[ib.ReplayResult, pd.Series]:
    """A table's runs, with methods in the place of strategies, and each one's processor seconds.

    A method that has one of the ``variants`` is run as that, under its own name.
    """
    experiment, variants = experiment_of(name, args.data), variants or {}
    cases = [{"name": name, "table": table, "method": variants.get(m, m)} for m in methods]
    runs = common.run_all(
        replay, cases, args.out, args.jobs, seeds=range(experiment.seeds), data=args.data
    ).set_axis(list(methods))
    parts = {
        part: pd.concat(
            [pd.DataFrame(lines).assign(strategy=method) for method, lines in runs[part].items()],
            ignore_index=True,
        )
        for part in PARTS
    }
    return ib.ReplayResult(**parts, target=experiment.target(table)), runs["seconds"]
