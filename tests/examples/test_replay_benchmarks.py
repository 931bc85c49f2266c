"""The benchmarks that replay, in their quick mode on generated data."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import pyro_icebreaker as ib


def lines_of(output, start):
    return [line for line in output.splitlines() if line.startswith(f"| {start}")]


def test_the_papers_experiments_resume(benchmark, tmp_path, capsys):
    arguments = ["--quick", "--out", str(tmp_path), "--experiments", "imputation"]
    benchmark("paper").main(arguments)
    first = capsys.readouterr()
    benchmark("paper").main(arguments)
    second = capsys.readouterr()
    assert len(lines_of(first.out, "Icebreaker beats")) == 2
    assert second.out == first.out
    assert (first.err.count("\n"), second.err) == (6, "")


@pytest.mark.parametrize(
    "name, claim, figures",
    [
        ("movielens", "Icebreaker beats P-VAE", 2),
        ("prediction", "hard and useless", 5),
        ("icu", "the coma scale", 5),
    ],
)
def test_paper_experiment(benchmark, tmp_path, capsys, name, claim, figures):
    benchmark("paper").main(["--quick", "--out", str(tmp_path), "--experiments", name])
    figure = lines_of(capsys.readouterr().out, claim)[0].split("|")[2]
    assert np.isfinite(float(figure.split("±")[0]))
    assert len(list(tmp_path.rglob("*.png"))) == figures


def test_paper_checks(benchmark, capsys):
    benchmark("paper_checks").main(["--quick"])
    output = capsys.readouterr().out
    assert len(lines_of(output, "nll less")) == 4
    for model in ("default, all real", "shrunken offsets"):
        assert float(lines_of(output, f"2 | {model}")[0].split("|")[5].split("±")[0]) > 3
    assert float(lines_of(output, "the paper's model")[0].split("|")[4]) > 1


def test_a_variant_runs_under_its_methods_name(benchmark):
    runs, args = benchmark("paper_runs"), SimpleNamespace(data=None, out=None, jobs=1)
    result, _ = runs.replays("imputation", "boston", ["P-VAE"], args, {"P-VAE": "PA-BELGAM"})
    own = runs.replay("imputation", "boston", "PA-BELGAM", [0, 1], None)["curves"]
    assert set(result.curves["strategy"]) == {"P-VAE"}
    np.testing.assert_allclose(result.curves["nll"], own["nll"], atol=1e-6)


@pytest.mark.parametrize("method", ["Icebreaker", "Row AT"])
def test_the_papers_methods_buy_a_rounds_features_and_get_their_targets_free(benchmark, method):
    bought = pd.DataFrame(
        benchmark("paper_runs").replay("prediction", "energy", method, [0], None)["purchases"]
    )
    features, targets = (bought[(bought["column"] == "heating_load") == b] for b in (False, True))
    assert features["round"].value_counts().tolist() == [10, 10]
    assert sorted(targets["row"]) == sorted(set(targets["row"]) & set(features["row"])) != []


@pytest.mark.parametrize(
    "advantage, verdict",
    [
        ([1, 2, 3], "held"),
        ([-1, -2, -3], "did not hold"),
        ([0.5, 2, 3.5], "inconclusive"),  # 2.3 standard errors, too few for three seeds
        ([-0.5, -2, -3.5], "inconclusive"),
    ],
)
def test_a_verdict_follows_the_paired_interval(benchmark, advantage, verdict):
    assert benchmark("paper_claims").Claim("", pd.Series(advantage)).verdict == verdict


def test_a_curves_area_weighs_its_rounds_by_their_distance(benchmark):
    curves = pd.DataFrame({"round": [0, 1, 2, 5], "nll": [np.nan, 3.0, 1.0, 1.0]})
    result = ib.ReplayResult(curves.assign(strategy="a", seed=0))
    area = benchmark("paper_claims").area
    assert (area(result, "a", "nll")[0], area(result, "a", "nll", last=2)[0]) == (1.25, 2.0)


def test_savings_spends_the_price_of_its_whole_rows(benchmark, capsys):
    runs = benchmark("savings").main(["--quick", "--strategies", "cheapest"])
    spent = runs.groupby(["goal", "strategy"])["spent"].max()
    assert spent["learn"].tolist() == [8 * 6, 8 * 6]
    assert spent["predict"].between(7 * 16, 8 * 16).all()
    assert len(lines_of(capsys.readouterr().out, "heart")) == 2


def test_ratings(benchmark, capsys):
    benchmark("ratings").main(["--quick"])
    output = capsys.readouterr().out
    assert 0.3 < float(lines_of(output, "RMSE, default |")[0].split("|")[2]) < 1.3
    assert 0.05 < float(lines_of(output, "peak of fit")[0].split("|")[2]) < 3


def test_unshrunken_offsets_recover_an_additive_table(benchmark):
    table = np.arange(4.0)[:, None] + np.array([0.0, 2.0, 7.0])
    given = np.where(np.eye(4, 3), np.nan, table)
    np.testing.assert_allclose(benchmark("ratings").offsets(given, 0, 0), table, atol=1e-3)


def test_scaling(benchmark, capsys):
    benchmark("scaling").main(["--quick"])
    output = capsys.readouterr().out
    assert len(lines_of(output, "10x rows")) == 3
    assert len(lines_of(output, "10x columns")) == 4
    assert len(lines_of(output, "1 |")) == 1


def test_fill_compares_the_designs_and_checks_its_forecast(benchmark, capsys):
    runs = benchmark("fill").main(["--quick"]).set_index("strategy")
    assert runs.loc["auto", "error"] < runs.loc["rows", "error"]
    assert runs.loc["auto", "low"] < runs.loc["auto", "forecast"] < runs.loc["auto", "high"]
    assert len(lines_of(capsys.readouterr().out, "energy")) == 3


def test_cohort_buys_the_costly_columns_alone(benchmark, capsys):
    runs = benchmark("cohort").main(["--quick", "--others", "balanced"])
    assert runs.loc[runs["strategy"] == "rows", "cells"].max() <= 3 * 20 + 10
    assert "auto less balanced" in capsys.readouterr().out


def test_a_forecast_is_checked_against_the_error_that_came(benchmark):
    runs = pd.DataFrame({"error": 1.0, "forecast": [1.1, 0.5, np.nan], "asked": 1, "table": "t"})
    runs = runs.assign(low=runs["forecast"] / 1.5, high=runs["forecast"] * 1.5)
    line = benchmark("forecasting").forecast_checks(runs, "table").loc["all"]
    assert line[["given", "refused", "within 20%", "in the interval"]].tolist() == [2, 1, 0.5, 0.5]
