"""The runs of a replay, each one strategy on one seed's split (the paper's Algorithms 1 and 2)."""

from __future__ import annotations

import threading
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from pyro_icebreaker.acquire.goals.goal import Goal
from pyro_icebreaker.acquire.strategies.evidence import Evidence, fit_all
from pyro_icebreaker.acquire.strategies.registry import choose_cells, strategy_name
from pyro_icebreaker.acquire.strategies.strategy import Situation, Strategy
from pyro_icebreaker.config import Config
from pyro_icebreaker.errors import IcebreakerWarning
from pyro_icebreaker.simulate.protocol import Split
from pyro_icebreaker.tables.prices import Prices
from pyro_icebreaker.tables.schema import Schema

if TYPE_CHECKING:
    from pyro_icebreaker.posterior.posterior import Posterior

Job = tuple[Strategy, int]  # With its seed.
# Lines of plain values for each of a result's tables. Rows and columns are given by their
# position in the whole table, so that a run survives JSON whatever its labels are.
Run = dict[str, list[dict[str, Any]]]
PARTS = ("curves", "purchases", "information", "first_choices", "warnings")

_FIT, _CHOICE, _JUDGE = range(3)  # A round's random streams.

# Thread counts and warning filters belong to the process, so its runs take turns.
_ONE_RUN = threading.RLock()


class Judge(ABC):
    """How a replay splits the table and scores a round. Its repr must tell all its settings."""

    def needs_fit(self, setup: Setup) -> bool:
        """Whether scoring is known to ask for the situation's fit."""
        return False

    @abstractmethod
    def split(self, setup: Setup, seed: int) -> Split: ...

    @abstractmethod
    def score(self, setup: Setup, split: Split, situation: Situation, seed: int) -> Run:
        """This round's lines, with exactly one for "curves"."""


@dataclass(frozen=True, eq=False)
class Setup:
    """What all runs of a replay share. `prices` are those of the modelled columns."""

    table: pd.DataFrame
    schema: Schema
    goal: Goal
    prices: Prices
    config: Config
    spend: float
    rounds: int
    score_rounds: tuple[int, ...]
    judge: Judge
    fresh_rounds: tuple[int, ...] = ()

    @property
    def free(self) -> list[Any]:
        """The columns that are known for all rows from the start."""
        paid = {
            name for name, cost in zip(self.prices.columns, self.prices.cost, strict=True) if cost
        }
        return [name for name in self.table.columns if name not in paid]


def run_together(
    setup: Setup, jobs: Sequence[Job], on_round: Callable[[], Any] = lambda: None
) -> list[Run]:
    """Buy for `setup.rounds` rounds, all jobs in step, so that a round's fits share their chains'
    batch. Each fit is scored, and makes the next choice."""
    with _ONE_RUN, _one_thread(), warnings.catch_warnings():
        # A replay makes hundreds of fits; their warnings are gathered in the result instead.
        warnings.simplefilter("ignore", IcebreakerWarning)
        buyers = [_Buyer(setup, strategy, seed) for strategy, seed in jobs]
        starts = {buyer.seed: buyer.known.table for buyer in buyers}
        for buyer in buyers:
            buyer.known.table = starts[buyer.seed]  # Before any choice, a seed has one table.
        fit_to_score = {buyer.name for buyer in buyers if setup.judge.needs_fit(setup)}
        fit_to_choose: set[str] = set()
        for number in range(setup.rounds + 1):
            for buyer in _in_turn(buyers, fit_to_score) if number in setup.score_rounds else ():
                buyer.score(number)
            for buyer in _in_turn(buyers, fit_to_choose) if number < setup.rounds else ():
                buyer.choose(number)
            for buyer in buyers:
                buyer.end_round(number)
                on_round()
        return [buyer.run for buyer in buyers]


def _in_turn(buyers: list[_Buyer], asked_for_fit: set[str]) -> Iterator[_Buyer]:
    """The buyers, for a task that may need their fits. Once a strategy has asked for one, its name
    joins `asked_for_fit`, and all its runs get theirs beforehand, together."""
    for at, buyer in enumerate(buyers):
        if len(waiting := [each.known for each in buyers[at:] if each.name in asked_for_fit]) > 1:
            fit_all(waiting)
        had_fit = buyer.known.posterior is not None
        yield buyer
        if not had_fit and buyer.known.posterior is not None:
            asked_for_fit.add(buyer.name)


class _Buyer:
    """One job in the course of its rounds. `known` is what it had at the start of this one."""

    def __init__(self, setup: Setup, strategy: Strategy, seed: int) -> None:
        self.setup, self.strategy, self.seed = setup, strategy, seed
        self.name, self.split = strategy_name(strategy), setup.judge.split(setup, seed)
        self.bought = np.zeros(self.split.pool.shape, dtype=bool)  # [row, any column]
        self.run: Run = {part: [] for part in PARTS}
        self.spent, self.waves = 0.0, None
        self._begin_round(0, None)

    def score(self, number: int) -> None:
        situation = self._situation(number, _JUDGE)
        scored = self.setup.judge.score(self.setup, self.split, situation, self.seed)
        self.run["curves"][-1] |= scored.pop("curves")[0]
        for part, lines in scored.items():
            self.run[part] += [{"round": number} | each for each in lines]

    def choose(self, number: int) -> None:
        orders = choose_cells(self.strategy, self._situation(number, _CHOICE))
        if (wave := orders.attrs.pop("wave", None)) is not None:
            self.waves = pd.concat([self.waves, wave.assign(round=number + 1)], ignore_index=True)
        pool, whole = self.split.pool, self.setup.table
        columns = pool.columns.get_indexer(orders["column"])
        self.bought[pool.index.get_indexer(orders["row"]), columns] = True
        self.spent += float(orders["price"].sum())
        orders = orders.assign(row=whole.index.get_indexer(orders["row"]), column=columns)
        self.run["purchases"] += [
            {"round": number + 1} | each for each in orders.to_dict("records")
        ]

    def end_round(self, number: int) -> None:
        self.run["warnings"] += [{"round": number, "message": text} for text in self.known.warnings]
        if number < self.setup.rounds:
            self._begin_round(number + 1, self.known.used)

    def _begin_round(self, number: int, last_fit: Posterior | None) -> None:
        setup, fit_seed = self.setup, int(self._stream(number, _FIT).generate_state(1)[0])
        table = self.split.pool.where(self.split.start.notna().to_numpy(dtype=bool) | self.bought)
        is_warm = setup.config.warm_start is not None and number not in setup.fresh_rounds
        start = last_fit if is_warm else None
        self.known = Evidence(table, setup.schema, setup.goal, setup.config, fit_seed, start)
        cells, rows = int(self.bought.sum()), int(self.bought.any(axis=1).sum())
        self.run["curves"].append(
            {"round": number, "spent": self.spent, "cells": cells, "rows": rows}
        )

    def _situation(self, number: int, purpose: int) -> Situation:
        setup = self.setup
        return self.known.situation(
            setup.prices,
            np.random.default_rng(self._stream(number, purpose)),
            self.split.pool[setup.schema.modelled].notna().to_numpy(dtype=bool),
            money=(number + 1) * setup.spend - self.spent,  # what was not spent carries over
            rounds_left=setup.rounds - number,
            waves=self.waves,
        )

    def _stream(self, number: int, purpose: int) -> np.random.SeedSequence:
        """It depends on the seed and the round alone, so strategies share it."""
        return np.random.SeedSequence([self.seed, number], spawn_key=[purpose])


@contextmanager
def _one_thread() -> Iterator[None]:
    """Sums depend on how threads share them out, and results must not depend on the back end."""
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threadpool_limits(limits=1, user_api="blas"):
            yield
    finally:
        torch.set_num_threads(before)
