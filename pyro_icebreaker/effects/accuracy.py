"""How well a cheap yes/no test foretells a costly truth."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from pyro_icebreaker.effects.cohort import Cohort
from pyro_icebreaker.effects.formulas.events import event_among
from pyro_icebreaker.effects.formulas.formula import Variable
from pyro_icebreaker.effects.shares import share_interval
from pyro_icebreaker.effects.variance import Sandwich
from pyro_icebreaker.errors import IcebreakerError
from pyro_icebreaker.tables.cells import plain, shown
from pyro_icebreaker.tables.expressions import Expression

# Each measure is its first cell's share of both. A cell is (test, truth).
MEASURES = {
    "sensitivity": ((1, 1), (0, 1)),
    "specificity": ((0, 0), (1, 0)),
    "ppv": ((1, 1), (1, 0)),
    "npv": ((0, 0), (0, 1)),
}


@dataclass(frozen=True)
class Crosstab:
    """A weighted sample's sums, each [test, truth]: of its weights, and of their squares."""

    totals: np.ndarray
    squares: np.ndarray

    def measure(self, name: str, design_effect: float = 1.0) -> tuple[float, float, float]:
        """The estimate and its interval, which is Clopper and Pearson's if all weights are 1.

        A cell counts as so many rows of its usual weight. A nearly empty one may hide rows of its
        test result's usual weight, so it takes that if it is more.
        """
        with np.errstate(divide="ignore", invalid="ignore"):
            by_test = self.squares.sum(1, keepdims=True) / self.totals.sum(1, keepdims=True)
            units = np.fmax(self.squares / self.totals, by_test) * design_effect
        (hits, misses), (per_hit, per_miss) = (
            [array[cell] for cell in MEASURES[name]] for array in (self.totals, units)
        )
        if not hits + misses:
            return np.nan, 0.0, 1.0
        rows = hits / per_hit + misses / per_miss
        low, high = (
            share * per_hit / (share * per_hit + (1 - share) * per_miss)
            for share in share_interval(hits / per_hit / rows, rows)
        )
        return hits / (hits + misses), low, high


def accuracy(cohort: Cohort, weights: np.ndarray, test: str, truth: str) -> pd.DataFrame:
    """`weights` [row] are scaled to give the cohort's count of each test result."""
    (said, positive), (found, present) = yes_or_no(cohort, test), yes_or_no(cohort, truth)
    rows = (weights > 0) & ~np.isnan(said + found)
    if len(set(said[rows])) < 2:
        raise IcebreakerError(f"The measured rows all have the same result of {test}.")
    counts = np.array([cohort.table_weights[said == result].sum() for result in (0, 1)])
    said, found, weights = said[rows].astype(int), found[rows].astype(int), weights[rows]
    if set(Expression(_quoted(cohort, test)).columns) <= set(cohort.cheap):
        weights = weights * (counts / np.bincount(said, weights))[said]
    sums = (np.bincount(2 * said + found, each, 4).reshape(2, 2) for each in (weights, weights**2))
    table, lines = Crosstab(*sums), {}
    for name, cells in MEASURES.items():
        hit, miss = ((said == a) & (found == b) for a, b in cells)
        share, design_effect = table.measure(name)[0], 1.0
        if cohort.clusters and 0 < share < 1:
            influence = (weights * (hit * (1 - share) - miss * share))[:, None]
            grouped, alone = (
                Sandwich.of(influence, cohort.clusters[1][rows]),
                Sandwich.of(influence),
            )
            design_effect = max(grouped.covariance.item() / alone.covariance.item(), 1.0)
        lines[name] = (*table.measure(name, design_effect), int(np.sum(hit | miss)))
    frame = pd.DataFrame.from_dict(lines, "index", columns=["estimate", "low", "high", "measured"])
    return frame.rename_axis(index="measure", columns=f"{positive} for {present}")


def yes_or_no(cohort: Cohort, text: str) -> tuple[np.ndarray, str]:
    """A yes/no column or a condition as 1, 0 or NaN [row], and what a 1 means."""
    expression = Expression(_quoted(cohort, text))
    expression.check_columns(cohort.columns)
    schema = cohort.schema
    levels = {
        n: schema[n].levels
        for n in cohort.columns
        if schema[n].has_levels and not schema[n].is_numeric
    }
    if expression.is_condition:
        return expression.evaluate(cohort.columns, levels), expression.text
    if not expression.is_column:
        raise IcebreakerError(f"{shown(text)} must be a yes/no column, or a condition.")
    (name,) = expression.columns
    numbers = cohort.columns[name]
    found = range(len(levels[name])) if name in levels else np.unique(numbers[~np.isnan(numbers)])
    labels = {number: levels[name][number] if name in levels else plain(number) for number in found}
    is_ordered = name in levels and schema[name].kind == "ordinal"
    yes = event_among([*labels.values()], Variable(name, expression), "logistic", is_ordered)
    is_yes = np.isin(numbers, [number for number, label in labels.items() if label == yes])
    return np.where(np.isnan(numbers), np.nan, is_yes), f"{name} = {1 if yes is None else yes}"


def _quoted(cohort: Cohort, text: str) -> str:
    if not isinstance(text, str):
        raise IcebreakerError(f"Name a yes/no column or a condition, not {shown(text)}.")
    if text in cohort.schema:
        return f"`{text}`"
    return text[1:] if text.startswith("I(") else text
