"""Weights that are evened out between cases and controls, for a rare outcome."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from pyro_icebreaker.effects.regressions.base import Regression
from pyro_icebreaker.effects.regressions.glm import Logistic
from pyro_icebreaker.effects.rows import Rows

_MOST_LOSS = 1.25


@dataclass(frozen=True)
class Tilt:
    """A logistic regression weighted as if cases and controls were sampled at these rates.

    Under a rare outcome and a strong effect, the few controls that resemble cases decide a
    weighted fit, and each stands for many. Multiplying the weights by the rate of the row's class,
    with log(cases / controls) as an offset, gives the likelihood conditional on selection instead.
    It has the same coefficients provided that the formula is right.
    """

    cases: float = 1.0
    controls: float = 1.0

    @property
    def applies(self) -> bool:
        return self.cases != self.controls

    def rows(self, rows: Rows) -> Rows:
        if not self.applies:
            return rows
        return replace(rows, offset=rows.offset + np.log(self.cases / self.controls))

    def factors(self, rows: Rows) -> np.ndarray:
        return np.where(rows.y > 0, self.cases, self.controls)

    def fit(
        self,
        family: type[Regression],
        rows: Rows,
        weights: np.ndarray,
        start: np.ndarray | None = None,
    ) -> Regression:
        return family.fit(self.rows(rows), weights * self.factors(rows), start)

    def influence(self, model: Regression, rows: Rows) -> np.ndarray:
        return model.influence(self.rows(rows)) * self.factors(rows)[..., None]

    def as_far_as_it_pays(self, rows: Rows, weights: np.ndarray, focus: np.ndarray) -> "Tilt":
        """The least power of this tilt that leaves the `focus` coefficients with not much more
        variance than the whole of it would. The less, the less rests on the formula.

        The variances are those expected of a case-control sample, with the outcome summed over.
        The sample's own residuals would miss the rare controls that it happens to lack.
        """
        model = self.fit(Logistic, rows, weights)
        case = expit(model.predictor(rows))
        mass = model.weights / self._mean_factor(case) * case * (1 - case)  # of the information
        per_sample = (1 - case) / self.cases + case / self.controls

        def total(factors: np.ndarray) -> np.ndarray:
            return (rows.x.T * (mass * factors)) @ rows.x

        def log_variance(power: float) -> float:
            tilt = self._to_the(power)
            kept = tilt.cases * tilt.controls / tilt._mean_factor(case)
            bread = np.linalg.pinv(total(kept), hermitian=True)
            return np.log(np.diag(bread @ total(kept**2 * per_sample) @ bread))[focus].mean()

        enough = log_variance(1) + np.log(_MOST_LOSS)
        if not log_variance(0) > enough:
            return Tilt()
        return self._to_the(brentq(lambda power: log_variance(power) - enough, 0, 1))

    def _to_the(self, power: float) -> "Tilt":
        return Tilt(self.cases**power, self.controls**power)

    def _mean_factor(self, case: np.ndarray) -> np.ndarray:
        return case * self.cases + (1 - case) * self.controls
