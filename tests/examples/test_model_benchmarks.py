"""The scripts that judge the model run on generated data, and their peers give exact answers."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

from pyro_icebreaker.tables.schema import Column


def test_imputation_compares_every_method_and_redoes_only_ours(benchmark, tmp_path, capsys):
    script = benchmark("imputation")
    first = script.main(["--quick", "--out", str(tmp_path)])
    assert set(first["method"]) == set(script.METHODS)
    assert "ours / best" in capsys.readouterr().out
    assert np.isfinite(first.loc[first["method"] == "ours", ["rmse", "nll"]]).all(axis=None)
    second = script.main(["--quick", "--out", str(tmp_path), "--methods", "ours", "--redo"])
    assert capsys.readouterr().err.count("'method'") == 2
    pd.testing.assert_frame_equal(first.drop(columns="seconds"), second.drop(columns="seconds"))


def test_prediction_runs_every_part(benchmark, capsys):
    results = benchmark("prediction").main(["--quick"]).set_index("part")
    assert np.isfinite(results.loc["curve", "sum"]).all()
    assert np.isfinite(results.loc[["pool", "scatter", "interview"], "log_loss"]).all()
    assert results.loc["interview", "share of price"].iloc[-1] <= 0.4
    assert capsys.readouterr().out.count("ours / best peer") == 4


def test_gaps_scores_its_patterns_and_sweeps(benchmark):
    results = benchmark("gaps").main(["--quick"])
    assert results["patterns"]["coverage"].between(0.7, 1).all()
    assert results["key"]["over that"].between(0.5, 1.5).all()
    assert (results["cells"]["RMSE"] < 0.5).all()


def test_the_adaptive_test_makes_every_item_look_half_right(benchmark):
    whole, given = benchmark("gap_patterns").adaptive_test(np.random.default_rng(0))
    assert (given.count(axis=1) == 15).all()
    assert given.mean().std() < 0.6 * whole.mean().std()


def test_the_low_rank_peer_completes_a_low_rank_matrix(benchmark):
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(60, 2)) @ rng.normal(size=(2, 30)) + rng.normal(size=30)
    given = np.where(rng.random(matrix.shape) < 0.5, matrix, np.nan)
    assert np.abs(benchmark("peers").low_rank(given, 2, rng) - matrix).mean() < 0.05


def test_rubins_rules_match_a_worked_case(benchmark):
    # W = 2 and B = 1, so T = 2 + 4/3, with 2 (1 + 3/2)² degrees of freedom.
    pooled = benchmark("right_answers").rubin([(1, 2), (2, 2), (3, 2)])
    assert pooled == pytest.approx((2, stats.t.ppf(0.975, 12.5) * (10 / 3) ** 0.5))


def test_speed_takes_every_ratio(benchmark):
    script = benchmark("speed")
    results = script.main(["--quick"])
    assert list(results["part"]) == list(script.PARTS) and (results["ratio"] > 0).all()


def test_elicitation_runs_every_baseline(benchmark, capsys):
    assert benchmark("elicitation").main(["--quick"])["strategy"].nunique() == 5
    assert "minus balanced" in capsys.readouterr().out


def test_the_gibbs_peer_finds_a_normals_conditional_means(benchmark):
    rng = np.random.default_rng(0)
    covariance = np.array([[1, 0.8, 0.3], [0.8, 1, 0.5], [0.3, 0.5, 1]])
    matrix = rng.multivariate_normal(np.zeros(3), covariance, 1500)
    matrix[rng.random(matrix.shape) < 0.3] = np.nan
    model = benchmark("peers").BayesianNormal(seed=0, sweeps=60).fit(matrix)
    filled = model.transform(np.array([[np.nan, 1, np.nan]]))
    assert filled[0] == pytest.approx([0.8, 1, 0.5], abs=0.07)


@pytest.mark.parametrize("kind", ["positive", "nonnegative", "count"])
@pytest.mark.parametrize("bought", [[1, 2, 2, 9, 30], [8, 10, 11, 11, 12]])
def test_the_independent_densities_sum_to_one(benchmark, kind, bought):
    bought = pd.Series(bought + [0, 0] * (kind != "positive"), dtype=float)

    def density(values):
        log_prob = benchmark("peers").independent_log_prob
        return np.exp(log_prob(bought, pd.Series(values), Column("x", kind)))

    if kind == "count":
        total = density(np.arange(10_000.0)).sum()
    else:
        grid = np.geomspace(1e-12, 1e12, 20_000)
        total = integrate.trapezoid(density(grid), grid) + density([0.0])[0]
    assert total == pytest.approx(1, abs=2e-3)


def test_right_answers_and_cohort_speed_run(benchmark):
    assert benchmark("right_answers").main(["--quick"])["wide"]["coverage"].between(0.5, 1).all()
    assert (benchmark("cohort_speed").main(["--quick"])["rmse"] < 1.2).all()
