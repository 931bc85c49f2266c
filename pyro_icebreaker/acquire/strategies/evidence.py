"""From a plain table to a Situation, for the replays and plans that have no ledger."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pyro_icebreaker.acquire.goals.goal import Goal
from pyro_icebreaker.acquire.strategies.strategy import Situation
from pyro_icebreaker.config import Config
from pyro_icebreaker.errors import IcebreakerError, notice
from pyro_icebreaker.files.declarations import table_schema
from pyro_icebreaker.tables.prices import Prices
from pyro_icebreaker.tables.rules import Rules
from pyro_icebreaker.tables.schema import Schema, SchemaLike
from pyro_icebreaker.tables.validate import blank_codes

if TYPE_CHECKING:
    from pyro_icebreaker.posterior.posterior import Posterior


def usable_part(
    table: pd.DataFrame, schema: SchemaLike, goal: Goal
) -> tuple[pd.DataFrame, Schema, Goal]:
    """The table without ignored columns or missing codes, its types, and the goal as it fits."""
    types = table_schema(table, schema, target=list(goal.targets) or None)
    if not types.modelled:
        raise IcebreakerError("Every column of the table is ignored, so there is nothing to buy.")
    used = Schema(column for column in types.values() if column.kind != "ignore")
    return blank_codes(table[list(used)], used), used, goal.checked(types)


@dataclass(eq=False)
class Evidence:
    """The values that are known, and a fit that happens at most once and sees nothing else."""

    table: pd.DataFrame
    schema: Schema
    goal: Goal
    config: Config | None
    seed: int
    start: Posterior | None = None  # An earlier fit, whose chains go on.
    posterior: Posterior | None = None  # It may have been fitted ahead, with others.
    used: Posterior | None = None  # The same, once it has been asked for.

    def fit(self) -> Posterior:
        if self.posterior is None:
            fit_all([self])
        assert self.posterior is not None
        self.used = self.posterior
        return self.posterior

    @property
    def warnings(self) -> list[str]:
        """Those of the fit, if there was one."""
        return [] if self.used is None else list(self.used.warnings)

    def situation(
        self,
        prices: Prices,
        rng: np.random.Generator,
        for_sale: np.ndarray | bool = True,
        money: float = 0.0,
        **more: Any,
    ) -> Situation:
        """`prices` and `for_sale[row, column]` are over the modelled columns."""
        table = self.table[self.schema.modelled]
        buyable = table.isna().to_numpy(dtype=bool) & for_sale & prices.for_sale
        if rules := Rules(self.schema):
            buyable &= rules.orderable(rules.read(self.table))
        return Situation(
            table=table,
            buyable=buyable,
            pending=np.zeros_like(buyable),
            schema=self.schema,
            target=self.goal.target,
            prices=prices,
            money=money,
            rng=rng,
            fit=self.fit,
            goal=self.goal,
            config=self.config,
            groups=self.table[self.schema.groups] if self.schema.groups else None,
            **more,
        )


def fit_all(evidence: Iterable[Evidence]) -> None:
    """Fit those that have no fit yet, in as few batches of chains as pays. Those with the very same
    table and seed share one."""
    alike = defaultdict(list)
    for each in evidence:
        if each.posterior is None:
            alike[id(each.table), each.seed].append(each)
    if not alike:
        return
    from pyro_icebreaker.posterior.fit import fit_together, plan_fit  # imports torch

    planned = [
        plan_fit(e.table, list(e.goal.targets) or None, e.schema, e.config, e.seed, start=e.start)
        for e, *_ in alike.values()
    ]
    for sharers, posterior in zip(alike.values(), fit_together(planned), strict=True):
        for each in sharers:
            each.posterior, each.start = posterior, None
        if posterior.warnings:
            notice(" ".join(posterior.warnings))
