"""How a table's measured rows stand for its cohort: the method, and any weights."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from pyro_icebreaker.effects.checks import check_count, fewest_rows
from pyro_icebreaker.effects.cohort import Cohort
from pyro_icebreaker.effects.imputation import can_draw_outcomes
from pyro_icebreaker.effects.response import estimated_chances, sampling_records
from pyro_icebreaker.effects.waves import Waves
from pyro_icebreaker.errors import IcebreakerError
from pyro_icebreaker.tables.cells import listed, shown
from pyro_icebreaker.tables.wording import counted

METHODS = ("auto", "complete", "design", "estimated weights", "imputation")

_FEW_RESULTS, _LARGE_PART = 3, 0.15
_TOGETHER = 0.9  # of the incomplete rows lack all the costly columns, if there were two phases


@dataclass(frozen=True)
class Design:
    """A method, and a `cohort` that knows which of its rows are used, with which weights.

    Attributes:
        chances: [row]: each row's chance of a result, if the cohort's `weights` follow from it.
        waves: The draws, if they are known.
        left_out: The counts of the table's rows that are not in the cohort, by the reason.
        records: The columns that were set aside, as they only record the sampling.
        notes: What a reader must know, in sentences for a paper.
        advice: What only the user needs to know.
    """

    cohort: Cohort
    method: str
    chances: np.ndarray | None = None
    waves: Waves | None = None
    left_out: tuple[tuple[str, int], ...] = ()
    records: tuple[Hashable, ...] = ()
    notes: tuple[str, ...] = ()
    advice: tuple[str, ...] = ()

    @property
    def is_sample_alone(self) -> bool:
        """Whether the table is itself a weighted sample from a cohort that it lacks."""
        return bool((self.cohort.table_weights != 1).any())

    def noting(self, *notes: str) -> Design:
        return replace(self, notes=(*notes, *self.notes))

    def leaving_out(self, reason: str, count: int, note: str) -> Design:
        if not count:
            return self
        return replace(self, left_out=((reason, count), *self.left_out)).noting(note)

    def after_withdrawals(self, count: Any) -> Design:
        note = f"We left out {counted(int(count), 'withdrawn row')}."
        return self.leaving_out("withdrawn", int(count), note)


def checked_method(method: Any) -> str:
    spelled = str(method).replace("_", " ").replace("-", " ").lower()
    if spelled not in METHODS:
        raise IcebreakerError(f"There is no method {shown(method)}; they are {listed(METHODS)}.")
    return spelled


def design_of(cohort: Cohort, probabilities: Any, method: str = "auto") -> Design:
    """`probabilities` is None, a number for each row, or a record of rounds."""
    if (lacking := cohort.lacks_stratum).any():
        count, design = (
            int(lacking.sum()),
            design_of(cohort.subset(~lacking), probabilities, method),
        )
        note = f"We left out {counted(count, 'row')} in no stratum."
        return design.leaving_out("in no stratum", count, note)
    not_asked, cohort = int(np.sum(~cohort.applicable)), cohort.subset(cohort.applicable)
    is_stated = probabilities is not None and not isinstance(probabilities, pd.DataFrame)
    if is_stated and _is_sample_alone(cohort, Waves.single(probabilities, cohort).pooled):
        design = _sample_alone(cohort, probabilities, method)
    else:
        design = _of_a_cohort(cohort, probabilities, method)
    if cohort.skipped.any():
        return design.noting("The estimate describes the rows that are asked its questions.")
    return design.leaving_out(
        "a question is not asked",
        not_asked,
        f"We left out {counted(not_asked, 'row')} in which a question of the formula is not asked, "
        "or not known to be.",
    )


def _of_a_cohort(cohort: Cohort, probabilities: Any, method: str) -> Design:
    if method == "design" and probabilities is None and not cohort.settled.all():
        raise IcebreakerError(
            "The method 'design' needs known probabilities, and no rows were drawn at random. Give "
            "probabilities, or choose another method."
        )
    if cohort.complete.all():
        return _complete(cohort)
    if probabilities is not None and not cohort.settled.all():
        if method in ("auto", "design"):
            return _with_probabilities(cohort, probabilities, method)
        if method == "complete":
            return _not_raked(_with_probabilities(cohort, probabilities, "auto"))
    if method == "complete":
        return _complete(cohort)
    if cohort.settled.all():
        return _imputed(cohort)
    return _missing_at_random(cohort, method)


def _complete(cohort: Cohort) -> Design:
    design = Design(cohort.using(cohort.complete, 1.0 * cohort.complete), "complete")
    return design.noting(*_of_incomplete_rows(np.sum(~cohort.complete & ~cohort.skipped)))


def _not_raked(design: Design) -> Design:
    """The complete rows, with the weights of a known draw."""
    cohort, weights = design.cohort, design.cohort.weights
    if design.waves is None or weights is None:
        return replace(_complete(cohort), left_out=design.left_out)
    used = cohort.used & cohort.complete
    design = replace(
        design, cohort=cohort.using(used, weights * used), method="complete", chances=None
    )
    return design.noting(*_of_incomplete_rows(np.sum(cohort.used & ~used)))


def _of_incomplete_rows(count: Any) -> Iterator[str]:
    if count:
        yield (
            f"We left out {counted(int(count), 'incomplete row')}, which assumes that being "
            "complete has nothing to do with the outcome, given the covariates."
        )


def _imputed(cohort: Cohort) -> Design:
    used = (cohort.has_outcome | can_draw_outcomes(cohort)) & ~cohort.skipped & ~cohort.undecided
    design = Design(cohort.using(used), "imputation")
    if not (unused := int(np.sum(~used & ~cohort.skipped))):
        return design
    return design.noting(
        f"{counted(unused, 'row')} did not enter the regression, for lack of the outcome"
        + (" or of the answer that a question depends on." if cohort.undecided.any() else ".")
    )


def _is_sample_alone(cohort: Cohort, chances: np.ndarray) -> bool:
    """Whether far fewer rows lack a result than these `chances` [row] would leave of a cohort."""
    lacking, expected = np.sum(~cohort.settled), np.sum(1 - chances)
    too_few = expected - lacking > 4 * np.sqrt(chances @ (1 - chances)) + 0.25 * expected
    return bool(not lacking or (too_few and lacking < len(cohort) / 2 and chances.all()))


def _sample_alone(cohort: Cohort, probabilities: Any, method: str) -> Design:
    if method == "estimated weights":
        raise IcebreakerError(
            "By its probabilities the table is a sample alone, so it has no cohort to estimate "
            "weights from. Choose the method 'design'."
        )
    weights = 1 / Waves.single(probabilities, cohort, all_were_drawn=True).pooled
    design = (
        _complete(cohort) if method == "complete" or cohort.complete.all() else _imputed(cohort)
    )
    if (weights == 1).all():
        return design
    if _has_thin_strata(cohort, weights):
        _refuse_thin_strata(cohort, "give the whole cohort's table")
    method = "design" if method == "auto" else method
    return replace(design, cohort=design.cohort.as_a_sample(weights), method=method)


def _without_records(
    cohort: Cohort, has_probabilities: bool
) -> tuple[Cohort, tuple[Hashable, ...]]:
    records = sampling_records(cohort, has_probabilities)
    return cohort.ignoring(records), tuple(records)


def _missing_at_random(cohort: Cohort, method: str) -> Design:
    """Weights need no model of the gaps to be right, so they are used wherever they can be: if
    rows lack the costly columns together, and every kind of row had a chance to be measured."""
    lacking = np.all(np.isnan([cohort.values[name] for name in cohort.costly]), axis=0)
    has_two_phases = lacking[~cohort.complete & ~cohort.skipped].mean() >= _TOGETHER
    if method != "estimated weights" and not has_two_phases:
        return _imputed(cohort)
    _check_results(cohort)
    cohort, records = _without_records(cohort, has_probabilities=False)
    if method == "imputation":
        return replace(_imputed(cohort), records=records)
    if (kept := cohort.has_outcome | cohort.outcome_is_costly).all():
        design = _estimated(cohort, method)
    else:
        design = _lacking_outcomes(_estimated(cohort.subset(kept).ignoring(records), method), kept)
    return replace(design, records=records)


def _estimated(cohort: Cohort, method: str) -> Design:
    if (chances := estimated_chances(cohort)) is not None:
        weights = np.where(cohort.settled, 1 / np.maximum(chances, 1e-12), 0.0)
        if _has_thin_strata(cohort, weights):
            return _despite_thin_strata(cohort, method)
        return _weighted(cohort, "estimated weights", weights, chances)
    if method == "estimated weights":
        raise IcebreakerError(
            "Some kinds of rows were almost never measured, so no weights can stand for them. "
            "Measure some, or choose the method 'imputation'."
        )
    return _imputed(cohort).noting(
        "Some kinds of rows were almost never measured. The models are extrapolated to them, "
        "and the data cannot show whether that is right."
    )


def _with_probabilities(cohort: Cohort, probabilities: Any, method: str) -> Design:
    """A few drawn rows cannot stand for all the unmeasured ones, whatever else is measured."""
    _check_results(cohort)
    kept = cohort.has_outcome | cohort.outcome_is_costly
    if not kept.all():
        return _lacking_outcomes(_of_a_cohort(cohort.subset(kept), probabilities, method), kept)
    if not isinstance(probabilities, pd.DataFrame):
        return _given(cohort, Waves.single(probabilities, cohort), method)
    waves = Waves.of(probabilities, cohort.table.index)
    drawn = waves.drawn.any(0)
    results, passed_over = int(np.sum(drawn & cohort.settled)), waves.open[-1:].any(0) & ~drawn
    for_other_columns = np.sum(passed_over & cohort.settled) > passed_over.sum() / 2
    if results >= fewest_rows(len(cohort.formula.terms)) and not for_other_columns:
        return _drawn(cohort, waves, method)
    few = f"Only {results} of the measured rows come from a random draw for these columns"
    if method == "design":
        raise IcebreakerError(f"{few}, which is too few for the method 'design'. Ask for a round.")
    design = _missing_at_random(cohort, method)
    if for_other_columns:
        return design
    return design.noting(
        f"{few}, which is too few to use its probabilities. The estimate assumes that cells are "
        "missing at random."
    )


def _lacking_outcomes(design: Design, kept: np.ndarray) -> Design:
    count = int(np.sum(~kept))
    note = f"We left out {counted(count, 'row')} with no outcome on record."
    return design.leaving_out("no outcome on record", count, note)


def _given(cohort: Cohort, wave: Waves, method: str) -> Design:
    """Probabilities that the user states, which are checked against the size of the cohort."""
    weights, size = 1 / wave.pooled[wave.drawn[0]], np.sum(wave.pooled > 0)
    # In a true design the weights add up to the cohort, give or take their sampling error.
    noise = np.sqrt(max(weights @ (weights - 1), np.sum(1 / wave.pooled[wave.pooled > 0] - 1)))
    if abs(weights.sum() - size) > 4 * noise + 0.1 * size:
        raise IcebreakerError(
            f"By these probabilities the {len(weights):,} measured rows stand for "
            f"{weights.sum():,.0f}, but the table has {size:,}. Give each row's chance of being "
            "measured, from 0 to 1, in a table of the whole cohort or of the sampled rows alone."
        )
    return _drawn(cohort, wave, method)


def _drawn(cohort: Cohort, waves: Waves, method: str) -> Design:
    if not (kept := waves.represented(cohort.settled)).all():
        count, names = int(np.sum(~kept)), listed(cohort.table.index[~kept], 3)
        design = _drawn(cohort.subset(kept), waves[:, kept], method)
        design = replace(design, advice=(f"The rows with no chance are {names}.", *design.advice))
        note = f"We left out {counted(count, 'row')} that had no chance of a result yet."
        return design.leaving_out("no chance of a result yet", count, note)
    if cohort.settled.all():
        return _of_a_cohort(cohort, None, "auto")
    _check_results(cohort)
    cohort, records = _without_records(cohort, has_probabilities=True)
    if _has_thin_strata(cohort, np.where(cohort.settled, waves.pooled, 0)):
        return replace(_despite_thin_strata(cohort, method), records=records)
    weights, chances = waves.weights(cohort)
    design = _weighted(cohort, "design", weights, chances)
    design = replace(design, waves=waves, records=records)
    return _if_neglectful(design, chances).noting(*_departures(cohort, waves, weights))


def _weighted(cohort: Cohort, method: str, weights: np.ndarray, chances: np.ndarray) -> Design:
    if cohort.is_matched:  # A member without a result does not change whom its set stands for.
        sums, counts = (np.bincount(cohort.strata, each) for each in (weights, weights > 0))
        weights = (weights > 0) * (sums / np.maximum(counts, 1))[cohort.strata]
    return Design(cohort.using(cohort.measured & (weights > 0), weights), method, chances)


def _check_results(cohort: Cohort) -> None:
    check_count(int(cohort.measured.sum()), cohort.costly, len(cohort.formula.terms), True)


def _has_thin_strata(cohort: Cohort, weights: np.ndarray) -> bool:
    """Whether rows with `weights` [row] of their own are too few in each stratum.

    With n such rows in k strata, an effect comes out too large by about 2 k / n. Where k^2 is
    n / 2, that is a third of a typical standard error.
    """
    if not cohort.formula.strata:
        return False
    by_stratum = pd.Series(np.where(weights > 0, weights, np.nan)).groupby(cohort.strata)
    are_alike = not (by_stratum.max() > 1.001 * by_stratum.min()).any()
    is_whole = are_alike and (cohort.is_matched or weights.all())
    return not is_whole and 2 * np.sum(by_stratum.count() > 0) ** 2 > np.count_nonzero(weights)


def _despite_thin_strata(cohort: Cohort, method: str) -> Design:
    if method != "auto":
        _refuse_thin_strata(cohort, "choose the method 'imputation'")
    return _imputed(cohort).noting(
        "The strata hold too few measured rows each for a weighted analysis, which would be biased."
    )


def _refuse_thin_strata(cohort: Cohort, way_out: str) -> NoReturn:
    text = ", ".join(part.text for part in cohort.formula.strata)
    advice = f"Write C({text}) in place of strata({text}), or {way_out}."
    if cohort.is_matched:
        advice = (
            "If they are matched sets, give each one probability, or none: the matching allows for "
            f"sampling by the outcome. Otherwise {way_out}."
        )
    raise IcebreakerError(
        f"The strata hold too few rows each for weights that differ within them. {advice}"
    )


def _departures(cohort: Cohort, waves: Waves, weights: np.ndarray) -> tuple[str, ...]:
    """How the measured rows differ from the drawn ones, and what is assumed of that."""
    drawn, notes = waves.drawn.any(0), []
    if silent := int(np.sum(drawn & ~cohort.settled)):
        notes.append(
            f"There was no result for {silent:,} of the {drawn.sum():,} drawn rows (failed, "
            "refused or not yet complete)."
        )
    if blocked := int(waves.blocked(cohort.settled).any(0).sum()):
        notes.append(f"{counted(blocked, 'row')} could not be drawn, for a cell not to be had.")
    if notes:
        notes[-1] += (
            " The measured rows were weighted up for these, which assumes that having no result "
            "has nothing to do with the value itself, given the columns known for all."
        )
    if (unplanned := cohort.settled & ~drawn).any():
        idle = int(np.sum(unplanned & (weights == 0)))
        notes.append(
            f"Each of the {counted(int(unplanned.sum()), 'row')} measured outside the random draws "
            "stands for at most itself, so it does not matter how it was chosen."
            + (f" {idle:,} only inform the model, as no later round has results." if idle else "")
        )
    return tuple(notes)


def _if_neglectful(design: Design, chances: np.ndarray) -> Design:
    """A note if a large part of the cohort could expect hardly a result. No residual shows it."""
    count = int(np.sum(np.sort(chances).cumsum() < _FEW_RESULTS))
    if count < _LARGE_PART * len(chances):
        return design
    return replace(design, advice=("Buy another round among all rows.",)).noting(
        f"Fewer than {_FEW_RESULTS} results were to be expected from the {count:,} rows with the "
        "least chance, so the interval may be too narrow."
    )
