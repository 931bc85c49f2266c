"""Small tables whose right answer is known."""

import numpy as np
import pandas as pd
import pyro.distributions as dist
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression, RidgeCV

import pyro_icebreaker as ib


def rmse(found, truth, cells=...):
    return np.sqrt(np.mean((np.asarray(found) - np.asarray(truth))[cells] ** 2))


def log_odds_ratio(table):
    return LogisticRegression(C=1e6).fit(table[["marker", "age"]], table["ill"]).coef_[0, 0]


@pytest.mark.parametrize("target", [None, "ill"])
def test_cells_chosen_by_the_outcome_bias_neither_prevalence_nor_odds_ratio(target):
    rng, size = np.random.default_rng(0), 6000
    marker, age = (rng.random(size) < 0.11).astype(int), rng.normal(size=size)
    quick_test = (rng.random(size) < np.where(marker, 0.72, 0.03)).astype(int)
    ill = (rng.random(size) < expit(-2.2 + 1.8 * marker + 0.3 * age)).astype(int)
    cohort = pd.DataFrame({"age": age, "quick_test": quick_test, "ill": ill, "marker": marker})
    bought = cohort.groupby(["ill", "quick_test"]).sample(150, random_state=0)
    assert bought["marker"].mean() > 0.4
    table = cohort.assign(marker=bought["marker"])
    posterior = ib.fit(table, target)
    draws = posterior.sample(table, 10)
    assert np.mean([draw["marker"].mean() for draw in draws]) == pytest.approx(0.11, abs=0.025)
    found = np.mean([log_odds_ratio(draw) for draw in draws])
    assert found == pytest.approx(log_odds_ratio(cohort), abs=0.35)
    assert not posterior.warnings


def test_a_shape_is_not_taken_from_the_selected_values():
    rng = np.random.default_rng(1)
    cheap = rng.normal(size=2000)
    costly = cheap + 0.3 * rng.normal(size=2000)
    is_extreme = np.abs(cheap) > 1.5  # The bought values have two humps; the cohort's have one.
    table = pd.DataFrame({"cheap": cheap, "costly": np.where(is_extreme, costly, np.nan)})
    summary = ib.fit(table).summary(table, [0.05, 0.95])
    low, high = (summary.quantiles[q]["costly"][~is_extreme] for q in (0.05, 0.95))
    assert rmse(summary.filled["costly"], costly, ~is_extreme) < 1.1 * 0.3
    assert ((low < costly[~is_extreme]) & (costly[~is_extreme] < high)).mean() > 0.86
    assert (high - low).mean() < 1.3 * 0.3 * 3.29


def test_the_steps_between_levels_are_not_taken_from_the_selected_values():
    rng = np.random.default_rng(2)
    cheap = rng.normal(size=3000)
    grade = np.digitize(cheap + 0.5 * rng.normal(size=3000), [-1.0, 1.0])
    is_extreme = np.abs(cheap) > 1.4
    is_bought = is_extreme & (rng.random(3000) < 0.9)
    # 3% of the others, evenly spaced: the shares of a random 75 would be off by the tolerance.
    order = np.lexsort((cheap, grade))
    is_bought[order[~is_extreme[order]][16::33]] = True
    table = pd.DataFrame({"cheap": cheap, "grade": np.where(is_bought, grade, np.nan)})
    chances = ib.fit(table, schema={"grade": ib.Ordinal([0, 1, 2])}).probabilities(table, "grade")
    np.testing.assert_allclose(chances.mean(), np.bincount(grade) / 3000, atol=0.04)


@pytest.mark.parametrize("rank, noise, columns", [(2, 0.01, 10), (14, 0.1, 24)])
def test_a_normal_table_is_filled_nearly_as_well_as_is_possible(rank, noise, columns):
    rng = np.random.default_rng(0)
    loadings = rng.normal(size=(rank, columns)) / rank**0.5
    truth = rng.normal(size=(600, rank)) @ loadings + noise * rng.normal(size=(600, columns))
    covariance = loadings.T @ loadings + noise**2 * np.eye(columns)
    hidden, exact = rng.random(truth.shape) < 0.2, truth.copy()
    for row, gaps in zip(exact, hidden, strict=True):
        known = np.linalg.solve(covariance[np.ix_(~gaps, ~gaps)], row[~gaps])
        row[gaps] = covariance[np.ix_(gaps, ~gaps)] @ known
    table = pd.DataFrame(truth).mask(hidden)
    assert rmse(ib.fit(table).impute(table), truth, hidden) < 1.15 * rmse(exact, truth, hidden)


def test_a_signal_in_the_small_differences_of_a_spectrum_is_found():
    rng = np.random.default_rng(0)
    parts = rng.normal(size=(250, 4)) * [1.0, 0.05, 0.01, 0.004]
    channels = 6 + parts @ np.linalg.qr(np.c_[np.ones(6), rng.normal(size=(6, 3))])[0].T
    channels += 2e-4 * rng.normal(size=channels.shape)
    fat = parts[:, 2] / 0.01 - parts[:, 3] / 0.004 + 0.2 * rng.normal(size=250)
    table = pd.DataFrame(channels).add_prefix("x")
    posterior = ib.fit(table.assign(fat=fat).head(150), "fat")
    ridge = RidgeCV(np.geomspace(1e-9, 1, 30)).fit(channels[:150], fat[:150])
    ours = rmse(posterior.impute(table.tail(100))["fat"], fat[150:])
    assert ours < 1.1 * rmse(ridge.predict(channels[150:]), fat[150:])


def test_a_wide_short_table_gets_no_false_certainty():
    rng = np.random.default_rng(0)
    truth = pd.DataFrame(rng.normal(size=(20, 200)))
    hidden = rng.random(truth.shape) < 0.2
    table = truth.mask(hidden)
    summary = ib.fit(table).summary(table, [0.05, 0.95])
    inside = (summary.quantiles[0.05] <= truth) & (truth <= summary.quantiles[0.95])
    assert inside.to_numpy()[hidden].mean() >= 0.86
    means = table.fillna(table.mean())
    assert rmse(summary.filled, truth, hidden) <= 1.03 * rmse(means, truth, hidden)


def test_an_adaptive_test_teaches_more_than_the_column_means():
    rng, rows = np.random.default_rng(0), np.arange(200)
    ability, difficulty = rng.normal(0, 1.5, (200, 1)), rng.normal(0, 1.5, 30)
    chances = expit(ability - difficulty)
    answers = 1.0 * (rng.random(chances.shape) < chances)
    asked, guess = np.zeros(answers.shape, dtype=bool), np.zeros(200)
    for step in range(12):
        item = np.where(asked, np.inf, np.abs(guess[:, None] - difficulty)).argmin(1)
        asked[rows, item] = True
        guess += (answers[rows, item] - expit(guess - difficulty[item])) * 4 / (step + 2)
    table = pd.DataFrame(answers).where(asked)
    scored = ~asked & (asked.sum(0) >= 10)
    ours, truths = (
        rmse(each, answers, scored) ** 2 for each in (ib.fit(table).impute(table), chances)
    )
    assert ours < truths + 0.04 < rmse(table.fillna(table.mean()), answers, scored) ** 2 - 0.04


@pytest.mark.parametrize("rows", [60, 200])
def test_noise_shrinks_as_far_as_the_data_show(rows):
    rng = np.random.default_rng(0)
    x = rng.normal(50, 10, rows)
    table = pd.DataFrame(
        {"x": x, "copy": x + rng.normal(0, 0.1, rows), "other": rng.normal(size=rows)}
    )
    posterior = ib.fit(table, config=ib.Config(num_steps=200))
    low, high = posterior.summary(table[["x"]], [0.05, 0.95]).quantiles.values()
    assert (high - low)["copy"].median() == pytest.approx(0.33, rel=0.3)


def test_a_straight_relation_goes_on_and_its_intervals_widen():
    rng = np.random.default_rng(0)
    x, new = rng.uniform(0, 10, 200), np.array([5.0, 20.0, 100.0])
    posterior = ib.fit(pd.DataFrame({"x": x, "y": 2 * x + rng.normal(0, 0.5, 200)}))
    with pytest.warns(ib.IcebreakerWarning, match="follow it"):
        summary = posterior.summary(pd.DataFrame({"x": new}), [0.05, 0.95])
    mean, low, high = (each["y"] for each in (summary.filled, *summary.quantiles.values()))
    np.testing.assert_allclose(mean, 2 * new, rtol=0.15)
    assert ((low < 2 * new) & (2 * new < high) & (low < mean) & (mean < high)).all()
    assert ((high - low).diff()[1:] > 5).all()


def test_a_bounded_column_stays_inside_and_does_not_pile_up():
    rng = np.random.default_rng(0)
    x = rng.normal(size=150)
    table = pd.DataFrame({"x": x, "score": 100 * expit(2 + 1.5 * x + 0.4 * rng.normal(size=150))})
    posterior = ib.fit(table, schema={"score": {"type": "real", "min": 0, "max": 100}})
    rows = pd.DataFrame({"x": [-4.0, 0.0, 2.0, 3.5]})
    summary, draws = posterior.summary(rows, [0.001, 0.999]), posterior.sample_array(rows, 500)
    for values in (summary.filled, *summary.quantiles.values()):
        assert values["score"].between(0, 100, inclusive="neither").all()
    assert ((draws[..., 1] > 0) & (draws[..., 1] < 100)).all()
    assert len(np.unique(draws[:, 3, 1])) > 490
    assert summary.filled["score"][2] == pytest.approx(100 * expit(5.0), abs=0.7)


BRIEF = ib.Config(num_steps=100)


def test_a_bounded_mean_is_that_of_its_draws_however_far_out():
    rng = np.random.default_rng(0)
    x = rng.normal(size=150)
    table = pd.DataFrame({"x": x, "y": 0.4 + 0.04 * x + 0.01 * rng.normal(size=150)})
    schema = {"y": {"type": "real", "min": 0.1, "max": 0.7, "location": 0.4, "scale": 0.1}}
    # Fills and draws then share all the weights' draws, of which a few go their own way far out.
    posterior = ib.fit(table, "y", schema, BRIEF.replace(num_draws=40))
    rows = pd.DataFrame({"x": [-150.0, -15.0, 12.0, 20.0, 150.0]})
    with pytest.warns(ib.IcebreakerWarning, match="follow it"):
        filled, draws = posterior.impute(rows)["y"], posterior.sample_array(rows, 2000)[..., 1]
    np.testing.assert_allclose(filled, draws.mean(0), atol=0.003)
    assert filled.between(0.1, 0.7).all()


def test_values_pile_up_on_a_bound_as_the_bought_ones_did():
    rng = np.random.default_rng(0)
    x = rng.normal(size=300)
    table = pd.DataFrame({"x": x, "y": (50 + 45 * x + 15 * rng.normal(size=300)).clip(0, 100)})
    schema = {"y": {"type": "real", "min": 0, "max": 100}}
    posterior = ib.fit(table, "y", schema, ib.Config(num_steps=300))
    draws = posterior.sample_array(pd.DataFrame({"x": [-50 / 45, 0.0, 2.0]}), 2000)[..., 1]
    np.testing.assert_allclose((draws == [0, 0, 100]).mean(0), [0.5, 0, 1], atol=0.1)
    assert draws[:, 1].std() == pytest.approx(15, rel=0.2)


@pytest.mark.parametrize(
    "values, declared",
    [
        ([0] * 90 + [1] * 10, "count"),
        ([0] * 80 + [50] * 20, "nonnegative"),
        ([5] * 100, {"type": "count", "min": 0, "max": 5}),
        ([100] * 100, {"type": "real", "min": 0, "max": 100}),
    ],
)
def test_a_column_of_one_or_two_values_keeps_its_mean(values, declared):
    table = pd.DataFrame({"x": np.random.default_rng(0).normal(size=100), "y": values})
    summary = ib.fit(table, schema={"y": declared}, config=BRIEF).summary(table[["x"]], [0.5])
    assert summary.filled["y"].mean() == pytest.approx(np.mean(values), abs=0.03 * max(values))
    assert (summary.quantiles[0.5]["y"] == values[0]).all()


@pytest.mark.parametrize("label", ["benign", 0, 1])
def test_three_equal_labels_do_not_make_a_certainty(label):
    table = pd.DataFrame({"size": [1.2, 3.4, 2.2, 5.0], "y": [label] * 3 + [None]})
    posterior = ib.fit(table.infer_objects(), "y")
    chances = posterior.probabilities(table.infer_objects(), "y").iloc[3]
    assert chances.sum() == pytest.approx(1) and 0.6 < chances[label] < 0.97


def test_a_fit_that_misses_its_own_cells_says_so():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(80, 3)), columns=["a", "b", "c"])
    tiny_weights = dist.Normal(0.0, 0.1)
    overconfident = ib.Config(
        noise_scale=0.3, prior=tiny_weights, latent_dim=1, num_steps=100, warp=False
    )
    with pytest.warns(ib.IcebreakerWarning, match="does not explain the measured values"):
        ib.fit(table, config=overconfident)


@pytest.mark.parametrize("location, spread", [(1e15, 30), (0, 1e200), (0, 1e-200), (5e200, 1e200)])
def test_the_size_of_the_numbers_does_not_matter(location, spread):
    rng = np.random.default_rng(0)
    a = rng.normal(size=60)
    b = a + 0.2 * rng.normal(size=60)
    table = pd.DataFrame({"a": a, "b": location + spread * b})
    filled = ib.fit(table.head(45), schema={"b": "real"}).impute(table[["a"]].tail(15))["b"]
    assert rmse((filled - location) / spread, b[45:]) < 0.35


@pytest.mark.parametrize("kind", [ib.Categorical, ib.Ordinal])
def test_a_column_that_declares_one_level_is_filled_with_it(kind):
    table = pd.DataFrame({"x": [1.2, 3.4, 2.2, 5.0], "site": ["north", None, "north", "north"]})
    posterior = ib.fit(table, schema={"site": kind(["north"])}, config=ib.Config(num_steps=10))
    summary = posterior.summary(table, [0.5])
    assert summary.filled["site"][1] == posterior.sample(table, 1)[0]["site"][1] == "north"
    assert summary.probabilities["site"]["north"][1] == 1
    assert posterior.log_prob(table, table.fillna("north"))["site"][1] == pytest.approx(0, abs=1e-3)
