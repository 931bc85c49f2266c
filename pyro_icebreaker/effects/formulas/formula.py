"""A model formula as data. formulaic arranges its terms, but is never given code to evaluate."""

import copy
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import formulaic
from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.types import ASTNode, Term

from pyro_icebreaker.effects.formulas.factors import Factor, with_placeholders
from pyro_icebreaker.errors import IcebreakerError
from pyro_icebreaker.tables.cells import listed, shown
from pyro_icebreaker.tables.expressions import MAX_CHARACTERS, Expression

FAMILIES = ("linear", "logistic", "poisson", "cox")
INTERCEPT = "Intercept"
MAX_TERMS = 1_000
MAX_PIECES = 20  # of a qcut or a spline

_REFERENCE = re.compile(r"contr\.treatment\((?:base=)?(?:'([^']*)'|\"([^\"]*)\"|(-?[\d.]+))\)")
_OUTERMOST = ("I", "C", "scale", "qcut", "ns", "strata", "offset", "Surv")


@dataclass(frozen=True)
class Variable:
    """A factor of a term, such as ``log(age)`` or ``C(stage)``.

    Attributes:
        function: "C", "scale", "qcut" or "ns", if one of them is around the expression.
        reference: The level that C() names.
        pieces: The number of a qcut's groups, or a spline's degrees of freedom.
    """

    name: str
    expression: Expression
    function: str | None = None
    reference: str | None = None
    pieces: int = 1


class Formula:
    """A checked formula such as ``rel ~ histol + C(stage) + I(age ** 2)``, for one family.

    Attributes:
        outcome: The left side; for a Cox model, the event.
        time: The time at which a Cox model's follow-up ends.
        entry: The time at which it starts, if that is not 0.
        offsets: What ``offset(...)`` adds to the linear predictor.
        strata: What ``strata(...)`` holds.
        variables: The factors of the right side, by name.
        terms: The names of each term's factors, by the term's name. The intercept has none.
        is_mean: Whether it asks for a mean, a prevalence or a rate, and no effect.
    """

    def __init__(self, text: str, family: str = "linear") -> None:
        if family not in FAMILIES:
            raise IcebreakerError(
                f"There is no family {shown(family)}; the families are {listed(FAMILIES)}."
            )
        if not isinstance(text, str) or len(text) > MAX_CHARACTERS:
            raise IcebreakerError(
                f"A formula is text of at most {MAX_CHARACTERS:,} characters, such as "
                f"'y ~ x + age', not {shown(text)}."
            )
        self.text, self.family = text.strip(), family
        left, right = self._sides()
        self.time: Expression | None = None
        self.entry: Expression | None = None
        self.outcome = self._read_outcome(left)
        self.offsets: list[Expression] = []
        self.strata: list[Expression] = []
        self.variables: dict[str, Variable] = {}
        self.terms: dict[str, tuple[str, ...]] = {}
        for term in right:
            self._read_term(term)
        if not self.variables and (self.has_baseline or not self.terms):
            self._refuse("has no term to estimate")
        self.is_mean = not self.variables and not (self.offsets and family == "logistic")
        if self.has_baseline:  # so that levels are coded as beside an intercept
            self.terms = {INTERCEPT: ()} | self.terms
        # Age may be both the time of entry and a covariate.
        ends = _columns_of([self.outcome.expression, self.time])
        if shared := set(ends) & set(self.term_columns(self.terms) + self.strata_columns):
            self._refuse(f"has {listed(sorted(shared))} on both sides")

    @property
    def has_baseline(self) -> bool:
        """Whether a baseline hazard, or each stratum's odds, stands in for the intercept."""
        return self.family == "cox" or bool(self.strata)

    @property
    def outcome_columns(self) -> list[str]:
        return _columns_of([self.outcome.expression, self.time])

    @property
    def strata_columns(self) -> list[str]:
        return _columns_of(self.strata)

    @property
    def expressions(self) -> list[Expression]:
        """All its parts, the outcome's first."""
        right = [variable.expression for variable in self.variables.values()]
        parts = [self.outcome.expression, self.time, *right, self.entry]
        return [*filter(None, parts), *self.offsets, *self.strata]

    @property
    def columns(self) -> list[str]:
        return _columns_of(self.expressions)

    def term_columns(self, terms: Iterable[str]) -> list[str]:
        return _columns_of(self.variables[v].expression for t in terms for v in self.terms[t])

    def named_terms(self, names: Iterable[str] | None) -> list[str]:
        """The terms that `names` mean. A column's name means all the terms that hold it."""
        offered = [t for t in self.terms if t != INTERCEPT or not self.has_baseline]
        found = []
        if names is not None and (isinstance(names, str) or not isinstance(names, Iterable)):
            names = [names]
        for name in map(str, () if names is None else names):
            matches = [term for term in offered if spelling(term) == spelling(name)]
            matches = matches or [term for term in offered if name in self.term_columns([term])]
            if not matches:
                self._refuse(f"has no term {shown(name)}; its terms are {listed(offered, 20)}")
            found += matches
        return list(dict.fromkeys(found))

    def named_variable(self, name: str) -> Variable:
        """The variable of that name, or else the only one that reads that column."""
        variables = self.variables.values()
        found = [v for v in variables if spelling(v.name) == spelling(str(name))]
        found = found or [v for v in variables if name in v.expression.columns]
        if len(found) != 1:
            names = listed(v.name for v in found or variables)
            self._refuse(f"has {len(found) or 'no'} factors of {shown(name)}; name one of {names}")
        return found[0]

    def without(self, columns: Iterable[str]) -> "Formula":
        """The formula with an intercept, and nothing on the right that holds any of `columns`."""
        gone, other = set(columns), copy.copy(self)
        kept = {t: v for t, v in self.terms.items() if not gone & set(self.term_columns([t]))}
        other.terms = {INTERCEPT: ()} | kept
        other.variables = {v: self.variables[v] for names in kept.values() for v in names}
        other.offsets, other.strata = (
            [part for part in parts if not gone & set(part.columns)]
            for parts in (self.offsets, self.strata)
        )
        return other

    def with_plain(self, columns: list[str]) -> "Formula | None":
        """The formula with the first of `columns` in place of the one variable that reads them,
        such as ``log(kappa + lambda)``. None if any other part reads them too."""
        other, plain = copy.copy(self), Expression(f"`{columns[0]}`")
        parts = [part for part in self.expressions if set(part.columns) & set(columns)]
        readers = [v for v in (self.outcome, *self.variables.values()) if v.expression in parts]
        if len(parts) != 1 or not readers:
            return None
        if readers[0] is self.outcome:
            other.outcome = Variable(self.outcome.name, plain)
        else:
            other.variables = self.variables | {readers[0].name: Variable(readers[0].name, plain)}
        return other

    def _refuse(self, cause: str) -> NoReturn:
        raise IcebreakerError(f"The formula {shown(self.text)} {cause}.") from None

    def _sides(self) -> tuple[list[list[Factor]], list[list[Factor]]]:
        """The factors of each term, on the left and on the right. The intercept has none."""
        factors: dict[str, Factor] = {}
        try:
            text, factors = with_placeholders(self.text)
            if self._count_terms(DefaultFormulaParser().get_ast(text), factors) > MAX_TERMS:
                self._refuse(f"expands to more than {MAX_TERMS:,} terms")
            parsed: Any = formulaic.Formula(text)
        except IcebreakerError:
            raise
        except (FormulaicError, SyntaxError, ValueError, RecursionError, MemoryError) as error:
            cause = str(error).partition("\n")[0].rstrip(".")
            cause = re.sub(r"factor_\d+", lambda word: factors[word[0]].name, cause)
            self._refuse(
                f"cannot be read ({cause}). Put a name in `backquotes` if it has spaces or signs"
            )
        sides = [getattr(parsed, side, None) for side in ("lhs", "rhs")]
        if not all(isinstance(side, formulaic.SimpleFormula) for side in sides):
            self._refuse("must have the form 'outcome ~ term + term'; a mean is 'x ~ 1'")

        def factors_of(term: Term) -> list[Factor]:
            words = [factor.expr for factor in term.factors]
            if strays := [word for word in words if word not in factors and words != ["1"]]:
                self._refuse(f"has {shown(strays[0])} in a term; put arithmetic in I(...)")
            return [factors[word] for word in words if word in factors]

        return list(map(factors_of, parsed.lhs)), list(map(factors_of, parsed.rhs))

    def _count_terms(self, node: Any, factors: dict[str, Factor]) -> float:
        """At most how many terms a part expands to, found without expanding it."""
        if not isinstance(node, ASTNode):
            return 1
        if node.operator.symbol == ".":
            self._refuse("uses '.'; name each column")
        counts = [self._count_terms(part, factors) for part in node.args]
        if node.operator.symbol in ("**", "^"):
            base, power = (str(getattr(part, "token", "")) for part in node.args)
            if base:
                base, power = (factors[w].name if w in factors else w for w in (base, power))
                self._refuse(f"raises {base} to a power outside I(); write I({base} ** {power})")
            if not power.isdecimal() or not 1 <= int(power) <= 10:
                self._refuse("raises terms to a power that is not a whole number from 1 to 10")
            return counts[0] ** int(power)
        if node.operator.symbol in ("*", ":"):
            return math.prod(count + (node.operator.symbol == "*") for count in counts)
        return sum(counts)

    def _read_outcome(self, left: list[list[Factor]]) -> Variable:
        if len(left) != 1 or len(left[0]) != 1:
            self._refuse("must have one outcome before the ~; put arithmetic in I(...)")
        factor = left[0][0]
        if self.family == "cox":
            if factor.function != "Surv" or len(factor.arguments) not in (2, 3):
                self._refuse(
                    "must start with 'Surv(time, event) ~' or 'Surv(entry, exit, event) ~' for a "
                    "Cox model"
                )
            *entry, self.time, event = map(self._expression, factor.arguments)
            self.entry = next(iter(entry), None)
            return Variable(event.columns[0] if event.is_column else event.text, event)
        if factor.function == "Surv":
            self._refuse("has Surv(...) as its outcome, so its family must be 'cox'")
        outcome = self._variable(factor)
        if outcome.pieces > 1 or (outcome.function == "scale" and self.family != "linear"):
            self._refuse(f"cannot have {factor.name} as a {self.family} model's outcome")
        return replace(outcome, name=factor.arguments[0]) if factor.function == "I" else outcome

    def _read_term(self, factors: list[Factor]) -> None:
        for factor in factors:
            if factor.function in ("offset", "strata") and len(factors) > 1:
                self._refuse(f"has {factor.name} in an interaction")
            if factor.function == "strata" and self.family not in ("cox", "logistic"):
                self._refuse(f"has strata, which a {self.family} model cannot take; write C(...)")
            if factor.function == "offset":
                self.offsets.append(self._expression(", ".join(factor.arguments)))
                return
            if factor.function == "strata":
                self.strata += map(self._expression, factor.arguments)
                return
            variable = self._variable(factor)
            known = self.variables.setdefault(factor.name, variable)
            if known.expression.text != variable.expression.text:
                self._refuse(f"has {factor.name} both as a column and as a call")
        names = tuple(factor.name for factor in factors)
        self.terms[":".join(names) or INTERCEPT] = names

    def _variable(self, factor: Factor) -> Variable:
        name, function = factor.name, factor.function
        if function not in ("I", "C", "scale", "qcut", "ns"):
            return Variable(name, self._expression(factor.text))
        expression, options = self._expression(factor.arguments[0]), ", ".join(factor.arguments[1:])
        if function in ("qcut", "ns"):
            count = re.fullmatch(r"(?:df=|q=)?(\d{1,2})", options)
            if count is None or not 2 <= int(count[1]) <= MAX_PIECES:
                self._refuse(
                    f"must give {function} a whole number from 2 to {MAX_PIECES}, as in "
                    f"{function}({factor.arguments[0]}, 4)"
                )
            return Variable(name, expression, function, pieces=int(count[1]))
        if not options:
            return Variable(name, expression, None if function == "I" else function)
        match = _REFERENCE.fullmatch(options) if function == "C" else None
        if match is None:
            takes = "only contr.treatment('level')" if function == "C" else "no option"
            self._refuse(f"gives {function}() {shown(options)}; it takes {takes}")
        return Variable(name, expression, "C", next(g for g in match.groups() if g is not None))

    def _expression(self, text: str) -> Expression:
        if text.startswith("I(") and with_placeholders(text)[0].isidentifier():  # the whole of it
            text = text[2:-1]
        bare = re.sub(r"`[^`]*`|'[^']*'", "", text)
        if inner := re.search(rf"(?<![\w.])({'|'.join(_OUTERMOST)})\(", bare):
            self._refuse(f"has {inner[1]}(...) inside another call; it must stand outermost")
        expression = Expression(text, f"In {shown(self.text)}, ")
        if not expression.columns:
            self._refuse(f"has {shown(text)}, which names no column")
        return expression


def _columns_of(expressions: Iterable[Expression | None]) -> list[str]:
    return list(dict.fromkeys(name for part in expressions if part for name in part.columns))


def spelling(term: str) -> list[str]:
    """A term without what does not matter: spaces, kinds of quotes, the order of factors."""
    return sorted(re.sub(r"""[\s`"']""", "", term).replace("^", "**").split(":"))
