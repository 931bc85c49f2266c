"""What a costly column may hold before any assay, from a few stated assumptions."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import optimize, stats
from scipy.special import expit, softmax

from pyro_icebreaker.effects.accuracy import MEASURES
from pyro_icebreaker.effects.cohort import Cohort
from pyro_icebreaker.effects.formulas.coding import Coding
from pyro_icebreaker.effects.formulas.formula import Formula, Variable
from pyro_icebreaker.effects.planning.validation import Validation
from pyro_icebreaker.effects.regressions import regression_of
from pyro_icebreaker.effects.regressions.conditional import Conditional
from pyro_icebreaker.effects.regressions.glm import Logistic
from pyro_icebreaker.effects.rows import Rows
from pyro_icebreaker.errors import IcebreakerError
from pyro_icebreaker.tables.cells import Names, is_number, listed, shown
from pyro_icebreaker.tables.schema import Column, Schema

_NODES = np.linspace(-4.5, 4.5, 25)  # of a normal's grid, in standard deviations
_ROUNDS = 25
_LIMITS = {"prevalence": (0, 1), "correlations": (-1, 1), "sd": (0, np.inf), "ratio": (0, np.inf)}
# The families whose costly outcome an sd (False) or a prevalence (True) describes.
_OUTCOMES = {False: ("linear",), True: ("linear", "logistic", "poisson")}

NEEDED = (
    "Before a pilot, a plan needs the costly column's prevalence (if it is yes/no) or its sd, and "
    "may take its effect or ratio and its correlations with cheap columns. A cheap test's "
    "sensitivity and specificity will do in place of the prevalence."
)


@dataclass(frozen=True)
class Assumptions:
    """What is believed of the one costly variable, as the formula has it: of log(x) for log(x).

    Attributes:
        effect: Its coefficient on the link scale, such as a log odds ratio. For a formula with
            several costly terms, a mapping by term; the others are 0.
        prevalence: The share of 1s, if it is yes/no.
        sd: Its standard deviation, if it is a number.
        mean: Its mean, which matters only in interactions and squares.
        correlations: Its correlation with cheap columns, by their names.
        accuracy: In place of those, a cheap yes/no `test`'s sensitivity, specificity, ppv or npv.
    """

    effect: float | Mapping[str, float] | None = None
    prevalence: float | None = None
    sd: float | None = None
    mean: float = 0.0
    correlations: Mapping[str, float] = field(default_factory=dict)
    accuracy: Mapping[str, float] = field(default_factory=dict)
    test: str | None = None

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Assumptions":
        """From keywords. `ratio` is exp(effect), and "correlation.age" is one correlation."""
        given, names = dict(given), ["ratio", *MEASURES, *cls.__dataclass_fields__]
        names.remove("accuracy")
        single = [key for key in given if key.startswith("correlation.")]
        pairs = {key.partition(".")[2]: given.pop(key) for key in single}
        if unknown := [key for key in given if key not in names]:
            raise IcebreakerError(
                f"There is no assumption {listed(unknown)}; they are {listed(names)}."
            )
        if not isinstance(given.setdefault("correlations", {}), Mapping):
            raise IcebreakerError("Give correlations by column, such as {'age': 0.3}.")
        given["correlations"] = {**given["correlations"], **pairs}
        test, accuracy = given.pop("test", None), _accuracy(given)
        for name, value in given.items():
            low, high = _LIMITS.get(name, (-np.inf, np.inf))
            by_name = isinstance(value, Mapping) and name in ("effect", "correlations")
            for number in value.values() if by_name else [value]:
                if not is_number(number) or not low < number < high:
                    raise IcebreakerError(
                        f"The assumed {name} must be a number between {low:g} and {high:g}, "
                        f"not {shown(number)}."
                    )
        for pair in (("prevalence", "sd"), ("effect", "ratio")):
            if set(pair) <= set(given):
                raise IcebreakerError(f"Assume the {pair[0]} or the {pair[1]}, not both.")
        if (given["correlations"] or "mean" in given) and not {"prevalence", "sd"} & set(given):
            raise IcebreakerError(NEEDED)
        if "ratio" in given:
            given["effect"] = float(np.log(given.pop("ratio")))
        return cls(**given, accuracy=accuracy, test=test)

    @property
    def describe_the_column(self) -> bool:
        return self.prevalence is not None or self.sd is not None or bool(self.accuracy)

    def validation(self, cohort: Cohort) -> Validation | None:
        return Validation(cohort, self.test, self.accuracy) if self.accuracy else None

    def coefficients(self, cohort: Cohort, coding: Coding, terms: list[str]) -> np.ndarray:
        """The assumed effects, [coefficient]. A lone number is the first chief term's."""
        effects = self.effect
        if not isinstance(effects, Mapping):
            effects = {[*terms, *cohort.costly_terms][0]: effects or 0.0}
        stated = np.zeros(len(coding.names))
        for name, effect in effects.items():
            stated[coding.of_terms(cohort.formula.named_terms([name])[:1])] = effect
        return stated


def in_its_units(given: Mapping[str, Any], cohort: Cohort) -> Mapping[str, Any]:
    """Within ``scale``, the costly variable has a mean of 0 and an sd of 1, whatever its own."""
    formula, costly = cohort.formula, set(cohort.costly)
    readers = [
        v
        for v in (formula.outcome, *formula.variables.values())
        if costly & {*v.expression.columns}
    ]
    if not any(variable.function == "scale" for variable in readers):
        return given
    if "prevalence" in given:
        raise IcebreakerError("A yes/no column is planned by its prevalence, without scale().")
    is_described = "sd" in given or not cohort.measured.any()
    return {**given, "sd": 1.0, "mean": 0.0} if is_described else given


def _accuracy(given: dict[str, Any]) -> dict[str, float]:
    """Takes a test's measures out of the `given` assumptions, with any prevalence."""
    if not set(given) & set(MEASURES):
        return {}
    stated = {name: given.pop(name) for name in (*MEASURES, "prevalence") if name in given}
    if len(stated) != 2 or given["correlations"] or "sd" in given:
        raise IcebreakerError(
            f"A test's accuracy takes two of {listed([*MEASURES, 'prevalence'])}, and no sd or "
            "correlation."
        )
    for name, value in stated.items():
        if not is_number(value) or not 0 < value <= 1:
            raise IcebreakerError(
                f"The assumed {name} must be a share up to 1, not {shown(value)}."
            )
    return stated


def assumed_rows(
    cohort: Cohort, assumed: Assumptions, terms: list[str], rng: np.random.Generator
) -> tuple[Rows, Coding]:
    """Draws [draw, row] of the regression's rows, given each row's cheap columns and outcome."""
    nodes, log_prior = _prior(cohort, assumed)
    coding, grid = _rows_at(cohort, nodes, assumed.sd is None)
    log_chances = log_prior
    if not cohort.outcome_is_costly:
        log_chances = log_prior + _log_likelihood(cohort, coding, grid, log_prior, assumed, terms)
    # Evenly spaced quantiles give a row's spread with far less noise than independent draws.
    count, chances = cohort.num_draws, softmax(log_chances, axis=0)
    spots = np.tile(np.arange(count)[:, None], len(cohort)) + rng.random(len(cohort))
    spots = rng.permuted(spots / count, axis=0)
    choice = sum(passed < spots for passed in chances.cumsum(0)[:-1])
    return grid[choice, np.arange(len(cohort))], coding


def _prior(cohort: Cohort, assumed: Assumptions) -> tuple[np.ndarray, np.ndarray]:
    """The values [node, row] that the variable may take, and their log probabilities."""
    if validation := assumed.validation(cohort):
        return _yes_or_no(validation.chances)
    index, explained = _best_predictor(cohort, assumed.correlations)
    if assumed.sd is not None:
        standard = np.sqrt(explained) * index + np.sqrt(1 - explained) * _NODES[:, None]
        log_prior = np.broadcast_to(stats.norm.logpdf(_NODES)[:, None], standard.shape)
        return assumed.mean + assumed.sd * standard, log_prior
    share = float(assumed.prevalence or 0)

    def chances(slope: float) -> np.ndarray:
        intercept = _root(lambda a: expit(a + slope * index).mean() - share, -1e3, 1e3)
        return expit(intercept + slope * index)

    def shortfall(slope: float) -> float:
        return np.mean(chances(slope) * index) / np.sqrt(share * (1 - share)) - np.sqrt(explained)

    if explained and shortfall(30) < 0:
        raise IcebreakerError(
            f"A yes/no column with a prevalence of {share:g} cannot be correlated that strongly "
            f"with {listed(assumed.correlations)}."
        )
    return _yes_or_no(chances(_root(shortfall, -1, 30) if explained else 0.0))


def _yes_or_no(chances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    chances = np.clip(chances, 1e-12, 1 - 1e-12)
    return np.repeat([[0.0], [1.0]], len(chances), axis=1), np.log([1 - chances, chances])


def _best_predictor(cohort: Cohort, correlations: Mapping[str, float]) -> tuple[np.ndarray, float]:
    """The standardised linear predictor [row] that the correlations imply, and its R^2."""
    if not any(correlations.values()):
        return np.zeros(len(cohort)), 0.0
    columns = []
    for spelled in correlations:
        name = Names(cohort.schema, "column").find(spelled, "correlations: ")
        usable = name in cohort.cheap and name not in cohort.formula.outcome_columns
        columns.append(cohort.features([name] if usable else [], logged=False))
        if columns[-1].shape[1] != 1:
            raise IcebreakerError(
                f"A correlation needs a cheap column of numbers or of two levels, other than the "
                f"outcome, and {shown(name)} is none."
            )
    features, wanted = np.hstack(columns), np.array(list(correlations.values()), dtype=float)
    slopes = np.linalg.lstsq(np.atleast_2d(np.cov(features.T)), wanted)[0]
    if (explained := float(slopes @ wanted)) >= 1:
        raise IcebreakerError("These correlations cannot all hold: they explain over 100%.")
    return features @ slopes / (features @ slopes).std(), explained


def _rows_at(cohort: Cohort, nodes: np.ndarray, is_yes_no: bool) -> tuple[Coding, Rows]:
    """The regression's rows [node, row]. Stray gaps in cheap columns take a typical value."""
    formula, costly = _described(cohort, is_yes_no), cohort.costly[0]
    column = Column(costly, "real")
    values = {
        name: np.where(np.isnan(cells), np.nanquantile(cells, 0.5, method="lower"), cells)
        for name, cells in cohort.values.items()
        if name not in cohort.costly
    }
    samples = values | {costly: np.resize([0.0, 1.0] if is_yes_no else nodes[:, 0], len(cohort))}
    coding = Coding(formula, Schema({**cohort.schema, costly: column}), samples)
    grid = coding.rows(values | {costly: nodes})
    if not grid.finite.all():
        raise IcebreakerError(
            f"Under these assumptions the formula {shown(formula.text)} has no value for some "
            "rows. Check the mean and sd, or measure a pilot and plan from that."
        )
    return coding, grid


def _described(cohort: Cohort, is_yes_no: bool) -> Formula:
    """The formula with the variable that the assumptions describe as one plain column."""
    formula, costly = cohort.formula, cohort.costly
    plain = formula.with_plain(costly) if costly else None
    in_pieces = [
        variable.name
        for variable in formula.variables.values()
        for column in map(cohort.schema.__getitem__, set(variable.expression.columns) & {*costly})
        if variable.pieces > 1 or _has_many_levels(variable, column)
    ]
    if not costly:
        cause = "no column of the formula has gaps"
    elif plain is None and len(costly) > 1:
        cause = f"{listed(costly)} have gaps"
    elif in_pieces:
        cause = f"{in_pieces[0]} has several coefficients"
    elif cohort.outcome_is_costly and formula.family not in _OUTCOMES[is_yes_no]:
        cause = (
            f"a {formula.family} model's outcome has {'no prevalence' if is_yes_no else 'no sd'}"
        )
    else:
        return plain or formula
    raise IcebreakerError(
        f"Assumptions describe one costly number or yes/no column, but {cause}. Measure a pilot "
        "of about 50 rows, and plan from that."
    )


def _has_many_levels(variable: Variable, column: Column) -> bool:
    is_text = variable.expression.is_column and not column.is_numeric
    return (variable.function == "C" or is_text) and len(column.levels) > 2


def _log_likelihood(
    cohort: Cohort,
    coding: Coding,
    grid: Rows,
    log_prior: np.ndarray,
    assumed: Assumptions,
    terms: list[str],
) -> np.ndarray:
    """Each outcome's log-likelihood [node, row]. The costly terms have their assumed effects,
    and the other coefficients are fitted to the cohort by EM."""
    stated = assumed.coefficients(cohort, coding, terms)
    is_costly = coding.of_terms(cohort.costly_terms)
    rest = replace(grid, offset=grid.offset + grid.x @ (stated * is_costly)).only(~is_costly)
    family = regression_of(cohort.formula)
    if family is Conditional:  # A stratum's other rows have no values yet to condition on.
        family, rest = Logistic, rest.beside(np.ones((len(cohort), 1)))
    rows = rest.stacked()
    log_likelihood, start = np.zeros(log_prior.shape), None
    for _ in range(_ROUNDS):
        weights = softmax(log_prior + log_likelihood, axis=0).ravel()
        model = family.fit(rows, np.maximum(weights, 1e-100), start)
        before, log_likelihood, start = (
            log_likelihood,
            model.log_likelihood(rest),
            model.coefficients,
        )
        if weights @ np.abs(log_likelihood - before).ravel() < 1e-3 * len(cohort):
            break
    return log_likelihood


def _root(function: Callable[[float], float], low: float, high: float) -> float:
    return float(optimize.brentq(function, low, high))
