"""What our ways of running the paper's experiments change, and what they save.

`departures`: Boston again, with one thing changed. `suspects`: the claims again where one did not
hold, with a possible cause changed. `ratings`: what a new user's own ratings take off the RMSE,
for the cells that Icebreaker bought in paper.py, whose --out this shares. `speed`: a small replay's
time for ten seeds over its time for one, and sampling's time over a VAE's.
"""

import argparse
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import common
import numpy as np
import pandas as pd
import paper
import paper_runs
from paper_runs import PAPERS_METHODS, all_with
from ratings import offsets

import pyro_icebreaker as ib
from pyro_icebreaker.simulate.protocol import split_table

DEPARTURES = [
    (
        "imputation",
        "Icebreaker",
        "one seed at a time",
        "every round afresh",
        "scored rounds warm too",
        "10 particles, two passes",
    ),
    ("imputation", "default", *(name for name in paper_runs.VARIANTS if "default" in name)),
    ("prediction", "Icebreaker", *(name for name in paper_runs.VARIANTS if "550" in name)),
]
SUSPECTS = [
    ("imputation", "boston", {"Icebreaker": "every round afresh"}),
    ("imputation", "boston", {"Icebreaker": "10 particles, two passes"}),
    ("prediction", "boston", all_with("Eq. 15")),
    ("prediction", "boston", {"Row AT": "whole rows at random"}),
    ("prediction", "energy", all_with("Eq. 15")),
    ("prediction", "energy", all_with("10 particles, two passes")),
    ("prediction", "energy", {"PA-BELGAM": "PA-BELGAM, temperature 0.1"}),
    ("icu", "icu_physionet2012", {"Icebreaker": "Eq. 15"}),
]
RATING_MODELS = {
    "mean, scaled priors": {},
    "sum, scaled priors": {"pooling": "sum"},
    "mean, standard normal": {"network": "mlp"},
    "sum, standard normal": {"pooling": "sum", "network": "mlp"},
    "default": None,
    "default, all real": None,
}
SHRINKAGE = 5  # Average ratings that each offset starts with, as in ratings.py.
# The first 100 rows of Boston, with how many of its last columns, and the model.
SMALL_REPLAYS = {
    "the paper's model, 14 columns": (14, ib.Config.paper(num_epochs=500)),
    "default, 4 columns": (4, ib.Config()),
    "default, 14 columns": (14, ib.Config()),
}


def departures(args: argparse.Namespace) -> None:
    for name, *methods in DEPARTURES:
        result, seconds = paper_runs.replays(name, "boston", methods, args)
        paper.show_areas(f"{name}: changes to {methods[0]}", result, seconds, against=methods[0])


def suspects(args: argparse.Namespace) -> None:
    for name, table, variants in SUSPECTS[: 1 if args.quick else None]:
        result, seconds = paper_runs.replays(name, table, PAPERS_METHODS, args, variants)
        title = f"{name}, {table}, with {'; '.join(variants.values())}"
        paper.show_areas(title, result, seconds, against="Icebreaker")
        experiment = paper_runs.experiment_of(name, args.data)
        paper.show_claims(f"{title}: the claims", paper.claims_of(table, result, experiment))


def _with_offsets(bought: pd.DataFrame, shown: pd.DataFrame) -> pd.DataFrame:
    """As for the models, only bought ratings teach of the movies. A user's own shift them all."""
    nobody = np.full(bought.shape[1], np.nan)
    movies = offsets(np.vstack([bought, nobody]), SHRINKAGE, SHRINKAGE)[-1]
    users = (shown - movies).sum(axis=1) / (shown.count(axis=1) + SHRINKAGE)
    return pd.DataFrame(np.add.outer(users.to_numpy(), movies), shown.index, shown.columns)


def rating_errors(
    model: str, rounds: int, seed: int, purchases: pd.DataFrame, data: Path | None
) -> dict[str, float]:
    """The RMSE in stars, given none of a test user's other ratings and given all."""
    experiment = paper_runs.experiment_of("movielens", data)
    frame = experiment.load(data, "movielens")
    split = split_table(frame, seed, start=experiment.start, hidden=experiment.hidden)
    own = purchases[(purchases["seed"] == seed) & (purchases["round"] <= rounds)]
    known = split.start.notna().to_numpy(copy=True)
    known[split.pool.index.get_indexer(own["row"]), frame.columns.get_indexer(own["column"])] = True
    bought = split.pool.where(known)
    if model == "shrunken offsets":
        impute = partial(_with_offsets, bought)
    else:
        config = paper_runs.Method("", RATING_MODELS[model]).config(experiment, data is None)
        schema = None if model == "default" else experiment.schema("movielens", frame)
        impute = ib.fit(bought, None, schema, config, seed).impute
    none, given = (
        np.sqrt(np.nanmean((impute(shown) - split.truth).to_numpy() ** 2))
        for shown in (split.test * np.nan, split.test)
    )
    return {"given none": none, "given all": given, "percent off": 100 * (1 - given / none)}


def new_users(args: argparse.Namespace) -> None:
    experiment = paper_runs.experiment_of("movielens", args.data)
    purchases = paper_runs.replays("movielens", "movielens", ["Icebreaker"], args)[0].purchases
    cases = [
        {"model": model, "rounds": rounds, "seed": seed}
        for rounds in sorted({experiment.scored[1], experiment.scored[-1]})
        for model in [*RATING_MODELS, "shrunken offsets"]
        for seed in range(experiment.seeds)
    ]
    shared = {"purchases": purchases, "data": args.data}
    runs = common.run_all(rating_errors, cases, args.out, args.jobs, **shared).drop(columns="seed")
    common.show(
        "RMSE of new users", runs.groupby(["rounds", "model"], sort=False).agg(common.mean_se)
    )


def replay_times(replay: str, data: Path | None) -> dict[str, Any]:
    """One seed's time is the mean of the same ten, one after another."""
    columns, config = SMALL_REPLAYS[replay]
    table = paper_runs.load_uci(data, "boston").iloc[:100, -columns:]
    config = config.replace(num_steps=4, num_draws=4) if data is None else config
    seconds = {}
    for together in (1, 10):
        with common.timed() as taken:
            options = {"config": config, "together": together, "score_rounds": [3]}
            ib.replay(table, ["icebreaker"], 30, 3, seeds=range(10), start=0.05, **options)
        seconds[together] = taken()
    one = seconds[1] / 10
    return {"one seed, seconds": one, "ten seeds, seconds": seconds[10], "ratio": seconds[10] / one}


def sampling_times(seed: int, data: Path | None) -> dict[str, float]:
    table = paper_runs.load_uci(data, "boston")
    table = table.where(np.random.default_rng(seed).random(table.shape) < 0.15)
    ways = {"VAE": {"point_estimate": True}, "two passes": {}, "one pass": {"shared_pass": True}}
    seconds = {}
    for way, changes in ways.items():
        with common.timed() as taken:
            ib.fit(
                table, config=ib.Config.paper(num_epochs=100 if data else 2, **changes), seed=seed
            )
        seconds[way] = taken()
    return {way: seconds[way] / seconds["VAE"] for way in list(ways)[1:]}


def speed(args: argparse.Namespace) -> None:
    common.run_all(sampling_times, [{"seed": 0}], data=None)  # Imports are paid for here.
    cases = [{"replay": name} for name in SMALL_REPLAYS][: 1 if args.quick else None]
    times = common.run_all(replay_times, cases, args.out, data=args.data)
    common.show("Ten seeds of a small replay", times, digits=1, index=False)
    cases = [{"seed": seed} for seed in range(2 if args.quick else 5)]
    ratios = common.run_all(sampling_times, cases, args.out, data=args.data).drop(columns="seed")
    common.show("Sampling's time over a VAE's", ratios.agg([common.mean_se]), index=False)


CHECKS = {"departures": departures, "suspects": suspects, "ratings": new_users, "speed": speed}


def main(argv: Sequence[str] | None = None) -> None:
    parser = common.make_parser(__doc__)
    parser.add_argument("--checks", nargs="+", choices=CHECKS, default=list(CHECKS))
    args = common.parse(parser, argv)
    for name in args.checks:
        CHECKS[name](args)


if __name__ == "__main__":
    main()
