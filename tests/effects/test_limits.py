import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from scipy.special import expit

import pyro_icebreaker as ib
from pyro_icebreaker.effects.solution import solve

QUICK = ib.Config(effort=0.1)
LEFT = {"linear": "level", "logistic": "ill", "poisson": "visits", "cox": "Surv(time, died)"}


def markers(size, seed=0):
    """Strong effects and common events, so that a wrong value for a limit shows."""
    rng = np.random.default_rng(seed)
    z, own, noise = rng.normal(size=(3, size))
    log_x = 0.5 * z + own
    predictor = log_x + 0.5 * z
    time, end = rng.exponential(np.exp(-predictor)), rng.uniform(0, 4, size)
    outcomes = {
        "level": predictor + noise,
        "ill": 1 * (rng.random(size) < expit(predictor - 1)),
        "visits": rng.poisson(np.exp(predictor - 1)),
        "time": np.minimum(time, end),
        "died": 1 * (time <= end),
    }
    return pd.DataFrame({"x": np.exp(log_x), "z": z, **outcomes})


def limited(table, low=1.0, high=np.inf, name="x"):
    values = table[name]
    cells = values.astype(object).mask(values < low, f"<{low}").mask(values > high, f">{high}")
    return table.assign(**{name: cells})


def estimates(table, formula, family="linear", **options):
    return ib.estimate(table, formula, family, **options).summary()["estimate"]


@pytest.mark.parametrize("family", LEFT)
@pytest.mark.parametrize("limits", [(1.0, np.inf), (0.5, 3.0)])
def test_a_large_table_gives_the_effects_that_it_would_without_limits(family, limits):
    table, formula = markers(20_000), f"{LEFT[family]} ~ log(x) + z"
    ours, right = (estimates(t, formula, family) for t in (limited(table, *limits), table))
    np.testing.assert_allclose(ours, right, atol=0.03)


@pytest.mark.parametrize(
    "right", ["x + z", "scale(log(x)) * z", "log(x / w) + z", "log(x) + log(w)"]
)
def test_so_do_other_terms_and_two_limited_columns(right):
    table = markers(20_000)
    table["w"] = np.exp(0.3 * table["z"] + np.random.default_rng(1).normal(size=20_000))
    table["y"] = np.random.default_rng(2).normal(size=20_000) + table["z"] + {
        "x + z": table["x"], "log(x / w) + z": np.log(table["x"] / table["w"])
    }.get(right, np.log(table["x"]) + 0.5 * np.log(table["w"]) * ("w" in right))  # fmt: skip
    both = limited(limited(table), 0.6, name="w")
    np.testing.assert_allclose(
        estimates(both, f"y ~ {right}"), estimates(table, f"y ~ {right}"), atol=0.03
    )


def test_an_outcome_gives_the_censored_normal_likelihood():
    table = markers(300)
    below, x = table["x"] < 1, np.column_stack([np.ones(300), table["z"]])

    def loss(parameters):
        normal = stats.norm(x @ parameters[:2], np.exp(parameters[2]))
        return -np.where(below, normal.logcdf(0), normal.logpdf(np.log(table["x"]))).sum()

    right = optimize.minimize(loss, np.zeros(3)).x[:2]
    np.testing.assert_allclose(estimates(limited(table), "log(x) ~ z"), right, atol=1e-4)


def test_the_mean_of_a_skewed_outcome_gets_no_negative_values():
    table = markers(3000)
    assert estimates(limited(table), "x ~ 1").item() == pytest.approx(table["x"].mean(), abs=0.01)


@pytest.mark.parametrize(
    "formula", ["ill ~ log(x) + z", "ill ~ x + z", "Surv(time, died) ~ log(x)"]
)
def test_a_rows_influence_is_how_far_its_weight_moves_the_whole_estimate(formula):
    result = ib.estimate(limited(markers(400)), formula, "cox" if "Surv" in formula else "logistic")
    (solution,), push = result.analysis.solutions, np.random.default_rng(0).normal(size=400)
    up, down = (
        solve(result.analysis.cohort, solution.values, 1 + step * push) for step in (1e-3, -1e-3)
    )
    moved = (up.model.coefficients - down.model.coefficients) / 2e-3
    np.testing.assert_allclose(
        push @ solution.influence, moved, atol=0.05 * result.summary()["se"].min()
    )


def test_the_results_under_a_limit_are_the_lowest_group_and_need_no_model():
    table = markers(1000)
    result = ib.estimate(limited(table, 1.3), "ill ~ qcut(x, 4)", "logistic")
    groups = (table["x"] >= 1.3) * 1 + (table["x"] > table["x"].quantile(0.75))
    right = estimates(table.assign(group=groups), "ill ~ C(group)", "logistic")
    np.testing.assert_allclose(result.summary()["estimate"], right)
    assert "3 groups" in result.methods and "does not depend on where" in result.methods
    assert (
        result.levels("x")["measured"].tolist()
        == groups.value_counts(sort=False).sort_index().tolist()
    )


@pytest.mark.parametrize("method", ["design", "estimated weights", "imputation", "complete"])
@pytest.mark.parametrize("formula", ["level ~ log(x) + z", "log(x) ~ level + z"])
def test_every_method_takes_a_limit_as_an_interval(method, formula):
    whole = markers(1500)[["x", "z", "level"]]
    table = limited(whole)
    lacking = "x" if formula.startswith("level") else "level"
    table.loc[np.random.default_rng(0).random(1500) < 0.3, lacking] = np.nan
    result = ib.estimate(table, formula, probabilities=0.7, method=method, config=QUICK)
    assert result.method == method and "censored normal regression" in result.methods
    np.testing.assert_allclose(result.summary()["estimate"], estimates(whole, formula), atol=0.07)


def test_a_groups_limit_holds_for_all_its_rows():
    table = (
        limited(markers(200)).loc[np.repeat(np.arange(200), 2)].rename_axis("patient").reset_index()
    )
    schema = {"patient": "group", "x": {"type": "positive", "per": "patient"}}
    once = table.assign(x=table["x"][::2])
    assert estimates(once, "level ~ log(x)", schema=schema).equals(
        estimates(table, "level ~ log(x)", schema=schema)
    )


@pytest.mark.parametrize(
    ("formula", "family", "cause"),
    [
        ("Surv(x, died) ~ z", "cox", "which a time or a stratum cannot"),
        ("level ~ twice", "linear", r"Write I\(2 \* x\) in its place"),
        ("log(x) ~ I(z < -1.9)", "linear", "among the rows in which x is within its limits"),
        ("level ~ log(rare)", "linear", "too few to say where the others lie"),
        ("level ~ I(x > 0.5)", "linear", "cuts x beyond its limit"),
    ],
)
def test_what_a_limit_leaves_open_is_refused(formula, family, cause):
    whole = markers(200).assign(twice=np.nan, rare=lambda t: t["x"])
    whole.loc[whole["z"] < -1.9, "x"] = 0.5
    table = limited(limited(whole), 9.0, name="rare")
    with pytest.raises(ib.IcebreakerError, match=cause):
        ib.estimate(table, formula, family, schema={"twice": {"formula": "2 * x"}})


@pytest.mark.parametrize("limits", [(3, np.inf), (5, np.inf), (0, 5)])
@pytest.mark.parametrize("spread", [0.01, 0.5])
def test_a_counts_limit_is_whole_numbers(limits, spread):
    rng = np.random.default_rng(0)
    z, frailty = rng.normal(size=5000), rng.gamma(1 / spread, spread, 5000)
    table = pd.DataFrame({"x": rng.poisson(frailty * np.exp(1.4 + 0.3 * z)), "z": z})
    ours, right = (estimates(t, "x ~ z", "poisson") for t in (limited(table, *limits), table))
    np.testing.assert_allclose(ours, right, atol=0.025)


def test_two_limits_leave_the_cohorts_quartiles_and_their_effects():
    table = markers(20_000)
    risk = expit(pd.qcut(table["x"], 4, labels=False) - 2.0)  # in steps, as the formula has it
    table["ill"] = 1 * (np.random.default_rng(1).random(20_000) < risk)
    both = pd.concat([limited(table[::2], 0.4), limited(table[1::2], 1.2)])
    result, formula = ib.estimate(both, "ill ~ qcut(x, 4)", "logistic"), "ill ~ qcut(x, 4)"
    groups, quartiles = result.levels("x"), table["x"].quantile([0.25, 0.5, 0.75])
    np.testing.assert_allclose(groups["up to"][:3], quartiles, rtol=0.03)
    np.testing.assert_allclose(groups["share"], 0.25, atol=0.01)
    assert groups["measured"].sum() == (both["x"] != "<1.2").sum()
    np.testing.assert_allclose(
        result.summary()["estimate"], estimates(table, formula, "logistic"), atol=0.12
    )
    median = result.describe(numbers=True).loc[("x", "median")].item()
    assert median == pytest.approx(quartiles[0.5], rel=0.03)


@pytest.mark.parametrize(("limit", "cut"), [(500.0, "x >= 500"), (1.0, "x > 500")])
def test_a_prevalence_of_high_results_may_be_zero(limit, cut):
    result = ib.estimate(limited(markers(200), limit), f"I({cut}) ~ 1", "logistic")
    np.testing.assert_allclose(
        result.table().iloc[0], [0, *stats.binomtest(0, 200).proportion_ci()]
    )
