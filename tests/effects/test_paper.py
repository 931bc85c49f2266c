"""What a paper takes from a result."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pyro_icebreaker as ib
from pyro_icebreaker.cli import main
from pyro_icebreaker.report.page import render


@pytest.fixture
def selected(cohort, imputing):
    """A cohort, and the same with x measured far more often where it is high."""
    whole = cohort(4000)[["level", "ill", "x", "z", "proxy"]]
    chances = np.where(whole["proxy"] > 0.5, 0.9, 0.15)
    drawn = np.random.default_rng(1).random(4000) < chances
    return whole, whole.assign(x=whole["x"][drawn]), chances


@pytest.mark.parametrize("method", ["design", "estimated weights", "imputation"])
def test_cut_points_knots_and_scales_are_the_cohorts(selected, method):
    whole, table, chances = selected
    formula = "level ~ qcut(x, 4) + ns(x, 2) + scale(x):scale(z)"
    result = ib.estimate(table, formula, probabilities=chances, method=method)
    bases, quartiles = result.analysis.cohort.coding.bases, [0.25, 0.5, 0.75]
    assert table["x"].median() - whole["x"].median() > 0.3
    np.testing.assert_allclose(
        result.levels("qcut(x, 4)")["up to"][:3], whole["x"].quantile(quartiles), atol=0.08
    )
    np.testing.assert_allclose(result.levels("qcut(x, 4)")["share"], 0.25, atol=0.02)
    assert bases["ns(x, 2)"].knots[1] == pytest.approx(whole["x"].median(), abs=0.08)
    assert bases["scale(x)"].sd == pytest.approx(whole["x"].std(), abs=0.04)
    assert bases["scale(z)"].sd == pytest.approx(whole["z"].std())


def test_an_effect_per_standard_deviation_is_the_slope_times_it(cohort):
    table = cohort()
    result = ib.estimate(table, "scale(level) ~ scale(log(time))")
    assert result.summary()["estimate"].iloc[1] == pytest.approx(
        table["level"].corr(np.log(table["time"]))
    )
    assert f"standard deviation in the cohort, {np.log(table['time']).std():.3g}" in result.methods


def test_a_curve_sums_all_the_terms_of_its_column(cohort):
    result = ib.estimate(cohort(), "ill ~ x + I(x ** 2) + z", "logistic")
    curve = result.curve("x", [2, 0.5], reference=0.5)
    right = result.contrast({"x": 1.5, "I(x^2)": 3.75})
    np.testing.assert_allclose(curve.iloc[0, 1:], right[["estimate", "low", "high"]])
    assert curve.iloc[1].tolist() == [0.5, 0, 0, 0]
    line = result.plot_curve("x").axes[0].lines[0]
    np.testing.assert_allclose(line.get_ydata(), np.exp(result.curve("x")["estimate"]))
    assert result.test("x")["df"] == 2
    assert result.test("z")["p"] == pytest.approx(result.table().loc["z", "p"])


@pytest.mark.parametrize("term", ["ns(x, 4)", "qcut(x, 5)"])
def test_a_trend_and_what_is_left_add_up_to_the_joint_test(cohort, term):
    table = cohort(2000).assign(bent=lambda t: t["level"] + 0.3 * t["x"] ** 2)
    straight, bent = (ib.estimate(table, f"{y} ~ {term} + z") for y in ("level", "bent"))
    joint, trend, rest = (straight.test("x", kind) for kind in ("joint", "trend", "nonlinear"))
    np.testing.assert_allclose((trend + rest)[:2], joint[:2])
    assert trend["p"] < 1e-9 and rest["p"] > 0.01 and bent.test("x", "nonlinear")["p"] < 1e-3


def test_subgroup_effects_are_those_of_separate_fits(cohort):
    table = cohort()
    found = ib.estimate(table, "level ~ x * site").subgroups("x", by="site")
    apart = [np.polyfit(rows["x"], rows["level"], 1)[0] for _, rows in table.groupby("site")]
    np.testing.assert_allclose(found["coefficient"], apart)
    by_number = ib.estimate(table, "level ~ site * ill").subgroups("site", by="ill")
    means = table.groupby(["ill", "site"])["level"].mean()
    assert by_number["coefficient"][1, "site[T.west]"] == pytest.approx(
        means[1, "west"] - means[1, "east"]
    )


def test_hazards_that_cross_are_found_in_a_sample(selected):
    whole, table, chances = selected
    rng = np.random.default_rng(0)
    time = rng.exponential(np.exp(-0.5 * whole["z"])) ** np.exp(0.3 * whole["x"])
    table = table.assign(time=np.minimum(time, 2), died=1 * (time < 2))
    check = ib.estimate(
        table, "Surv(time, died) ~ x + proxy", "cox", chances
    ).proportional_hazards()
    assert check.index.tolist() == ["x", "proxy", "all terms"] and check["p"]["x"] < 1e-4


@pytest.mark.parametrize(
    ("ask", "cause"),
    [
        (lambda r: r.contrast({"w": 1}), "no coefficient 'w'; they are"),
        (lambda r: r.contrast({"x": "one"}), "needs a number"),
        (lambda r: r.test("w"), "has no term 'w'"),
        (lambda r: r.test("x", "trend"), "has one coefficient"),
        (lambda r: r.test("site", "trend"), "no order"),
        (lambda r: r.curve("site"), "has levels and no curve"),
        (lambda r: r.levels("x"), "write qcut"),
        (lambda r: r.subgroups("x", "site"), r"write x \* site"),
        (lambda r: r.proportional_hazards(), "Only a Cox model"),
        (lambda r: r.accuracy("site"), "Say which"),
        (lambda r: r.describe("x"), "takes 20 groups"),
    ],
)
def test_a_question_that_does_not_fit_the_formula_is_refused(cohort, ask, cause):
    with pytest.raises(ib.IcebreakerError, match=cause):
        ask(ib.estimate(cohort(), "ill ~ x + site", "logistic"))


def test_accuracy_in_a_whole_table_has_the_exact_intervals(cohort):
    table = cohort().assign(truth=lambda t: np.where(t["x"] > 1, "positive", "negative"))
    found = ib.estimate(table, "truth ~ 1", "logistic").accuracy("proxy > 0.5")
    counts = pd.crosstab(table["proxy"] > 0.5, table["x"] > 1).to_numpy()
    (tn, fn), (fp, tp) = counts
    for name, (hits, misses) in zip(
        found.index, [(tp, fn), (tn, fp), (tp, fp), (tn, fn)], strict=True
    ):
        exact = stats.binomtest(hits, hits + misses)
        np.testing.assert_allclose(
            found.loc[name], [exact.statistic, *exact.proportion_ci(), exact.n]
        )


def test_a_validation_study_is_planned_from_a_tests_accuracy():
    table = pd.DataFrame({"flag": 1 * (np.arange(2000) < 340), "truth": np.nan})
    goal = ib.Effect("truth ~ 1", "logistic")
    plan = ib.plan(table, goal, None, [400, 2000], sensitivity=0.8, specificity=0.9)
    # 17% are flagged at a prevalence of 10%. With all measured, 160 of 200 are found.
    exact = stats.binomtest(160, 200).proportion_ci()
    assert plan["sensitivity_error"][1] == pytest.approx(exact.high - exact.low)
    assert plan["sensitivity_error"][0] > 1.5 * plan["sensitivity_error"][1]
    assert plan["error"][1] == pytest.approx(2 * 1.96 / (2000 * 0.09) ** 0.5, rel=0.02)
    same = ib.plan(table, goal, None, [400, 2000], ppv=160 / 340, prevalence=0.1, test="flag")
    pd.testing.assert_frame_equal(plan, same, rtol=1e-3)
    with pytest.raises(ib.IcebreakerError, match=r"positive in 17\.0% of the rows"):
        ib.plan(table, goal, None, [400], sensitivity=0.8, specificity=0.5)


def test_a_study_gives_table_one_the_flow_and_a_report_with_them(cohort, tmp_path):
    whole = cohort()[["time", "died", "x", "z", "site"]]
    goal = ib.Effect("Surv(time, died) ~ qcut(x, 3) + ns(z, 2)", "cox")
    quick = ib.Config(effort=0.1)
    study = ib.Study.create(tmp_path / "a.study", whole.assign(x=np.nan), goal=goal, config=quick)
    assert (
        study.describe("died").loc[("rows", "n"), ("died = 1", "cohort")]
        == f"{whole['died'].sum():.0f}"
    )
    orders = study.ask(200)
    values = whole["x"][orders["row"]].astype(object).mask(lambda x: x < -1, "<-1").to_numpy()
    study.tell(orders.assign(value=values)[5:])
    gone = whole.index.difference(orders["row"])[:2]
    study.withdraw(gone)

    numbers, result = study.describe("died", numbers=True), study.estimate()
    rest, weights = whole.drop(gone), result.weights["weight"]
    assert numbers.loc[("z", "mean"), ("died = 0", "cohort")] == pytest.approx(
        rest["z"][rest["died"] == 0].mean()
    )
    sample = numbers["all", "weighted sample"]
    assert sample["site", "share of east"] == pytest.approx(
        np.average(rest["site"] == "east", weights=weights)
    )
    assert sample["x", "share of beyond a limit"] == pytest.approx(
        np.average(rest["x"] < -1, weights=weights)
    )
    assert numbers.loc["x", ("all", "cohort")].isna().all() and np.isnan(sample["x", "mean"])
    flow = result.flow().set_index("step")["rows"]
    steps = [
        "At the start",
        "left out: withdrawn",
        "Drawn at random",
        "no result",
        "In the regression",
    ]
    assert flow[steps].tolist() == [600, 2, 200, 5, 195]

    main(
        [
            "export",
            str(study.path),
            "--what",
            "table1",
            "--by",
            "died",
            "-o",
            str(tmp_path / "t.csv"),
        ]
    )
    assert "died = 1: weighted sample" in pd.read_csv(tmp_path / "t.csv")
    page = render(study)
    titles = [
        "Dose and response: z",
        "Groups of qcut(x, 3)",
        "trend",
        "proportional",
        "Table 1",
        "withdrawn",
    ]
    assert [title for title in titles if title not in page] == []
    assert "No model has been fitted" not in page


def test_a_report_on_a_whole_table_does_not_say_that_nothing_was_fitted(cohort, tmp_path):
    study = ib.Study.create(tmp_path / "a.study", cohort(), goal=ib.Effect("level ~ x"))
    assert "This answer needed no sampler" in render(study)


def test_a_plan_per_standard_deviation_does_not_depend_on_the_assays_own(cohort):
    table, goal = (
        cohort()[["ill", "z"]].assign(x=np.nan),
        ib.Effect("ill ~ scale(x) + z", "logistic"),
    )
    plain = ib.plan(table, ib.Effect("ill ~ x + z", "logistic"), None, [200], ratio=1.5, sd=1)
    for assumed in ({}, {"sd": 10}):
        pd.testing.assert_frame_equal(
            ib.plan(table, goal, None, [200], ratio=1.5, **assumed), plain
        )


def test_a_spline_is_told_across_its_quartiles_and_not_by_its_coefficients(cohort):
    table = cohort()
    result = ib.estimate(table, "ill ~ ns(x, 3) + z", "logistic")
    low, high = table["x"].quantile([0.25, 0.75])
    ratio = np.exp(result.curve("x", [high], low)["estimate"].item())
    assert result.effects()["odds ratio"].tolist() == pytest.approx(
        [ratio, result.table()["odds ratio"]["z"]]
    )
    assert f"is {ratio:.2f} (" in result.headline and "[1]" not in result.headline


def test_subgroups_find_their_modifier_and_refuse_a_curved_effect(cohort):
    table = cohort()
    assert len(ib.estimate(table, "level ~ x * I(z > 0) + z").subgroups("x", "z")) == 2
    with pytest.raises(ib.IcebreakerError, match="no single effect"):
        ib.estimate(table, "level ~ x * site + I(x ** 2)").subgroups("x", "site")


def test_a_validation_studys_report_and_command_give_the_labels_accuracy(cohort, tmp_path, capsys):
    whole = cohort().assign(truth=lambda t: 1 * (t["x"] > 0), label=lambda t: 1 * (t["proxy"] > 0))
    table = whole[["label"]].assign(truth=whole["truth"][::2], idle=np.arange(600) % 3 == 0)
    study = ib.Study.create(
        tmp_path / "a.study",
        table,
        goal=ib.Effect("truth ~ 1", "logistic"),
        config=ib.Config(effort=0.1),
    )
    page = render(study)
    assert "Accuracy of label = 1 for truth = 1" in page and "Accuracy of idle" not in page
    main(["estimate", str(study.path), "--accuracy", "label"])
    assert "sensitivity" in capsys.readouterr().out
