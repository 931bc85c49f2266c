"""Column types. Each owns its encoding, its probabilities and its way back to values."""

from pyro_icebreaker.model.likelihoods.base import FAR, Likelihood, Segments
from pyro_icebreaker.model.likelihoods.levels import Ordered, Unordered
from pyro_icebreaker.model.likelihoods.numbers import Amount, Count, Positive, Real
from pyro_icebreaker.tables.schema import Column

__all__ = ["BY_KIND", "FAR", "Likelihood", "Segments", "built_in"]

BY_KIND: dict[str, type[Likelihood]] = {
    "real": Real,
    "date": Real,
    "unknown": Real,
    "positive": Positive,
    "nonnegative": Amount,
    "count": Count,
    "binary": Ordered,
    "ordinal": Ordered,
    "categorical": Unordered,
}


def built_in(column: Column) -> Likelihood:
    """The likelihood of a column's type, before it has seen a value."""
    if column.kind == "categorical" and len(column.levels) <= 2:
        return Ordered()  # Two levels have an order for free.
    return BY_KIND[column.kind]()
