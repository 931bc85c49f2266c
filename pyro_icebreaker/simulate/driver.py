"""The one driver of all replays: every strategy on every seed, gathered into tables."""

import math
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from pyro_icebreaker.acquire.strategies.registry import strategy_name
from pyro_icebreaker.acquire.strategies.strategy import Strategy
from pyro_icebreaker.progress import progress, quiet
from pyro_icebreaker.simulate.backends import Group, finished_runs
from pyro_icebreaker.simulate.run import PARTS, Job, Run, Setup
from pyro_icebreaker.simulate.store import RunStore

# Runs that share their chains' batch, and the cells of a table whose fits are too large to gain.
TOGETHER, LARGE = 10, 100_000

# The columns that each of a result's tables has even when it has no lines.
_COLUMNS = {
    "curves": ["round", "spent", "cells", "rows", "nll", "rmse"],
    "purchases": ["round", "row", "column", "price", "gain", "reason"],
    "information": ["round", "order", "step", "nll", "rmse"],
    "first_choices": ["round", "column", "count"],
    "warnings": ["round", "message"],
}


def run_all(
    setup: Setup,
    strategies: Sequence[Strategy],
    seeds: Sequence[int],
    n_jobs: int,
    scheduler: Any = None,
    folder: str | os.PathLike[str] | None = None,
    together: int | None = None,
) -> dict[str, pd.DataFrame]:
    """The tables of a result, by name."""
    jobs = [(strategy, seed) for strategy in strategies for seed in seeds]
    gains = setup.table.size < LARGE and setup.judge.needs_fit(setup)
    together = together or (TOGETHER if gains else 1)
    # Company changes a run's random numbers, so the groups must not depend on the back end.
    shares = np.array_split(range(len(jobs)), math.ceil(len(jobs) / together))
    groups = [{position: jobs[position] for position in share.tolist()} for share in shares]
    store = None if folder is None else RunStore(folder, setup, together)
    runs = _compute(setup, groups, n_jobs, scheduler, store)
    return {part: _gather(part, setup, jobs, runs) for part in PARTS}


def _compute(
    setup: Setup,
    groups: list[Group],
    n_jobs: int,
    scheduler: Any,
    store: RunStore | None,
) -> dict[int, Run]:
    """Each job's run by its position: from the store if it is there, else computed and kept."""
    paths = {at: store.path(*job) for group in groups for at, job in group.items() if store}
    runs = {at: run for at, path in paths.items() if store and (run := store.load(path))}
    missing = [{at: job for at, job in group.items() if at not in runs} for group in groups]
    missing = [group for group in missing if group]
    total = sum(map(len, missing)) * (setup.rounds + 1)
    # One bar for the whole replay, and none for each of its fits.
    with progress(total, "Replaying", "round") as bar, quiet():
        for finished in finished_runs(setup, missing, n_jobs, scheduler, bar.update):
            runs |= finished
            for at, run in finished.items():
                if store:
                    store.save(paths[at], run)
    return runs


def _gather(part: str, setup: Setup, jobs: list[Job], runs: dict[int, Run]) -> pd.DataFrame:
    """One of the result's tables, with positions turned back into the user's labels."""
    lines = [
        {"strategy": strategy_name(strategy), "seed": seed} | line
        for position, (strategy, seed) in enumerate(jobs)
        for line in runs[position][part]
    ]
    frame = pd.DataFrame(lines, columns=None if lines else ["strategy", "seed", *_COLUMNS[part]])
    for key, labels in {"row": setup.table.index, "column": setup.table.columns}.items():
        if key in frame:
            frame[key] = labels.take(frame[key].to_numpy(dtype=int))
    return frame
