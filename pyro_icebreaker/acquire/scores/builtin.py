"""The scores that have a name. All are in nats; θ is the weights, x a cell and y a target."""

from collections.abc import Hashable, Sequence
from numbers import Real

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pyro_icebreaker.acquire.scores import features, information
from pyro_icebreaker.acquire.scores.eddi import eddi_scores
from pyro_icebreaker.acquire.scores.outcomes import NUM_BINS, bins_of
from pyro_icebreaker.acquire.scores.score import Score
from pyro_icebreaker.errors import IcebreakerError
from pyro_icebreaker.posterior.posterior import Posterior, fitted_of
from pyro_icebreaker.posterior.traces import Traces
from pyro_icebreaker.tables.rules import Rules

DEFAULT_TARGET_WEIGHT = 0.6


class WeightInformation(Score):
    """R_I = I(x; θ | row): what a cell teaches the model (Eq. 6)."""

    def __call__(self, traces: Traces) -> Tensor:
        return information.weight_information(bins_of(traces.codec), traces)


class PredictionInformation(Score):
    """R_P = I(y; θ | x, row): what the row's target would teach once the cell is known (Eq. 8).

    Several targets are averaged. It is for rows that lack their target.
    """

    cost = NUM_BINS / 2

    def __call__(self, traces: Traces) -> Tensor:
        bins, read = bins_of(traces.codec), information.target_weight_information
        return torch.stack([read(bins, traces, at) for at in _target_positions(traces)]).mean(0)


class Combined(Score):
    """R_C = (1 - α) R_I + α R_P (Eq. 10), with α = ``target_weight``.

    α is 0 without a target and 0.6 with one, unless given. For a target itself, and in a row
    whose target is known, R_I stands in for R_P.
    """

    def __init__(self, target_weight: float | None = None) -> None:
        alpha = 0 if target_weight is None else target_weight
        if not isinstance(alpha, Real) or not 0 <= alpha <= 1:
            raise IcebreakerError(f"target_weight must lie between 0 and 1, not {alpha!r}.")
        self.target_weight: float | None = target_weight

    def evaluate(
        self, posterior: Posterior, table: pd.DataFrame, targets: Sequence[Hashable]
    ) -> np.ndarray:
        alpha = self.target_weight
        if alpha is None:
            alpha = DEFAULT_TARGET_WEIGHT if targets else 0.0
        if alpha > 0:
            require_targets(targets, "A target_weight above 0")
        about_weights = WeightInformation().evaluate(posterior, table, targets)
        if alpha == 0:
            return about_weights
        scores, gaps = about_weights.copy(), open_cells(posterior, table)
        for target in targets:
            at = list(posterior.schema.modelled).index(target)
            if len(rows := np.flatnonzero(gaps[:, at])):
                about_target = PredictionInformation().evaluate(
                    posterior, table.iloc[rows], [target]
                )
                about_target[:, at] = about_weights[rows, at]
                scores[rows] += alpha / len(targets) * (about_target - about_weights[rows])
        return scores


class TargetInformation(Score):
    """I(y; x | row): what a feature tells about its own row's target (Eq. 18).

    Several targets are summed, as their log losses are.
    """

    num_draws = 32  # The draws are pooled, so fewer of them do.

    def __call__(self, traces: Traces) -> Tensor:
        bins, read = bins_of(traces.codec), features.target_information
        scores = torch.stack([read(bins, traces, at) for at in _target_positions(traces)])
        # The model cannot use a column that it has never seen a value of.
        return scores.sum(0) * traces.codec.tensor(traces.codec.has_data)

    def together(
        self,
        posterior: Posterior,
        table: pd.DataFrame,
        targets: Sequence[Hashable],
        columns: Sequence[Hashable],
    ) -> np.ndarray:
        """I(y; all of the cells | row)."""
        anywhere = list(posterior.schema.modelled).index(targets[0])
        return _Panel(columns).evaluate(posterior, table, targets)[:, anywhere]


class _Panel(Score):
    """What some columns tell together about the targets, the same in each of a row's cells."""

    num_draws, cost = TargetInformation.num_draws, NUM_BINS

    def __init__(self, columns: Sequence[Hashable]) -> None:
        self.columns = columns

    def __call__(self, traces: Traces) -> Tensor:
        bins, read = bins_of(traces.codec), features.joint_target_information
        wanted = [name in self.columns for name in traces.columns]
        panel = np.flatnonzero(traces.codec.has_data & wanted).tolist()
        joint = torch.stack([read(bins, traces, at, panel) for at in _target_positions(traces)])
        return joint.sum(0)[:, None].expand(-1, len(traces.columns))


class Eddi(TargetInformation):
    """EDDI's approximation of I(y; x | row), by divergences between the guide's answers (Eq. 22).

    A panel has no such form, and is valued by its mutual information.
    """

    def __call__(self, traces: Traces) -> Tensor:
        raise IcebreakerError("EDDI needs the guide as well as traces; call its evaluate.")

    def evaluate(
        self, posterior: Posterior, table: pd.DataFrame, targets: Sequence[Hashable]
    ) -> np.ndarray:
        require_targets(targets, "EDDI")
        if posterior.config.importance_weighted:
            raise IcebreakerError(
                "EDDI needs a fit with Config(importance_weighted=False), since the guide is "
                "otherwise only a proposal. Use the score 'information'."
            )
        fitted = fitted_of(posterior)
        predictor, cells = fitted.predictor, fitted.read(table).cells
        scores = [eddi_scores(predictor, cells, fitted.position(name)) for name in targets]
        return np.sum(scores, 0) * fitted.has_data


SCORES: dict[str, Score] = {
    "R_I": WeightInformation(),
    "R_P": Combined(1.0),
    "R_C": Combined(),
    "information": TargetInformation(),
    "eddi": Eddi(),
}


def get_score(score: str | Score) -> Score:
    """The built-in score of that name, or the user's own as it is."""
    if isinstance(score, Score):
        return score
    for name, builtin in SCORES.items():
        if isinstance(score, str) and name.casefold() == score.casefold():
            return builtin
    raise IcebreakerError(
        f"Unknown score {score!r}. Choose from {', '.join(SCORES)}, or pass an instance of a "
        "subclass of Score."
    )


def open_cells(posterior: Posterior, table: pd.DataFrame) -> np.ndarray:
    """``[row, modelled column]``: cells that are not measured and follow from no rule."""
    schema = posterior.schema
    unknown = [name for name in schema.modelled if schema[name].kind == "unknown"]
    known = Rules(schema).read(table.drop(columns=unknown, errors="ignore"))
    return np.isnan(known.values) & ~known.follows


def require_targets(targets: Sequence[Hashable], what: str) -> None:
    if not targets:
        raise IcebreakerError(f"{what} needs a target: fit the model with target=...")


def _target_positions(traces: Traces) -> list[int]:
    require_targets(traces.targets, "This score")
    return [list(traces.columns).index(name) for name in traces.targets]
