"""Sums of coefficients, and tests of them: by level, along a curve, and in subgroups."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from pyro_icebreaker.effects.analysis import Analysis
from pyro_icebreaker.effects.formulas.bases import Levels, Quantiles, Spline
from pyro_icebreaker.effects.formulas.coding import Values
from pyro_icebreaker.effects.formulas.formula import Variable, spelling
from pyro_icebreaker.effects.moments import quantiles
from pyro_icebreaker.effects.variance import Fitted
from pyro_icebreaker.errors import IcebreakerError
from pyro_icebreaker.tables.cells import is_number, listed, plain, shown

TESTS = ("joint", "trend", "nonlinear")
_CURVE_POINTS, _CURVE_TAIL = 101, 0.025
_MOST_SUBGROUPS = 20


def intervals(fitted: Fitted, contrasts: np.ndarray) -> pd.DataFrame:
    """`estimate`, `se`, `low`, `high` and `p` of each of `contrasts` [contrast, coefficient]."""
    estimate, degrees = contrasts @ fitted.coefficients, fitted.degrees_of(contrasts)
    se = np.sqrt(np.maximum(((contrasts @ fitted.covariance) * contrasts).sum(1), 0))
    margin = stats.t.ppf(0.975, degrees) * se
    with np.errstate(divide="ignore", invalid="ignore"):
        p = 2 * stats.t.sf(np.abs(estimate / se), degrees)
    ends = {"low": estimate - margin, "high": estimate + margin}
    return pd.DataFrame({"estimate": estimate, "se": se, **ends, "p": p})


def wald_test(fitted: Fitted, contrasts: np.ndarray) -> pd.Series:
    """Wald's chi-square that all `contrasts` are 0.

    Its variance is estimated, so p is from Hotelling's F. For one contrast that is the t test.
    """
    count = len(contrasts)
    contrasts = contrasts / np.sqrt(np.diag(contrasts @ fitted.covariance @ contrasts.T))[:, None]
    # Independent contrasts of variance 1, which say the same.
    sizes, axes = np.linalg.eigh(contrasts @ fitted.covariance @ contrasts.T)
    if sizes.min() < 1e-12:
        return pd.Series({"statistic": np.nan, "df": count, "p": np.nan})
    contrasts = (axes / np.sqrt(sizes)) @ axes.T @ contrasts
    statistic = np.sum((contrasts @ fitted.coefficients) ** 2)
    p, slowness = stats.chi2.sf(statistic, count), np.mean(1 / fitted.degrees_of(contrasts))
    if slowness != 0:
        left = np.maximum(1 / slowness - count + 1, 1)
        p = stats.f.sf(statistic * left / (left + count - 1) / count, count, left)
    return pd.Series({"statistic": statistic, "df": count, "p": p})


class Contrasts:
    """A variable's effect is taken with all the others at the cohort's mean. That matters only
    where they interact with it."""

    def __init__(self, analysis: Analysis) -> None:
        if analysis.cohort.formula.is_mean and not analysis.solutions:
            raise IcebreakerError("With no event, there is no finite coefficient to work with.")
        self._analysis, self._fitted = analysis, analysis.fitted
        self._cohort, self._coding = analysis.cohort, analysis.cohort.coding
        solutions = analysis.solutions
        # The used rows of all completed tables, which stand for the cohort.
        self._values: Values = {
            name: np.concatenate([each.values[name] for each in solutions])
            for name in self._cohort.values
        }
        self._weights = np.concatenate([each.weights for each in solutions]) / len(solutions)

    def stated(self, factors: Mapping[str, float]) -> pd.Series:
        names = self._coding.names
        if not isinstance(factors, Mapping) or not factors:
            raise IcebreakerError(f"A contrast maps coefficients to numbers: {{{names[-1]!r}: 1}}.")
        contrast = np.zeros((1, len(names)))
        for name, factor in factors.items():
            matches = [spelling(known) == spelling(str(name)) for known in names]
            if not any(matches):
                raise IcebreakerError(
                    f"There is no coefficient {shown(name)}; they are {listed(names, 20)}."
                )
            if not is_number(factor) or not np.isfinite(factor):
                raise IcebreakerError(f"{shown(name)} needs a number, not {shown(factor)}.")
            contrast[0, matches.index(True)] += factor
        return intervals(self._fitted, contrast).drop(columns="p").iloc[0].rename(None)

    def test(self, names: str | Sequence[str], kind: str) -> pd.Series:
        if kind not in TESTS:
            raise IcebreakerError(f"There is no test {shown(kind)}; they are {listed(TESTS)}.")
        if kind == "joint":
            chosen = self._coding.of_terms(self._terms_of(names))
            return wald_test(self._fitted, np.eye(len(chosen))[chosen])
        scores, contrasts = self._along(self._cohort.formula.named_variable(str(names)))
        if kind == "trend":  # the generalised least squares slope of the effects on the scores
            covariance = contrasts @ self._fitted.covariance @ contrasts.T
            return wald_test(self._fitted, (np.linalg.solve(covariance, scores) @ contrasts)[None])
        if len(scores) < 2:
            raise IcebreakerError(f"{names} has two levels, which always lie on a line.")
        return wald_test(
            self._fitted, contrasts[1:] - np.outer(scores[1:] / scores[0], contrasts[0])
        )

    def curve(self, name: str, values: Any = None, reference: Any = None) -> pd.DataFrame:
        """Along a column, or along the expression of a variable such as ``ns(a / b, 3)``."""
        formula = self._cohort.formula
        is_column = name in formula.term_columns(formula.terms)
        variables = [v for v in formula.variables.values() if name in v.expression.columns]
        variables = variables if is_column else [formula.named_variable(name)]
        if any(type(self._coding.bases[v.name]) is Levels for v in variables):
            raise IcebreakerError(f"{name} has levels and no curve; use levels({name!r}).")
        numbers = self._values[name] if is_column else self._numbers(variables[0])
        weights = self._ordered([name] if is_column else variables[0].expression.columns)
        low, middle, high = quantiles(
            numbers[weights > 0], weights[weights > 0], [_CURVE_TAIL, 0.5, 1 - _CURVE_TAIL]
        )
        if reference is None:
            are_groups = all(variable.function == "qcut" for variable in variables)
            reference = numbers.min() if are_groups else middle
        grid = np.linspace(low, high, _CURVE_POINTS) if values is None else values
        try:
            points = np.append(np.asarray(grid, dtype=float), float(reference))
        except (TypeError, ValueError):
            raise IcebreakerError("A curve's values and its reference must be numbers.") from None
        cells = {n: quantiles(v, self._weights, 0.5) for n, v in self._values.items()}
        blocks = {
            v.name: self._coding.block(v.name, cells | {name: points})
            if is_column
            else self._coding.bases[v.name].columns(points)
            for v in variables
        }
        x = self._matrix(blocks, len(points))
        found = intervals(self._fitted, x[:-1] - x[-1])[["estimate", "low", "high"]]
        return pd.concat([pd.Series(points[:-1], name="value"), found], axis="columns")

    def across_quartiles(self, name: str) -> pd.DataFrame:
        """One line: a variable's effect from its lower quartile to its upper."""
        variable = self._cohort.formula.variables[name]
        weights = self._ordered(variable.expression.columns)
        ends = quantiles(self._numbers(variable)[weights > 0], weights[weights > 0], [0.25, 0.75])
        x = self._matrix({name: self._coding.bases[name].columns(ends)}, 2)
        return intervals(self._fitted, x[1:] - x[0])

    def levels(self, name: str) -> pd.DataFrame:
        variable = self._cohort.formula.named_variable(name)
        basis = self._coding.bases[variable.name]
        if not isinstance(basis, Levels):
            raise IcebreakerError(
                f"{variable.name} has no levels. For groups, write qcut({name}, 4) or C({name})."
            )
        limits = {
            n: each for n, each in self._cohort.limits.items() if n in variable.expression.columns
        }
        lines = pd.DataFrame(index=pd.Index(basis.labels, name=variable.name))
        if isinstance(basis, Quantiles):
            lines["above"], lines["up to"] = [np.nan, *basis.cuts], [*basis.cuts, np.nan]
            is_limit = [each.sides(basis.numbers) != 0 for each in limits.values()]
            lines["median"] = np.where(np.any(is_limit, axis=0), np.nan, basis.numbers)
        members = self._coding.block(variable.name, self._values)
        lines["share"] = np.average(
            members, axis=0, weights=self._ordered(variable.expression.columns)
        )
        known = self._cohort.values_at(self._cohort.used)
        members = np.nan_to_num(self._coding.block(variable.name, known))
        for column, each in limits.items():  # A limit that spans a cut point is in no sure group.
            far = self._coding.block(variable.name, known | {column: each.beyond(known[column])})
            members = members * np.nan_to_num(far, nan=1).min(0)
        lines["measured"] = members.sum(0).astype(int)
        if self._coding.event is not None:
            lines["events"] = (np.nan_to_num(self._coding.outcome(known)) @ members).astype(int)
        x = self._matrix({variable.name: np.eye(len(lines))}, len(lines))
        return lines.join(intervals(self._fitted, x - x[0]).set_index(lines.index))

    def subgroups(self, name: str, by: str) -> pd.DataFrame:
        variable, modifier = self._interacting(name, by)
        groups, blocks = self._subgroups(modifier)
        names, steps = self._steps(variable)
        contrasts = []  # [subgroup, effect, coefficient]
        for block in blocks:
            x = self._matrix({variable.name: steps, modifier.name: block}, len(steps))
            contrasts.append(x[1:] - x[0])
        differences = np.concatenate([each - contrasts[0] for each in contrasts[1:]])
        index = pd.MultiIndex.from_product([groups, names], names=[modifier.name, "term"])
        lines = intervals(self._fitted, np.concatenate(contrasts)).set_index(index)
        lines["p for interaction"] = wald_test(self._fitted, _independent(differences))["p"]
        return lines.droplevel("term") if len(names) == 1 else lines

    def _terms_of(self, names: Any) -> list[str]:
        formula, found = self._cohort.formula, []
        for name in names if isinstance(names, list | tuple) else [names]:
            holding = [term for term in formula.terms if name in formula.term_columns([term])]
            found += holding or formula.named_terms([name])
        if not found:
            raise IcebreakerError("Name a column or a term to test.")
        return found

    def _along(self, variable: Variable) -> tuple[np.ndarray, np.ndarray]:
        """Scores, and the effect [score, coefficient] at each, both less those at a first one."""
        basis, expression = self._coding.bases[variable.name], variable.expression
        column = self._cohort.schema[expression.columns[0]]
        if not isinstance(basis, Levels | Spline):
            raise IcebreakerError(
                f"{variable.name} has one coefficient. A trend is tested along levels, a qcut or a "
                "spline; to test a square, name its term."
            )
        if (
            expression.is_column
            and column.kind == "categorical"
            and not all(map(is_number, column.levels))
        ):
            raise IcebreakerError(f"The levels of {column.name} have no order; declare it ordinal.")
        points = basis.numbers if isinstance(basis, Levels) else basis.knots
        x = self._matrix({variable.name: basis.columns(points)}, len(points))
        return points[1:] - points[0], x[1:] - x[0]

    def _interacting(self, name: str, by: str) -> tuple[Variable, Variable]:
        formula = self._cohort.formula
        variable = formula.named_variable(name)
        sharing = [
            v
            for v in formula.variables.values()
            if set(v.expression.columns) & set(variable.expression.columns)
        ]
        if len(sharing) > 1:
            raise IcebreakerError(
                f"{name} is in {listed(v.name for v in sharing)}, so it has no single effect to "
                "give by subgroup. Use contrast."
            )
        names = {n for term in formula.terms.values() if variable.name in term for n in term}
        partners = {n: formula.variables[n] for n in names - {variable.name}}
        found = [v for v in partners.values() if by in v.expression.columns]
        modifier = found[0] if len(found) == 1 else formula.named_variable(by)
        if modifier.name not in partners:
            raise IcebreakerError(
                f"In this formula, the effect of {variable.name} does not depend on "
                f"{modifier.name}. For subgroups, write {variable.name} * {modifier.name}."
            )
        return variable, modifier

    def _subgroups(self, modifier: Variable) -> tuple[list[Any], np.ndarray]:
        """Their names, and the modifier's block in each, [subgroup, column]."""
        basis = self._coding.bases[modifier.name]
        if isinstance(basis, Levels):
            return basis.labels, np.eye(len(basis.labels))
        numbers = np.unique(self._numbers(modifier))
        if len(numbers) > _MOST_SUBGROUPS:
            raise IcebreakerError(
                f"{modifier.name} has too many values for subgroups. Put it in the formula as "
                f"qcut({modifier.name}, 3), or use contrast."
            )
        return [plain(number) for number in numbers], basis.columns(numbers)

    def _steps(self, variable: Variable) -> tuple[list[str], np.ndarray]:
        """Its effects' names, and its block at the reference and at each: [1 + effect, column]."""
        basis = self._coding.bases[variable.name]
        if isinstance(basis, Spline):
            raise IcebreakerError(f"{variable.name} has no single effect to give by subgroup.")
        if isinstance(basis, Levels):
            names = [f"{variable.name}[T.{label}]" for label in basis.labels[1:]]
            return names, np.eye(len(basis.labels))
        return [variable.name], np.array([[0.0], [1.0]])

    def _ordered(self, columns: Iterable[str]) -> np.ndarray:
        weights, limits = self._weights, self._cohort.limits
        for name in filter(limits.__contains__, columns):
            weights = limits[name].ordered(self._values[name], weights)
        return weights

    def _numbers(self, variable: Variable) -> np.ndarray:
        return self._coding.evaluate(variable.expression, self._values)

    def _matrix(self, blocks: Values, count: int) -> np.ndarray:
        usual = {
            name: np.average(self._coding.block(name, self._values), axis=0, weights=self._weights)
            for name in self._coding.bases
            if name not in blocks
        }
        return self._coding.matrix({**usual, **blocks}, (count,))


def _independent(contrasts: np.ndarray) -> np.ndarray:
    """Without those that follow from earlier ones, as along a modifier that is a straight line."""
    ranks = [np.linalg.matrix_rank(contrasts[: count + 1]) for count in range(len(contrasts))]
    return contrasts[np.diff(ranks, prepend=0) > 0]
