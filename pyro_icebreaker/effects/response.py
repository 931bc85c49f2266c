"""Chances that nobody recorded: of being measured, or of a drawn row giving a result."""

import re
from collections.abc import Hashable

import numpy as np
from scipy.special import expit

from pyro_icebreaker.effects.cohort import Cohort
from pyro_icebreaker.effects.regressions.glm import Linear, Logistic
from pyro_icebreaker.effects.rows import Rows
from pyro_icebreaker.effects.selection import forward_selection, score_tests
from pyro_icebreaker.errors import IcebreakerError
from pyro_icebreaker.tables.cells import fold, listed, shown

_ROWS_PER_FEATURE = 10
_DOUBT = 0.1  # in rows
_NO_CHANCE = 1 / 30  # of the usual chance
_NEARLY_NONE = 0.02  # of the rows
_RECORD = re.compile(r"sampl|select|cohort|subset|substudy|phase|measured|assayed|genotyped|weight")
_CLEARLY_TELLING = 3.3**2  # one idle column in a thousand reaches this


def log_odds(
    cohort: Cohort, result: np.ndarray, among: np.ndarray, offset: np.ndarray | float = 0.0
) -> np.ndarray:
    """The log odds [row], less `offset`, of the Boolean `result`, fitted on the rows `among`.

    They may depend on the cheap columns, their squares and their products with the outcome. Only
    those that matter are used, since each idle one makes the weights noisier.
    """
    plain = cohort.features(cohort.cheap)
    outcome = cohort.features(c for c in cohort.formula.outcome_columns if c in cohort.cheap)
    features = np.hstack([plain, plain**2, *(plain * column[:, None] for column in outcome.T)])
    y = result[among].astype(float)
    most = int(min(y.sum(), len(y) - y.sum())) // _ROWS_PER_FEATURE + 1
    # Each row counts a little for the other side too, so that the fit stays finite when some
    # kind of row is always measured, as all cases often are.
    twice = np.tile(np.flatnonzero(among), 2)
    y, weights = np.append(y, 1 - y), np.repeat([1.0, _DOUBT / len(y)], len(y))
    rows = Rows.of([""], np.ones((len(y), 1)), y, np.broadcast_to(offset, among.shape)[twice])
    chosen, model = forward_selection(Logistic, rows, features[twice], most, weights)
    return model.coefficients[0] + features[:, chosen] @ model.coefficients[1:]


def estimated_chances(cohort: Cohort) -> np.ndarray | None:
    """[row]: of being measured. None if some kind of row had almost no chance."""
    chances = expit(log_odds(cohort, cohort.settled, np.ones(len(cohort), dtype=bool)))
    had_none = chances < _NO_CHANCE * cohort.settled.mean()
    return chances if had_none.mean() < _NEARLY_NONE else None


def sampling_records(cohort: Cohort, has_probabilities: bool) -> list[Hashable]:
    """The helpers that only record which rows were sampled, such as a 0/1 `subcohort`.

    Such a column has one value in the unmeasured rows, and another mostly in measured ones. A
    screening test may look the same. But rows of every kind are measured despite it, or else it
    tells of the costly columns. Known probabilities need neither to be shown.
    """
    marks = [name for name in cohort.helpers if _marks_the_measured(cohort, name)]
    records = []
    for name in marks:
        alone = cohort.ignoring(set(marks) - {name})
        if estimated_chances(alone) is None and (has_probabilities or _is_no_trait(alone, name)):
            records.append(name)
    return records


def _marks_the_measured(cohort: Cohort, name: Hashable) -> bool:
    values = np.nan_to_num(cohort.columns[name], nan=np.inf)
    found, counts = np.unique(values[~cohort.settled], return_counts=True)
    if not len(found):
        return False
    others = values != found[counts.argmax()]
    return bool(others.any() and cohort.settled[others].mean() > 0.5)


def _is_no_trait(cohort: Cohort, name: Hashable) -> bool:
    """If all measured rows have one value of it, only its name can tell."""
    if len(np.unique(cohort.columns[name][cohort.measured])) > 1:
        return not _is_telling(cohort, name)
    if _RECORD.search(fold(name)):
        return True
    raise IcebreakerError(
        f"{listed(cohort.costly)} was measured at only one value of {shown(name)}, so nothing is "
        "known of the other rows. If that column only records who was sampled, leave it out. If "
        "it is a trait, estimate from the rows that have that value, or measure some others."
    )


def _is_telling(cohort: Cohort, name: Hashable) -> bool:
    """Whether it says anything of a costly column in the measured rows, beside the formula's."""
    measured = cohort.measured
    given = cohort.features(column for column in cohort.cheap if column in cohort.values)[measured]
    x = np.column_stack([np.ones(len(given)), given])
    for costly in cohort.features(cohort.costly)[measured].T:
        model = Linear.fit(Rows.of([""] * x.shape[1], x, costly))
        if score_tests(model, cohort.features([name])[measured]).max() > _CLEARLY_TELLING:
            return True
    return False
