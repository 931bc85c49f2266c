"""An analysis as columns, from which R's survey package can repeat it."""

import numpy as np
import pandas as pd

from pyro_icebreaker.effects.analysis import Analysis
from pyro_icebreaker.effects.regressions.conditional import Conditional
from pyro_icebreaker.effects.solution import Solution
from pyro_icebreaker.errors import IcebreakerError

_R_FAMILIES = {"linear": "gaussian", "logistic": "quasibinomial", "poisson": "quasipoisson"}


def weights_frame(analysis: Analysis) -> pd.DataFrame:
    cohort, raking = analysis.cohort, analysis.raking
    if cohort.weights is None:
        raise IcebreakerError(
            "This estimate has no weights, as its method is imputation. The method 'design' has "
            "them, once rows were drawn at random with an Effect as the goal."
        )
    frame = pd.DataFrame({"sampled": cohort.weights > 0}, cohort.table.index)
    frame["probability"] = 1 / np.where(cohort.weights > 0, cohort.weights, np.nan)
    frame["weight"], frame["raked_weight"] = cohort.weights, analysis.weights
    for number, column in enumerate(raking.totals.T[1:] if raking else [], start=1):
        frame[f"raking_{number}"] = column
    return frame


def model_frame(analysis: Analysis) -> pd.DataFrame:
    """The regression as it was fitted, in columns that start with "model." or "term: ".

    A column that differs between the completed tables comes again for each later one, with " #2"
    and so on after its name.
    """
    cohort, weights = analysis.cohort, weights_frame(analysis)
    if not analysis.solutions:
        return weights[[]]
    first, *later = (_columns(analysis, solution) for solution in analysis.solutions)
    varying = [name for name in first if any((t[name] != first[name]).any() for t in later)]
    for number, table in enumerate(later, start=2):
        first |= {f"{name} #{number}": table[name] for name in varying}
    # A sampled row that is not asked has no terms, and so no say.
    frame = pd.DataFrame(first, cohort.table.index[cohort.used]).reindex(weights.index)
    frame.loc[weights["sampled"] & ~cohort.used] = 0.0
    general = {
        "model.family": _r_family(analysis),
        "model.event": cohort.coding.event,
        "model.phases": 1 if analysis.raking is None else 2,
        "model.tables": len(analysis.solutions),
        "model.probability": weights["probability"],
        "model.group": cohort.clusters[1] if cohort.clusters else np.arange(len(cohort)),
        "model.unit": cohort.strata if cohort.is_matched else np.arange(len(cohort)),
    }
    return pd.DataFrame(general, weights.index).join(frame)


def _r_family(analysis: Analysis) -> str:
    """With one case to a set, the conditional likelihood is Cox's."""
    return (
        "cox"
        if analysis.cohort.is_matched
        else _R_FAMILIES.get(analysis.cohort.formula.family, "cox")
    )


def _columns(analysis: Analysis, solution: Solution) -> dict[str, np.ndarray]:
    rows = solution.model.rows
    strata = np.unique(rows.stratum, return_inverse=True)[1]
    columns = {"model.y": rows.y, "model.offset": rows.offset}
    columns["model.factor"] = solution.tilt.factors(rows)
    columns |= {f"term: {name}": x for name, x in zip(rows.names, rows.x.T, strict=True)}
    if _r_family(analysis) == "cox":
        columns |= {"model.entry": rows.entry, "model.time": rows.time, "model.stratum": strata}
    elif isinstance(solution.model, Conditional):
        columns |= {f"term: stratum {s + 1}": strata == s for s in range(strata.max() + 1)}
    if solution.limits.tails:  # R would take the expected values for measured ones.
        influences = zip(rows.names, solution.influence.T, strict=True)
        columns |= {f"influence: {name}": influence for name, influence in influences}
    return {name: 1.0 * column for name, column in columns.items()}
