"""A design carried out: gaps are imputed, weights are raked, and the regression is fitted."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from pyro_icebreaker.effects import shares
from pyro_icebreaker.effects.checks import (
    check_count,
    check_cuts,
    check_overlap,
    check_rows,
    check_values,
)
from pyro_icebreaker.effects.cohort import Cohort
from pyro_icebreaker.effects.design import Design
from pyro_icebreaker.effects.formulas.coding import Values
from pyro_icebreaker.effects.imputation import POOLS, SWEEPS, Imputer
from pyro_icebreaker.effects.regressions.conditional import Conditional
from pyro_icebreaker.effects.solution import Solution, solve
from pyro_icebreaker.effects.two_phase import Raking, rake, raked_fit
from pyro_icebreaker.effects.variance import Fitted, Sandwich, rubin

_KEPT_EVERY = SWEEPS // 2


@dataclass(frozen=True)
class Analysis:
    """What ran, and its result.

    Attributes:
        solutions: The fit to the used rows, or to some of their completed tables. There is none
            for a prevalence or a rate with no event.
        num_tables: How many completed tables were pooled; 1 if nothing was imputed.
        effective_draws: From how many draws a row's imputed values were effectively chosen.
        is_robust: Whether the errors are a sandwich's, and not the likelihood's.
        warnings: Those of BELGAM's fits, or None if there was none.
    """

    design: Design
    fitted: Fitted
    solutions: list[Solution]
    raking: Raking | None = None
    num_tables: int = 1
    effective_draws: float = np.inf
    is_robust: bool = True
    warnings: list[str] | None = None

    @property
    def cohort(self) -> Cohort:
        return self.design.cohort

    @property
    def weights(self) -> np.ndarray | None:
        """[row]: those of the fit, if it has any."""
        return self.raking.weights if self.raking else self.cohort.weights


def analyse(design: Design) -> Analysis:
    cohort, used = design.cohort, design.cohort.used
    _check(design)
    weights = np.ones(used.sum()) if cohort.weights is None else cohort.weights[used]
    if shares.has_no_variation(cohort):
        return Analysis(design, shares.without_events(cohort, weights), [])

    imputer, every = None, 1
    tables: Iterator[Values] = iter([cohort.values_at(used)])
    if not cohort.complete[used].all():
        # BELGAM describes the table's rows, so in a sample alone the likelihood must, too.
        imputer = Imputer(cohort, weights**0 if design.is_sample_alone else weights)
        every = _KEPT_EVERY if cohort.weights is not None or cohort.limits else 1
        tables = imputer.tables(every)
    first = next(tables)
    raking = None
    if design.chances is not None and cohort.weights is not None:
        raking = rake(cohort, cohort.weights, design.chances, first)
        weights = raking.weights[used]

    solution = solve(cohort, first, weights, raking.tilt if raking else None)
    is_robust = _needs_a_sandwich(design, solution, imputer is not None)
    variance = _variance(design, raking, is_robust)
    fits, kept = list[Fitted](), []
    for number, values in enumerate(chain([first], tables)):
        if number:
            solution = solve(cohort, values, weights, solution.tilt, solution.model.coefficients)
        fits.append(replace(variance(solution), sandwich=None) if fits else variance(solution))
        if number * every % _KEPT_EVERY == 0:
            kept.append(solution)
    return Analysis(
        replace(design, cohort=cohort.without_model()),
        rubin(fits, POOLS),
        kept,
        raking,
        num_tables=len(fits),
        effective_draws=imputer.effective if imputer else np.inf,
        is_robust=is_robust,
        warnings=cohort.warnings,
    )


def _check(design: Design) -> None:
    cohort, used, formula = design.cohort, design.cohort.used, design.cohort.formula
    is_whole = bool(cohort.complete.all())

    def check_size(size: int) -> None:
        if cohort.complete[used].all():
            check_count(int(used.sum()), cohort.costly or formula.columns, size, not is_whole)
        else:
            check_overlap(formula, cohort.values_at(used), size)

    check_size(len(formula.terms))  # before the coding, whose complaints would hide the cause
    check_cuts(formula, cohort.values, cohort.limits)
    check_values(cohort.coding, cohort.values, cohort.table.index)
    check_size(len(cohort.coding.names))
    if cohort.complete[used].all():
        check_rows(cohort.coding.rows(cohort.values_at(used)), formula)


def _variance(
    design: Design, raking: Raking | None, is_robust: bool
) -> Callable[[Solution], Fitted]:
    cohort = design.cohort
    if raking is not None:
        return lambda solution: raked_fit(cohort, raking, solution)
    clusters = cohort.clusters[1][cohort.used] if cohort.clusters else None
    return (lambda solution: _robust(solution, clusters)) if is_robust else _classical


def _robust(solution: Solution, clusters: np.ndarray | None) -> Fitted:
    influence, model = solution.influence * solution.weights[:, None], solution.model
    return Fitted.robust(model.coefficients, Sandwich.of(influence, clusters, model.reach()))


def _classical(solution: Solution) -> Fitted:
    model = solution.model
    count, size = model.rows.x.shape
    covariance = model.inverse_information
    if model.ratio is None:
        covariance = covariance * model.noise**2 * count / (count - size)
    return Fitted.classical(model.coefficients, covariance, count - size)


def _needs_a_sandwich(design: Design, solution: Solution, is_imputed: bool) -> bool:
    """Imputations and conditioning already rest on the likelihood, so its far less noisy variance
    is used, unless some robust variance exceeds it by over two standard errors."""
    cohort, model = design.cohort, solution.model
    if cohort.has_groups or solution.limits.tails or (solution.weights != 1).any():
        return True
    if isinstance(model, Conditional):
        return False
    if not is_imputed or cohort.clusters:
        return True
    ratios = _robust(solution, None).plain_variance / _classical(solution).plain_variance
    shares = model.reach() ** 2 / (model.reach() ** 2).sum(0)  # of each variance, by row
    return bool((ratios > 1 + 2 * np.sqrt(2 * (shares**2).sum(0))).any())
