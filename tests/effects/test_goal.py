"""Effect as a goal: its draws, its answer, its forecast and its plan."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import pyro_icebreaker as ib
from pyro_icebreaker.acquire.strategies.evidence import Evidence
from pyro_icebreaker.acquire.strategies.registry import choose_cells
from pyro_icebreaker.files.declarations import table_schema
from pyro_icebreaker.files.price_list import build_prices

GOAL = ib.Effect("ill ~ x + z", "logistic")
pytestmark = pytest.mark.filterwarnings("ignore::pyro_icebreaker.IcebreakerWarning")


@pytest.fixture
def whole(cohort):
    return cohort(1000)[["ill", "x", "z", "proxy"]]


def situation(table, money=100, goal=GOAL, prices=None, schema=None, seed=0, **more):
    types = table_schema(table, schema)
    priced, rng = build_prices(prices, types.modelled), np.random.default_rng(seed)
    return Evidence(table, types, goal, None, 0).situation(priced, rng, money=money, **more)


def ask(*arguments, **options):
    orders = choose_cells("auto", situation(*arguments, **options))
    return orders, orders.attrs.pop("wave", None)


def test_the_goal_is_plain_data():
    goal = ib.Effect("y ~ log(x) + age", "poisson", "x")
    assert goal.terms == ("log(x)",)
    assert ib.Goal.from_json(goal.to_json()) == goal
    assert ib.Effect("x ~ 1", "logistic").describe() == "estimate the prevalence of x"


def test_the_pilot_spends_the_money_on_about_as_many_cases_as_controls(whole):
    orders, wave = ask(whole.assign(x=np.nan, spare=np.nan))
    assert orders["column"].tolist() == ["x"] * 100
    assert set(orders["row"]) == set(wave["row"][wave["drawn"]])
    assert wave["probability"].sum() == pytest.approx(100) and wave["probability"].min() > 0.01
    assert whole["ill"].mean() < 0.25 and 0.42 < wave["probability"] @ whole["ill"] / 100 < 0.5


def test_later_rounds_follow_the_spread_of_the_influence(whole, imputing):
    imputing(mean=lambda table: 0 * table["z"], sd=np.where(whole["proxy"] > 0, 0.4, 0.1))
    _, wave = ask(whole.assign(x=whole["x"][:100]), goal=ib.Effect("x ~ 1"))
    chances = wave["probability"].groupby(whole["proxy"] > 0).mean()
    assert chances[True] / chances[False] == pytest.approx((3.4 + 0.375) / (0.85 + 0.375), rel=0.03)


def test_a_dearer_row_is_drawn_less_often_and_the_money_holds(whole):
    table = whole.assign(x=np.nan, proxy=whole["proxy"][:500])
    goal, prices = ib.Effect("I(x + proxy) ~ 1"), {"x": 1, "proxy": 3}
    for seed in range(5):
        orders, wave = ask(table, 200, goal, prices, seed=seed)
        assert 192 <= orders["price"].sum() <= 200
    assert wave["probability"][0] / wave["probability"][999] == pytest.approx(2)


def test_a_draw_fills_whole_plates(whole):
    prices = pd.DataFrame({"column": ["x", "z"], "cost": 1.0, "batch_size": [48, 10]})
    orders, wave = ask(whole.assign(x=np.nan, z=np.nan), 250, prices=prices)
    assert orders["column"].value_counts().to_dict() == {"z": 100, "x": 96}
    assert wave["probability"].sum() == pytest.approx(96)
    assert ask(whole.assign(x=np.nan), 40, prices=prices)[0].empty


def test_with_money_for_all_every_row_is_bought(whole):
    orders, wave = ask(whole.assign(x=np.nan), 5000)
    assert len(orders) == 1000 and (wave["probability"] == 1).all()


def test_failed_rows_are_ordered_again_but_a_cancelled_round_is_drawn_afresh(whole, imputing):
    first, wave = ask(whole.assign(x=np.nan))
    waves, failed = wave.assign(round=1), first["row"][:10]
    table = whole.assign(x=whole["x"][first["row"][10:]])
    orders, second = ask(table, 50, waves=waves, seed=1)
    assert set(orders["row"][:10]) == set(failed) and second["drawn"].sum() == 40
    assert not second["open"][wave["drawn"]].any()

    orders, second = ask(whole.assign(x=np.nan), 60, waves=waves, seed=1)
    assert second["open"].all() and second["drawn"].sum() == 60
    table = whole.assign(x=whole["x"][orders["row"]])
    result = GOAL.estimate(situation(table, waves=pd.concat([waves, second.assign(round=2)])))
    drawn = second["drawn"]
    np.testing.assert_allclose(result.weights["probability"][drawn], second["probability"][drawn])


def test_rows_that_are_not_invited_have_no_chance(whole):
    now = situation(whole.assign(x=np.nan))
    invited = np.arange(1000) < 400
    now = replace(now, buyable=now.buyable & invited[:, None], invited=invited)
    wave = choose_cells("auto", now).attrs["wave"]
    assert ((wave["probability"] > 0) == invited).all()
    assert wave["probability"].sum() == pytest.approx(100)


@pytest.mark.parametrize(("price", "bought"), [(5, {"x", "proxy"}), (1, {"total"})])
def test_a_derived_column_is_bought_the_cheaper_way(whole, price, bought):
    table = whole.assign(x=np.nan, proxy=np.nan, total=np.nan)
    schema, goal = {"total": {"formula": "x + proxy"}}, ib.Effect("ill ~ total", "logistic")
    assert set(ask(table, 100, goal, {"total": price}, schema)[0]["column"]) == bought


def test_a_question_waits_for_its_condition(whole):
    table, goal = whole.assign(ill=np.nan, x=np.nan), ib.Effect("x ~ 1")
    schema = {"ill": "binary", "x": {"type": "real", "asked_if": "ill == 1"}}
    first, wave = ask(table, 100, goal, schema=schema)
    assert set(first["column"]) == {"ill"}
    table["ill"] = whole["ill"][first["row"]]
    second, _ = ask(table, 100, goal, schema=schema, waves=wave.assign(round=1))
    assert set(second["row"][second["column"] == "x"]) == set(table.index[table["ill"] == 1])


def test_a_value_that_a_group_shares_is_bought_once_for_all_its_rows(whole):
    table = whole.assign(x=np.nan, patient=np.arange(1000) // 4)
    schema = {"patient": "group", "x": {"type": "real", "per": "patient"}}
    orders, wave = ask(table, 50, schema=schema)
    assert len(orders) == table["patient"][orders["row"]].nunique() == 50
    assert wave["drawn"].sum() == 200 and wave["probability"].sum() == pytest.approx(200)


def test_the_answer_waits_for_data_and_the_forecast_ends_at_the_whole_cohort(whole, imputing):
    empty = situation(whole.assign(x=np.nan))
    assert GOAL.answer(empty).error is None and "Too few rows" in GOAL.answer(empty).headline
    orders, wave = ask(whole.assign(x=np.nan), 300)
    now = situation(whole.assign(x=whole["x"][orders["row"]]), waves=wave.assign(round=1))
    answer, forecast = GOAL.answer(now), GOAL.forecast(now, [0, 200, 700, 5000])
    assert answer.table["term"].tolist() == ["x", "z"]
    assert forecast["error"][0] == pytest.approx(answer.error, rel=0.01)
    assert forecast["assays"].tolist() == pytest.approx([300, 500, 1000, 1000], abs=2)
    everything = ib.estimate(whole, GOAL.formula, "logistic", terms="x").width
    assert forecast["low"][3] < everything < forecast["high"][3] < forecast["error"][0]


def test_a_few_far_draws_do_not_make_the_forecast_hopeful(whole, imputing):
    orders, wave = ask(whole.assign(x=np.nan), 150)
    now = situation(whole.assign(x=whole["x"][orders["row"]]), waves=wave.assign(round=1))
    before = GOAL.forecast(now, [150])["error"][0]
    GOAL._analysis(now).raking.spread[:10] *= 1e9
    assert GOAL.forecast(now, [150])["error"][0] == pytest.approx(before, rel=0.02)


def test_with_no_cheap_column_the_estimate_is_that_of_the_random_rows(whole):
    table = whole[["ill", "x", "z"]].head(300)
    sample = table.head(150)
    quick = ib.Config(num_steps=20, num_chains=2, num_draws=8)
    found = ib.estimate(sample.reindex(table.index), GOAL.formula, "logistic", 0.5, config=quick)
    alone = ib.estimate(sample, GOAL.formula, "logistic").summary().loc["x"]
    assert found.summary().loc["x", "estimate"] == pytest.approx(alone["estimate"], abs=0.1)
    assert found.summary().loc["x", "se"] == pytest.approx(alone["se"], rel=0.2)


def test_the_planned_width_of_a_mean_is_the_textbooks(whole):
    plan = ib.plan(
        whole.assign(x=np.nan),
        ib.Effect("x ~ 1"),
        {"x": 2},
        [10, 800],
        sd=3,
        correlations={"z": 0.8},
    )
    assert plan["assays"].tolist() == [5, 400] and np.isnan(plan["error"][0])
    assert plan["random_error"][1] == pytest.approx(2 * 1.96 * 3 / 400**0.5, rel=0.02)
    variance = 9 * (0.36 / 400 + 0.64 / 1000)
    assert plan["error"][1] == pytest.approx(2 * 1.96 * variance**0.5, rel=0.03)


def test_the_planned_case_control_width_is_woolfs():
    table = pd.DataFrame({"ill": 1.0 * (np.arange(4000) < 400), "x": np.nan})
    exposed = np.array([0.5, 0.2])  # of cases and of controls: an odds ratio of 4
    assumed = {"ratio": 4, "prevalence": exposed @ [0.1, 0.9]}
    plan = ib.plan(table, ib.Effect("ill ~ x", "logistic"), None, [60, 400], **assumed)
    se = np.sqrt(np.sum(1 / (200 * exposed * (1 - exposed))))
    assert plan["case_control_error"][1] == pytest.approx(2 * 1.96 * se, rel=0.03)
    assert plan["random_power"][0] < plan["power"][0] < 0.8 < plan["power"][1]


@pytest.mark.parametrize(
    ("assumed", "cause"),
    [
        ({}, "needs the costly column's prevalence"),
        ({"ratio": 2}, "needs the costly column's prevalence"),
        ({"sd": 1, "prevalence": 0.2}, "not both"),
        ({"prevalence": 20}, "between 0 and 1"),
        ({"sd": 1, "odds": 2}, "no assumption 'odds'"),
        ({"sd": 1, "correlation.ill": 0.5}, "other than the outcome"),
        ({"sd": 1, "correlations": {"z": 0.9, "proxy": 0.9}}, "cannot all hold"),
        ({"prevalence": 0.02, "correlation.z": 0.9}, "cannot be correlated that strongly"),
    ],
)
def test_impossible_assumptions_are_refused(whole, assumed, cause):
    with pytest.raises(ib.IcebreakerError, match=cause):
        ib.plan(whole.assign(x=np.nan), GOAL, budgets=[200], **assumed)


def test_a_replay_scores_the_width_and_the_distance_from_the_whole_table(whole, imputing):
    prices = {"ill": 0, "z": 0, "proxy": 0, "x": 1}
    result = ib.replay(
        whole, goal=GOAL, prices=prices, strategies=["auto", "rows"], spend=500, rounds=2, seeds=[0]
    )
    curves = result.curves.set_index(["strategy", "round"])
    assert curves.loc[("auto", 1), "error"] < 0.9 * curves.loc[("rows", 1), "error"]
    assert curves.loc[("auto", 2), "squared_error"] == 0 < curves.loc[("auto", 1), "squared_error"]
