"""The Icebreaker paper's claims, each as a paired difference that a replay can measure."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

import pyro_icebreaker as ib

BASELINES = ("PA-BELGAM", "P-VAE", "Row AT")
# The paper groups energy's features by a plot, and names none. These are what its words describe:
# two that split low loads from high ones cleanly, two that do so roughly, two that hardly do, and
# two that say nothing.
CLEAR, USEFUL = ("overall_height", "roof_area"), ("relative_compactness", "surface_area")
HARD, USELESS = ("wall_area", "glazing_area"), ("orientation", "glazing_area_distribution")


class Claim(NamedTuple):
    """`advantage` has a figure for each seed, which is positive where the claim holds."""

    text: str
    advantage: pd.Series

    @property
    def verdict(self) -> str:
        """By the 90% t interval of the mean."""
        advantage = self.advantage.dropna()
        margin = stats.t.ppf(0.95, len(advantage) - 1) * advantage.sem()
        if advantage.mean() > margin:
            return "held"
        return "did not hold" if advantage.mean() < -margin else "inconclusive"


def curve(result: ib.ReplayResult, method: str, metric: str) -> pd.DataFrame:
    """Seeds by the scored rounds."""
    own = result.curves[result.curves["strategy"] == method]
    return own.pivot(index="seed", columns="round", values=metric).dropna(axis=1, how="all")


def area(result: ib.ReplayResult, method: str, metric: str, last: int | None = None) -> pd.Series:
    """Each seed's area under the curve up to the round ``last``, over the curve's width."""
    values = curve(result, method, metric).loc[:, :last]
    heights = np.trapezoid(values, values.columns) / np.ptp(values.columns)
    return pd.Series(heights, values.index)


def imputation_claims(result: ib.ReplayResult) -> list[Claim]:
    """Little data is the first five rounds, over which the paper also counts a row's cells."""

    def lead(winner: str, loser: str, last: int | None = None) -> pd.Series:
        return area(result, loser, "nll", last) - area(result, winner, "nll", last)

    early = result.purchases[result.purchases["round"] <= 5]
    counts = early.groupby(["strategy", "seed", "row"]).size()
    tails = counts.groupby(["strategy", "seed"]).quantile(0.99)
    late = curve(result, "PA-BELGAM", "nll") - curve(result, "Icebreaker", "nll")
    return [
        Claim("Icebreaker beats PA-BELGAM", lead("Icebreaker", "PA-BELGAM")),
        Claim("Icebreaker beats P-VAE", lead("Icebreaker", "P-VAE")),
        Claim("its lead is largest early", lead("Icebreaker", "PA-BELGAM", 5) - late.iloc[:, -1]),
        Claim("PA-BELGAM beats P-VAE on little data", lead("PA-BELGAM", "P-VAE", 5)),
        Claim("its cells per row are long-tailed", tails["Icebreaker"] - tails["PA-BELGAM"]),
    ]


def prediction_claims(result: ib.ReplayResult, early: int) -> list[Claim]:
    """``early`` is the round in which Row AT should be weak."""
    areas = {method: area(result, method, "auic") for method in ("Icebreaker", *BASELINES)}
    steps = result.information.query("order == 'model' and 1 <= step <= 3")
    few = steps.groupby(["strategy", "round", "seed"])["nll"].mean()
    others = sum(few[method] for method in areas if method != "Row AT") / len(BASELINES)
    weakness = (few["Row AT"] - others).unstack("round")
    return [
        *(Claim(f"Icebreaker beats {m}", areas[m] - areas["Icebreaker"]) for m in BASELINES),
        Claim("PA-BELGAM beats P-VAE", areas["P-VAE"] - areas["PA-BELGAM"]),
        Claim("PA-BELGAM beats Row AT", areas["Row AT"] - areas["PA-BELGAM"]),
        Claim("early on, Row AT is weak with few features", weakness[early]),
        Claim("and then catches up", weakness[early] - weakness.iloc[:, -1]),
    ]


def eddi_claims(result: ib.ReplayResult, method: str, spend: int) -> list[Claim]:
    steps = result.information[result.information["strategy"] == method]
    areas = steps.groupby(["order", "round", "seed"])["nll"].apply(np.trapezoid)
    gains = (areas["random"] - areas["model"]).unstack("round")
    return [
        Claim(f"EDDI beats a random order at {number * spend:,} cells", gain)
        for number, gain in gains.items()
    ]


def energy_claims(result: ib.ReplayResult) -> list[Claim]:
    """Appendix E. It sees the purchases turn at 800 cells, which is round 32."""
    early, late, first = _bought(result, 1, 32), _bought(result, 33, np.inf), _asked_first(result)
    change = late - early
    return [
        Claim(
            "hard and useless features are bought most at first",
            _share(early, HARD + USELESS) - 0.5,
        ),
        Claim("useless ones are bought less later", -_share(change, USELESS)),
        Claim("clear and useful ones are bought more later", _share(change, CLEAR + USEFUL)),
        Claim("the two clearest features are asked for first", _share(first, CLEAR) - 0.5),
        Claim("useless ones by under 5% of the rows", 0.05 - _share(first, USELESS)),
    ]


def mortality_claims(result: ib.ReplayResult) -> list[Claim]:
    """Section 5.3."""
    last = result.purchases["round"].max()
    early, late = _bought(result, 1, last // 2), _bought(result, last // 2 + 1, last)
    own, *others = (_spread(curve(result, name, "auic")) for name in ("Icebreaker", *BASELINES))
    glucose = _share(late, ["glucose"]) - _share(early, ["glucose"])
    return [
        Claim("Icebreaker varies less between runs", sum(others) / len(others) - own),
        Claim("the coma scale is bought most", _lead(_bought(result, 1, last), "gcs")),
        Claim("glucose is bought more in the second half", glucose),
        Claim("the coma scale is asked for first", _lead(_asked_first(result), "gcs")),
    ]


def _spread(values: pd.DataFrame) -> pd.Series:
    """The jackknife's pseudo-values of the standard deviation over seeds, averaged over rounds."""
    without = pd.Series({seed: values.drop(index=seed).std().mean() for seed in values.index})
    return len(values) * values.std().mean() - (len(values) - 1) * without


def _bought(result: ib.ReplayResult, first: float, last: float) -> pd.DataFrame:
    """Seeds by features: their shares of what Icebreaker bought in these rounds."""
    own = result.purchases.query("strategy == 'Icebreaker'")
    own = own[own["round"].between(first, last) & (own["column"] != result.target)]
    return pd.crosstab(own["seed"], own["column"], normalize="index")


def _asked_first(result: ib.ReplayResult) -> pd.DataFrame:
    """Seeds by features: the shares of test rows that ask for each first, in the end."""
    own = result.first_choices.query("strategy == 'Icebreaker' and round == round.max()")
    counts = own.pivot(index="seed", columns="column", values="count")
    return counts.div(counts.sum(axis=1), axis=0)


def _share(shares: pd.DataFrame, features: tuple[str, ...] | list[str]) -> pd.Series:
    return shares.filter(features).sum(axis=1)


def _lead(shares: pd.DataFrame, feature: str) -> pd.Series:
    """Over the other feature that has the largest mean share."""
    rival = shares.drop(columns=feature, errors="ignore").mean().idxmax()
    return _share(shares, [feature]) - shares[rival]
