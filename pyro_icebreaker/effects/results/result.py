"""An estimate as its user meets it: tables, tests, plots and a paragraph."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pyro_icebreaker.effects import accuracy, shares
from pyro_icebreaker.effects.analysis import Analysis
from pyro_icebreaker.effects.formulas.bases import Spline
from pyro_icebreaker.effects.formulas.formula import INTERCEPT
from pyro_icebreaker.effects.regressions import regression_of
from pyro_icebreaker.effects.regressions.base import Regression
from pyro_icebreaker.effects.results import description, export, hazards, methods
from pyro_icebreaker.effects.results.contrasts import Contrasts, intervals
from pyro_icebreaker.effects.results.figures import figure, joined, p_value
from pyro_icebreaker.errors import IcebreakerError
from pyro_icebreaker.tables.cells import listed

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FEW_DEGREES = 5
_FEW_DRAWS = 5


@dataclass(frozen=True, eq=False, repr=False)
class Estimate:
    """A regression's coefficients with 95% intervals for the population. Print it, or plot it.

    Attributes:
        formula: The formula, as given.
        family: "linear", "logistic", "poisson" or "cox".
        terms: The coefficients of chief interest.
        num_rows: The rows that the estimate describes.
        num_measured: Those of them in which the formula's costly columns are measured.
        method: "complete", "design", "estimated weights" or "imputation".
        methods: A paragraph for a paper: what ran, and what it assumes.
        notes: What else a reader must know, such as rows that were left out.
        event: The outcome that a ratio is about, such as "rel = 1", if it is yes/no.
    """

    formula: str
    family: str
    terms: list[str]
    num_rows: int
    num_measured: int
    method: str
    methods: str
    notes: list[str]
    event: str | None
    analysis: Analysis

    @classmethod
    def of(cls, analysis: Analysis, terms: list[str]) -> Estimate:
        """No `terms` means those that hold a costly column."""
        cohort, degrees = analysis.cohort, analysis.fitted.degrees
        names = np.array(cohort.coding.names)
        chief = cohort.coding.of_terms(terms or cohort.costly_terms)
        notes, advice = list(_notes(analysis)), list(analysis.design.advice)
        if (lone := np.isnan(degrees)).any():
            alone = f"One row decides the effect of {listed(names[lone])}, so it has no interval."
            if not (chief := chief & ~lone).any():
                raise IcebreakerError(f"{alone} Measure more rows, or merge rare levels.")
            notes.append(alone)
        if (shaky := chief & (degrees < _FEW_DEGREES)).any() and not cohort.formula.is_mean:
            notes.append(
                f"A handful of rows decide the error of {listed(names[shaky])}, so even that "
                "interval is uncertain."
            )
        return cls(
            formula=cohort.formula.text,
            family=cohort.formula.family,
            terms=names[chief].tolist(),
            num_rows=len(cohort),
            num_measured=int(
                (cohort.complete if analysis.raking is None else cohort.measured).sum()
            ),
            method=analysis.design.method,
            methods=methods.paragraph(analysis, notes),
            notes=notes + advice,
            event=cohort.coding.event,
            analysis=analysis,
        )

    def summary(self) -> pd.DataFrame:
        """A line per term: `estimate`, `se`, and the 95% `low` and `high`, on the link scale."""
        return self._coefficients.drop(columns="p")

    def table(self) -> pd.DataFrame:
        """What a paper reports: each term's ratio or coefficient, `low`, `high` and `p`.

        The first column is named for what it holds, such as "odds ratio". For ``x ~ 1`` that is
        the mean, prevalence or rate. Otherwise the intercept, which is no ratio, is left out.
        """
        if self._index.tolist() != [INTERCEPT]:
            return self._as_ratios(self._coefficients.drop(INTERCEPT, errors="ignore"))
        figures = self.summary().drop(columns="se").apply(self._family.inverse_link)
        return self._naming_the_event(figures.rename(columns={"estimate": self._family.mean}))

    def effects(self) -> pd.DataFrame:
        """:meth:`table` as it is plotted, with one line for a spline: across the middle half."""
        return self._naming_the_event(self._without_splines(self.table()))

    def contrast(self, factors: Mapping[str, float]) -> pd.Series:
        """A sum of coefficients, each times its factor, such as ``{"x": 1, "x:sex[T.m]": 1}``.

        It gives `estimate`, `se`, `low` and `high`, on the link scale.
        """
        return Contrasts(self.analysis).stated(factors)

    def test(self, name: str | Sequence[str], kind: str = "joint") -> pd.Series:
        """A Wald test: the chi-square `statistic`, its `df`, and `p`.

        Args:
            name: A column, for all the terms that hold it; a term; or a list of them.
            kind: "joint" tests that they are all 0. "trend" tests the slope along ordered levels,
                a qcut's medians or a spline, and "nonlinear" what is left beside that slope.
        """
        return Contrasts(self.analysis).test(name, kind)

    def levels(self, name: str) -> pd.DataFrame:
        """A line for each level or quantile group of a column, with its effect beside the first.

        It has the cut points, the `share` of the cohort, and the `measured` rows and their events.
        """
        return self._as_ratios(Contrasts(self.analysis).levels(name))

    def subgroups(self, name: str, by: str) -> pd.DataFrame:
        """A column's effect at each level of another, with which the formula lets it interact."""
        return self._as_ratios(Contrasts(self.analysis).subgroups(name, by))

    def curve(self, name: str, values: Any = None, reference: float | None = None) -> pd.DataFrame:
        """The effect along a column: `value`, `estimate`, `low` and `high`, on the link scale.

        Args:
            name: A column of numbers, in any number of terms.
            values: By default, 101 points over the middle 95% of the cohort.
            reference: The value whose effect is 0. By default the median, or a qcut's first group.
        """
        return Contrasts(self.analysis).curve(name, values, reference)

    def proportional_hazards(self) -> pd.DataFrame:
        """For each term of a Cox model, and for all: a test that its ratio is constant in time."""
        return hazards.proportional_hazards(self.analysis)

    def accuracy(self, test: str, truth: str | None = None) -> pd.DataFrame:
        """The sensitivity, specificity and predictive values of a cheap test, in the cohort.

        Both are yes/no columns, or conditions such as ``"score > 3"``. By default the `truth` is
        the costly column, or else the outcome.
        """
        cohort, weights = self.analysis.cohort, self.analysis.weights
        if weights is None:
            raise IcebreakerError(
                "Accuracy needs weights, and these gaps were imputed. Give probabilities, or "
                "choose the method 'estimated weights'."
            )
        is_outcome = cohort.outcome_is_costly or len(cohort.costly) != 1
        truth = truth or (
            cohort.formula.outcome.expression.text if is_outcome else cohort.costly[0]
        )
        return accuracy.accuracy(cohort, weights, test, truth)

    def describe(
        self, by: Any = None, columns: Iterable[Any] | None = None, *, numbers: bool = False
    ) -> pd.DataFrame:
        """Table 1: the cohort beside its weighted sample, in all and at each level of `by`.

        Cells are text for a paper, or with `numbers`, one statistic each.
        """
        return description.Description.of_design(self.analysis.design).table(by, columns, numbers)

    def flow(self) -> pd.DataFrame:
        """How many `rows` there are at each `step` from the table to the regression."""
        return description.flow(self.analysis.design)

    @property
    def covariance(self) -> pd.DataFrame:
        """The coefficients' covariance matrix, on the link scale."""
        return pd.DataFrame(self.analysis.fitted.covariance, self._index, self._index)

    @property
    def width(self) -> float:
        """The width of the chief terms' intervals on the link scale, as a geometric mean."""
        chief = self.summary().loc[self.terms]
        return float(np.prod((chief["high"] - chief["low"]) ** (1 / len(chief))))

    @property
    def equivalent_assays(self) -> pd.Series:
        """For each term, how many random rows, analysed alone, would give the same width."""
        fitted = self.analysis.fitted
        plain = fitted.plain_variance  # n random rows of N add plain * (N / n - 1)
        share = plain / np.maximum(plain + fitted.excess_variance, 1e-300)
        return pd.Series(np.round(self.num_rows * share), self._index, name="equivalent_assays")

    @property
    def weights(self) -> pd.DataFrame:
        """For each row: `sampled`, `probability`, `weight`, `raked_weight`, and the columns
        `raking_1`, `raking_2`, ... whose totals the weights were raked to."""
        return export.weights_frame(self.analysis)

    def export(self) -> pd.DataFrame:
        """:attr:`weights`, and then the regression's own columns, for the manual's R recipe."""
        return self.weights.join(export.model_frame(self.analysis))

    @property
    def headline(self) -> str:
        """The chief terms in a sentence or two."""
        table = self.table()
        what, shown = table.columns[0], [term for term in self.terms if term in table.index]
        table = self._without_splines(table.loc[shown or table.index])
        parts = [
            f"{figure(value)} (95% interval {figure(low)} to {figure(high)})"
            + ("" if term == INTERCEPT else f" for {term}")
            for term, (value, low, high, *_) in table[:4].iterrows()
        ]
        link = "on" if what == "coefficient" else "of"
        return f"The {what} {link} {self._about} is {'; '.join(parts)}. {self._worth}".strip()

    def plot(self, figure: Figure | None = None) -> Figure:
        """A forest plot of :meth:`effects`, in a new figure or in an empty one of yours."""
        from pyro_icebreaker.effects.results.plots import plot_forest

        return plot_forest(self.effects().reset_index(), self.terms, figure, self.event)

    def plot_curve(
        self, name: str, figure: Figure | None = None, *, reference: float | None = None
    ) -> Figure:
        """A dose-response plot of :meth:`curve`, as ratios if the family has them."""
        from pyro_icebreaker.effects.results.plots import plot_curve

        return plot_curve(self.dose_response(name, reference), figure, self._about)

    def dose_response(self, name: str, reference: float | None = None) -> pd.DataFrame:
        """:meth:`curve` as it is plotted: the column's values, the ratio, `low` and `high`."""
        return self._as_ratios(self.curve(name, reference=reference)).rename(
            columns={"value": name}
        )

    def __repr__(self) -> str:
        title, table = self._family.title, self.table().rename_axis(index=None, columns=None)
        cells = table.map(figure).rename(columns={"low": "95% low", "high": "95% high"})
        if "p" in table:
            cells["p"] = table["p"].map(p_value)
        event = f" (the event is {self.event})" if self.event else ""
        lines = [f"{title[0].upper()}{title[1:]}: {self.formula}{event}", ""]
        lines += [cells.to_string(col_space=9), "", self._worth]
        return "\n".join(lines + [f"Note: {note}" for note in self.notes])

    @property
    def _family(self) -> type[Regression]:
        return regression_of(self.analysis.cohort.formula)

    @property
    def _about(self) -> str:
        return self.event or self.analysis.cohort.formula.outcome.name

    @property
    def _index(self) -> pd.Index:
        return pd.Index(self.analysis.cohort.coding.names, name="term")

    @property
    def _coefficients(self) -> pd.DataFrame:
        analysis, cohort = self.analysis, self.analysis.cohort
        frame = intervals(analysis.fitted, np.eye(len(self._index))).set_index(self._index)
        if cohort.formula.is_mean and self.family != "linear":
            is_simple = not (analysis.design.is_sample_alone or analysis.raking or cohort.clusters)
            frame[["low", "high"]] = shares.link_interval(self.family, analysis.fitted, is_simple)
            frame["se"] = frame["se"].where(np.isfinite(frame["estimate"]))
        return frame

    def _without_splines(self, table: pd.DataFrame) -> pd.DataFrame:
        """Their coefficients mean nothing alone, so each gives way to its curve's quartiles."""
        coding, lines = self.analysis.cohort.coding, {}
        for term, line in table.iterrows():
            factors = coding.factors[coding.names.index(term)]
            splines = [name for name in factors if isinstance(coding.bases[name], Spline)]
            if not splines:
                lines[term] = line
            for name in splines:
                across = self._as_ratios(Contrasts(self.analysis).across_quartiles(name))
                lines[f"{name}, upper against lower quartile"] = across.iloc[0]
        return pd.DataFrame.from_dict(lines, "index").rename_axis("term")

    def _as_ratios(self, frame: pd.DataFrame) -> pd.DataFrame:
        frame, ratio = frame.drop(columns="se", errors="ignore"), self._family.ratio
        if ratio:
            with np.errstate(over="ignore"):
                frame = frame.assign(**np.exp(frame[["estimate", "low", "high"]]))
        return self._naming_the_event(frame.rename(columns={"estimate": ratio or "coefficient"}))

    def _naming_the_event(self, frame: pd.DataFrame) -> pd.DataFrame:
        return frame.rename_axis(columns=self.event and f"event: {self.event}")

    @property
    def _worth(self) -> str:
        if self.num_measured == self.num_rows:
            return f"All {self.num_rows:,} rows are measured."
        measured = f"{self.num_measured:,} of {self.num_rows:,} rows are fully measured."
        if self.analysis.raking is not None and self.analysis.num_tables > 1:
            costly = joined(self.analysis.cohort.costly)
            measured = f"{self.num_measured:,} of {self.num_rows:,} rows have {costly}."
        is_comparable = self.analysis.raking is not None or self.analysis.cohort.weights is None
        if not (is_comparable and self.analysis.solutions):
            return measured
        counts = self.equivalent_assays[self.terms]
        low, high = (f"{float(f'{count:.2g}'):,.0f}" for count in (counts.min(), counts.max()))
        return (
            f"{measured} A random sample, analysed alone, would need about "
            f"{low if low == high else f'{low} to {high}'} for the same width."
        )


def _notes(analysis: Analysis) -> Iterable[str]:
    design, cohort = analysis.design, analysis.cohort
    yield from design.notes
    if design.records:
        yield (
            f"We took {joined(design.records)} for a record of which rows were sampled, and left "
            "it out of the models."
        )
    if analysis.effective_draws < _FEW_DRAWS:
        yield (
            "The outcome nearly fixes the missing values, and few draws came close to them, so "
            "the effects may be too small and the intervals too narrow."
        )
    yield from methods.on_limits(analysis)
    if unseen := cohort.coding.unseen_levels(cohort.values):
        yield f"No row in the regression has {', '.join(unseen)}, so nothing is known of such rows."
