"""The two ways in which `replay` scores a round: on test rows, or on the table itself."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from pyro_icebreaker.acquire.goals.fill import Fill
from pyro_icebreaker.acquire.strategies.strategy import Situation
from pyro_icebreaker.metrics import Scorer
from pyro_icebreaker.simulate.information import best_single_order, information_curve
from pyro_icebreaker.simulate.protocol import Split, own_rows, split_table
from pyro_icebreaker.simulate.run import Judge, Run, Setup

AUIC_ROWS = 100


@dataclass(frozen=True)
class OwnRows(Judge):
    """Sells the whole table, and lets the goal say what error is left."""

    start: float
    max_pool_rows: int | None

    def needs_fit(self, setup: Setup) -> bool:
        return isinstance(setup.goal, Fill)  # An effect is estimated from fits of its own.

    def split(self, setup: Setup, seed: int) -> Split:
        options: dict[str, Any] = {"start": self.start, "max_pool_rows": self.max_pool_rows}
        return own_rows(setup.table, seed, free=setup.free, **options)

    def score(self, setup: Setup, split: Split, situation: Situation, seed: int) -> Run:
        truth = split.truth[situation.table.columns]
        return {"curves": [setup.goal.replay_error(situation, truth)]}


@dataclass(frozen=True)
class TestRows(Judge):
    """The paper's protocol: hidden cells of rows that are never for sale."""

    start: float
    hidden: float
    max_pool_rows: int | None
    max_test_rows: int | None
    auic: bool

    def needs_fit(self, setup: Setup) -> bool:
        return True

    def split(self, setup: Setup, seed: int) -> Split:
        return split_table(
            setup.table,
            seed,
            list(setup.goal.targets),
            start=self.start,
            hidden=self.hidden,
            max_pool_rows=self.max_pool_rows,
            max_test_rows=self.max_test_rows,
            free=setup.free,
        )

    def score(self, setup: Setup, split: Split, situation: Situation, seed: int) -> Run:
        targets = list(setup.goal.targets)
        scorer = Scorer(setup.table, setup.schema, targets[0] if len(targets) == 1 else None)
        has_data = (situation.table[targets] if targets else situation.table).notna().any(axis=None)
        metrics = scorer.score(situation.fit() if has_data else None, split.test, split.truth)
        if not self.auic:
            return {"curves": [metrics]}
        if not has_data:
            nll = scorer.score(None, split.test.iloc[:AUIC_ROWS], split.truth.iloc[:AUIC_ROWS])[
                "nll"
            ]
            return {"curves": [metrics | {"auic": nll * (situation.table.shape[1] - 1)}]}
        lines = self._information(setup, split, situation, seed)
        lines["curves"][0] = metrics | lines["curves"][0]
        return lines

    def _information(self, setup: Setup, split: Split, situation: Situation, seed: int) -> Run:
        """The information curves, with the area under the model's own in "curves"."""
        posterior = situation.fit()
        test, truth = split.test.iloc[:AUIC_ROWS], split.truth.iloc[:AUIC_ROWS]
        orders: dict[str, Any] = {"model": "model", "random": "random"}
        if situation.rounds_left == setup.rounds - setup.score_rounds[-1]:
            orders["single"] = best_single_order(posterior, situation.table)
        curves = {
            name: information_curve(posterior, test, truth, setup.table, order, seed)
            for name, order in orders.items()
        }
        first = Counter(curves["model"].asked.iloc[:, :1].to_numpy().ravel())
        return {
            "curves": [{"auic": curves["model"].auic}],
            "information": [
                {"order": name} | step
                for name, curve in curves.items()
                for step in curve.steps.to_dict("records")
            ],
            "first_choices": [
                {"column": position, "count": first[column]}
                for position, column in enumerate(test.columns)
                if column in situation.table and column != setup.goal.target
            ],
        }
