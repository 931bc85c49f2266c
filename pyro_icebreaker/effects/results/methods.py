"""The paragraph for a paper. Every sentence is read off the analysis that ran."""

from collections.abc import Iterator

import numpy as np

from pyro_icebreaker._version import __version__
from pyro_icebreaker.effects.analysis import Analysis
from pyro_icebreaker.effects.cohort import Cohort
from pyro_icebreaker.effects.formulas.bases import Number, Quantiles, Spline
from pyro_icebreaker.effects.formulas.formula import INTERCEPT
from pyro_icebreaker.effects.regressions import regression_of
from pyro_icebreaker.effects.regressions.conditional import Conditional
from pyro_icebreaker.effects.results.figures import figure, joined
from pyro_icebreaker.tables.wording import counted

_MODEL = "a Bayesian deep latent Gaussian model (BELGAM)"


def paragraph(analysis: Analysis, notes: list[str]) -> str:
    sentences = [
        *_regression(analysis),
        *_variables(analysis.cohort),
        *_sampling(analysis),
        *_raking(analysis),
        *_imputation(analysis),
        *notes,
        _intervals(analysis),
        f"We used pyro_icebreaker {__version__}.",
    ]
    return " ".join(sentences)


def on_limits(analysis: Analysis) -> Iterator[str]:
    cohort = analysis.cohort
    tails = analysis.solutions[0].limits.tails if analysis.solutions else {}
    for name, limits in cohort.limits.items():
        values = cohort.values[name][cohort.used]
        marks = values[limits.sides(values) != 0]
        if not len(marks):
            continue
        which = joined(map(limits.text, np.unique(marks)), most=4).replace(
            "other columns", "others"
        )
        count = f"{len(marks):,} of {np.sum(~np.isnan(values)):,} results of {name}"
        opening = f"In all, {count} were beyond a detection limit ({which})."
        if name not in tails:
            yield f"{opening} The model does not depend on where beyond it they lie."
            continue
        yield (
            f"{opening} They entered as their expectations within those intervals, from "
            f"{tails[name].description} on the other terms. This assumes that the distribution "
            "continues beyond the limit as it is seen within; the standard errors allow for "
            "estimating it."
        )


def _regression(analysis: Analysis) -> Iterator[str]:
    cohort, event = analysis.cohort, analysis.cohort.coding.event
    formula, family = cohort.formula, regression_of(cohort.formula)
    about = event or formula.outcome.name
    among = (
        f"{'a sample' if analysis.design.is_sample_alone else 'a cohort'} of {len(cohort):,} rows"
    )
    if event and not cohort.outcome_is_costly and not formula.is_mean:
        among += f" with {counted(int(np.nansum(cohort.coding.outcome(cohort.values))), 'event')}"
    if formula.is_mean:
        yield f"We estimated the {family.mean} of {about} in {among}."
        return
    model = analysis.solutions[0].model
    has_intercepts = isinstance(model, Conditional) and not model.is_exact
    what = f"{family.ratio}s of" if family.ratio else "effects on"
    terms = joined((term for term in formula.terms if term != INTERCEPT), most=1_000)
    title = "logistic regression" if has_intercepts else family.title
    yield f"We estimated {what} {about} by {title} on {terms}, in {among}."
    if formula.time is not None:
        entry = f", with delayed entry at {formula.entry.text.strip('`')}" if formula.entry else ""
        yield f"The time scale was {formula.time.text}{entry}. Ties were handled by Efron's method."
    if formula.strata:
        strata = f"the {cohort.num_strata:,} strata of {joined(p.text for p in formula.strata)}"
        own = "intercept" if has_intercepts else "baseline hazard"
        is_conditioned = formula.family == "logistic" and not has_intercepts
        yield (
            f"The exact likelihood was conditioned on the number of cases in each of {strata}."
            if is_conditioned
            else f"Each of {strata} had its own {own}."
        )
    if formula.offsets:
        yield f"The offset was {' + '.join(part.text for part in formula.offsets)}."


def _variables(cohort: Cohort) -> Iterator[str]:
    formula, coding = cohort.formula, cohort.coding
    for variable in (formula.outcome, *formula.variables.values()):
        basis = coding.outcome_basis if variable is formula.outcome else coding.bases[variable.name]
        text, source = variable.expression.text, "in the cohort"
        if set(variable.expression.columns) & set(cohort.costly):
            source = "as estimated for the cohort"
        limits = cohort.limits.get(text.strip("`"))
        written = limits.text if limits else figure
        if isinstance(basis, Number) and variable.function == "scale":
            yield f"The unit of {text} was its standard deviation {source}, {figure(basis.sd)}."
        elif isinstance(basis, Quantiles):
            merged = "; equal values were kept together" * (len(basis.labels) < variable.pieces)
            yield (
                f"We cut {text} into {len(basis.labels)} groups at its quantiles {source} "
                f"({joined(map(written, basis.cuts), 20)}){merged}."
            )
        elif isinstance(basis, Spline):
            inner = joined(map(written, basis.knots[1:-1]), 20)
            yield (
                f"We modelled {text} by a natural cubic spline, with knots at its quantiles "
                f"{source} ({inner}) and at {joined(map(written, basis.knots[[0, -1]]))}."
            )


def _sampling(analysis: Analysis) -> Iterator[str]:
    design, cohort = analysis.design, analysis.cohort
    measured = f"We measured {joined(cohort.costly)} in {cohort.measured.sum():,} of them"
    if design.is_sample_alone:
        yield "Each row was weighted by the inverse of its known probability of being sampled."
    elif design.waves is not None:
        rounds = int((design.waves.drawn & cohort.settled).any(1).sum())
        chances = design.waves.pooled[design.waves.drawn.any(0)]
        ends = dict.fromkeys(f"{end:.2g}" for end in (chances.min(), chances.max()))
        how = f" in {rounds} rounds, whose probabilities were pooled" if rounds > 1 else ""
        units = " in whole sets" if cohort.is_matched else ""
        yield (
            f"{measured}, drawn at random{units} with known probabilities ({' to '.join(ends)})"
            f"{how}. Each was weighted by the inverse of its probability."
        )
    elif design.chances is not None:
        yield (
            f"{measured}. Each was weighted by the inverse of its probability of being measured, "
            f"estimated by logistic regression with terms chosen from {joined(cohort.cheap)}. This "
            "assumes that being measured depends only on those columns (missing at random)."
        )


def _raking(analysis: Analysis) -> Iterator[str]:
    cohort, raking = analysis.cohort, analysis.raking
    if raking is None:
        return
    if raking.num_influences == 0:
        yield "The weights were scaled to the cohort's size, and not raked to any other total."
    else:
        yield (
            f"The weights were raked to the cohort's expected influence on {_raked_to(analysis)}, "
            f"taken over {cohort.num_draws} draws per row from {_MODEL} given "
            + joined(cohort.cheap)
            + (", cross-fitted in five folds. " if cohort.is_cross_fitted else ". ")
            + "That model affects the precision, and need not be right."
        )
    if raking.tilt.applies:
        ratio = figure(raking.tilt.cases / raking.tilt.controls)
        yield (
            f"As the outcome is rare, the weights were stabilised: those of cases were multiplied "
            f"by {ratio}, with its logarithm as an offset. Like a case-control analysis, this "
            "assumes that the logistic formula is right."
        )


def _raked_to(analysis: Analysis) -> str:
    assert analysis.raking is not None
    count, size = analysis.raking.num_influences, len(analysis.cohort.coding.names)
    if count == size:
        return "each coefficient" if size > 1 else "the estimate"
    return f"{count} of the {size} coefficients"


def _imputation(analysis: Analysis) -> Iterator[str]:
    if analysis.num_tables == 1:
        return
    cohort = analysis.cohort
    gaps = {name: int(np.isnan(v).sum()) for name, v in cohort.values_at(cohort.used).items()}
    cells = joined(f"{name} in {count:,}" for name, count in gaps.items() if count)
    within = " Each was analysed with the weights." if cohort.weights is not None else ""
    yield (
        f"Of the {cohort.used.sum():,} rows in the regression, we imputed {cells}. Covariates were "
        f"drawn from {_MODEL} and resampled in proportion to the regression's own likelihood, so "
        f"that the imputations agree with the formula. We pooled {analysis.num_tables} completed "
        f"tables by Rubin's rules.{within} This assumes that those cells are missing at random, "
        "and that both the regression (its distribution included) and the model of the covariates "
        "are right."
    )


def _intervals(analysis: Analysis) -> str:
    cohort = analysis.cohort
    errors = (
        "robust (sandwich) standard errors" if analysis.is_robust else "model-based standard errors"
    )
    if analysis.is_robust and cohort.clusters is not None:
        name, codes = cohort.clusters
        errors = f"cluster-robust standard errors ({codes.max() + 1:,} groups of {name})"
    if analysis.raking is not None:
        errors += " for both the cohort's and the subsample's sampling"
    if cohort.formula.is_mean and cohort.formula.family != "linear":
        kind = (
            "Clopper and Pearson's"
            if cohort.formula.family == "logistic"
            else "Poisson's exact one"
        )
        source = errors if analysis.solutions else "the weights"
        return f"The 95% interval is {kind}, at the effective sample size given by {source}."
    degrees = "Satterthwaite's" if analysis.is_robust else "the residual"
    degrees = "Barnard and Rubin's" if analysis.num_tables > 1 else degrees
    return f"The 95% intervals use {errors}, and t quantiles with {degrees} degrees of freedom."
