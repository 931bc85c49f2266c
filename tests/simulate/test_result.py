import numpy as np
import pandas as pd
import pytest
from scipy import stats

from pyro_icebreaker import IcebreakerError
from pyro_icebreaker.simulate.result import ReplayResult

ROWS = np.array([1.0, 0.9, 0.8, 0.7, 0.6])


def result_of(**errors):
    """Each strategy's errors as [seed, round], at 100 a round."""
    lines = [
        {"strategy": name, "seed": seed, "round": number, "spent": 100.0 * number}
        | {"cells": 100 * number, "rows": 10 * number, "nll": error, "rmse": error}
        for name, seeds in errors.items()
        for seed, curve in enumerate(seeds)
        for number, error in enumerate(curve)
    ]
    return ReplayResult(pd.DataFrame(lines))


def test_money_needed_and_its_interval_on_straight_lines():
    luck, noise = np.array([[0.0], [0.3], [0.6]]), np.array([[-0.02], [0.0], [0.02]])
    fast = 1 - 0.0025 * np.arange(0, 500, 100)
    result = result_of(fast=fast + luck + noise, rows=ROWS + luck)
    line = result.summary().loc["fast"]
    margin = stats.t.ppf(0.95, 2) * 0.02 / np.sqrt(3) / 0.0025
    assert line["money_needed"] == pytest.approx(160)
    assert line["money_share_low"] == pytest.approx((160 - margin) / 400)
    assert line["money_share_high"] == pytest.approx((160 + margin) / 400)
    assert line["verdict"] == "saves 60%"
    # Pairing removes the luck of the split, which the plain standard error keeps.
    assert (line["rmse_diff"], line["rmse_diff_se"]) == pytest.approx((-0.6, 0.02 / np.sqrt(3)))
    assert line["rmse_se"] == pytest.approx(0.32 / np.sqrt(3))
    assert "saves 60%: it needs 160 of 400 (90% interval: 147 to 173)" in result.describe()


@pytest.mark.parametrize(
    "other, rows, verdict",
    [
        ([ROWS + 0.1] * 2, [ROWS] * 2, "no gain"),
        ([ROWS] * 2, [ROWS] * 2, "no gain"),
        ([[1, 0.6, 0.6, 0.6, 0.6]] * 2, [[1, 0.6, 0.6, 0.6, 0.6]] * 2, "no gain"),
        ([[1, 0.55, 0.9, 0.8, 0.7]] * 2, [ROWS] * 2, "no gain"),
        ([ROWS - 0.2, ROWS + 0.1], [ROWS] * 2, "no clear gain"),
        ([ROWS - 0.2], [ROWS], "no clear gain"),
    ],
    ids=["worse", "equal", "both flat", "one lucky round", "noisy", "one seed"],
)
def test_no_gain_is_claimed_without_evidence(other, rows, verdict):
    result = result_of(other=other, rows=rows)
    assert result.summary().loc["other", "verdict"] == verdict
    assert f"{verdict}:" in result.describe()


def test_strategies_are_paired_on_the_seeds_they_share():
    summary = result_of(few=[ROWS - 0.1] * 2, rows=[ROWS, ROWS, ROWS + 5]).summary()
    assert summary.loc["few", ["rmse_diff", "money_needed"]].tolist() == pytest.approx([-0.1, 300])


@pytest.mark.parametrize("options", [{"metric": "auic"}, {"baseline": "scatter"}])
def test_what_was_not_run_is_refused(options):
    with pytest.raises(IcebreakerError, match="there are"):
        result_of(rows=[ROWS]).summary(**options)
