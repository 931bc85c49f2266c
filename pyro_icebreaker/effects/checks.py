"""What a regression cannot be fitted to, with the cause."""

import itertools
from collections.abc import Collection, Iterable, Mapping

import numpy as np
import pandas as pd

from pyro_icebreaker.effects.formulas.coding import Coding, Values
from pyro_icebreaker.effects.formulas.formula import Formula
from pyro_icebreaker.effects.limits.marks import Limits
from pyro_icebreaker.effects.regressions.base import centred_within
from pyro_icebreaker.effects.rows import Rows
from pyro_icebreaker.errors import IcebreakerError
from pyro_icebreaker.tables.cells import Names, listed, shown
from pyro_icebreaker.tables.schema import Schema

FEWEST_EVENTS = 5


def check_columns(formula: Formula, schema: Schema, labels: Iterable[str] = ("group",)) -> None:
    """Refuse a formula that names a column which is absent, or is not modelled.

    Strata may also be named by a column of one of the types `labels`.
    """
    where = f"The formula {shown(formula.text)}"
    for part in formula.expressions:
        for name in part.columns:
            if name not in schema:
                close = Names(schema, "column").get(name, f"{where}: ")
                hint = f"write `{close}`" if close else f"the columns are {listed(schema, 20)}"
                raise IcebreakerError(
                    f"{where} names {shown(name)}, which is not a column; {hint}."
                )
            is_label = part in formula.strata and part.is_column
            if not (schema[name].is_modelled or (is_label and schema[name].kind in labels)):
                raise IcebreakerError(
                    f"{where} names {shown(name)}, which has the type {schema[name].kind!r} and is "
                    f"not modelled. Declare {'the type group' if is_label else 'another type'} for "
                    "it, or leave it out."
                )


def check_limits(formula: Formula, schema: Schema, limited: Collection[str]) -> None:
    """Refuse the parts of a formula that cannot take a limit as an interval."""
    for part in formula.expressions:
        is_limited = any(name in limited for name in part.columns)
        if is_limited and part in (formula.time, formula.entry, *formula.strata):
            raise IcebreakerError(
                f"{part.text} holds limits such as '>5', which a time or a stratum cannot. Give a "
                "follow-up that ended at 5 as the time 5, with no event."
            )
    for name in formula.columns:
        rule = schema[name].expressions.get("formula")
        if rule and set(schema.inputs(name).values()) & set(limited):
            raise IcebreakerError(
                f"{shown(name)} is derived from results that are limits, so it has no value in "
                f"those rows. Write I({rule.text}) in its place."
            )


def check_cuts(formula: Formula, values: Values, limits: Mapping[str, Limits]) -> None:
    """Refuse a comparison that only results beyond a limit could pass, or fail."""
    for part in formula.expressions:
        if part.is_condition and len(part.columns) == 1 and (name := part.columns[0]) in limits:
            seen, far = (
                part.evaluate(values),
                part.evaluate({name: limits[name].beyond(values[name])}),
            )
            if np.nanmin(seen) == np.nanmax(seen) and (np.abs(far - seen) > 0).any():
                raise IcebreakerError(
                    f"{part.text} cuts {name} beyond its limit, where nothing is seen. Cut it at "
                    "the limit, or within the results."
                )


def check_values(coding: Coding, values: Values, index: pd.Index) -> None:
    """Refuse measured cells on which a part of the formula has no value, such as log(0)."""

    def refuse_any(wrong: np.ndarray, cause: str) -> None:
        if wrong.any():
            raise IcebreakerError(
                f"row {shown(index[wrong.argmax()])}: {cause} ({wrong.sum():,} such rows in all). "
                "Mend the cells or the formula."
            )

    formula = coding.formula
    counted = formula.outcome.expression if formula.family == "poisson" else None
    for part in formula.expressions:
        numbers = coding.evaluate(part, values)
        measured = ~np.isnan([values[name] for name in part.columns]).any(0)
        refuse_any(measured & np.isnan(numbers), f"{part.text} has no finite value")
        if part in (counted, formula.time, formula.entry):
            refuse_any(numbers < 0, f"{part.text} is negative")
    if formula.entry and formula.time:
        entry, time = (coding.evaluate(part, values) for part in (formula.entry, formula.time))
        refuse_any(time <= entry, f"{formula.time.text} is not after {formula.entry.text}")


def fewest_rows(num_coefficients: int, has_gaps: bool = True) -> int:
    """Below this many complete rows, robust errors are themselves too noisy to trust."""
    return max(20, 5 * num_coefficients) if has_gaps else max(10, 3 * num_coefficients)


def check_count(count: int, columns: list[str], num_coefficients: int, has_gaps: bool) -> None:
    if count < (fewest := fewest_rows(num_coefficients, has_gaps)):
        raise IcebreakerError(
            f"Too few rows to estimate from: {count:,} have {listed(columns)}, and this formula "
            f"needs at least {fewest:,}. Measure more rows."
        )


def check_overlap(formula: Formula, values: Values, num_coefficients: int) -> None:
    """Imputation needs no complete row, but cannot relate what was never measured together."""
    outcome = formula.outcome_columns
    together = [[name] for name in formula.columns]
    together += [[*outcome, *formula.term_columns([term])] for term in formula.terms]
    together += map(list, itertools.combinations(formula.columns, 2))
    known = {name: ~np.isnan(column) for name, column in values.items()}
    for names in together:
        count = int(np.all([known[name] for name in names], axis=0).sum())
        check_count(count, names, num_coefficients, has_gaps=True)


def check_rows(rows: Rows, formula: Formula) -> None:
    """Refuse measured rows that cannot carry the regression."""
    counts = {"an event": np.sum(rows.y > 0), "no event": np.sum(rows.y < 1)}
    for what in {"linear": [], "logistic": counts}.get(formula.family, ["an event"]):
        if counts[what] < FEWEST_EVENTS and not formula.is_mean:
            raise IcebreakerError(
                f"Too few rows to estimate from: {counts[what]} of the {len(rows.y):,} measured "
                f"rows have {what}, and at least {FEWEST_EVENTS} are needed. Measure more rows."
            )
    check_rank(rows, formula, "measured rows")


def check_rank(rows: Rows, formula: Formula, among: str) -> None:
    x, lengths = rows.x, np.linalg.norm(rows.x, axis=0)
    if formula.has_baseline:
        x = centred_within(rows.stratum, x, np.ones(len(x)))
    padded = np.vstack([x, np.zeros((x.shape[1], x.shape[1]))])
    new_part = np.abs(np.diag(np.linalg.qr(padded, mode="r")))  # what earlier terms do not give
    if (spare := new_part <= 1e-7 * lengths).any():
        constant = "constant within the strata" if formula.strata else "constant"
        raise IcebreakerError(
            f"The effect of {shown(rows.names[spare.argmax()])} cannot be estimated: among the "
            f"{among} it is {constant}, or follows from the terms before it. Measure more rows, "
            "or leave it out."
        )
