"""A column's limits among its numbers.

A result such as "<0.5" is held as a number just beyond its limit. So it sorts and compares
rightly, and goes wherever the column's other values go.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from pyro_icebreaker.tables.groups import group_values
from pyro_icebreaker.tables.rules import Known
from pyro_icebreaker.tables.schema import Schema

_JUST = 1e-10  # of a limit's size: more than rounding loses, less than any lab reports


@dataclass(frozen=True)
class Limits:
    """The numbers that stand for a column's limits, and the range of its exact values."""

    below: np.ndarray
    above: np.ndarray
    lowest: float
    highest: float

    @classmethod
    def marking(cls, values: np.ndarray, censor: np.ndarray) -> tuple[Limits, np.ndarray]:
        """The limits of a column as `parse_column` gives it, and its values with them marked."""
        marked = values + censor * _JUST * np.where(values == 0, 1.0, np.abs(values))
        exact = values[(censor == 0) & ~np.isnan(values)]
        ends = exact.min(initial=np.inf), exact.max(initial=-np.inf)
        return cls(np.unique(marked[censor < 0]), np.unique(marked[censor > 0]), *ends), marked

    def sides(self, values: np.ndarray) -> np.ndarray:
        """-1 under a limit, +1 over one, and else 0."""
        return np.isin(values, self.above).astype(int) - np.isin(values, self.below)

    def as_reported(self, drawn: np.ndarray) -> np.ndarray:
        """What the lab would say of these values, by the limits that no exact value passes."""
        low = self.below[self.below < self.lowest].max(initial=-np.inf)
        high = self.above[self.above > self.highest].min(initial=np.inf)
        return np.clip(drawn, low, high)

    def beyond(self, values: np.ndarray) -> np.ndarray:
        """[probe, row]: the values, with each limit far out. The first probe stops short of 0,
        where a logarithm ends."""
        far = np.full(len(values), 1e3 * (np.nanmax(values) - np.nanmin(values)) + 1e3)
        return values + self.sides(values) * np.array([0.999 * np.abs(values), far])

    def ordered(self, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """`weights` [row] under which the values sort rightly, as in Kaplan and Meier's estimate.

        Where "<2" stands beside results of 1 and "<0.5", its weight passes on to those.
        """
        weights = weights.astype(float)
        for side, marks in ((-1, self.below[::-1]), (1, self.above)):
            for mark in marks:
                at, further = values == mark, side * (values - mark) > 0
                if weights[further].any():
                    weights[further] *= 1 + weights[at].sum() / weights[further].sum()
                    weights[at] = 0
        return weights

    def text(self, value: float) -> str:
        """Such as "<0.5" for a marked value, and "1.23" for another."""
        side = int(self.sides(np.asarray(value)))
        return f"{'<' if side < 0 else '>'}{round(value, 9):.6g}" if side else f"{value:.3g}"


def marked_columns(known: Known, schema: Schema) -> tuple[dict[Any, np.ndarray], dict[Any, Limits]]:
    """Each modelled column's values [row], and the limits of those that have any."""
    columns, limits = dict(zip(schema.modelled, known.values.T, strict=True)), {}
    for name, censor in zip(schema.modelled, known.censor.T, strict=True):
        if censor.any():
            limits[name], marked = Limits.marking(columns[name], censor)
            if (codes := known.groups.get(schema[name].per)) is not None:  # its group's, too
                marked = np.where(np.isnan(marked), group_values(marked, codes), marked)
            columns[name] = marked
    return columns, limits
