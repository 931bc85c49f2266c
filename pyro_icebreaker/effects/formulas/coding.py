"""From a table's cells to a regression's rows."""

import itertools
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import formulaic
import numpy as np
import pandas as pd

from pyro_icebreaker.effects.formulas.bases import Basis, Levels, Number, Quantiles, Spline
from pyro_icebreaker.effects.formulas.events import event_among
from pyro_icebreaker.effects.formulas.formula import INTERCEPT, Formula, Variable
from pyro_icebreaker.effects.rows import FROM_THE_START, Rows
from pyro_icebreaker.errors import IcebreakerError
from pyro_icebreaker.tables.cells import Names, listed, plain, shown
from pyro_icebreaker.tables.expressions import Expression
from pyro_icebreaker.tables.schema import Schema

# Arrays by column name, as `parse_column` gives them. They broadcast to [..., row].
Values = Mapping[str, np.ndarray]
# For a variable: values of its columns, and weights with which those stand for the cohort.
Population = Callable[[Variable], tuple[Values, np.ndarray]]

MAX_COEFFICIENTS = 200
DRAWN_OUTCOME = "`outcome`"  # a key of `Values` that no formula can name


class Coding:
    """How a formula turns values into `Rows`.

    Levels are those that `values` [row] holds. Standard deviations, cut points and knots are those
    of the `population`, or else of the same values.

    Attributes:
        names: The coefficients, as formulaic names them.
        bases: By variable, the outcome included.
        factors: For each coefficient, the column of each variable's basis that it multiplies.
        event: What a yes/no outcome counts as 1, such as "status = dead".
    """

    def __init__(
        self, formula: Formula, schema: Schema, values: Values, population: Population | None = None
    ) -> None:
        self.formula = formula
        self._levels = {
            name: column.levels
            for name, column in schema.items()
            if name in values and column.has_levels and not column.is_numeric
        }
        self.bases = {
            variable.name: self._basis(variable, values, population)
            for variable in formula.variables.values()
        }
        is_scaled = formula.outcome.function == "scale"
        self.outcome_basis = self._basis(formula.outcome, values, population) if is_scaled else None
        self._event_number, self.event = self._find_event(schema, values)
        self._check_size()
        columns = list(self._columns())[formula.has_baseline :]
        self._terms = [term for term, _, _ in columns]
        self.names = [name for _, name, _ in columns]
        self.factors = [factors for _, _, factors in columns]

    def of_terms(self, terms: Iterable[str]) -> np.ndarray:
        """Boolean [coefficient]: which belong to these terms."""
        return np.isin(self._terms, list(terms))

    def evaluate(self, expression: Expression, values: Values) -> np.ndarray:
        """As numbers; a text level is its position."""
        if self._text_levels(expression):
            return values[expression.columns[0]]
        return expression.evaluate(values, self._levels)

    def block(self, name: str, values: Values) -> np.ndarray:
        """[..., row, column]: one variable in its basis."""
        expression = self.formula.variables[name].expression
        return self.bases[name].columns(self.evaluate(expression, values))

    def matrix(self, blocks: Values, shape: tuple[int, ...]) -> np.ndarray:
        """[*shape, coefficient], from each variable's block."""
        x = np.ones((*shape, len(self.names)))
        for coefficient, factors in enumerate(self.factors):
            for name, column in factors.items():
                x[..., coefficient] *= blocks[name][..., column]
        return x

    def rows(self, values: Values) -> Rows:
        """The regression's rows, with the leading axes of `values`."""
        formula = self.formula
        shape = np.broadcast_shapes(*(column.shape for column in values.values()))
        return Rows.of(
            self.names,
            self.matrix({name: self.block(name, values) for name in self.bases}, shape),
            self.outcome(values),
            offset=sum(self.evaluate(part, values) for part in formula.offsets) + 0.0,
            time=self.evaluate(formula.time, values) if formula.time else 0.0,
            entry=self.evaluate(formula.entry, values) if formula.entry else FROM_THE_START,
            stratum=stratum_numbers([self.evaluate(part, values) for part in formula.strata]),
        )

    def outcome(self, values: Values) -> np.ndarray:
        if DRAWN_OUTCOME in values:
            return values[DRAWN_OUTCOME]
        y = self.evaluate(self.formula.outcome.expression, values)
        if self.outcome_basis is not None:
            return self.outcome_basis.columns(y)[..., 0]
        if self._event_number is None:
            return y
        return np.where(np.isnan(y), y, y == self._event_number)

    def unseen_levels(self, values: Values) -> list[str]:
        """The levels in `values` that the coding lacks, each as "variable = level"."""
        return [
            f"{name} = {label}"
            for name, basis in self.bases.items()
            if type(basis) is Levels
            for number, label in self.labels(self.formula.variables[name], values).items()
            if number not in basis.numbers
        ]

    def labels(self, variable: Variable, values: Values) -> dict[float, Any]:
        """The label of each number that the variable takes, lowest first."""
        numbers = self.evaluate(variable.expression, values)
        levels = self._text_levels(variable.expression)
        found = np.unique(numbers[~np.isnan(numbers)])
        return {number: levels[int(number)] if levels else plain(number) for number in found}

    def _text_levels(self, expression: Expression) -> tuple[Any, ...]:
        levels = self._levels.get(expression.columns[0], ()) if expression.is_column else ()
        return () if all(isinstance(level, bool) for level in levels) else levels

    def _basis(self, variable: Variable, values: Values, population: Population | None) -> Basis:
        if variable.function in (None, "C"):
            has_levels = variable.function or self._text_levels(variable.expression)
            return self._categories(variable, values) if has_levels else Number()
        cells, weights = population(variable) if population else (values, np.ones(()))
        numbers = variable.expression.evaluate(cells, self._levels)
        known = ~np.isnan(numbers)
        numbers, weights = numbers[known], np.broadcast_to(weights, known.shape)[known]
        if variable.function == "scale":
            return Number.scaled(numbers, weights)
        if len(np.unique(numbers)) <= variable.pieces:
            raise IcebreakerError(
                f"{variable.name} needs more than {variable.pieces} different values among the "
                f"measured rows. Measure more rows, or write C({variable.expression.text})."
            )
        kind = Quantiles if variable.function == "qcut" else Spline
        return kind.of(numbers, weights, variable.pieces)

    def _categories(self, variable: Variable, values: Values) -> Levels:
        labels = self.labels(variable, values)
        if len(labels) < 2:
            raise IcebreakerError(
                f"{variable.name} has fewer than two levels among the measured rows, so its "
                "effect cannot be estimated. Measure more rows, or leave it out."
            )
        if variable.reference is not None:
            where = f"{variable.name}: "
            reference = Names(labels.values(), "level").find(variable.reference, where)
            labels = dict(sorted(labels.items(), key=lambda item: item[1] != reference))
        return Levels(np.array(list(labels)), list(labels.values()))

    def _check_size(self) -> None:
        widths = {
            name: len(basis.labels) - 1.0 if isinstance(basis, Levels) else _width(basis)
            for name, basis in self.bases.items()
        }
        count = sum(
            np.prod([widths[name] for name in term]) for term in self.formula.terms.values()
        )
        if count > MAX_COEFFICIENTS:
            raise IcebreakerError(
                f"The formula {shown(self.formula.text)} has {count:,.0f} coefficients; the limit "
                f"is {MAX_COEFFICIENTS}. Merge levels, or leave terms out."
            )

    def _find_event(self, schema: Schema, values: Values) -> tuple[float | None, str | None]:
        outcome, family = self.formula.outcome, self.formula.family
        labels, levels = self.labels(outcome, values), self._text_levels(outcome.expression)
        is_yes_no = family in ("logistic", "cox") or bool(levels)
        if len(labels) == 1 and not (
            family == "cox" or (self.formula.is_mean and family != "linear")
        ):
            raise IcebreakerError(
                f"The outcome {outcome.name} has one value, {listed(labels.values())}, in all "
                "measured rows, so there is nothing to estimate."
            )
        if outcome.expression.is_condition:
            return None, outcome.expression.text
        if not labels or not is_yes_no:
            return None, None
        if len(labels) == 1 and len(levels) == 2:
            labels = dict(enumerate(levels))
        is_ordered = bool(levels) and schema[outcome.expression.columns[0]].kind == "ordinal"
        # A prevalence names its level, and has no effect to invert.
        event = event_among([*labels.values()], outcome, family, is_ordered or self.formula.is_mean)
        if event is None:
            (only,) = labels.values()
            return np.inf, f"{outcome.name} = {f'other than {only}' if levels else 1}"
        return next(n for n, label in labels.items() if label == event), f"{outcome.name} = {event}"

    def _columns(self) -> Iterable[tuple[str, str, dict[str, int]]]:
        """Each coefficient's term, name and factors."""
        names, terms = list(self.bases), self.formula.terms
        sizes = tuple(len(b.labels) if isinstance(b, Levels) else 0 for b in self.bases.values())
        numbered = tuple(tuple(map(names.index, variables)) for variables in terms.values())
        for term, columns in zip(terms, _arranged(numbered, sizes), strict=True):
            for column in columns:
                options = [self._options(names[int(at)], mark, level) for at, mark, level in column]
                for chosen in itertools.product(*options):
                    name = ":".join(text for text, _, _ in chosen) or INTERCEPT
                    yield term, name, {variable: at for _, variable, at in chosen}

    def _options(self, name: str, mark: str, level: str) -> list[tuple[str, str, int]]:
        """The columns that a variable gives to a product: their names, its own, and which."""
        basis = self.bases[name]
        if isinstance(basis, Levels):
            return [(f"{name}[{mark}{basis.labels[int(level)]}]", name, int(level))]
        if isinstance(basis, Spline):
            return [(f"{name}[{at + 1}]", name, at) for at in range(_width(basis))]
        return [(name, name, 0)]


def stratum_numbers(parts: list[np.ndarray]) -> np.ndarray:
    """One number for each combination of `parts`, the same whichever rows are coded together."""
    number = parts[0] if parts else np.zeros(())
    for part in parts[1:]:
        both = (
            pd.util.hash_array(each.ravel() + 0.0) for each in np.broadcast_arrays(number, part)
        )
        mixed = (next(both) * np.uint64(31) + next(both)) >> np.uint64(12)  # fits a float
        number = np.where(np.isnan(number + part), np.nan, mixed.reshape((number + part).shape))
    return number


def _width(basis: Number | Spline) -> int:
    return len(basis.knots) - 1 if isinstance(basis, Spline) else 1


def _arranged(
    terms: tuple[tuple[int, ...], ...], sizes: tuple[int, ...]
) -> list[list[list[tuple[str, str, str]]]]:
    """formulaic's choice of the levels that each term needs, given each variable's number of them.

    For each term and column, the factors as (variable, "T." beside a reference, level).
    """
    frame = pd.DataFrame(
        {
            f"v{at}": pd.Categorical([0], range(size)) if size else [0.0]
            for at, size in enumerate(sizes)
        },
        index=[0],
    )
    written = [":".join(f"v{at}" for at in term) or "1" for term in terms]
    spec = formulaic.Formula(written, _ordering="none").get_model_matrix(frame).model_spec
    factors = re.compile(r"v(\d+)(?:\[(T\.)?(\d+)\])?")
    return [
        [factors.findall(spec.column_names[at]) for at in positions]
        for positions in spec.term_indices.values()
    ]
