"""How cost grows with ten times the rows or the columns, and what a second job brings.

The tables are generated, with the same number of measured cells in every row. Each stage runs in
a process of its own, on one thread; times are CPU times. The throughput is by the clock, so it
needs two idle cores.
"""

import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import common
import numpy as np
import pandas as pd
from resources import in_new_process, peak_gib

import pyro_icebreaker as ib

STAGES = ("fit", "scoring", "imputing")
FACTORS = {"base": (1, 1), "10x rows": (10, 1), "10x columns": (1, 10)}


def sparse_table(rows: int, columns: int, per_row: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    values = np.full((rows, columns), np.nan)
    loadings = rng.normal(size=(columns, 3))
    for row in values:
        measured = rng.choice(columns, per_row, replace=False)
        row[measured] = loadings[measured] @ rng.normal(size=3) + rng.normal(size=per_row) / 2
    return pd.DataFrame(values).astype(pd.SparseDtype(float))


def table_for(shape: str, quick: bool) -> pd.DataFrame:
    rows, columns, per_row = (12, 4, 3) if quick else (1000, 100, 10)
    return sparse_table(rows * FACTORS[shape][0], columns * FACTORS[shape][1], per_row)


def measure_stage(stage: str, shape: str, quick: bool, model: Path) -> dict[str, Any]:
    fit, load, cell_scores = ib.fit, ib.load, ib.cell_scores  # their imports are not timed
    table = table_for(shape, quick)
    posterior = None if stage == "fit" else load(model)
    before, start = peak_gib(), time.process_time()
    if posterior is None:
        posterior = fit(table, config=common.quick_config() if quick else None)
    elif stage == "scoring":
        cell_scores(posterior, table)
    else:
        posterior.impute(table)
    seconds, peak = time.process_time() - start, peak_gib()
    posterior.save(model)
    return {"stage": stage, "seconds": seconds, "peak GiB": peak, "added GiB": peak - before}


def stages(shape: str, quick: bool) -> list[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as folder:
        calls = [(stage, shape, quick, Path(folder) / "model") for stage in STAGES]
        return [measure_stage(*c) if quick else in_new_process(measure_stage, *c) for c in calls]


def step_time(shape: str, quick: bool) -> dict[str, float]:
    """The difference between a long and a short fit, which leaves out what a fit costs once."""
    table = table_for(shape, quick)
    config = (common.quick_config() if quick else ib.Config()).replace(batch_size=100)
    short, long = (10, 30) if quick else (100, 600)
    seconds = {}
    for steps in (short, short, long):  # the first fit also pays for warming up
        start = time.process_time()
        ib.fit(table, config=config.replace(num_steps=steps))
        seconds[steps] = time.process_time() - start
    return {"ms a step": 1000 * (seconds[long] - seconds[short]) / (long - short)}


def throughput(jobs: int, quick: bool) -> dict[str, float]:
    """Runs a minute, the first time (which starts the workers) and the second."""
    table = sparse_table(40 if quick else 300, 10, 10)
    config, seeds, rounds = (common.quick_config(), 1, 1) if quick else (None, 16, 3)
    speeds = {}
    for name in ("first replay", "second replay"):
        start = time.perf_counter()
        ib.replay(table, ["rows"], 50, rounds, config=config, seeds=range(seeds), n_jobs=jobs)
        speeds[name] = 60 * seeds / (time.perf_counter() - start)
    return speeds


def main(argv: Sequence[str] | None = None) -> None:
    parser = common.make_parser(__doc__)
    parts = ["stages", "step", "throughput"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--redo", action="store_true", help="run even where stored")
    args = common.parse(parser, argv, needs_data=False)

    def run(part: str, function: Any, key: str, values: Sequence[Any]) -> pd.DataFrame:
        # One at a time whatever --jobs says: these are timings.
        cases, out = [{key: value} for value in values], args.out and args.out / part
        runs = common.run_all(function, cases, out, 1, lambda _: args.redo, quick=args.quick)
        return runs.set_index(key)

    if "stages" in args.parts:
        runs = run("stages", stages, "shape", list(FACTORS)).set_index("stage", append=True)
        ratios = runs.div(runs.loc["base"], level="stage").add_suffix(", over base")
        rows, columns = table_for("base", args.quick).shape
        common.show(f"Stages; the base table is {rows:,} by {columns}", runs.join(ratios), digits=2)
    if "step" in args.parts:
        runs = run("step", step_time, "shape", ["base", "10x columns"])
        runs["over base"] = runs["ms a step"] / runs.loc["base", "ms a step"]
        common.show("A training step on 100 rows", runs, digits=2)
    if "throughput" in args.parts:
        runs = run("throughput", throughput, "jobs", [1] if args.quick else [1, 2])
        ratios = (runs / runs.loc[1]).add_suffix(", over one job")
        common.show("Runs a minute", runs.join(ratios), digits=2)


if __name__ == "__main__":
    main()
