"""Which tail a column gets."""

import numpy as np

from pyro_icebreaker.effects.formulas.formula import Formula
from pyro_icebreaker.effects.limits.counts import CountTail
from pyro_icebreaker.effects.limits.tail import Tail
from pyro_icebreaker.errors import IcebreakerError
from pyro_icebreaker.tables.cells import shown
from pyro_icebreaker.tables.schema import Column

_FEWEST_EXACT = 10


def fitted_tail(
    column: Column,
    formula: Formula,
    values: np.ndarray,
    sides: np.ndarray,
    features: np.ndarray,
    weights: np.ndarray,
) -> Tail | CountTail:
    """`features` is [row, feature], with a constant first, and the other arrays are [row].

    Whole numbers may be rounded amounts, so a count is what the user calls or models as one.
    """
    exact = values[sides == 0]
    if len(exact) < _FEWEST_EXACT or np.ptp(exact) == 0:
        raise IcebreakerError(
            f"Only {len(exact)} results of {shown(column.name)} lie within its limits, which is "
            f"too few to say where the others lie; it takes {_FEWEST_EXACT} that differ. Measure "
            f"more rows, or compare it with its limit, as in I({column.name} < ...)."
        )
    is_counted = formula.family == "poisson" and column.name in formula.outcome_columns
    if (is_counted or (column.declared and column.kind == "count")) and not (exact % 1).any():
        return CountTail(values, sides, features, weights)
    return Tail(column, formula, values, sides, features, weights)
