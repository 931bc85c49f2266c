"""Ordinary designs, as their tables come."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

import pyro_icebreaker as ib
from pyro_icebreaker.effects.variance import Fitted, rubin

QUICK = ib.Config(effort=0.2)
COX = ("Surv(time, died) ~ x + z", "cox")


def luck(size, seed=0):
    return np.random.default_rng([seed, 7]).random(size)


def slope(result, term="x"):
    return result.summary().loc[term, "estimate"]


def test_a_weighted_sample_keeps_its_weights_despite_stray_gaps(cohort):
    whole = cohort(3000)[["time", "died", "x", "z"]].assign(
        p=lambda t: np.where(t["died"], 0.5, 0.08)
    )
    sample = whole[luck(3000) < whole["p"]]
    result = ib.estimate(sample.assign(x=sample["x"][3:]), *COX, "p", config=QUICK)
    assert slope(result) == pytest.approx(slope(ib.estimate(sample, *COX, "p")), abs=0.01)
    assert abs(slope(result) - slope(ib.estimate(sample, *COX))) > 0.1
    assert "we imputed x in 3" in result.methods and "inverse of its known" in result.methods


def test_planned_missingness_needs_no_complete_row():
    rng = np.random.default_rng(0)
    whole = pd.DataFrame(rng.normal(size=(900, 3)) + rng.normal(size=(900, 1)), columns=[*"abc"])
    whole["y"] = whole @ [0.6, 0.3, 0.0] + rng.normal(size=900)
    table = whole.mask(np.arange(900)[:, None] % 3 == np.arange(4))
    found = ib.estimate(table, "y ~ a + b + c", config=QUICK).summary()
    right = ib.estimate(whole, "y ~ a + b + c").summary()
    np.testing.assert_allclose(found["estimate"], right["estimate"], atol=0.07)
    assert (found["se"] > right["se"]).all()
    with pytest.raises(ib.IcebreakerError, match="0 have 'a', 'b'"):
        ib.estimate(whole.assign(a=whole["a"][:450], b=whole["b"][450:]), "y ~ a + b")


@pytest.mark.parametrize("events", [0, 1, 3, 200])
def test_a_prevalence_or_a_rate_with_few_events_has_the_exact_interval(events):
    table = pd.DataFrame({"ill": 1 * (np.arange(200) < events), "years": 2.0})
    result = ib.estimate(table, "ill ~ 1", "logistic")
    exact = stats.binomtest(events, 200).proportion_ci()
    np.testing.assert_allclose(result.table().iloc[0], [events / 200, *exact], rtol=1e-6)
    assert "nan" not in str(result) + result.headline + result.methods
    if events < 200:
        rate = ib.estimate(table, "ill ~ 1 + offset(log(years))", "poisson").table().iloc[0]
        ends = np.nan_to_num(stats.chi2.ppf([0.025, 0.975], [2 * events, 2 * events + 2]) / 2)
        np.testing.assert_allclose(rate, np.append(events, ends) / 400, rtol=0.03)


@pytest.mark.parametrize("record", ["subcohort", "sampled", "weight", "kind"])
@pytest.mark.parametrize("known", [False, True])
def test_a_column_that_records_the_sampling_changes_nothing(cohort, imputing, record, known):
    whole = cohort(1500)[["ill", "x", "z", "proxy"]]
    chosen, chances = luck(1500) < 0.15, np.where(whole["ill"], 1, 0.15)
    drawn = chosen | (whole["ill"] == 1)
    columns = {
        "subcohort": 1 * chosen,
        "sampled": np.where(drawn, "yes", "no"),
        "weight": drawn / chances,
        "kind": np.select([whole["ill"] == 1, chosen], ["case", "subcohort"], "other"),
    }
    table, model = (
        whole.assign(x=whole["x"][drawn]),
        ("ill ~ x + z", "logistic", chances if known else None),
    )
    result = ib.estimate(table.assign(**{record: columns[record]}), *model)
    pd.testing.assert_frame_equal(result.summary(), ib.estimate(table, *model).summary())
    assert f"We took {record} for a record" in result.methods


def test_a_screening_test_is_not_taken_for_such_a_column(cohort, imputing):
    whole = cohort(1500).assign(screen=lambda t: 1 * (t["proxy"] > 0.5))[
        ["x", "screen", "proxy", "ill"]
    ]
    for others in (luck(1500) < 0.1, whole["ill"] == 1):
        table = whole.assign(x=whole["x"][(whole["screen"] == 1) | others])
        assert "for a record" not in ib.estimate(table, "ill ~ x", "logistic").methods


def test_a_label_that_never_erred_in_the_sample_may_still_err(imputing):
    label = 1.0 * (np.arange(5000) < 180)
    table = pd.DataFrame({"x": np.where(np.arange(5000) < 330, label, np.nan), "proxy": label})
    imputing(mean=lambda table: table["proxy"], sd=0.0)
    result = ib.estimate(table, "x ~ 1", "logistic", np.where(label, 1, 150 / 4820))
    prevalence, _, high = result.table().iloc[0]
    unseen = 4820 / 5000 * stats.binomtest(0, 150).proportion_ci().high
    assert prevalence == pytest.approx(0.036)
    assert 0.036 + unseen < high < 0.036 + 1.6 * unseen
    sensitivity = result.accuracy("proxy").loc["sensitivity"]
    assert sensitivity["estimate"] == 1
    assert sensitivity["low"] == pytest.approx(0.036 / (0.036 + unseen), abs=0.02)


def test_gaps_in_a_cheap_covariate_lose_no_paid_result(cohort, tmp_path):
    whole = cohort(1500)[["level", "x", "z", "proxy"]]
    lacks_z = luck(1500) < expit(whole["level"] - 1)
    table, goal = whole.assign(x=np.nan, z=whole["z"][~lacks_z]), ib.Effect("level ~ x + z")
    prices = {"x": 1, "level": 0, "proxy": 0, "z": "Not for sale"}
    study = ib.Study.create(tmp_path / "a.study", table, goal=goal, prices=prices, config=QUICK)
    orders = study.ask(400)
    study.tell(orders.assign(value=whole["x"][orders["row"]].to_numpy()))
    result, flow = study.estimate(), study.estimate().flow().set_index("step")["rows"]
    assert orders["column"].tolist() == ["x"] * 400
    assert (flow["In the regression"], flow["z imputed"]) == (400, lacks_z[orders["row"]].sum())
    assert result.method == "design" and "failed" not in result.methods
    right = ib.estimate(whole, goal.formula).summary()["estimate"]
    np.testing.assert_allclose(result.summary()["estimate"], right, atol=0.08)
    # The same without the mark, as for a table that was sampled elsewhere.
    alone = ib.estimate(
        study.table(), goal.formula, "linear", result.weights["probability"], config=QUICK
    )
    assert alone.num_measured == 400


def test_a_skewed_assay_with_far_draws_is_still_raked(cohort, imputing):
    whole = cohort(1500)[["time", "died", "x", "z", "proxy"]]
    chances = np.where(whole["died"], 0.4, 0.1)
    table = whole.assign(x=whole["x"][luck(1500) < chances])
    calm = ib.estimate(table, *COX, chances)
    imputing(mean=lambda table: 0.6 * table["proxy"] + 60 * (table.index % 100 == 0))
    result = ib.estimate(table, *COX, chances)
    assert "raked to the cohort's expected influence on each coefficient" in result.methods
    assert slope(result) == pytest.approx(slope(calm), abs=0.02)


def test_the_paragraph_claims_no_raking_where_there_was_none(cohort, imputing):
    table = cohort().assign(proxy=0.0)[["x", "proxy"]]
    result = ib.estimate(table.assign(x=table["x"][::3]), "x ~ 1", probabilities=1 / 3)
    assert "not raked" in result.methods and "BELGAM" not in result.methods


def test_a_named_method_is_used_or_refused(cohort, imputing):
    whole = cohort()[["level", "x", "z", "proxy"]]
    table = whole.assign(x=whole["x"][luck(600) < 0.4])
    for method in ("design", "estimated weights", "imputation", "complete"):
        assert ib.estimate(table, "level ~ x", probabilities=0.4, method=method).method == method
    complete = ib.estimate(table, "level ~ x", method="complete")
    pd.testing.assert_frame_equal(
        complete.summary(), ib.estimate(table.dropna(), "level ~ x").summary()
    )
    one_sided = whole.assign(x=whole["x"][whole["z"] > 0])
    for rows, method, cause in [
        (table, "design", "needs known probabilities"),
        (one_sided, "estimated-weights", "almost never measured"),
        (table, "best", "no method 'best'"),
    ]:
        with pytest.raises(ib.IcebreakerError, match=cause):
            ib.estimate(rows, "level ~ x + z", method=method)


def test_a_goal_keeps_its_method(cohort, imputing, tmp_path):
    table = cohort()[["level", "x", "proxy"]].assign(x=lambda t: t["x"][::2])
    goal = ib.Effect("level ~ x", method="imputation")
    study = ib.Study.open(ib.Study.create(tmp_path / "a.study", table, goal=goal).path)
    assert study.estimate().method == "imputation"
    assert study.estimate(method="auto").method == "estimated weights"


def matched(cohort, size):
    table = cohort(size)[["x", "z", "proxy"]].assign(pair=[f"P{i // 2}" for i in range(size)])
    log_odds = (0.7 * table["x"] + 0.5 * table["z"]).to_numpy().reshape(-1, 2)
    first = luck(size // 2) < expit(log_odds[:, 0] - log_odds[:, 1])
    return table.assign(ill=1 * np.column_stack([first, ~first]).ravel(), time=1.0)


def test_matched_sets_are_drawn_and_weighted_whole(cohort, imputing, tmp_path):
    whole, goal = matched(cohort, 800), ib.Effect("ill ~ x + z + strata(pair)", "logistic")
    study = ib.Study.create(tmp_path / "a.study", whole.assign(x=np.nan), goal=goal)
    for _ in range(2):
        orders = study.ask(150)
        assert set(whole["pair"][orders["row"]].value_counts()) == {2}
        study.tell(orders.assign(value=whole["x"][orders["row"]].to_numpy()))
    result = study.estimate()
    assert np.ptp(result.weights["raked_weight"].to_numpy().reshape(-1, 2), axis=1).max() < 1e-9
    assert result.summary().loc["x", "low"] < 0.7 < result.summary().loc["x", "high"]
    with pytest.raises(ib.IcebreakerError, match="If they are matched sets"):
        ib.estimate(whole, goal.formula, "logistic", np.where(whole["ill"], 1, 0.1))


def test_gaps_in_matched_sets_are_imputed_and_small_strata_get_their_full_error(cohort, imputing):
    whole, formula = matched(cohort, 3000), "ill ~ x + z + strata(pair)"
    right = ib.estimate(whole, formula, "logistic").summary()
    found = ib.estimate(whole.assign(x=whole["x"][luck(3000, 1) < 0.7]), formula, "logistic")
    np.testing.assert_allclose(found.summary()["estimate"], right["estimate"], atol=0.06)
    as_cox = ib.estimate(whole, "Surv(time, ill) ~ x + z + strata(pair)", "cox").summary()
    np.testing.assert_allclose(as_cox[["estimate", "se"]], right[["estimate", "se"]], rtol=0.06)


def test_rubins_rules_have_barnard_and_rubins_degrees():
    estimates, complete = np.array([1.0, 1.3, 0.8, 1.1, 0.9]), 12
    fits = [Fitted.classical(np.array([e]), np.array([[0.09]]), complete) for e in estimates]
    added = (1 + 1 / 5) * estimates.var(ddof=1)
    lost = added / (0.09 + added)
    observed = (complete + 1) / (complete + 3) * complete * (1 - lost)
    pooled = rubin(fits, 5)
    assert pooled.covariance.item() == pytest.approx(0.09 + added)
    assert pooled.degrees.item() == pytest.approx(1 / (lost**2 / 4 + 1 / observed))


def test_a_result_can_be_sent_to_another_process(cohort):
    table = cohort().assign(x=lambda t: t["x"][::2])[["time", "died", "x", "z"]]
    result = ib.estimate(table, *COX, 0.5, config=QUICK)
    assert pickle.loads(pickle.dumps(result)).test("x").equals(result.test("x"))


def test_a_trait_at_whose_one_value_all_results_lie_is_not_taken_for_a_record(cohort):
    table = cohort().assign(label=lambda t: 1 * (t["proxy"] > 1))[["ill", "label"]]
    with pytest.raises(ib.IcebreakerError, match="measured at only one value of 'label'"):
        ib.estimate(table.assign(ill=table["ill"][table["label"] == 1]), "ill ~ 1", "logistic")


def test_the_complete_rows_keep_their_known_weights(cohort):
    whole = cohort()[["level", "x"]]
    chances = np.where(whole["level"] > 0, 0.8, 0.2)
    drawn = luck(600) < chances
    table = whole.assign(x=whole["x"][drawn])
    result = ib.estimate(table, "x ~ 1", probabilities=chances, method="complete")
    assert slope(result, "Intercept") == pytest.approx(
        np.average(whole["x"][drawn], weights=1 / chances[drawn])
    )
    assert "drawn at random" in result.methods and "raked" not in result.methods


def test_many_centres_are_drawn_row_by_row_and_not_weighted_within(cohort, tmp_path):
    whole = cohort(2000)[["time", "died", "x", "z", "proxy"]].assign(centre=np.arange(2000) % 50)
    goal = ib.Effect("Surv(time, died) ~ x + z + strata(centre)", "cox")
    study = ib.Study.create(tmp_path / "a.study", whole.assign(x=np.nan), goal=goal, config=QUICK)
    orders = study.ask(400)
    study.tell(orders.assign(value=whole["x"][orders["row"]].to_numpy()))
    assert whole["centre"][orders["row"]].nunique() == 50
    result = study.estimate()
    assert result.method == "imputation" and "too few measured rows each" in result.methods
    assert slope(result) == pytest.approx(slope(ib.estimate(whole, goal.formula, "cox")), abs=0.1)
    assert ("all", "measured rows") in result.describe() and ("all", "cohort") in study.describe()
    with pytest.raises(ib.IcebreakerError, match=r"Write C\(centre\)"):
        study.estimate(method="design")


@pytest.mark.parametrize("kind", ["categorical", "group"])
def test_rows_in_no_matched_set_are_left_out(cohort, kind):
    whole, formula = matched(cohort, 900), "ill ~ x + z + strata(pair)"
    table = whole.assign(pair=whole["pair"][:300], x=whole["x"][:300])
    result = ib.estimate(table, formula, "logistic", schema={"pair": kind})
    pd.testing.assert_frame_equal(
        result.summary(), ib.estimate(whole[:300], formula, "logistic").summary()
    )
    assert "the 150 strata" in result.methods and "600 rows in no stratum" in result.methods


def test_a_cheap_column_stays_cheap_when_the_drawn_rows_gaps_are_bought(cohort, tmp_path):
    whole = cohort(1500)[["level", "x", "z"]]
    table, goal = whole.assign(x=np.nan, z=whole["z"][luck(1500) > 0.1]), ib.Effect("level ~ x + z")
    study = ib.Study.create(tmp_path / "a.study", table, goal=goal, config=QUICK)
    orders = study.ask(200)
    study.tell(
        orders.assign(
            value=[whole.at[cell] for cell in zip(orders["row"], orders["column"], strict=True)]
        )
    )
    result = study.estimate()
    assert set(orders["column"]) == {"x", "z"} and "We measured x in" in result.methods
    chances = result.weights["probability"]
    without_ledger = ib.estimate(study.table(), goal.formula, probabilities=chances, config=QUICK)
    assert result.summary()["se"]["z"] < 0.95 * without_ledger.summary()["se"]["z"]
    # What the draw brought does not foretell its own row.
    bought, cohort = orders["row"][orders["column"] == "z"], result.analysis.cohort
    assert (cohort.plausible[0]["z"][:, bought].std(0) > 0.3).all()
