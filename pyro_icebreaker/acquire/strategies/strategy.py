"""The one interface through which a study and a replay ask a strategy what to buy."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from pyro_icebreaker.acquire.goals.goal import Goal, goal_of
from pyro_icebreaker.acquire.goals.learn import Learn

if TYPE_CHECKING:
    from pyro_icebreaker.config import Config
    from pyro_icebreaker.posterior.posterior import Posterior
    from pyro_icebreaker.tables.prices import Prices
    from pyro_icebreaker.tables.schema import Schema

GIVEN_SHARE = 0.9


@dataclass(frozen=True, eq=False)
class Situation:
    """All that a strategy may know. Nothing here leads to a value that was not bought.

    Attributes:
        table: The values bought so far, modelled columns only. NaN is "not measured".
        buyable: Boolean [row, column]: not measured, not pending and not unavailable.
        pending: Boolean [row, column]: ordered, with no result yet.
        schema: The declared types of the columns.
        target: The column that is bought with a row's first cell: the goal's first target, or None.
        prices: The prices of the columns of `table`, in the same order.
        money: The most that this batch may cost.
        rng: The only source of randomness a strategy should use.
        fit: Returns the posterior given `table`. The first call fits, later ones are free.
        rounds_left: Rounds to come, this one included, if that is known.
        goal: What the user wants to know. Left out, it is `Predict(target)`, or else `Learn()`.
        config: The settings that `fit` uses, for a goal that fits parts of the table.
        capacity: [row]: the sample left, of which a cell takes `prices.uses`. None is no limit.
        wells: [column]: the cells that this round's plates still take, once those are settled.
            It is infinite for a column that needs no plates.
        waves: The record of all rounds that were drawn at random, if any: a line per round and
            row, with `round`, `row`, `probability`, `drawn` and `open`.
        invited: Boolean [row]: the rows that this round is held to, measured or not. None is all.
        groups: The table's group columns, if it has any. `schema` then describes them too.
        num_withdrawn: How many rows have left the study, and so the table.
        bought: Boolean [row, column]: the measured cells that came after the table, if it is known.
    """

    table: pd.DataFrame
    buyable: np.ndarray
    pending: np.ndarray
    schema: Schema
    target: Hashable | None
    prices: Prices
    money: float
    rng: np.random.Generator
    fit: Callable[[], Posterior]
    rounds_left: int | None = None
    goal: Goal = None  # type: ignore[assignment]
    config: Config | None = None
    capacity: np.ndarray | None = None
    wells: np.ndarray | None = None
    waves: pd.DataFrame | None = None
    invited: np.ndarray | None = None
    groups: pd.DataFrame | None = None
    num_withdrawn: int = 0
    bought: np.ndarray | None = None

    def __post_init__(self) -> None:
        if self.goal is None:
            object.__setattr__(self, "goal", goal_of(None, self.target, Learn()))

    @cached_property
    def with_groups(self) -> pd.DataFrame:
        """`table` and then the group columns: what to fit on, and to ask the posterior about."""
        return self.table if self.groups is None else pd.concat([self.table, self.groups], axis=1)

    @cached_property
    def held(self) -> np.ndarray:
        """Boolean [row, column]: measured or pending."""
        return self.table.notna().to_numpy(dtype=bool) | self.pending

    @cached_property
    def given(self) -> np.ndarray:
        """Boolean [column]: free, or measured in so many rows that it came with them."""
        share = self.table.notna().to_numpy(dtype=bool).mean(axis=0)
        return (share >= GIVEN_SHARE) | ((share > 0) & (self.prices.cost == 0))

    @cached_property
    def target_position(self) -> int | None:
        """The position of the target among the columns of `table`."""
        return None if self.target is None else list(self.table.columns).index(self.target)


class Strategy(ABC):
    """A rule for what to buy next. Subclass it, set `name` and write `choose`."""

    name: str = ""

    @abstractmethod
    def choose(self, situation: Situation) -> pd.DataFrame:
        """Return buyable cells, most wanted first: `row`, `column`, optionally `gain`, `reason`.

        The list may cost more than `situation.money`: the caller goes down it, prices each
        cell, adds its row's target if that is missing, and skips what it cannot afford. A list
        that fits is kept whole. If assays come in plates, `choose` may be called a second time,
        with `situation.wells` set.
        """
