"""What a report shows of an estimate beside its coefficients, as flat tables by their titles."""

from contextlib import suppress

import pandas as pd

from pyro_icebreaker.effects.formulas.bases import Levels, Quantiles, Spline
from pyro_icebreaker.effects.results.description import flat
from pyro_icebreaker.effects.results.result import Estimate
from pyro_icebreaker.errors import IcebreakerError

_MOST_COLUMNS = 30
_LEAST_YOUDEN = 0.3  # sensitivity + specificity - 1


def with_event(result: Estimate, table: pd.DataFrame) -> pd.DataFrame:
    """A file has no place for the event but a column."""
    table = table.reset_index().rename_axis(columns=None)
    return table if result.event is None else table.assign(event=result.event)


def tables(result: Estimate) -> dict[str, pd.DataFrame]:
    cohort, found = result.analysis.cohort, {}
    if result.analysis.solutions:
        for name, basis in cohort.coding.bases.items():
            if isinstance(basis, Quantiles):
                found[f"Groups of {name}"] = result.levels(name).rename_axis("group").reset_index()
        if len(tests := _tests(result)):
            found["Tests"] = tests
    found |= _accuracies(result)
    if result.family == "cox":
        found["Are the hazards proportional?"] = result.proportional_hazards().reset_index()
    return found | {"Table 1": _table_one(result), "Flow of participants": result.flow()}


def curves(result: Estimate) -> dict[str, pd.DataFrame]:
    found = {}
    for name, basis in result.analysis.cohort.coding.bases.items():
        if isinstance(basis, Spline):
            columns = result.analysis.cohort.formula.variables[name].expression.columns
            along = columns[0] if len(columns) == 1 else name
            with suppress(IcebreakerError):  # the column is in the formula as levels, too
                found[f"Dose and response: {along}"] = result.dose_response(along)
    return found


def _accuracies(result: Estimate) -> dict[str, pd.DataFrame]:
    """Of the helpers that are a fair test of a costly yes/no column."""
    cohort, found = result.analysis.cohort, {}
    for name in cohort.helpers[:_MOST_COLUMNS] if len(cohort.costly) == 1 else ():
        with suppress(IcebreakerError):  # one of the two is not yes/no
            table = result.accuracy(str(name))
            if table["estimate"][["sensitivity", "specificity"]].sum() > 1 + _LEAST_YOUDEN:
                found[f"Accuracy of {table.columns.name}"] = table.reset_index()
    return found


def _tests(result: Estimate) -> pd.DataFrame:
    """For the terms of several coefficients."""
    coding, lines = result.analysis.cohort.coding, []
    for term in coding.formula.terms:
        if coding.of_terms([term]).sum() > 1:
            is_ordered = isinstance(coding.bases.get(term), Levels | Spline)
            for kind in ("joint", "trend", "nonlinear") if is_ordered else ("joint",):
                with suppress(IcebreakerError):  # levels with no order have no trend
                    lines.append({"term": term, "test": kind, **result.test(term, kind)})
    return pd.DataFrame(lines)


def _table_one(result: Estimate) -> pd.DataFrame:
    cohort = result.analysis.cohort
    outcome = cohort.formula.outcome.expression
    by = outcome.columns[0] if result.event and outcome.is_column else None
    names = [name for name in (*cohort.values, *cohort.helpers) if name not in cohort.labels]
    return flat(result.describe(by, names[:_MOST_COLUMNS]))
