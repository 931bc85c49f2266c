"""The estimator for a sample with known weights: weighted, then raked to the whole cohort.

The weights alone make it consistent. Raking then moves them until the sample reproduces the
cohort's total of each row's expected influence. Those expectations come from BELGAM, and depend
on the cheap columns only: good ones remove variance, and wrong ones add no bias.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import stats
from scipy.optimize import minimize

from pyro_icebreaker.effects.cohort import Cohort
from pyro_icebreaker.effects.formulas.coding import Values
from pyro_icebreaker.effects.moments import quantiles
from pyro_icebreaker.effects.regressions import regression_of
from pyro_icebreaker.effects.regressions.base import sums_by
from pyro_icebreaker.effects.regressions.glm import Logistic
from pyro_icebreaker.effects.solution import Solution, solve
from pyro_icebreaker.effects.tilt import Tilt
from pyro_icebreaker.effects.variance import Fitted, Sandwich

_ROWS_PER_TOTAL = 15  # each total that is raked to costs a degree of freedom
_MOST_LEVERAGE = 0.75
_MOST_RAKING = 50.0  # the largest factor
# A 95% interval for a count that was seen to be 0 reaches about z^2.
_UNSEEN_ROWS = stats.norm.ppf(0.975) ** 2
_SWAPS = 8
_FEWEST_BEYOND = 5.0


@dataclass(frozen=True)
class Raking:
    """Weights before and after raking, both [row].

    Attributes:
        totals: [row, total]: the columns that were raked to. The first is constant.
        num_influences: How many of them are expected influences.
        spread: [row, coefficient]: the predictive variance of each row's influence.
    """

    design: np.ndarray
    weights: np.ndarray
    totals: np.ndarray
    num_influences: int
    tilt: Tilt
    spread: np.ndarray


def rake(cohort: Cohort, weights: np.ndarray, chances: np.ndarray, sample: Values) -> Raking:
    """`sample` holds the used rows, with no gap. `weights` and `chances` are [row]."""
    design, focus = weights[cohort.used], cohort.coding.of_terms(cohort.costly_terms)
    tilt = Tilt()
    if regression_of(cohort.formula) is Logistic and not cohort.outcome_is_costly:
        rows = cohort.coding.rows(sample)
        rates = (np.sum(rows.y == y) / design[rows.y == y].sum() for y in (1, 0))
        tilt = Tilt(*rates).as_far_as_it_pays(rows, design, focus)
        tilt = tilt.as_far_as_it_fits(rows, design, focus)
    plausible, inside = cohort.plausible
    drawn = solve(cohort, sample, design, tilt).influence_of(plausible) * inside[..., None]
    expected = drawn.mean(0)[:, np.argsort(~focus, kind="stable")]
    expected = expected if cohort.cheap else 0 * expected  # It would be the draws' noise alone.
    if cohort.is_matched:  # so that a set keeps one weight
        sizes = np.bincount(cohort.strata)[:, None]
        expected = (sums_by(cohort.strata, expected) / sizes)[cohort.strata]
    totals, factors = _calibrate(_within_reach(expected, chances), weights)
    raked = np.zeros(len(weights))
    raked[weights > 0] = weights[weights > 0] * factors
    return Raking(weights, raked, totals, totals.shape[1] - 1, tilt, drawn.var(0))


def raked_fit(cohort: Cohort, raking: Raking, solution: Solution) -> Fitted:
    """The variance of a `solution` under the raked weights."""
    model = solution.model
    sandwich, subsample = two_phase_variance(cohort, raking, solution.influence, model.leverages())
    covariance = sandwich.covariance

    lacking = np.maximum(_of_unseen_rows(cohort, solution) - subsample, 0)
    widened = 1 + lacking / np.maximum(np.diag(covariance), 1e-300)
    within_reach = replace(sandwich, reach=model.reach())
    degrees = np.minimum(within_reach.degrees() * widened**2, sandwich.most)
    covariance, subsample = covariance * np.sqrt(np.outer(widened, widened)), subsample + lacking

    plain, excess = solution.weights @ solution.influence**2, subsample
    if raking.tilt.applies:
        rows = solution.rows_of(solution.values)
        ordinary = np.diag(Logistic(rows, solution.weights, model.coefficients).inverse_information)
        plain, excess = ordinary, np.maximum(plain + subsample - ordinary, 0)
    return Fitted(model.coefficients, covariance, degrees, plain, excess, subsample, within_reach)


def two_phase_variance(
    cohort: Cohort, raking: Raking, of_used: np.ndarray, leverages: np.ndarray | float = 0.0
) -> tuple[Sandwich, np.ndarray]:
    """The covariance, and the subsample's part of its diagonal.

    V = sum(w g d d') + sum(w (w - 1) g^2 e e'), for the influence d `of_used` rows and its
    residual e from the totals. The first sum is the cohort's own, and the second the subsample's.
    A row pulls the fit towards itself, so e is divided by 1 - leverage, as a jackknife would.
    """
    chosen = raking.weights > 0
    used = cohort.used[chosen]  # The others are skipped, and have no influence.
    influence, free = np.zeros((len(used), of_used.shape[1])), np.ones(len(used))
    influence[used], free[used] = of_used, 1 - leverages
    design, raked, sampled = raking.design[chosen], raking.weights[chosen], raking.totals[chosen]
    projection = np.linalg.solve((sampled.T * raked) @ sampled, sampled.T * raked)
    slopes = projection @ influence
    kept = (1 - (sampled * projection.T).sum(1)) * free
    residuals = (influence - sampled @ slopes) / np.maximum(kept, 1 - _MOST_LEVERAGE)[:, None]
    own = influence * np.sqrt(raked)[:, None]
    subsample = residuals * (raked * np.sqrt(np.maximum(1 - 1 / design, 0)))[:, None]
    sandwich = Sandwich(np.stack([own, subsample]), len(design) - influence.shape[1])
    if cohort.clusters is not None:
        # Every row's part in the estimate, measured or not, is summed over its group.
        parts = raking.totals @ slopes
        parts[chosen] += influence - sampled @ slopes + (raked - 1)[:, None] * residuals
        sandwich = Sandwich.of(parts, cohort.clusters[1])
    return sandwich, np.minimum((subsample**2).sum(0), np.diag(sandwich.covariance))


def _of_unseen_rows(cohort: Cohort, solution: Solution) -> np.ndarray:
    """[coefficient]: the least that the subsample's variance is taken to be.

    If the cheap columns foretell every result in the sample, as a good label may, no residual
    shows the rows in which they would not. So this is the variance of a few typical rows that hold
    another row's costly values.
    """
    values, stands_for = solution.values, np.maximum(solution.weights - 1, 0)
    count, rng = len(stands_for), np.random.default_rng(cohort.seed)
    donors = rng.integers(count, size=(_SWAPS, count))
    swapped = {name: values[name][donors] for name in cohort.costly}
    jumps = solution.influence_of({**values, **swapped}) - solution.influence_of(values)
    squares = (jumps * stands_for[:, None]) ** 2
    differs = np.any([swapped[name] != values[name] for name in swapped], axis=0)
    shares = differs * stands_for * np.isfinite(squares).all(-1)
    if not shares.any():
        return np.zeros(squares.shape[-1])
    typical = [quantiles(each, shares[shares > 0], 0.5) for each in squares[shares > 0].T]
    return _UNSEEN_ROWS * np.array(typical)


def _within_reach(expected: np.ndarray, chances: np.ndarray) -> np.ndarray:
    """`expected` [row, coefficient], cut off where the rows beyond can expect only a few results.

    A sample that lacks such rows could reach their total only by distorting the others' weights.
    """
    order = np.argsort(expected, axis=0)
    ends = []
    for rows in (order, order[::-1]):
        last = (chances[rows].cumsum(0) >= _FEWEST_BEYOND).argmax(0)
        ends.append(np.diag(expected[np.diag(rows[last])]))
    return np.clip(expected, *ends)


def _calibrate(candidates: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The totals [row, total] that can be raked to, and the factor of each positive weight.

    The factors are g = exp(h a), with `a` such that sum(w g h) over the sample is sum(h) over
    the cohort. If the sample cannot reach the totals, the last candidates are given up.
    """
    chosen = weights > 0
    design, totals = weights[chosen], np.ones((len(weights), 1))
    for column in candidates.T:
        new_part = column - totals @ (totals.T @ column) / len(column)
        in_sample = np.column_stack([totals, new_part / (new_part.std() or 1.0)])[chosen]
        has_room = totals.shape[1] <= chosen.sum() / _ROWS_PER_TOTAL
        is_new = new_part.std() > 1e-6 * np.abs(column).max()
        if has_room and is_new and np.linalg.cond(in_sample) < 1e3:
            totals = np.column_stack([totals, new_part / new_part.std()])
    while (factors := _raking_factors(totals[chosen], design, totals.sum(0))) is None:
        totals = totals[:, :-1]
    return totals, factors


def _raking_factors(sampled: np.ndarray, design: np.ndarray, goal: np.ndarray) -> np.ndarray | None:
    """Minimises the convex sum(w exp(h a)) - a goal. None if that takes extreme factors."""
    scale = goal[0] / design.sum()
    shares, goal = design / design.sum(), goal / goal[0]

    def moved(slopes: np.ndarray) -> np.ndarray:
        return shares * np.exp(np.minimum(sampled @ slopes, 30))

    found = minimize(
        lambda slopes: moved(slopes).sum() - slopes @ goal,
        np.zeros(len(goal)),
        jac=lambda slopes: moved(slopes) @ sampled - goal,
        hess=lambda slopes: (sampled.T * moved(slopes)) @ sampled,
        method="trust-exact",
        options={"gtol": 1e-8, "maxiter": 30},
    )
    exponents = sampled @ found.x
    reached = np.abs(found.jac).max() < 1e-6 and exponents.max() < np.log(_MOST_RAKING)
    return scale * np.exp(exponents) if reached else None
