"""A validation study's plan: the costly truth as a cheap test's assumed accuracy has it."""

from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from pyro_icebreaker.effects.accuracy import MEASURES, Crosstab, yes_or_no
from pyro_icebreaker.effects.cohort import Cohort
from pyro_icebreaker.errors import IcebreakerError
from pyro_icebreaker.tables.cells import listed


class Validation:
    """Any two of the measures, or one and the prevalence, fix the rest, as the cohort shows how
    often the test is positive.

    Attributes:
        chances: [row]: that the truth is yes.
    """

    def __init__(self, cohort: Cohort, test: str | None, assumed: Mapping[str, float]) -> None:
        self._said = said = _results(cohort, test)
        shares = np.array([np.mean(said == result) for result in (0, 1)]) / np.mean(~np.isnan(said))
        # The unknowns are the shares of the cells [test, truth]. Each fact is linear in them.
        facts, values = [[1.0, 1.0, 0.0, 0.0], [0.0, 0.0, 1.0, 1.0]], list(shares)
        for name, value in assumed.items():
            fact = np.zeros((2, 2))
            if name == "prevalence":
                fact[:, 1] = 1
            else:
                hit, miss = MEASURES[name]
                fact[hit], fact[miss] = 1 - value, -value
            facts.append(fact.ravel().tolist())
            values.append(value if name == "prevalence" else 0)
        cells = np.linalg.lstsq(facts, values)[0].reshape(2, 2)
        if (
            not np.allclose(facts @ cells.ravel(), values)
            or cells.min() < -1e-12
            or not shares.all()
        ):
            stated = " and ".join(f"a {name} of {value:g}" for name, value in assumed.items())
            raise IcebreakerError(
                f"The test is positive in {shares[1]:.1%} of the rows, which rules out {stated}."
            )
        by_result = cells[:, 1] / shares
        self.chances = np.select([said == 0, said == 1], list(by_result), cells[:, 1].sum())

    def widths(self, pooled: np.ndarray) -> dict[str, float]:
        """Of each measure's 95% interval, if rows are measured with the `pooled` chances [row]."""
        said = self._said == np.arange(2)[:, None]  # [test, row]
        truth = np.column_stack([1 - self.chances, self.chances])
        table = Crosstab(said @ truth, (said / pooled) @ truth)
        return {f"{name}_error": float(np.ptp(table.measure(name)[1:])) for name in MEASURES}


def _results(cohort: Cohort, test: str | None) -> np.ndarray:
    if test is not None:
        return yes_or_no(cohort, test)[0]
    found = {}
    for name in cohort.cheap:
        if name not in cohort.formula.outcome_columns:
            with suppress(IcebreakerError):
                found[name] = yes_or_no(cohort, str(name))[0]
    if len(found) != 1:
        could = f"it could be any of {listed(found)}" if found else "no cheap column is yes/no"
        raise IcebreakerError(
            f"Say which cheap column or condition is the test, with test=: {could}."
        )
    return next(iter(found.values()))
