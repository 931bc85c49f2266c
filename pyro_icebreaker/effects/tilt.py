"""Weights that are evened out between cases and controls, for a rare outcome."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from pyro_icebreaker.effects.regressions.base import Regression
from pyro_icebreaker.effects.regressions.glm import Logistic
from pyro_icebreaker.effects.rows import Rows

# A tilt rests on the formula, so it starts only at the first ratio of variances. From the second,
# plain weights would lose to a case-control study.
_GAINS = (1.15, 1.3)
_BY_CHANCE = 2.0**2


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
        """None of this tilt, or all, by how much more variance plain weights give the `focus`.

        Both variances are those expected of a case-control sample, with the outcome summed over.
        The sample's own residuals would miss the rare controls that it happens to lack.
        """
        model = self.fit(Logistic, rows, weights)
        case = expit(model.predictor(rows))
        sampled = case * self.cases + (1 - case) * self.controls
        mass = model.weights / sampled * case * (1 - case)  # each row's share of the information

        def total(factors: np.ndarray | float) -> np.ndarray:
            return (rows.x.T * (mass * factors)) @ rows.x

        tilted = np.linalg.pinv(total(self.cases * self.controls / sampled), hermitian=True)
        bread = np.linalg.pinv(total(1.0), hermitian=True)
        weighted = bread @ total((1 - case) / self.cases + case / self.controls) @ bread
        gain = np.exp(np.log(np.diag(weighted) / np.diag(tilted))[focus].mean())
        return self._to_the(float(np.interp(gain, _GAINS, [0, 1])))

    def as_far_as_it_fits(self, rows: Rows, weights: np.ndarray, focus: np.ndarray) -> "Tilt":
        """Less of this tilt, if it moves the `focus` by more than chance would (Hausman's test).
        The formula is then wrong, and only plain weights give the cohort's coefficients."""
        if not self.applies:
            return self
        tilted, plain = self.fit(Logistic, rows, weights), Logistic.fit(rows, weights)
        noise = weights**2 @ (self.influence(tilted, rows) - plain.influence(rows)) ** 2
        squared_z = np.mean(((tilted.coefficients - plain.coefficients) ** 2 / noise)[focus])
        return self._to_the(_BY_CHANCE / max(squared_z, _BY_CHANCE))

    def _to_the(self, power: float) -> "Tilt":
        return Tilt(self.cases**power, self.controls**power)
