"""How a column's values lie beyond its limits: a censored normal regression of a power of them.

No data show that tail, so it is continued from the values that were seen. BELGAM's maps are made
to fit those, and bend freely elsewhere. A power has one number to learn, and the error of that
goes into the estimate's.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import exprel, log_ndtr, ndtri_exp

from pyro_icebreaker.effects.formulas.formula import Formula
from pyro_icebreaker.tables.schema import Column

NODES = 16
NUDGE = 0.02  # wide enough to show a cut point that lies between two nodes
# The power leaves the formula's own once the data put it two standard errors away.
_DOUBT = 2.0**2
# Normal priors, as precisions in rows. They keep a fit finite, and otherwise move nothing.
SLOPE_PRIOR, _POWER_PRIOR = 1e-3, 0.25
_STEP = 1e-3  # of the power, for derivatives


@dataclass(frozen=True)
class Shape:
    """What is taken for a column's distribution before its values are looked at.

    Attributes:
        origin, unit: The power is taken of (value - origin) / unit, which is about 1.
        power: 0 if the formula takes the column's logarithm, and else 1.
        doubt: The squared z that it takes to move the power.
        is_positive: Whether values end at the origin.
    """

    origin: float
    unit: float
    power: float
    doubt: float
    is_positive: bool
    bounds: tuple[float, float]

    @classmethod
    def of(cls, column: Column, formula: Formula, known: np.ndarray) -> Shape:
        is_logged = any(column.name in part.logged_columns for part in formula.expressions)
        origin = 0.0 if known.min() > 0 else float(known.min() - 3 * known.std())
        # A logarithm or an outcome says on which scale the column is about normal. An amount that
        # enters as it is may be skewed in any way.
        is_stated = is_logged or origin < 0 or column.name in formula.outcome_columns
        is_amount = column.declared and column.kind != "real"
        low = 0.0 if is_amount else -np.inf
        bounds = (
            low if column.minimum is None else max(low, column.minimum),
            np.inf if column.maximum is None else column.maximum,
        )
        unit = float(np.median(known - origin))
        is_positive = origin == 0 and (is_logged or is_amount)
        return cls(origin, unit, float(not is_logged), _DOUBT * is_stated, is_positive, bounds)

    def logs(self, values: np.ndarray) -> np.ndarray:
        return np.log(np.maximum((values - self.origin) / self.unit, 1e-300))


class Tail:
    """z = precision * t - features @ slopes is standard normal, for Box and Cox's
    t = (value ** power - 1) / power.

    Attributes:
        parameters: The slopes, the precision and the power.
        influence: [row, parameter]: how far each row moves them, per unit of its weight.
    """

    def __init__(
        self,
        column: Column,
        formula: Formula,
        values: np.ndarray,
        sides: np.ndarray,
        features: np.ndarray,
        weights: np.ndarray,
    ) -> None:
        self.shape = shape = Shape.of(column, formula, values)
        self._logs, self._sides, self._features = shape.logs(values), sides, features
        self._weights = weights / weights.mean()
        slopes = np.zeros(features.shape[1])
        start = np.append(slopes, [1 / _box_cox(self._logs, shape.power).std(), shape.power])
        stated = self._fitted(start, with_power=False)

        free = self._fitted(stated, with_power=True)
        scores, curvature = self._derivatives(free)[1:]
        on_power = scores @ np.linalg.pinv(curvature)[-1]
        moved = free[-1] - shape.power
        # The non-negative garrote: the stated power up to a z of 2, and soon the estimated one.
        kept = 1 - shape.doubt * np.sum((self._weights * on_power) ** 2) / max(moved**2, 1e-300)
        self.parameters, on_power = stated, on_power * (2 - kept) * (kept > 0)
        if kept > 0:
            start = np.append(free[:-1], shape.power + kept * moved)
            self.parameters = self._fitted(start, with_power=False)
        scores, curvature = self._derivatives(self.parameters)[1:]
        given_power = scores[:, :-1] - np.outer(on_power, curvature[-1, :-1])
        on_others = given_power @ np.linalg.pinv(curvature[:-1, :-1])
        self.influence = np.column_stack([on_others, on_power]) / weights.mean()

    @property
    def power(self) -> float:
        return float(self.parameters[-1])

    @property
    def nudges(self) -> np.ndarray:
        """Small steps for `nodes`, a row for each of its three."""
        return NUDGE * np.diag([1, self.parameters[-2], 1])

    @property
    def description(self) -> str:
        stated = {0.0: "the logarithm", 1.0: "the values"}
        scale = stated.get(self.power, f"a Box-Cox power ({self.power:.2f})")
        return f"a censored normal regression of {scale}"

    def normal_scale(self, values: np.ndarray, sides: np.ndarray) -> np.ndarray:
        """The values on the scale on which they are normal."""
        return _box_cox(self.shape.logs(values), self.power)

    def nodes(
        self,
        limits: np.ndarray,
        sides: np.ndarray,
        features: np.ndarray,
        nudge: np.ndarray | None = None,
    ) -> np.ndarray:
        """[node, row]: equally likely values beyond each row's limit.

        `nudge` is added to features @ slopes, to the precision and to the power.
        """
        shift, sharper, bent = np.zeros(3) if nudge is None else nudge
        precision, power = self.parameters[-2] + sharper, self.power + bent
        logs = self.shape.logs(limits)
        z = precision * _box_cox(logs, power) - features @ self.parameters[:-2] - shift
        beyond = -sides * _slices_below(-sides * z) - z
        # In units of the limit's own slope, the value over the limit is (1 + power d)^(1 / power).
        ratios = _ratios(beyond / precision / np.exp(power * logs), power, self.shape.is_positive)
        values = self.shape.origin + (limits - self.shape.origin) * ratios
        return np.clip(values, *self.shape.bounds)

    def _fitted(self, start: np.ndarray, with_power: bool) -> np.ndarray:
        count = len(start) - (not with_power)

        def whole(some: np.ndarray) -> np.ndarray:
            return np.append(some, start[count:])

        def loss(some: np.ndarray) -> tuple[float, np.ndarray]:
            log_likelihood, scores, _ = self._derivatives(whole(some), with_curvature=False)
            pull = self._priors * (whole(some) - self._prior_means)
            penalty = pull @ (whole(some) - self._prior_means) / 2
            return penalty - self._weights @ log_likelihood, (pull - self._weights @ scores)[:count]

        def curvature(some: np.ndarray) -> np.ndarray:
            return self._derivatives(whole(some))[2][:count, :count]

        found = minimize(
            loss, start[:count], jac=True, hess=curvature, method="trust-exact", tol=1e-7
        )
        return whole(found.x)

    @property
    def _priors(self) -> np.ndarray:
        return np.append(np.full(self._features.shape[1], SLOPE_PRIOR), [0, _POWER_PRIOR])

    @property
    def _prior_means(self) -> np.ndarray:
        return np.append(np.zeros(self._features.shape[1] + 1), self.shape.power)

    def _derivatives(
        self, parameters: np.ndarray, with_curvature: bool = True
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The log-likelihood [row], its scores [row, parameter], and its weighted curvature.

        An exact value has log(phi(z)) + log(precision) + power log(value), and a limit has
        log(Phi(-side z)).
        """
        precision, power = max(parameters[-2], 1e-12), parameters[-1]
        before, t, after = (_box_cox(self._logs, power + step) for step in (-_STEP, 0, _STEP))
        slope, bend = (after - before) / (2 * _STEP), (after - 2 * t + before) / _STEP**2
        z, exact = precision * t - self._features @ parameters[:-2], self._sides == 0
        inside = -self._sides * z
        log_tail = log_ndtr(inside)
        mills = np.exp(_log_density(inside) - log_tail)
        log_likelihood = np.where(
            exact, _log_density(z) + np.log(precision) + power * self._logs, log_tail
        )
        by_z = np.where(exact, -z, -self._sides * mills)
        z_by = np.column_stack([-self._features, t, precision * slope])
        scores = by_z[:, None] * z_by
        scores[exact, -2] += 1 / precision
        scores[exact, -1] += self._logs[exact]
        curvature = np.diag(self._priors)
        if with_curvature:
            w, across = self._weights, -self._weights @ (by_z * slope)
            curvature += (z_by.T * (w * np.where(exact, 1, mills * (mills + inside)))) @ z_by
            corner = [[w @ exact / precision**2, across], [across, -precision * w @ (by_z * bend)]]
            curvature[-2:, -2:] += corner
        return log_likelihood, scores, curvature


def _box_cox(logs: np.ndarray, power: float) -> np.ndarray:
    return logs * exprel(np.minimum(power * logs, 100))


def _log_density(z: np.ndarray) -> np.ndarray:
    return -(z**2 + np.log(2 * np.pi)) / 2


def _slices_below(ends: np.ndarray) -> np.ndarray:
    """[node, row]: the means of equally likely slices of a standard normal below `ends` [row]."""
    log_mass = log_ndtr(ends)
    edges = ndtri_exp(log_mass + np.log(np.arange(1, NODES) / NODES)[:, None])
    densities = np.exp(_log_density(np.vstack([edges, ends])) - log_mass)
    return -NODES * np.diff(densities, axis=0, prepend=0)


def _ratios(distances: np.ndarray, power: float, is_positive: bool) -> np.ndarray:
    """(1 + power d) ** (1 / power), continued where that would end or run off to infinity."""
    if abs(power) < 1e-9:
        return np.exp(distances)
    base = 1 + power * distances
    is_tame = (base >= 1) | (power > 0 and not is_positive)
    powered = np.sign(base) * np.abs(np.where(is_tame, base, 1)) ** (1 / power)
    return np.where(is_tame, powered, np.exp(np.minimum(distances, 50)))
