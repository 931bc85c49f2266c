"""The regression families: weighted fits, and each row's influence on them.

The fits are a short Newton iteration of our own. The estimators need sampling weights, which
statsmodels' Cox and conditional models do not take, and the scores of rows that were not in the
fit.
"""

from pyro_icebreaker.effects.formulas.formula import Formula
from pyro_icebreaker.effects.regressions.base import Regression
from pyro_icebreaker.effects.regressions.conditional import Conditional
from pyro_icebreaker.effects.regressions.cox import Cox
from pyro_icebreaker.effects.regressions.glm import Linear, Logistic, Poisson

_BY_FAMILY: dict[str, type[Regression]] = {
    "linear": Linear,
    "logistic": Logistic,
    "poisson": Poisson,
    "cox": Cox,
}


def regression_of(formula: Formula) -> type[Regression]:
    is_conditional = formula.family == "logistic" and formula.strata
    return Conditional if is_conditional else _BY_FAMILY[formula.family]
