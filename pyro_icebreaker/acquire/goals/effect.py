"""The goal of estimating an effect."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from pyro_icebreaker.acquire.goals.goal import Answer, Goal, checked_budgets, in_words
from pyro_icebreaker.effects.analysis import Analysis, analyse
from pyro_icebreaker.effects.checks import check_columns
from pyro_icebreaker.effects.cohort import Cohort
from pyro_icebreaker.effects.design import checked_method, design_of
from pyro_icebreaker.effects.formulas.formula import INTERCEPT, Formula
from pyro_icebreaker.effects.planning import precision
from pyro_icebreaker.effects.planning.assumptions import NEEDED, Assumptions, in_its_units
from pyro_icebreaker.effects.regressions import regression_of
from pyro_icebreaker.effects.results import details
from pyro_icebreaker.effects.results.result import Estimate
from pyro_icebreaker.effects.waves import Waves
from pyro_icebreaker.errors import IcebreakerError

if TYPE_CHECKING:
    from pyro_icebreaker.acquire.strategies.strategy import Situation, Strategy
    from pyro_icebreaker.tables.schema import Schema

# An answer and a forecast for one situation share one analysis, and so one fit.
_ANALYSES: WeakKeyDictionary[Situation, dict[Effect, Analysis]] = WeakKeyDictionary()


@dataclass(frozen=True, init=False)
class Effect(Goal):
    """Estimate the terms of a regression, such as an adjusted odds ratio, as exactly as possible.

    Rows are drawn at random, with recorded probabilities, and get the cells that the formula
    lacks. The error is the width of the 95% interval on the link scale; with several chief
    coefficients, the geometric mean of their widths.

    Args:
        formula: Such as ``"rel ~ histol + C(stage) + age"``, or ``"x ~ 1"`` for a mean.
        family: "linear", "logistic", "poisson" or "cox".
        terms: The terms to be exact about. By default, those that hold a costly column.
        method: The estimator, as :func:`estimate` takes it. Naming one fixes it beforehand.
    """

    formula: str
    family: str
    terms: tuple[str, ...]
    method: str

    name = "effect"
    error_name = "width of the 95% interval"
    about_own_rows = True
    is_blind = True

    def __init__(
        self,
        formula: str,
        family: str = "linear",
        terms: Iterable[str] | None = None,
        *,
        method: str = "auto",
    ) -> None:
        parsed = Formula(formula, family)
        fields = {"formula": parsed.text, "family": family, "terms": (*parsed.named_terms(terms),)}
        for name, value in (fields | {"method": checked_method(method)}).items():
            object.__setattr__(self, name, value)

    def describe(self) -> str:
        family = regression_of(self._parsed)
        if list(self._parsed.terms) == [INTERCEPT]:
            return f"estimate the {family.mean} of {self._parsed.outcome.name}"
        what = f"the effect of {in_words(self.terms)} in " if self.terms else ""
        return f"estimate {what}the {family.title} {self.formula}"

    def checked(self, schema: Schema) -> Effect:
        check_columns(self._parsed, schema)
        return self

    def to_json(self) -> dict[str, Any]:
        fields = {"formula": self.formula, "family": self.family, "terms": list(self.terms)}
        return {"goal": self.name, **fields} | (
            {} if self.method == "auto" else {"method": self.method}
        )

    def strategy(self) -> Strategy:
        from pyro_icebreaker.acquire.strategies.random_draw import RandomDraw

        return RandomDraw()

    def cohort(self, situation: Situation) -> Cohort:
        """The situation's rows, seen through the formula."""
        seen = situation.with_groups, situation.schema, self._parsed, situation.config
        return Cohort(
            *seen,
            not_for_sale=situation.prices.not_for_sale,
            is_sampled=True,
            bought=situation.bought,
        )

    def estimate(self, situation: Situation) -> Estimate:
        """The full result. Unlike :meth:`answer`, it raises if there is none."""
        return Estimate.of(self._analysis(situation), list(self.terms))

    def answer(self, situation: Situation) -> Answer:
        try:
            result = self.estimate(situation)
        except IcebreakerError as error:
            return Answer(f"There is no estimate yet. {error}", pd.DataFrame())
        first = (
            result.headline,
            details.with_event(result, result.effects()),
            result.width,
            result.methods,
        )
        return Answer(
            *first, details.tables(result), details.curves(result), result.analysis.warnings
        )

    def forecast(self, situation: Situation, budgets: Iterable[float]) -> pd.DataFrame:
        """Also gives `assays`: the number of rows that would then be fully measured."""
        return self._forecast(situation, checked_budgets(budgets), Assumptions())

    def plan(
        self, situation: Situation, budgets: Iterable[float], **assumptions: Any
    ) -> pd.DataFrame:
        """The width and the `power` at each budget, from a pilot or from assumptions.

        The assumptions are `effect` or `ratio`; `prevalence`, or `sd` and `mean`; and
        `correlations` with cheap columns. For a validation study they are two of `sensitivity`,
        `specificity`, `ppv`, `npv` and `prevalence`, and the cheap `test`. They also give the width
        and the power of a random sample and, for a yes/no outcome or a Cox model, of a case-control
        sample.
        """
        amounts, cohort = checked_budgets(budgets), self.cohort(situation)
        assumed = Assumptions.of(in_its_units(assumptions, cohort))
        if assumed.describe_the_column:
            cohort = cohort.subset(cohort.applicable)
            prices = self._prices(situation, cohort)
            return precision.planned(
                cohort, assumed, list(self.terms), prices, amounts, situation.rng
            )
        if not cohort.measured.any():
            raise IcebreakerError(NEEDED)
        return self._forecast(situation, amounts, assumed)

    def replay_error(self, situation: Situation, truth: pd.DataFrame) -> dict[str, float]:
        """Also the `squared_error` about the whole table's coefficients, and the share of those
        that the intervals `covered`."""
        whole = Cohort(truth, situation.schema, self._parsed, situation.config)
        whole = whole.subset(whole.complete)
        right = Estimate.of(analyse(design_of(whole, None)), []).summary()["estimate"]
        try:
            result = self.estimate(situation)
        except IcebreakerError:
            return dict.fromkeys(("error", "squared_error", "covered"), np.nan)
        found, right = result.summary().loc[result.terms], right.reindex(result.terms)
        return {
            "error": result.width,
            "squared_error": float(((found["estimate"] - right) ** 2).mean()),
            "covered": float(right.between(found["low"], found["high"]).mean()),
        }

    @cached_property
    def _parsed(self) -> Formula:
        return Formula(self.formula, self.family)

    def _analysis(self, situation: Situation) -> Analysis:
        kept = _ANALYSES.setdefault(situation, {})
        if self not in kept:
            design = design_of(self.cohort(situation), situation.waves, self.method)
            kept[self] = analyse(design.after_withdrawals(situation.num_withdrawn))
        return kept[self]

    def _prices(self, situation: Situation, cohort: Cohort) -> np.ndarray:
        from pyro_icebreaker.acquire.strategies.completion import Completion

        prices = Completion(situation, self.cohort(situation)).usual_prices
        return prices[situation.table.index.get_indexer(cohort.table.index)]

    def _forecast(
        self, situation: Situation, budgets: np.ndarray, assumed: Assumptions
    ) -> pd.DataFrame:
        analysis, terms = self._analysis(situation), list(self.terms)
        if not analysis.solutions:
            raise IcebreakerError("A forecast needs an event among the measured rows.")
        cohort = analysis.cohort
        waves = Waves.of(situation.waves, cohort.table.index)
        at = situation.table.index.get_indexer(cohort.table.index)
        on_order = waves.drawn & situation.pending[at].any(1) & ~cohort.settled
        ordered = (on_order.sum(1) / np.maximum(waves.drawn.sum(1), 1)) @ waves.first_drawn
        focus = np.isin(cohort.coding.names, Estimate.of(analysis, terms).terms)
        effects = assumed.coefficients(cohort, cohort.coding, terms)
        prices = self._prices(situation, cohort)
        return precision.forecast(analysis, focus, prices, ordered, budgets, effects)
