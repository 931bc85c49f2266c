"""Cox regression, with Efron's ties, strata and delayed entry."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.optimize import brentq

from pyro_icebreaker.effects.regressions.base import (
    Regression,
    bounded_exp,
    centred_within,
    sums_by,
)
from pyro_icebreaker.effects.rows import Rows


class Cox(Regression):
    """The partial likelihood. A slot is a stratum and a time at which it has an event.

    Of d tied events, the k-th from 0 meets the risk set less k / d of all d, and has their mean
    weight, as in R's survival.
    """

    title, ratio = "Cox regression", "hazard ratio"

    def __init__(self, rows: Rows, weights: np.ndarray, coefficients: np.ndarray) -> None:
        super().__init__(rows, weights, coefficients)
        self._centre = weights @ rows.x / weights.sum()  # keeps exp() in range
        died = rows.y > 0
        self._slots, self._slot_of, self._ties = np.unique(
            _keys(rows.stratum[died], rows.time[died]), return_inverse=True, return_counts=True
        )
        # Sums are [..., 1 + coefficient]: of the risk, and of the risk times x.
        risk = weights * bounded_exp(self.predictor(rows))
        risks = risk[:, None] * self._one_and_x(rows)
        first, last = self._slots_at_risk(rows)
        count = len(self._slots) + 1
        leaving = sums_by(last, risks, count) - sums_by(first, risks, count)
        at_risk, tied = leaving[:0:-1].cumsum(0)[::-1], sums_by(self._slot_of, risks[died])

        # From here on by event, in the order of the slots.
        self._slot = slot = np.sort(self._slot_of)
        gone = ((np.arange(len(slot)) - np.searchsorted(slot, slot)) / self._ties[slot])[:, None]
        met = at_risk[slot] - gone * tied[slot]
        self._met = np.maximum(met[:, 0], 1e-300)
        self._means = met / self._met[:, None]
        self._mean_weights = (np.bincount(self._slot_of, weights[died]) / self._ties)[slot]
        jumps = (self._mean_weights / self._met)[:, None] * self._means
        # By slot: dH (1, mean x), and the part of it that one of its own events is spared.
        self._jumps, self._spared = sums_by(slot, jumps), sums_by(slot, gone * jumps)

    def predictor(self, rows: Rows) -> np.ndarray:
        return super().predictor(rows) - self._centre @ self.coefficients

    def curvatures(self, rows: Rows, factors: np.ndarray | float = 1.0) -> np.ndarray:
        """`factors` [slot], here and below, weight each slot's part."""
        return bounded_exp(self.predictor(rows)) * self._exposure(rows, factors, 1)[..., 0]

    def residuals(self, rows: Rows) -> np.ndarray:
        return rows.y - self.curvatures(rows)

    def log_likelihood(self, rows: Rows) -> np.ndarray:
        return rows.y * self.predictor(rows) - self.curvatures(rows)

    def log_likelihood_in_place(
        self, rows: Rows, at: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """With the baseline hazard drawn too. Its mean would follow a small stratum's own rows."""
        factors = rng.gamma(self._ties) / self._ties
        return rows.y * self.predictor(rows) - self.curvatures(rows, factors)

    def scores(self, rows: Rows, factors: np.ndarray | float = 1.0) -> np.ndarray:
        """U = event (x - mean_x(t)) - exp(x b) * sum of (x - mean_x(s)) dH(s) while at risk."""
        x, exposure = rows.x - self._centre, self._exposure(rows, factors)
        expected = x * exposure[..., :1] - exposure[..., 1:]
        slot = self._nearest_slot(rows)
        mean_x = sums_by(self._slot, self._means[:, 1:]) / self._ties[:, None]
        events = rows.y * np.broadcast_to(factors, len(self._slots))[slot]
        risk = bounded_exp(self.predictor(rows))
        return events[..., None] * (x - mean_x[slot]) - risk[..., None] * expected

    def pooled_predictor(self, predictors: np.ndarray, chances: np.ndarray) -> np.ndarray:
        """The risk r at which events = r * hazard passed, in expectation over the usual follow-up.

        That is the risks' harmonic mean, weighted by their chances of an event: high risks leave
        early, and so count for less.
        """
        risks = bounded_exp(predictors)
        events = -np.expm1(-risks * self._usual_hazard)
        return np.log(np.tensordot(chances, events, 1) / np.tensordot(chances, events / risks, 1))

    @cached_property
    def objective(self) -> float:
        own = (self.weights * self.rows.y) @ self.predictor(self.rows)
        return float(own - self._mean_weights @ np.log(self._met))

    @cached_property
    def information(self) -> np.ndarray:
        return self._information(np.ones(len(self._slots)))

    def trends_in_time(self) -> tuple[np.ndarray, np.ndarray]:
        """The score test's parts for letting each coefficient grow with g(t) = 1 - survival.

        They are each row's score [row, coefficient] and the information, both net of what the
        coefficients themselves take up (Grambsch and Therneau).
        """
        g = 1 - self._survival_before_slots()
        g -= np.average(g[self._slot], weights=self._mean_weights)
        taken_up = self.inverse_information @ self._information(g)
        scores = self.scores(self.rows, g) - self.scores(self.rows) @ taken_up
        return scores, self._information(g**2) - self._information(g) @ taken_up

    def _information(self, factors: np.ndarray) -> np.ndarray:
        x, means = self.rows.x - self._centre, self._means[:, 1:]
        squares = (x.T * (self.weights * self.curvatures(self.rows, factors))) @ x
        return squares - (means.T * (self._mean_weights * factors[self._slot])) @ means

    def _survival_before_slots(self) -> np.ndarray:
        """[slot]: Kaplan and Meier's, over all strata."""
        pooled = replace(self.rows, stratum=0 * self.rows.stratum, offset=0 * self.rows.offset)
        null = Cox(pooled, self.weights, 0 * self.coefficients)
        at_risk = null._met[np.searchsorted(null._slot, np.arange(len(null._slots)))]
        survival = np.cumprod(1 - np.bincount(null._slot, null._mean_weights) / at_risk)
        return np.append(1.0, survival)[np.searchsorted(null._slots.imag, self._slots.imag)]

    @cached_property
    def _usual_hazard(self) -> float:
        """The H at which sum(w (1 - exp(-r H))) is the number of events."""
        risk, events = bounded_exp(self.predictor(self.rows)), self.weights @ self.rows.y
        events = min(events, self.weights.sum() - self.weights.min() / 2)

        def excess(log_hazard: float) -> float:
            return -self.weights @ np.expm1(-risk * np.exp(log_hazard)) - events

        return float(np.exp(brentq(excess, -250, 250)))

    def _exposure(
        self, rows: Rows, factors: np.ndarray | float, columns: int | None = None
    ) -> np.ndarray:
        """[..., row, 1 + coefficient]: the sums of dH (1, mean x) while the row is at risk."""
        jumps, spared = (
            part[:, :columns] * np.reshape(factors, (-1, 1)) for part in (self._jumps, self._spared)
        )
        passed = np.vstack([np.zeros(jumps.shape[1]), jumps.cumsum(0)])
        first, last = self._slots_at_risk(rows)
        is_tied = (rows.y > 0) & (self._slots[last - 1] == _keys(rows.stratum, rows.time))
        return passed[last] - passed[first] - is_tied[..., None] * spared[last - 1]

    def _slots_at_risk(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """Each row is at risk in the slots from the first up to, but not at, the second."""
        first, last = (
            np.searchsorted(self._slots, _keys(rows.stratum, time), side="right")
            for time in (rows.entry, rows.time)
        )
        return first, last

    def _nearest_slot(self, rows: Rows) -> np.ndarray:
        """The row's own slot, or the next; after its stratum's last, that one."""
        slot = np.searchsorted(self._slots, _keys(rows.stratum, rows.time))
        is_past = np.append(self._slots.real, np.inf)[slot] > rows.stratum
        return np.maximum(slot - is_past, 0)

    def _one_and_x(self, rows: Rows) -> np.ndarray:
        return np.column_stack([np.ones(len(rows.y)), rows.x - self._centre])

    @cached_property
    def _centred_x(self) -> np.ndarray:
        return centred_within(self.rows.stratum, self.rows.x, self.weights)


def _keys(strata: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Complex numbers sort by their real part first."""
    return strata + 1j * times
