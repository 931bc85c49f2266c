"""`estimate`: from a table with gaps and a formula to a result that can be published."""

from collections.abc import Hashable, Iterable
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from pyro_icebreaker.config import Config
from pyro_icebreaker.effects.analysis import analyse
from pyro_icebreaker.effects.cohort import Cohort
from pyro_icebreaker.effects.design import checked_method, design_of
from pyro_icebreaker.effects.formulas.formula import Formula
from pyro_icebreaker.effects.results.result import Estimate
from pyro_icebreaker.errors import IcebreakerError
from pyro_icebreaker.files.declarations import table_schema
from pyro_icebreaker.tables.cells import Names, shown
from pyro_icebreaker.tables.schema import SchemaLike
from pyro_icebreaker.tables.validate import check_table


def estimate(
    table: pd.DataFrame,
    formula: str,
    family: str = "linear",
    probabilities: Any = None,
    schema: SchemaLike = None,
    seed: int = 0,
    *,
    terms: Iterable[str] | None = None,
    method: str = "auto",
    config: Config | None = None,
) -> Estimate:
    """Fit a regression to a table with gaps, with intervals that allow for them.

    Args:
        table: Rows by columns, with NaN where nothing was measured. Columns that the formula
            leaves out help to predict the gaps.
        formula: Such as ``"y ~ x * z + C(stage)"``, ``"x ~ 1"`` or ``"Surv(time, event) ~ x"``.
        family: "linear", "logistic", "poisson" or "cox".
        probabilities: Each row's known chance of being measured: a column's name, a Series or an
            array, or a study's record of rounds. Without them, cells are assumed to be missing at
            random.
        schema: Types of some or all columns. A `group` column gives cluster-robust errors.
        seed: The same seed gives the same result.
        terms: The terms of chief interest. By default, those that hold a column with gaps.
        method: "design", "estimated weights", "imputation" or "complete" fixes the estimator, and
            is refused if the table does not allow it. "auto" takes the first that it allows.
        config: Settings of the fit that predicts the gaps.
    """
    parsed = Formula(formula, family)
    terms, method = parsed.named_terms(terms), checked_method(method)
    check_table(table)
    if isinstance(probabilities, str):
        name: Hashable = Names(table.columns, "column").find(probabilities, "probabilities: ")
        table, probabilities = table.drop(columns=name), table[name]
    elif isinstance(probabilities, list | np.ndarray) and np.shape(probabilities) == (len(table),):
        probabilities = pd.Series(probabilities, table.index)
    types, is_sampled = table_schema(table, schema), probabilities is not None
    cohort = Cohort(table, types, parsed, config, checked_seed(seed), is_sampled=is_sampled)
    return Estimate.of(analyse(design_of(cohort, probabilities, method)), terms)


def checked_seed(seed: Any) -> int:
    if not isinstance(seed, Integral) or not 0 <= int(seed) < 2**62:
        raise IcebreakerError(f"The seed must be a whole number from 0, not {shown(seed)}.")
    return int(seed)
