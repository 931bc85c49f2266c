"""How much each row is worth measuring.

A coefficient's variance is least when rows are drawn in proportion to the spread of their
influence on it, given what is known of them, over the root of their price.
"""

from dataclasses import replace

import numpy as np

from pyro_icebreaker.effects.checks import check_rows, check_values, fewest_rows
from pyro_icebreaker.effects.cohort import Cohort
from pyro_icebreaker.effects.formulas.coding import Coding
from pyro_icebreaker.effects.formulas.formula import Formula
from pyro_icebreaker.effects.limits.substitution import Substitution
from pyro_icebreaker.effects.regressions import regression_of
from pyro_icebreaker.effects.regressions.base import Regression
from pyro_icebreaker.effects.regressions.glm import Logistic
from pyro_icebreaker.effects.rows import Rows
from pyro_icebreaker.effects.tilt import Tilt
from pyro_icebreaker.errors import IcebreakerError

PILOT_ROWS = 40
_STACKED_ROWS = 60_000


def pilot_worth(cohort: Cohort, terms: list[str]) -> np.ndarray:
    """[row]: the spread of the influence while nothing is known of the costly columns.

    For a costly covariate that is the size of the outcome's residual from the cheap terms, so a
    yes/no outcome gives about as many cases as controls. For a costly outcome it is how far the
    row's covariates lie from the rest.
    """
    worth, formula = np.ones(len(cohort)), cohort.formula.without(cohort.costly)
    needed = formula.columns
    if cohort.outcome_is_costly:
        needed = [name for name in needed if name not in formula.outcome_columns]
    known = np.isnan([worth, *(cohort.values[name] for name in needed)]).sum(0) == 0
    coding, rows = _cheap_rows(cohort, formula, needed, known)
    if cohort.outcome_is_costly:
        focus = coding.of_terms(terms or cohort.costly_terms)
        if not focus.any():
            return worth
        x = rows.x - rows.x.mean(0) if formula.has_baseline else rows.x
        spread = joint_spread(np.linalg.pinv(x).T[:, focus] ** 2)
    else:
        check_rows(rows, formula)
        spread = np.abs(regression_of(formula).fit(rows).residuals(rows))
    worth[known] = spread / (spread.mean() or 1.0)
    return worth


def _cheap_rows(
    cohort: Cohort, formula: Formula, needed: list[str], known: np.ndarray
) -> tuple[Coding, Rows]:
    blank = np.full(known.sum(), np.nan)
    values = {n: cohort.values[n][known] if n in needed else blank for n in formula.columns}
    coding = Coding(formula, cohort.schema, values)
    check_values(coding, values, cohort.table.index[known])
    return coding, coding.rows(values)


def learned_worth(cohort: Cohort, terms: list[str], num_assays: float) -> np.ndarray | None:
    """[row]: the predictive spread of the influence on `terms`, or None if it is too early."""
    formula = cohort.formula
    cohort = cohort.using(cohort.measured)
    if cohort.measured.sum() < max(PILOT_ROWS, fewest_rows(len(formula.terms))):
        return None
    try:
        check_rows(cohort.coding.rows(cohort.values_at(cohort.complete)), formula)
        focus = cohort.coding.of_terms(terms or cohort.costly_terms)
        values, inside = cohort.plausible
        first = {name: drawn[0] for name, drawn in values.items()}
        plausible = Substitution(cohort, first, np.ones(len(cohort))).expected(values, None)
        tilt = expected_tilt(cohort, plausible, focus, num_assays)
        model = expected_fit(cohort, plausible, tilt)
    except IcebreakerError:  # such as a level that has not turned up yet
        return None
    return joint_spread((tilt.influence(model, plausible)[..., focus] * inside[..., None]).var(0))


def expected_fit(cohort: Cohort, plausible: Rows, tilt: Tilt) -> Regression:
    """The fit to the whole cohort as `plausible` [draw, row] has it."""
    return tilt.fit(regression_of(cohort.formula), *_stacked(plausible))


def expected_tilt(cohort: Cohort, plausible: Rows, focus: np.ndarray, num_assays: float) -> Tilt:
    """The tilt that the estimator would choose for about `num_assays` rows, half of them cases."""
    if regression_of(cohort.formula) is not Logistic or cohort.outcome_is_costly:
        return Tilt()
    tilt = Tilt(*case_control_rates(plausible.y.mean(0), num_assays))
    return tilt.as_far_as_it_pays(*_stacked(plausible), focus)


def _stacked(plausible: Rows) -> tuple[Rows, np.ndarray]:
    """Some of the drawn tables as one, with weights that make them count as one."""
    num_draws, num_rows = plausible.y.shape
    count = int(np.clip(_STACKED_ROWS // num_rows, 1, num_draws))
    tables = plausible[:: num_draws // count][:count]
    apart = np.arange(count)[:, None] * (np.ptp(tables.stratum) + 1)  # each has its own risk sets
    stacked = replace(tables, stratum=tables.stratum + apart).stacked()
    return stacked, np.full(count * num_rows, 1 / count)


def case_control_rates(events: np.ndarray, num_assays: float) -> tuple[float, float]:
    """The shares of cases and of controls in a sample as balanced as `events` [row] allows."""
    cases, controls = events.sum(), len(events) - events.sum()
    sampled = min(cases, max(num_assays / 2, num_assays - controls))
    return float(sampled / cases), float(min(1.0, (num_assays - sampled) / controls))


def joint_spread(variances: np.ndarray) -> np.ndarray:
    """[row] from [row, coefficient], with each coefficient counting alike."""
    return np.sqrt((variances / np.maximum(variances.mean(0), 1e-300)).mean(1))
