"""Replay recruitment on a table whose costly columns are already known."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.metrics import f1_score, recall_score, roc_auc_score

from pyro_icebreaker.acquire.elicit import (
    STRATEGIES,
    Cohort,
    Divergence,
    check_choices,
    check_count,
)
from pyro_icebreaker.acquire.goals.predict import Predict
from pyro_icebreaker.acquire.strategies.recruit import Recruit
from pyro_icebreaker.acquire.strategies.strategy import Situation
from pyro_icebreaker.config import Config
from pyro_icebreaker.errors import IcebreakerError
from pyro_icebreaker.files.declarations import table_schema
from pyro_icebreaker.simulate.driver import run_all
from pyro_icebreaker.simulate.protocol import Split
from pyro_icebreaker.simulate.result import ReplayResult
from pyro_icebreaker.simulate.run import Judge, Run, Setup
from pyro_icebreaker.tables.prices import Price, Prices
from pyro_icebreaker.tables.schema import Schema, SchemaLike

METRICS = ("recall", "f1", "g_mean", "roc_auc", "log_loss")


class ElicitationResult(ReplayResult):
    """A replay's result whose ``curves`` count the complete ``rows``, and give the recruits'
    ``positive_share`` and the metrics of their classifier."""

    _against = ("rows", "complete rows")
    _default_metric = "log_loss"

    def summary(self, against: str | None = None) -> pd.DataFrame:  # type: ignore[override]
        """Each strategy's final metrics with their standard errors over seeds.

        With ``against``, the differences from that strategy, paired by seed.
        """
        final = self.curves[self.curves["round"] == self.curves["round"].max()]
        values = final.set_index(["strategy", "seed"])[list(METRICS)]
        if against is not None:
            if against not in set(final["strategy"]):
                raise IcebreakerError(f"The strategy {against!r} was not part of this replay.")
            values = values.sub(values.loc[against], level="seed").drop(against, level="strategy")
        groups = values.groupby("strategy", sort=False)
        summary = groups.mean().join(groups.sem().add_suffix("_se"))
        return summary[[metric + suffix for metric in METRICS for suffix in ("", "_se")]]

    def plot(self, metrics: Sequence[str] | None = ("recall", "roc_auc", "log_loss")) -> Figure:
        """The mean curves, with bands of one standard error."""
        return super().plot(metrics)


def replay_elicitation(
    table: pd.DataFrame,
    target: Hashable,
    costly: Sequence[Hashable],
    strategies: Sequence[str] = STRATEGIES,
    *,
    n: int = 5,
    rounds: int = 14,
    start: int = 5,
    test_share: float = 0.1,
    classifier: Any = None,
    divergence: Divergence = "kl",
    positive: Any = None,
    schema: SchemaLike = None,
    seeds: Iterable[int] = range(5),
    n_jobs: int = 1,
) -> ElicitationResult:
    """Hide the costly columns, recruit ``n`` rows a round, and test the recruits' classifier.

    Each seed sets ``test_share`` of every class aside and starts all strategies from the same
    ``start`` rows per class. With two classes, recall and F1 are those of ``positive`` (by default
    the rarer class); with more, they and ROC AUC are means over the classes. G-mean is the
    geometric mean of all classes' recalls. The other arguments are those of :func:`elicit`.
    """
    strategies = list(dict.fromkeys([strategies] if isinstance(strategies, str) else strategies))
    seeds = list(dict.fromkeys(seeds))
    if not strategies or not seeds:
        raise IcebreakerError("A replay needs at least one strategy and one seed.")
    check_choices(strategies, classifier, divergence)
    check_count("n", n)
    check_count("rounds", rounds)
    check_count("start", start, least=2)
    for seed in seeds:
        check_count("seed", seed, least=0)
    if not 0 < test_share < 1:
        raise IcebreakerError(f"test_share must lie between 0 and 1, not {test_share!r}.")
    known = Cohort.from_table(table, target, costly, schema, classifier, seed=0)
    sizes = np.bincount(known.labels)
    tested = np.maximum(1, np.round(test_share * sizes)).astype(int)
    for label, size, needed in zip(known.classes, sizes, tested + start, strict=True):
        if size < needed:
            raise IcebreakerError(
                f"Class {label!r} of {target!r} has {size} rows; the start and the test set "
                f"need {needed}."
            )
    if (candidates := (sizes - tested - start).sum()) < n * rounds:
        raise IcebreakerError(f"{rounds} rounds of {n} need more than the {candidates} candidates.")
    if positive is not None and positive not in known.classes:
        raise IcebreakerError(f"positive={positive!r} is not among the classes {known.classes}.")
    rarest = len(sizes) - 1 - int(sizes[::-1].argmin())  # a tie goes to the later class, 1 not 0
    positive = rarest if positive is None else known.classes.index(positive)

    types = table_schema(table, schema, target=target)
    modelled, costly = types.modelled, [costly] if isinstance(costly, str) else list(costly)
    # The costly columns are one panel, so that a row costs 1 and the money counts rows.
    panel, free = Price(1.0, "costly", 0.0), Price(0.0, None, 0.0)
    setup = Setup(
        table=table[modelled],
        schema=Schema(types[name] for name in modelled),
        goal=Predict(target),
        prices=Prices.from_list({c: panel if c in costly else free for c in modelled}, modelled),
        config=Config(),
        spend=n,
        rounds=rounds,
        score_rounds=tuple(range(rounds + 1)),
        judge=_Recruits(known, costly, start, tested, positive),
    )
    rules = [Recruit(name, classifier, divergence, costly) for name in strategies]
    return ElicitationResult(**run_all(setup, rules, seeds, n_jobs), target=target, goal=setup.goal)


@dataclass(frozen=True)
class _Recruits(Judge):
    """Sets rows of each class aside, and scores a classifier of the complete rows on them."""

    known: Cohort = field(repr=False)
    costly: Sequence[Hashable]
    start: int
    tested: np.ndarray  # [class]; how many rows are set aside
    positive: int

    def split(self, setup: Setup, seed: int) -> Split:
        order = np.random.default_rng(seed).permutation(len(setup.table))
        labels = self.known.labels[order]
        turn = pd.Series(labels).groupby(labels).cumcount().to_numpy() - self.tested[labels]
        test, pool = setup.table.iloc[order[turn < 0]], setup.table.iloc[order[turn >= 0]]
        started = turn[turn >= 0] < self.start
        start = pool.where(started[:, None] | ~pool.columns.isin(self.costly))
        return Split(pool, start, test, test)

    def score(self, setup: Setup, split: Split, situation: Situation, seed: int) -> Run:
        rows = setup.table.index
        recruited = situation.table[list(self.costly)].notna().any(axis="columns")
        complete = rows.isin(recruited.index[recruited])
        cohort, test = (
            replace(self.known, complete=complete, seed=seed),
            rows.isin(split.test.index),
        )
        probabilities = cohort.full_probabilities(cohort.features[test])
        line = {
            "rows": int(complete.sum()),
            "positive_share": float(np.mean(cohort.labels[complete] == self.positive)),
        }
        return {
            "curves": [
                line | classification_metrics(cohort.labels[test], probabilities, self.positive)
            ]
        }


def classification_metrics(
    labels: np.ndarray, probabilities: np.ndarray, positive: int
) -> dict[str, float]:
    """``METRICS`` from ``labels`` [row], which hold every class, and probabilities [row, class]."""
    classes = np.arange(probabilities.shape[1])
    reported = [positive] if len(classes) == 2 else classes
    predicted = probabilities.argmax(axis=1)
    recalls = recall_score(labels, predicted, labels=classes, average=None)
    f1 = f1_score(labels, predicted, labels=classes, average=None, zero_division=0)
    return {
        "recall": float(recalls[reported].mean()),
        "f1": float(f1[reported].mean()),
        "g_mean": float(recalls.prod() ** (1 / len(classes))),
        "roc_auc": float(
            np.mean([roc_auc_score(labels == k, probabilities[:, k]) for k in reported])
        ),
        "log_loss": float(-np.log(probabilities[np.arange(len(labels)), labels]).mean()),
    }
