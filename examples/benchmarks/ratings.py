"""MovieLens-1M with the default model: error, time and peak memory.

`top`: the top 2,000 users by 1,000 movies, with 10% of the ratings given and the others hidden,
against movie means and shrunken user and movie offsets. `all`: the whole file with 90% given.
Each run reads the file, fits, scores every missing cell and imputes, in a process of its own.
"""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import common
import numpy as np
import pandas as pd
from resources import in_new_process, peak_gib

import pyro_icebreaker as ib

# Top users, top movies, and the share of their ratings that is given.
SIZES = {"top": (2000, 1000, 0.1), "all": (None, None, 0.9)}


def load_ratings(data: Path | None, top_users: int | None, top_items: int | None) -> pd.DataFrame:
    """Users by movies; without a data folder, a few generated ratings."""
    if data is not None:
        path = data / "movielens" / "ml-1m" / "ratings.dat.gz"
        path = path if path.exists() else path.with_suffix("")
        return ib.read_ratings(path, top_users=top_users, top_items=top_items)
    rng = np.random.default_rng(0)
    taste = rng.normal(size=(60, 1)) + rng.normal(size=12) / 2 + rng.normal(size=(60, 12)) / 2
    stars = np.where(rng.random(taste.shape) < 0.7, np.clip(np.round(3.5 + taste), 1, 5), np.nan)
    return pd.DataFrame(stars).astype(pd.SparseDtype(float))


def offsets(given: np.ndarray, user_prior: float, movie_prior: float) -> np.ndarray:
    """Mean + user offset + movie offset, each shrunk as if by that many average ratings."""
    centred, known = given - np.nanmean(given), ~np.isnan(given)
    users = np.zeros((len(given), 1))
    for _ in range(10):
        movies = np.nansum(centred - users, axis=0) / (known.sum(axis=0) + movie_prior)
        users = (np.nansum(centred - movies, axis=1) / (known.sum(axis=1) + user_prior))[:, None]
    return np.nanmean(given) + users + movies


def measure(size: str, kind: str, seed: int, data: Path | None) -> dict[str, Any]:
    top_users, top_items, share = SIZES[size]
    table = load_ratings(data, top_users, top_items)
    ratings = table.to_numpy(dtype=np.float32)
    is_given = np.random.default_rng(seed).random(ratings.shape, dtype=np.float32) < share
    hidden = ~is_given & ~np.isnan(ratings)
    truth = ratings[hidden]
    ratings[~is_given] = np.nan
    table = pd.DataFrame(ratings, table.index, table.columns).astype(pd.SparseDtype(float))
    types = {"inferred": None, "real": "real", "ordinal": ib.Ordinal([1, 2, 3, 4, 5])}
    schema = types[kind] and dict.fromkeys(table.columns, types[kind])

    times = [time.process_time()]
    posterior = ib.fit(table, None, schema, common.quick_config() if data is None else None, seed)
    times.append(time.process_time())
    num_scored = int(ib.cell_scores(posterior, table).notna().to_numpy().sum())
    times.append(time.process_time())
    peak = peak_gib()
    predicted = posterior.impute(table).to_numpy(dtype=np.float32)[hidden]
    times.append(time.process_time())
    peak_with_imputing = peak_gib()

    def rmse(guesses: np.ndarray) -> float:
        # The model says nothing of a movie with no given rating; the mean rating stands in.
        guesses = np.where(np.isnan(guesses), np.nanmean(ratings), guesses)
        return float(np.sqrt(np.mean((guesses - truth) ** 2, dtype=float)))

    return {
        "RMSE, default": rmse(predicted),
        "RMSE, shrunken offsets": rmse(offsets(ratings, 5, 5)[hidden]),
        "RMSE, movie means": rmse(offsets(ratings, np.inf, 1e-9)[hidden]),
        "ratings given": int((~np.isnan(ratings)).sum()),
        "cells scored": num_scored,
        **dict(zip(("fit, s", "scoring, s", "imputing, s"), np.diff(times), strict=True)),
        "peak of fit and scoring, GiB": peak,
        "peak with imputing, GiB": peak_with_imputing,
    }


def run(size: str, kind: str, seed: int, data: Path | None) -> dict[str, Any]:
    return in_new_process(measure, size, kind, seed, data)


def main(argv: Sequence[str] | None = None) -> None:
    parser = common.make_parser(__doc__)
    parser.add_argument("--sizes", nargs="+", choices=list(SIZES), default=list(SIZES))
    parser.add_argument("--seeds", type=int, default=5, help="for `top`; `all` runs once")
    parser.add_argument("--type", choices=["inferred", "real", "ordinal"], default="inferred")
    common.add_versions(parser)
    args = common.parse(parser, argv)
    cases = [
        {"size": size, "kind": args.type, "seed": seed}
        for size in (["all"] if args.quick else args.sizes)
        for seed in range(args.seeds if size == "top" else 1)
    ]
    runs = common.run_versions(run, cases, args, data=args.data)
    runs["RMSE, default less offsets"] = runs["RMSE, default"] - runs["RMSE, shrunken offsets"]

    def cell(values: pd.Series) -> str:
        digits = 3 if "RMSE" in values.name else 2 if "GiB" in values.name else 0
        return common.mean_se(values, digits)

    report = {
        f"{size}, {version} ({len(own)} seeds)": own.drop(
            columns=["version", "size", "kind", "seed"]
        ).apply(cell)
        for (size, version), own in runs.groupby(["size", "version"], sort=False)
    }
    common.show(f"Ratings, column types {args.type}", pd.DataFrame(report).rename_axis("measure"))


if __name__ == "__main__":
    main()
