"""Replay recruitment on a table whose costly columns are already known."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from matplotlib.figure import Figure
from sklearn.metrics import f1_score, recall_score, roc_auc_score

from pyro_icebreaker.acquire.elicit import (
    STRATEGIES,
    Cohort,
    Divergence,
    check_choices,
    check_count,
)
from pyro_icebreaker.errors import IcebreakerError
from pyro_icebreaker.tables.schema import SchemaLike

METRICS = ("recall", "f1", "g_mean", "roc_auc", "log_loss")


@dataclass(frozen=True)
class ElicitationResult:
    """``curves`` has the columns strategy, seed, round, rows, positive_share and the metrics."""

    curves: pd.DataFrame

    def summary(self, against: str | None = None) -> pd.DataFrame:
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

    def plot(self, metrics: Sequence[str] = ("recall", "roc_auc", "log_loss")) -> Figure:
        """The mean curves, with bands of one standard error."""
        if not metrics or not set(metrics) <= set(METRICS):
            raise IcebreakerError(f"Choose metrics from {', '.join(METRICS)}, not {metrics!r}.")
        figure = Figure(figsize=(4 * len(metrics), 3.6), layout="constrained")
        panels = figure.subplots(1, len(metrics), squeeze=False)[0]
        for axes, metric in zip(panels, metrics, strict=True):
            for strategy, lines in self.curves.groupby("strategy", sort=False):
                curve = lines.groupby("rows")[metric].agg(["mean", "sem"]).fillna(0)
                axes.plot(curve.index, curve["mean"], label=strategy)
                low, high = curve["mean"] - curve["sem"], curve["mean"] + curve["sem"]
                axes.fill_between(curve.index, low, high, alpha=0.15)
            axes.set(xlabel="complete rows", ylabel=metric)
        panels[0].legend(frameon=False)
        return figure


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
    plan = _Plan(
        n, rounds, start, tested, divergence,
        positive=rarest if positive is None else known.classes.index(positive),
    )  # fmt: skip
    runs = Parallel(n_jobs=n_jobs)(
        delayed(_run)(known, plan, strategy, seed) for strategy in strategies for seed in seeds
    )
    return ElicitationResult(pd.DataFrame([line for run in runs for line in run]))


@dataclass(frozen=True)
class _Plan:
    n: int
    rounds: int
    start: int
    tested: np.ndarray  # [class]; how many rows are set aside
    divergence: Divergence
    positive: int


def _run(known: Cohort, plan: _Plan, strategy: str, seed: int) -> list[dict[str, Any]]:
    rng = np.random.default_rng(seed)
    order = rng.permutation(len(known.labels))
    labels = known.labels[order]
    turn = pd.Series(labels).groupby(labels).cumcount().to_numpy() - plan.tested[labels]
    test, pool = order[turn < 0], order[turn >= 0]
    started = turn[turn >= 0] < plan.start
    cohort = replace(
        known,
        cheap=known.cheap[pool],
        costly=np.where(started[:, None], known.costly[pool], np.nan),
        labels=known.labels[pool],
        complete=started,
        seed=seed,
    )
    lines = []
    for round_ in range(plan.rounds + 1):
        if round_ > 0:
            rows, _ = cohort.choose(strategy, plan.n, plan.divergence, rng)
            cohort.costly[rows] = known.costly[pool[rows]]
            cohort.complete[rows] = True
        probabilities = cohort.full_probabilities(known.features[test])
        lines.append(
            {
                "strategy": strategy,
                "seed": seed,
                "round": round_,
                "rows": int(cohort.complete.sum()),
                "positive_share": float(np.mean(cohort.labels[cohort.complete] == plan.positive)),
                **classification_metrics(known.labels[test], probabilities, plan.positive),
            }
        )
    return lines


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
