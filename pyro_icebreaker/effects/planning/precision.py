"""The width of the interval, and the power, that more money would give."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from pyro_icebreaker.effects.analysis import Analysis
from pyro_icebreaker.effects.checks import fewest_rows
from pyro_icebreaker.effects.cohort import Cohort
from pyro_icebreaker.effects.formulas.formula import INTERCEPT
from pyro_icebreaker.effects.planning import sampling, worth
from pyro_icebreaker.effects.planning.assumptions import Assumptions, assumed_rows
from pyro_icebreaker.effects.regressions.base import Regression
from pyro_icebreaker.effects.rows import Rows
from pyro_icebreaker.effects.tilt import Tilt

_Z90 = stats.norm.ppf(0.95)
_PILOT_SHARE = 1 / 3  # of the money, as in a study of three equal rounds
_FEWEST_DEGREES = 5.0  # a sample rarely holds the rows that would make them fewer
_USUAL_SHARE = 0.95  # of the rows, whose predictive spread a forecast takes at face value
_ROWS_PER_COEFFICIENT = 4.0  # lost to fitting it, raking for it and learning where to draw


@dataclass(frozen=True)
class _Outlook:
    """What draws say of the influence on the chief coefficients.

    Attributes:
        spread: [row, coefficient]: its variance given the cheap columns.
        cohort: [coefficient]: the variance that is left when every row is measured.
    """

    spread: np.ndarray
    cohort: np.ndarray

    @classmethod
    def of(cls, influence: np.ndarray) -> "_Outlook":
        return cls(influence.var(0), (influence**2).mean(0).sum(0))

    def subsample(self, pooled: np.ndarray) -> np.ndarray:
        """[coefficient]: sum((1 / p - 1) spread), the variance that measuring only some adds."""
        return (1 / pooled - 1) @ self.spread

    def topped_up(self, earlier: np.ndarray, prices: np.ndarray, money: float) -> np.ndarray:
        priority = sampling.priorities(worth.joint_spread(self.spread), prices)
        return sampling.topped_up(earlier, priority, prices, money)


def width(variances: np.ndarray, degrees: np.ndarray | float) -> float:
    """The 95% interval's width, as a geometric mean over the coefficients."""
    widths = 2 * stats.t.ppf(0.975, degrees) * np.sqrt(variances)
    return float(np.prod(widths ** (1 / len(widths))))


def planned(
    cohort: Cohort,
    assumed: Assumptions,
    terms: list[str],
    prices: np.ndarray,
    budgets: np.ndarray,
    rng: np.random.Generator,
) -> pd.DataFrame:
    """The forecast before any assay. `prices` [row] are those of completing each row."""
    plausible, coding = assumed_rows(cohort, assumed, terms, rng)
    focus, size = coding.of_terms(terms or cohort.costly_terms), len(coding.names)
    plain = worth.expected_fit(cohort, plausible, Tilt())
    untilted = plain.influence(plausible)[..., focus]
    effects = assumed.coefficients(cohort, coding, terms)
    if assumed.effect is None and cohort.outcome_is_costly and coding.names != [INTERCEPT]:
        effects = plain.coefficients  # what the correlations imply
    pilot = sampling.priorities(worth.pilot_worth(cohort, terms), prices)
    lines, validation = [], assumed.validation(cohort)
    for budget in budgets:
        pooled = sampling.topped_up(np.zeros(len(cohort)), pilot, prices, _PILOT_SHARE * budget)
        count = min(budget / (prices.mean() or 1e-300), len(cohort))
        line = {"budget": budget, "assays": np.floor(count)}
        if count >= fewest_rows(size):
            tilt, influence = worth.expected_tilt(cohort, plausible, focus, count), untilted
            if tilt.applies:
                model = worth.expected_fit(cohort, plausible, tilt)
                influence = tilt.influence(model, plausible)[..., focus]
            outlook = _Outlook.of(influence)
            pooled = outlook.topped_up(pooled, prices, (1 - _PILOT_SHARE) * budget)
            variance = outlook.cohort + outlook.subsample(pooled) * _small_sample(count, size)
            degrees = _degrees(influence, pooled, influence - influence.mean(0))
            line |= _banded(width(variance, degrees), np.mean(1 / degrees) ** 0.5)
            line |= {
                "assays": np.round(pooled.sum()),
                "power": _power(effects[focus], variance, degrees),
            }
            for name, (influence, chances) in _simple_designs(cohort, plain, plausible, count):
                influence = influence[..., focus]
                variance = count / (count - size) / chances @ (influence**2).mean(0)
                degrees = _degrees(influence, chances, influence)
                line[f"{name}_error"] = width(variance, degrees)
                line[f"{name}_power"] = _power(effects[focus], variance, degrees)
            line |= validation.widths(pooled) if validation else {}
        lines.append(line)
    return _frame(lines)


def _simple_designs(
    cohort: Cohort, plain: Regression, plausible: Rows, count: float
) -> Iterator[tuple[str, tuple[np.ndarray, np.ndarray]]]:
    """For `count` rows that are drawn simply and analysed alone: the design's name, the influence
    [draw, row, coefficient] and the chances [row]."""
    influence = plain.influence(plausible)
    yield "random", (influence, np.full(len(cohort), count / len(cohort)))
    has_cases = cohort.formula.family in ("logistic", "cox") and not cohort.outcome_is_costly
    if has_cases and not cohort.is_matched:
        tilt = Tilt(*worth.case_control_rates(plausible.y[0], count))
        if cohort.formula.family == "logistic":  # needs no weights; a Cox model does
            influence = tilt.influence(worth.expected_fit(cohort, plausible, tilt), plausible)
        yield "case_control", (influence, tilt.factors(plausible[0]))


def _degrees(influence: np.ndarray, chances: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """[coefficient]: Satterthwaite's, as a sample drawn with `chances` [row] can expect them."""
    weights = 1 / chances[:, None]
    parts = weights * influence**2 + weights * (weights - 1) * residuals**2  # [draw, row, ...]
    variance, squares = chances @ parts.mean(0), chances @ (parts**2).mean(0)
    doubt = np.maximum(squares - variance**2 / chances.sum(), 1e-300)
    return np.clip(2 * variance**2 / doubt, _FEWEST_DEGREES, chances.sum() - 1)


def forecast(
    analysis: Analysis,
    focus: np.ndarray,
    prices: np.ndarray,
    ordered: np.ndarray,
    budgets: np.ndarray,
    effects: np.ndarray,
) -> pd.DataFrame:
    """The forecast from today's estimate.

    BELGAM says how the subsample's variance falls with more rows, and the estimate says where it
    stands today.

    Args:
        prices: [row]: of completing each row, or what that was.
        ordered: [row]: each row's chance of a result from what is on order.
        effects: [coefficient]: those to give the power for.
    """
    fitted, cohort = analysis.fitted, analysis.cohort
    today, size = np.diag(fitted.covariance)[focus], len(fitted.coefficients)
    raking, known = analysis.raking, analysis.design.chances
    chances = np.maximum(cohort.settled.mean() if known is None else known, 1e-9)
    chances = np.broadcast_to(chances, len(cohort))
    spread, removable = np.ones((len(cohort), focus.sum())), fitted.removable_variance[focus]
    if raking is None and analysis.num_tables == 1:  # the complete rows alone
        removable = today * np.mean(~cohort.used)
    if raking is not None:
        spread = raking.spread[:, focus]
        # One far draw would let its row seem to hold all the variance, to be had for one assay.
        spread = np.minimum(spread, np.quantile(spread, _USUAL_SHARE, axis=0))
    outlook, measured = _Outlook(spread, today - removable), chances.sum()
    expected = np.maximum(outlook.subsample(chances) * _small_sample(measured, size), 1e-300)
    lines = []
    for budget in budgets:
        pooled = outlook.topped_up(np.minimum(chances + ordered, 1), prices, budget)
        count = pooled.sum()
        fresh = max(1 - measured / count, 0.0)
        # Today's variance is itself an estimate: the fresher the sample, the more BELGAM counts.
        trust = 1 - fresh / 2 if raking is not None else 1.0
        later = outlook.subsample(pooled) * _small_sample(count, size)
        variance = outlook.cohort + later * (removable / expected) ** trust
        degrees = fitted.degrees[focus] * count / measured
        doubt = np.sqrt(fresh * np.mean(1 / fitted.degrees[focus]))
        rise = (count - measured) * np.sum(~cohort.settled) / max(len(cohort) - measured, 1)
        line = {"budget": budget, "assays": np.round(cohort.settled.sum() + rise)}
        line |= _banded(width(variance, degrees), doubt)
        lines.append(line | {"power": _power(effects[focus], variance, degrees)})
    return _frame(lines)


def _small_sample(count: float, num_coefficients: int) -> float:
    return 1 + _ROWS_PER_COEFFICIENT * num_coefficients / count


def _banded(error: float, log_sd: float) -> dict[str, float]:
    factor = np.exp(_Z90 * log_sd)
    return {"error": error, "low": error / factor, "high": error * factor}


def _power(effects: np.ndarray, variances: np.ndarray, degrees: np.ndarray | float) -> float:
    """The chance that the interval excludes 0, for the hardest of the effects that are not 0."""
    if not effects.any():
        return np.nan
    shift, needed = effects / np.sqrt(variances), stats.t.ppf(0.975, degrees)
    powers = stats.t.cdf(shift - needed, degrees) + stats.t.cdf(-shift - needed, degrees)
    return float(powers[effects != 0].min())


def _frame(lines: list[dict[str, float]]) -> pd.DataFrame:
    first = ["budget", "error", "low", "high", "assays"]
    rest = pd.DataFrame(lines).dropna(axis="columns", how="all")
    frame = rest.reindex(columns=[*first, *rest.columns.difference(first, sort=False)])
    return frame.astype({"assays": int})
