"""What the strategies bought, and what the fitted models ask for first."""

from collections.abc import Hashable

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from pyro_icebreaker.plots.canvas import label, legend, panels

MAX_LINES = 10
MAX_BARS = 15


def plot_cells_per_row(purchases: pd.DataFrame) -> Figure:
    """For each strategy, a histogram of the cells bought in the rows that it bought from."""
    counts = purchases.groupby(["strategy", "seed", "row"], sort=False).size()
    strategies = list(purchases["strategy"].unique())
    figure, axes = panels(len(strategies), 2 if len(strategies) == 4 else 3, height=2.6)
    width = int(np.ceil(counts.max() / 40))
    edges = np.arange(0.5, counts.max() + width + 0.5, width)
    for number, (panel, strategy) in enumerate(zip(axes, strategies, strict=True)):
        own = counts[strategy]
        weights = np.full(len(own), 1 / own.index.get_level_values("seed").nunique())
        panel.hist(own, bins=edges.tolist(), weights=weights, color=f"C{number}", rwidth=0.85)
        panel.set(title=label(strategy), xlabel="cells bought in a row", ylabel="rows")
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure


def plot_purchases_per_feature(
    purchases: pd.DataFrame, curves: pd.DataFrame, target: Hashable | None = None
) -> Figure:
    """For each strategy, the cells bought so far of the most bought features."""
    strategies = list(curves["strategy"].unique())
    purchases = purchases[~purchases["column"].isin([target])]
    features = purchases["column"].value_counts().index[:MAX_LINES]
    figure, axes = panels(len(strategies), 2 if len(strategies) == 4 else 3)
    handles: dict[str, Artist] = {}
    for panel, strategy in zip(axes, strategies, strict=True):
        runs = curves[curves["strategy"] == strategy]
        spent = runs.groupby("round")["spent"].mean()
        own = purchases[purchases["strategy"] == strategy]
        for number, feature in enumerate(features):
            counts = own.loc[own["column"] == feature, "round"].value_counts()
            so_far = counts.reindex(spent.index, fill_value=0).cumsum() / runs["seed"].nunique()
            handles[str(feature)] = panel.plot(spent, so_far, color=f"C{number}")[0]
        panel.set(title=label(strategy), xlabel="money spent", ylabel="cells bought")
    legend(figure, handles)
    return figure


def plot_first_choices(first_choices: pd.DataFrame) -> Figure:
    """The share of test rows that ask for each feature first, after the last round."""
    last = first_choices[first_choices["round"] == first_choices["round"].max()]
    counts = last.pivot_table("count", "column", "strategy", aggfunc="sum", sort=False)
    shares = counts / counts.sum()
    shares = shares.loc[shares.sum(axis=1).nlargest(MAX_BARS).index]
    figure, (panel,) = panels(1, height=max(3.0, 0.32 * len(shares) + 1))
    thickness = 0.8 / shares.shape[1]
    places = np.arange(len(shares))
    handles: dict[str, Artist] = {}
    for number, (strategy, share) in enumerate(shares.items()):
        offset = (number + 0.5) * thickness - 0.4
        handles[strategy] = panel.barh(places + offset, share, thickness, color=f"C{number}")[0]
    panel.set_yticks(places, [label(feature) for feature in shares.index])
    panel.invert_yaxis()
    panel.set_xlabel("share of test rows that ask for it first")
    legend(figure, handles)
    return figure
