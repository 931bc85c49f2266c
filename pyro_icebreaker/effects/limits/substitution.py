"""A regression's rows where some results are limits.

Such a row enters with its expected terms, given its interval and its other terms. A link is not
straight, so the row also gets the offset that makes its expected outcome right.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from pyro_icebreaker.effects.checks import check_rank
from pyro_icebreaker.effects.cohort import Cohort
from pyro_icebreaker.effects.formulas.coding import Values
from pyro_icebreaker.effects.limits.choice import fitted_tail
from pyro_icebreaker.effects.limits.counts import CountTail
from pyro_icebreaker.effects.limits.tail import NODES, Tail
from pyro_icebreaker.effects.regressions.base import Regression
from pyro_icebreaker.effects.rows import Rows
from pyro_icebreaker.errors import IcebreakerError

_CHANCES = np.full(NODES, 1 / NODES)


@dataclass(frozen=True)
class Grid:
    """The `rows` at their limits, and for those `at` a limit, all their `nodes` [node, row]."""

    rows: Rows
    at: np.ndarray
    nodes: Rows

    def expected(self, model: Regression | None = None) -> Rows:
        nodes = self.nodes
        means = replace(nodes[0], x=nodes.x.mean(0), y=nodes.y.mean(0), offset=nodes.offset.mean(0))
        if model is not None:
            more = model.pooled_predictor(model.predictor(nodes), _CHANCES) - model.predictor(means)
            means = replace(means, offset=means.offset + more)
        return self.rows.with_rows(self.at, means)


class Substitution:
    """The tails of the limited columns, fitted to `values` [row] with `weights`.

    A column has none if all values beyond its limits give the same row, as in a lowest quartile.
    """

    def __init__(self, cohort: Cohort, values: Values, weights: np.ndarray) -> None:
        self._coding, self._limits, self._weights = cohort.coding, cohort.limits, weights
        self._values, self._units = values, dict[str, tuple[np.ndarray, np.ndarray]]()
        self.tails: dict[str, Tail | CountTail] = {}
        formula, strata = cohort.formula, np.unique(cohort.coding.rows(values).stratum)
        self._strata = strata[:0] if cohort.has_small_strata else strata[1:]
        for name in filter(self._matters, cohort.limits):
            sides = cohort.limits[name].sides(values[name])
            if name in formula.outcome_columns:
                _check_outcome(cohort, name, cohort.coding.rows(values)[sides == 0])
            raw = self._raw_features(name, values)
            self._units[name] = raw.mean(0), np.where(np.ptp(raw, axis=0) > 0, raw.std(0), np.inf)
            self.tails[name] = fitted_tail(
                cohort.schema[name],
                formula,
                values[name],
                sides,
                self._features(name, values),
                weights,
            )

    def grid(self, values: Values, nudges: dict[str, np.ndarray] | None = None) -> Grid:
        """For `values` [row]."""
        rows = self._coding.rows(values)
        sides = {name: self._limits[name].sides(values[name]) for name in self.tails}
        at = np.any([np.zeros(len(rows.y)), *sides.values()], axis=0)
        limited = {name: column[at] for name, column in values.items()}
        spread = {name: np.tile(column, (NODES, 1)) for name, column in limited.items()}
        for number, (name, tail) in enumerate(self.tails.items()):
            own = sides[name][at] != 0
            features = self._features(name, limited)[own]
            nodes = tail.nodes(
                limited[name][own], sides[name][at][own], features, (nudges or {}).get(name)
            )
            # In an order of its own, so that two columns' values do not go together.
            spread[name][:, own] = nodes[np.random.default_rng(number).permutation(NODES)]
        nodes_rows = self._coding.rows(spread)
        wrong = ~nodes_rows.finite & rows.finite[at]  # such as log(x - 1): it stays at its limit
        return Grid(rows, at, nodes_rows.with_rows(wrong, rows[at][np.nonzero(wrong)[1]]))

    def expected(self, values: Values, model: Regression | None) -> Rows:
        """For `values` [row] or [draw, row]."""
        if not self.tails:
            return self._coding.rows(values)
        if all(column.ndim == 1 for column in values.values()):
            return self.grid(values).expected(model)
        tables = zip(*np.broadcast_arrays(*values.values()), strict=True)
        return Rows.stack([self.expected(dict(zip(values, t, strict=True)), model) for t in tables])

    def influence(self, model: Regression, plain: Callable[[Rows], np.ndarray]) -> np.ndarray:
        """[row, coefficient]: the `plain` influence of the fit's rows, with what they move through
        the tails, and with how the offsets follow the coefficients."""
        grid, weights = self.grid(self._values), self._weights
        own = plain(grid.expected(model))
        total = own.copy()

        def change(name: str, step: np.ndarray) -> np.ndarray:
            up, down = (self.grid(self._values, {name: s}).expected(model) for s in (step, -step))
            return (plain(up) - plain(down)) / (2 * step.sum())

        for name, tail in self.tails.items():
            by_mean, *by_others = (change(name, step) for step in tail.nudges)
            by_slopes = (self._features(name, self._values).T * weights) @ by_mean
            total += tail.influence @ np.vstack(
                [by_slopes, *(weights @ each for each in by_others)]
            )
        feedback = []
        for step in np.diag(1e-5 / np.sqrt(np.mean(model.rows.x**2, axis=0))):
            moved = type(model)(model.rows, model.weights, model.coefficients + step)
            feedback.append(weights @ (plain(grid.expected(moved)) - own) / step.sum())
        return total @ np.linalg.inv(np.eye(len(feedback)) - np.array(feedback))

    def _matters(self, name: str) -> bool:
        values = self._values
        probes = self._limits[name].beyond(values[name])
        here, far = self._coding.rows(values), self._coding.rows({**values, name: probes})
        moved = (here.x != far.x).any(-1) | (here.y != far.y) | (here.offset != far.offset)
        return bool((moved & far.finite).any())

    def _raw_features(self, name: str, values: Values) -> np.ndarray:
        """The terms without the column, large strata, and which other covariates are limits."""
        coding, formula = self._coding, self._coding.formula
        rows = coding.rows(values)
        others = coding.of_terms(formula.without([name]).terms)
        covariates = set(self._limits) - {name, *formula.outcome_columns}
        flags = [self._limits[other].sides(values[other]) for other in sorted(covariates)]
        offsets = [coding.evaluate(o, values) for o in formula.offsets if name not in o.columns]
        strata = rows.stratum[:, None] == self._strata
        return np.column_stack([rows.x[:, others], *flags, *offsets, strata])

    def _features(self, name: str, values: Values) -> np.ndarray:
        centre, spread = self._units[name]
        standard = (self._raw_features(name, values) - centre) / spread
        return np.column_stack([np.ones(len(standard)), standard[:, np.isfinite(spread)]])


def _check_outcome(cohort: Cohort, name: str, within: Rows) -> None:
    if cohort.formula.has_baseline:
        raise IcebreakerError(
            f"Some results of {name} are limits that leave open whether there was an event."
        )
    check_rank(within, cohort.formula, f"rows in which {name} is within its limits")
