"""Whether a Cox model's hazard ratios stay the same over time."""

import numpy as np
import pandas as pd

from pyro_icebreaker.effects.analysis import Analysis
from pyro_icebreaker.effects.formulas.formula import INTERCEPT
from pyro_icebreaker.effects.imputation import POOLS
from pyro_icebreaker.effects.regressions.cox import Cox
from pyro_icebreaker.effects.results.contrasts import wald_test
from pyro_icebreaker.effects.solution import Solution
from pyro_icebreaker.effects.two_phase import two_phase_variance
from pyro_icebreaker.effects.variance import Fitted, Sandwich, rubin
from pyro_icebreaker.errors import IcebreakerError

ALL_TERMS = "all terms"


def proportional_hazards(analysis: Analysis) -> pd.DataFrame:
    """The score tests of R's ``cox.zph``. Under weights or groups, the variance is robust."""
    cohort = analysis.cohort
    if cohort.formula.family != "cox":
        raise IcebreakerError("Only a Cox model assumes proportional hazards.")
    scores = rubin([_scores(analysis, solution) for solution in analysis.solutions], POOLS)
    terms = [term for term in cohort.formula.terms if term != INTERCEPT]
    tested = {term: [term] for term in terms} | {ALL_TERMS: terms}
    each = np.eye(len(scores.coefficients))
    tests = {name: wald_test(scores, each[cohort.coding.of_terms(t)]) for name, t in tested.items()}
    return pd.DataFrame(tests).T.astype({"df": int}).rename_axis("term")


def _scores(analysis: Analysis, solution: Solution) -> Fitted:
    """The scores' sums, with their covariance."""
    cohort, weights = analysis.cohort, solution.weights
    assert isinstance(solution.model, Cox)
    scores, covariance = solution.model.trends_in_time()
    if analysis.raking is not None:
        return Fitted.robust(
            weights @ scores, two_phase_variance(cohort, analysis.raking, scores)[0]
        )
    if cohort.has_groups or (weights != 1).any():
        clusters = cohort.clusters[1][cohort.used] if cohort.clusters else None
        return Fitted.robust(weights @ scores, Sandwich.of(scores * weights[:, None], clusters))
    degrees = np.inf if analysis.num_tables == 1 else len(weights) - len(covariance)
    return Fitted.classical(weights @ scores, covariance, degrees)
