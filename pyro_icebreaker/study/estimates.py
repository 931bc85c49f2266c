"""A regression on a study's table, with the probabilities that its ledger recorded."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from pyro_icebreaker.acquire.goals.effect import Effect
from pyro_icebreaker.effects.analysis import analyse
from pyro_icebreaker.effects.cohort import Cohort
from pyro_icebreaker.effects.design import Design, design_of
from pyro_icebreaker.effects.estimate import checked_seed
from pyro_icebreaker.effects.formulas.formula import Formula
from pyro_icebreaker.effects.results.description import Description
from pyro_icebreaker.effects.results.result import Estimate
from pyro_icebreaker.errors import IcebreakerError, notice
from pyro_icebreaker.files.declarations import table_schema
from pyro_icebreaker.study.fits import config_of
from pyro_icebreaker.study.situations import waves_of
from pyro_icebreaker.study.snapshot import Snapshot
from pyro_icebreaker.tables.wording import counted


def estimate(
    snapshot: Snapshot,
    formula: str | None = None,
    family: str | None = None,
    terms: Iterable[str] | None = None,
    method: str | None = None,
    seed: int = 0,
) -> Estimate:
    goal = snapshot.goal
    if isinstance(goal, Effect):
        method = method or goal.method
        if formula in (None, goal.formula):
            formula, family, terms = goal.formula, family or goal.family, terms or goal.terms
    if formula is None:
        raise IcebreakerError(
            f"This study's goal is to {goal.describe()}, so an estimate needs a formula, such as "
            '"y ~ x + age".'
        )
    asked = Effect(formula, family or "linear", terms, method=method or "auto")
    design = _design(snapshot, asked, checked_seed(seed))
    result = Estimate.of(analyse(design), list(asked.terms))
    columns = snapshot.find_columns(design.cohort.formula.columns)
    if rows := int(snapshot.cells("not_applicable")[:, columns].any(axis=1).sum()):
        notice(
            f"In {counted(rows, 'row')}, a column of the formula is not applicable. The estimate "
            "takes such cells for unmeasured; to leave such rows out, declare asked_if."
        )
    return result


def described(
    snapshot: Snapshot, by: Any, columns: Iterable[Any] | None, numbers: bool
) -> pd.DataFrame:
    description, goal = None, snapshot.goal
    if isinstance(goal, Effect):
        with suppress(IcebreakerError):  # there is no sample yet
            description = Description.of_design(
                _design(snapshot, Effect(goal.formula, goal.family))
            )
    description = description or Description.of_table(snapshot.table(), snapshot.schema)
    return description.table(by, columns, numbers)


def weighted_table(snapshot: Snapshot, seed: int) -> pd.DataFrame:
    """The measured table, then the design of the goal's estimate."""
    if not isinstance(snapshot.goal, Effect):
        raise IcebreakerError(
            f"Weights belong to an effect, and this study's goal is to {snapshot.goal.describe()}."
        )
    table, weights = snapshot.table(), estimate(snapshot, seed=seed).export()
    while taken := [name for name in table.columns if name in weights.columns]:
        weights = weights.rename(columns={name: f"{name}_" for name in taken})
        notice(f"The table has a column {taken[0]!r}, so the design's is named '{taken[0]}_'.")
    return table.loc[weights.index].join(weights)


def _design(snapshot: Snapshot, effect: Effect, seed: int = 0) -> Design:
    table, waves = snapshot.table(), waves_of(snapshot)
    schema = table_schema(table, snapshot.schema)
    cohort = Cohort(
        table,
        schema,
        Formula(effect.formula, effect.family),
        config_of(snapshot),
        seed,
        not_for_sale=snapshot.prices.not_for_sale,
        is_sampled=waves is not None,
        bought=snapshot.told[snapshot.active][:, snapshot.find_columns(schema.modelled)],
    )
    return design_of(cohort, waves, effect.method).after_withdrawals(np.sum(~snapshot.active))
