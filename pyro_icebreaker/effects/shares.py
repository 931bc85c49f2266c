"""Intervals for a prevalence or a rate, which hold with few events or none."""

import numpy as np
from scipy import stats
from scipy.special import expit, logit

from pyro_icebreaker.effects.cohort import Cohort
from pyro_icebreaker.effects.variance import Fitted


def share_interval(share: float, effective_rows: float) -> tuple[float, float]:
    """Clopper and Pearson's, for as many simple random rows as would give the same variance
    (Korn and Graubard)."""
    yes, no = share * effective_rows, (1 - share) * effective_rows
    low = stats.beta.ppf(0.025, yes, no + 1) if yes > 0 else 0.0
    return float(low), float(stats.beta.ppf(0.975, yes + 1, no) if no > 0 else 1.0)


def effective_rows(weights: np.ndarray, clusters: np.ndarray | None) -> float:
    """Kish's, for when no variance can be seen. A group then counts as one row."""
    weights = weights if clusters is None else np.bincount(clusters, weights)
    return float(weights.sum() ** 2 / (weights @ weights))


def has_no_variation(cohort: Cohort) -> bool:
    """Whether this is a prevalence or a rate with no event, or a prevalence with nothing else."""
    if not cohort.formula.is_mean or cohort.formula.family == "linear":
        return False
    y = cohort.coding.outcome(cohort.values_at(cohort.used & cohort.has_outcome))
    return not y.any() or (cohort.formula.family == "logistic" and bool(y.all()))


def without_events(cohort: Cohort, weights: np.ndarray) -> Fitted:
    """The coefficient is infinite, and its variance is kept as that of one event: 1 / rows."""
    used, known = cohort.used, cohort.complete[cohort.used]
    rows, weights = cohort.coding.rows(cohort.values_at(used))[known], weights[known]
    count = effective_rows(weights, cohort.clusters[1][used][known] if cohort.clusters else None)
    exposure = np.average(np.exp(rows.offset), weights=weights)
    estimate, variance = (
        np.where(rows.y[:1], np.inf, -np.inf),
        np.full((1, 1), 1 / count / exposure),
    )
    return Fitted.classical(estimate, variance, np.inf)


def link_interval(family: str, fitted: Fitted, is_simple: bool) -> tuple[float, float]:
    """The interval of a prevalence's log odds, or of a rate's logarithm.

    Unless the sample `is_simple`, its variance is itself uncertain, and counts as larger by t / z.
    """
    (estimate,), ((variance,),), (degrees,) = fitted.coefficients, fitted.covariance, fitted.degrees
    if not is_simple and not np.isnan(degrees):
        variance *= (stats.t.ppf(0.975, degrees) / stats.norm.ppf(0.975)) ** 2
    if family == "logistic":
        share = expit(estimate)
        low, high = logit(share_interval(share, 1 / variance / (share * (1 - share) or 1.0)))
        return low, high
    if np.isinf(estimate):
        return -np.inf, float(np.log(stats.gamma.ppf(0.975, 1) * variance))
    events = 1 / variance  # the count of a Poisson with the same relative error
    low, high = estimate + np.log(stats.gamma.ppf([0.025, 0.975], [events, events + 1]) / events)
    return low, high
