"""`replay`: pretend to buy the cells of a known table, and see which strategy learns fastest."""

import math
import os
from collections.abc import Hashable, Iterable
from numbers import Integral, Real
from typing import Any

import pandas as pd

from pyro_icebreaker.acquire.goals.goal import Goal, goal_of
from pyro_icebreaker.acquire.goals.learn import Learn
from pyro_icebreaker.acquire.strategies.evidence import usable_part
from pyro_icebreaker.acquire.strategies.registry import get_strategy, strategy_name
from pyro_icebreaker.acquire.strategies.strategy import Strategy
from pyro_icebreaker.config import Config
from pyro_icebreaker.errors import IcebreakerError, notice
from pyro_icebreaker.files.price_list import build_prices
from pyro_icebreaker.simulate.driver import run_all
from pyro_icebreaker.simulate.judges import OwnRows, TestRows
from pyro_icebreaker.simulate.protocol import dense
from pyro_icebreaker.simulate.result import ReplayResult
from pyro_icebreaker.simulate.run import Judge, Setup
from pyro_icebreaker.tables.prices import PricesLike
from pyro_icebreaker.tables.schema import SchemaLike
from pyro_icebreaker.tables.validate import check_table

PAPER_STRATEGIES = ("auto", "icebreaker", "scatter", "rows")
OWN_ROWS_STRATEGIES = ("auto", "even", "rows")


def replay(
    table: pd.DataFrame,
    strategies: Iterable[str | Strategy] | None = None,
    spend: float = 50,
    rounds: int = 10,
    target: Hashable | None = None,
    prices: PricesLike = None,
    schema: SchemaLike = None,
    config: Config | None = None,
    seeds: Iterable[int] = range(5),
    start: float = 0.02,
    auic: bool = False,
    *,
    goal: Goal | None = None,
    row_fee: float = 0.0,
    hidden: float = 0.4,
    max_pool_rows: int | None = None,
    max_test_rows: int | None = None,
    score_rounds: Iterable[int] | None = None,
    n_jobs: int = 1,
    scheduler: Any = None,
    folder: str | os.PathLike[str] | None = None,
    together: int | None = None,
    fresh_rounds: Iterable[int] = (),
) -> ReplayResult:
    """Hide a known table, let each strategy buy it back, and score every round by the goal.

    Args:
        table: The known values. A missing cell can be neither bought nor scored.
        strategies: Names, or instances of your own `Strategy`. By default "auto", "even" and
            "rows" for a goal about the table's own rows, else "auto", "icebreaker", "scatter"
            and "rows".
        spend: Money for each round. What is not spent carries over.
        rounds: Rounds of buying. Round 0 is the state before the first.
        target: Short for `goal=Predict(target)`.
        prices: A price list; without one each cell costs 1. A column that costs 0 is known
            for all rows from the start.
        schema: Declared column types. The others are inferred from the whole table.
        config: Settings of the model, the same for all strategies.
        seeds: One split for each seed, shared by all strategies.
        start: Share of the pool's rows that are bought, free of charge, before round 1.
        auic: Also reveal the features of at most 100 test rows one by one, for the
            information curves and the area under them. Needs a target, and is slow.
        goal: What the buying is for; `Learn()` if there is no target either. `Fill` and
            `Effect` are scored on the table itself, the others on test rows.
        row_fee: The fee for starting a row.
        hidden: Share of the test cells that are hidden when there is no target.
        max_pool_rows: Use at most this many rows to buy from.
        max_test_rows: Use at most this many rows to score on.
        score_rounds: Score only these rounds. A strategy that needs no model fits only there.
        n_jobs: Groups of runs at a time on this machine; -1 is one for each core.
        scheduler: The address of a Dask scheduler, or a `distributed.Client`, to run on.
        folder: Keep finished runs here, and do not repeat those that it already holds.
        together: Runs in a group, whose fits share one batch of chains. By default 10, and 1 under
            `Effect` or for a table of 100,000 cells or more. It changes results only as another
            seed for the sampler would.
        fresh_rounds: With `Config.warm_start`, the rounds that start afresh all the same.
    """
    goal = goal_of(goal, target, Learn())
    usual = OWN_ROWS_STRATEGIES if goal.about_own_rows else PAPER_STRATEGIES
    chosen = _strategies(usual if strategies is None else strategies)
    seeds = _whole_numbers(seeds, "seeds", 2**32 - 1)
    if not isinstance(spend, Real) or not 0 < spend < math.inf:
        raise IcebreakerError(f"spend must be a number above 0, not {spend!r}.")
    if not isinstance(rounds, Integral) or rounds < 1:
        raise IcebreakerError(f"rounds must be a whole number from 1 up, not {rounds!r}.")
    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise IcebreakerError(f"n_jobs must be a number of jobs, or -1 for all, not {n_jobs!r}.")
    if together is not None and (not isinstance(together, Integral) or together < 1):
        raise IcebreakerError(f"together must be a whole number from 1 up, not {together!r}.")
    if auic and len(goal.targets) != 1:
        raise IcebreakerError("auic is about predicting one target, so name one.")
    if config is not None and not isinstance(config, Config):
        raise IcebreakerError(f"config must be a Config, not {config!r}.")
    scored = range(rounds + 1) if score_rounds is None else score_rounds

    check_table(table)
    usable, types, goal = usable_part(dense(table), schema, goal)
    judge: Judge = TestRows(start, hidden, max_pool_rows, max_test_rows, bool(auic))
    if goal.about_own_rows:
        judge = OwnRows(start, max_pool_rows)
    setup = Setup(
        table=usable,
        schema=types,
        goal=goal,
        prices=build_prices(build_prices(prices, table.columns, row_fee), types.modelled),
        config=config or Config(),
        spend=float(spend),
        rounds=int(rounds),
        score_rounds=tuple(sorted(_whole_numbers(scored, "score_rounds", rounds))),
        judge=judge,
        fresh_rounds=tuple(sorted(_whole_numbers(fresh_rounds, "fresh_rounds", rounds, least=0))),
    )
    _check_split(setup, seeds)
    frames = run_all(setup, chosen, seeds, int(n_jobs), scheduler, folder, together)
    return ReplayResult(**frames, target=goal.target, goal=goal)


def _strategies(strategies: Iterable[str | Strategy]) -> list[Strategy]:
    if isinstance(strategies, str) or not isinstance(strategies, Iterable):
        strategies = [strategies]
    chosen = [get_strategy(strategy) for strategy in strategies]
    names = [strategy_name(strategy) for strategy in chosen]
    if not names or len(set(names)) < len(names):
        raise IcebreakerError(f"Give at least one strategy, each with its own name, not {names}.")
    return chosen


def _whole_numbers(values: Iterable[int], name: str, highest: int, least: int = 1) -> list[int]:
    numbers = list(values) if isinstance(values, Iterable) else [-1]
    valid = all(isinstance(number, Integral) and 0 <= number <= highest for number in numbers)
    if len(numbers) < least or not valid or len(set(numbers)) < len(numbers):
        raise IcebreakerError(
            f"{name} must be a list of different whole numbers from 0 to {highest}, not {values!r}."
        )
    return [int(number) for number in numbers]


def _check_split(setup: Setup, seeds: list[int]) -> None:
    """Find what would spoil the runs before any is started."""
    for seed in seeds:
        split = setup.judge.split(setup, seed)
        if not split.truth.notna().to_numpy().any():
            raise IcebreakerError(
                f"With seed {seed} the test rows have no hidden cell to score. The table needs "
                "more rows with values, in columns that are not free."
            )
    held, known = (part[setup.schema.modelled].notna() for part in (split.start, split.pool))
    worth = float(setup.prices.bundle_cost(held.to_numpy(), known.to_numpy()).sum())
    if setup.spend * (setup.rounds - 1) >= worth:
        notice(
            f"The whole pool costs about {worth:,.0f}, so {setup.rounds} rounds of "
            f"{setup.spend:,g} buy all of it early, and every strategy ends the same."
        )
