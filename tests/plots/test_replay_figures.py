import io

import numpy as np
import pandas as pd

from pyro_icebreaker.plots.curves import plot_curves
from pyro_icebreaker.plots.purchases import (
    plot_cells_per_row,
    plot_first_choices,
    plot_purchases_per_feature,
)

ODD = r"_cost $\nosuch$"
CURVES = pd.DataFrame(
    {
        "strategy": ODD,
        "seed": [0, 0, 0, 1, 1, 1],
        "round": [0, 1, 2] * 2,
        "spent": [0, 2, 4] * 2,
        "nll": [3, np.nan, 1, 5, np.nan, 2],
    }
)
PURCHASES = pd.DataFrame(
    {
        "strategy": ODD,
        "seed": [0, 0, 0, 1, 1],
        "round": [1, 1, 2, 2, 2],
        "row": [7, 7, 8, 7, 7],
        "column": [ODD, "y", ODD, ODD, "y"],
    }
)


def test_curves_are_means_over_seeds_of_the_scored_rounds():
    (line,) = plot_curves(CURVES, ["nll"]).axes[0].lines
    assert line.get_xydata().tolist() == [[0, 4], [4, 1.5]]


def test_cells_per_row_counts_rows_per_seed():
    bars = plot_cells_per_row(PURCHASES).axes[0].patches
    assert [bar.get_height() for bar in bars] == [0.5, 1.0]


def test_purchases_accumulate_without_the_target_and_names_stay_text():
    figure = plot_purchases_per_feature(PURCHASES, CURVES, target="y")
    (line,) = figure.axes[0].lines
    assert line.get_ydata().tolist() == [0, 0.5, 1.5]
    assert len(figure.legends[0].get_texts()) == 1
    figure.savefig(io.BytesIO(), format="svg")  # raises if the name is read as a formula


def test_first_choices_are_shares_of_the_last_round():
    choices = pd.DataFrame(
        {"strategy": "rows", "round": [1, 1, 2, 2], "column": list("abab"), "count": [4, 0, 1, 3]}
    )
    panel = plot_first_choices(choices).axes[0]
    assert [bar.get_width() for bar in panel.patches] == [0.75, 0.25]
    assert [tick.get_text() for tick in panel.get_yticklabels()] == ["b", "a"]
