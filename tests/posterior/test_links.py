"""Cells that depend directly on the cells before them, whose gaps are integrated over."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import norm
from torch.utils._python_dispatch import TorchDispatchMode

import pyro_icebreaker as ib
from pyro_icebreaker.model.links import LinkWeights
from pyro_icebreaker.posterior import densities
from pyro_icebreaker.posterior.posterior import fitted_of

NAMES = ["a", "b", "y", "costly"]
LOADINGS = np.array([[0.8, 0.0], [0.5, 0.5], [0.7, -0.5], [0.2, -0.8]])
COVARIANCE = LOADINGS @ LOADINGS.T + 0.3 * np.eye(4)
QUICK = ib.Config(num_steps=30, num_draws=8)


def normal_table(size, seed=0):
    values = np.random.default_rng(seed).multivariate_normal(np.zeros(4), COVARIANCE, size)
    return pd.DataFrame(values, columns=NAMES)


@pytest.fixture(scope="module")
def cohort():
    table = normal_table(1500)
    table.loc[600:, "costly"] = table.loc[::40, "b"] = np.nan
    return SimpleNamespace(table=table, posterior=ib.fit(table, "y"))


@pytest.mark.parametrize("known", [[], ["costly"], ["a", "y"], ["b", "costly"], ["a", "b", "y"]])
def test_any_set_of_known_columns_gives_the_exact_conditional(cohort, known):
    given = np.isin(NAMES, known)
    slopes = np.linalg.solve(COVARIANCE[np.ix_(given, given)], COVARIANCE[given]).T
    spread = np.sqrt(np.diag(COVARIANCE - slopes @ COVARIANCE[given])[~given])
    truth = normal_table(30, seed=1)
    rows, means = truth.where(np.tile(given, (30, 1))), truth.loc[:, given] @ slopes[~given].T
    summary = cohort.posterior.summary(rows, [0.1, 0.9])
    assert np.abs(summary.filled.loc[:, ~given] - means.to_numpy()).mean(axis=None) < 0.07
    width = (summary.quantiles[0.9] - summary.quantiles[0.1]).loc[:, ~given].mean()
    np.testing.assert_allclose(width, 2 * 1.2816 * spread, rtol=0.1)
    draws = cohort.posterior.sample_array(rows, 200)[..., ~given]
    np.testing.assert_allclose(draws.std(0).mean(0), spread, rtol=0.1)
    exact = norm.logpdf(truth.loc[:, ~given], means, spread).mean(0)
    scores = cohort.posterior.log_prob(rows, truth).loc[:, ~given]
    np.testing.assert_allclose(scores.mean(), exact, atol=0.1)


@pytest.mark.parametrize("count_error", [densities.COUNT_ERROR, 0], ids=["counted", "worked out"])
def test_the_log_chance_of_a_level_that_others_depend_on_is_exact(monkeypatch, count_error):
    monkeypatch.setattr(densities, "COUNT_ERROR", count_error)
    is_ill, noise = np.tile([False, True], 200), norm.ppf((np.arange(200) + 0.5) / 200).repeat(2)
    posterior = ib.fit(pd.DataFrame({"ill": is_ill, "marker": 2 * is_ill + noise}), "marker")
    assert fitted_of(posterior).predictor.is_drawn[0]
    truth = pd.DataFrame({"ill": True, "marker": [0.0, 1.0, 2.0]})
    scores = posterior.log_prob(truth[["marker"]], truth)["ill"]
    np.testing.assert_allclose(scores, -np.log1p(np.exp(2 - 2 * truth["marker"])), atol=0.2)


def test_a_level_that_few_particles_draw_has_its_chance_worked_out(monkeypatch):
    table = normal_table(300).assign(rare=lambda t: t.pop("a") > 2.2)
    posterior = ib.fit(table, "y", config=QUICK)
    assert fitted_of(posterior).predictor.is_drawn[-1]
    rows = table[~table["rare"]].nsmallest(5, "y").drop(columns="rare")
    scores = posterior.log_prob(rows, rows.assign(rare=True))["rare"]
    assert scores.between(-12, -5).all()
    monkeypatch.setattr(densities, "COUNT_ERROR", 0)
    np.testing.assert_array_equal(scores, posterior.log_prob(rows, rows.assign(rare=True))["rare"])


def test_a_wild_value_gives_no_other_cell_of_its_row_a_huge_density():
    posterior = ib.fit(normal_table(20), "y", config=ib.Config(num_steps=200))
    truth = normal_table(8, seed=1).assign(b=70.0)
    with pytest.warns(ib.IcebreakerWarning, match="far beyond"):
        scores = posterior.log_prob(truth[["b", "y"]], truth)[["a", "costly"]]
    # The noise alone has a spread of 0.55, so no log density is above -0.3.
    assert (scores < 0.5).all(axis=None)


def test_a_row_does_not_depend_on_its_neighbours(cohort):
    rows = normal_table(6).mask(np.eye(6, 4, dtype=bool))
    alone = pd.concat([cohort.posterior.impute(rows[at : at + 1]) for at in range(6)])
    pd.testing.assert_frame_equal(cohort.posterior.impute(rows), alone, atol=1e-4)


def test_a_target_follows_its_features_but_for_those_that_are_rarely_measured(cohort):
    assert cohort.posterior.stages == [["a"], ["b"], ["costly"], ["y"]]
    assert ib.fit(cohort.table[500:], "y", config=QUICK).stages[-2:] == [["y"], ["costly"]]


def test_a_rarely_measured_feature_keeps_its_relation_to_the_target():
    rng = np.random.default_rng(0)
    whole = pd.DataFrame(rng.normal(size=(2000, 3)), columns=list("abc"))
    whole["costly"] = 1.0 * (whole["a"] + rng.normal(size=2000) > 1.5)
    whole["y"] = 1.0 * (rng.logistic(size=2000) < 2.5 * whole["costly"] + whole["b"] - 2.5)
    bought = whole.groupby("y").sample(120, random_state=0).index
    table = whole.assign(costly=whole["costly"][bought])

    def log_odds_ratio(t):
        counts = pd.crosstab(t["costly"], t["y"]).to_numpy()
        return np.log(counts[0, 0] * counts[1, 1] / (counts[0, 1] * counts[1, 0]))

    # Sampling by the outcome leaves an odds ratio as it is, so the bought rows give the answer.
    draws = ib.fit(table, "y").sample(table, 40)
    ours, theirs = np.mean(list(map(log_odds_ratio, draws))), log_odds_ratio(table.dropna())
    assert ours == pytest.approx(theirs, abs=0.25)  # About half its standard error.


@pytest.mark.parametrize("form", ["x * z", "x * x"])
def test_draws_keep_a_curve_that_gaps_cut_through(form):
    rng = np.random.default_rng(0)
    whole = pd.DataFrame(rng.normal(size=(500, 3)), columns=["y", "x", "z"])
    whole["y"] = whole.eval(f"x + z + {form} + 0.5 * y")
    table = whole.mask(rng.random(whole.shape) < 0.25)

    def coefficient(t):
        design = np.column_stack([t.eval(form), t["x"], t["z"], np.ones(len(t))])
        return np.linalg.lstsq(design, t["y"], rcond=None)[0][0]

    draws = ib.fit(table, config=ib.Config(num_steps=400)).sample(table, 20)
    assert np.mean(list(map(coefficient, draws))) == pytest.approx(coefficient(whole), rel=0.1)


def test_the_prior_leaves_most_of_a_clear_product():
    kept = []
    for seed in range(4):
        x, factor, noise = np.random.default_rng(seed).normal(size=(3, 200))
        design = np.column_stack([x * (factor > 0), x, factor > 0, np.ones(200)])
        table = pd.DataFrame({"x": x, "z": 1.0 * (factor > 0), "y": design.sum(1) + noise})
        fitted = ib.fit(table, config=ib.Config(num_steps=200)).impute(table[["x", "z"]])["y"]
        ours, exact = (np.linalg.lstsq(design, y, rcond=None)[0][0] for y in (fitted, table["y"]))
        kept.append(ours / exact)
    assert np.mean(kept) > 0.8


def test_a_key_features_gap_is_integrated_over_and_not_filled():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(400, 2)), columns=["key", "other"])
    table["ill"] = (table["key"] > 1).astype(int)
    table.loc[rng.random(400) < 0.3, "key"] = np.nan
    posterior = ib.fit(table, "ill", config=ib.Config(num_steps=300))
    rows = pd.DataFrame({"key": [0.0, 2.0, np.nan], "other": 0.0})
    chances = posterior.probabilities(rows, "ill")[1]
    np.testing.assert_allclose(chances, [0, 1, norm.sf(1)], atol=0.04)
    # The mean of a normal beyond 1.
    given_ill = posterior.impute(pd.DataFrame({"ill": [1]}))["key"].item()
    assert given_ill == pytest.approx(norm.pdf(1) / norm.sf(1), abs=0.15)


def test_a_key_feature_that_half_the_rows_lack_keeps_its_whole_link():
    table = normal_table(400).join(normal_table(400, seed=1).add_suffix("2"))
    table.loc[200:, "costly"] = np.nan
    wiring = fitted_of(ib.fit(table, "y", config=QUICK)).predictor.belgam.blueprint.wiring
    assert wiring.strength[wiring.inputs == 3] > 0.9


@pytest.mark.parametrize("num_curves", [0, 1])
def test_the_guide_sees_a_units_mean_and_mean_slope_within_a_gaps_doubt(num_curves):
    def unit(x):
        return np.sqrt(1 + x**2) if num_curves else np.tanh(x)

    one = torch.ones(1, 1, 1)
    links = LinkWeights(0 * one, 4 * one, -5 * one, one, num_curves=num_curves)
    moved, slope = links.averaged(0.5 * one[None], 0.64 * one[None])
    x = -3 + 4 * 0.8 * norm.ppf(np.linspace(0, 1, 2001)[1:-1])
    assert unit(-3.0) + moved.item() == pytest.approx(unit(x).mean(), rel=0.1)
    assert slope.item() == pytest.approx(np.polyfit(x, unit(x), 1)[0], rel=0.1)


def test_particles_stay_even_when_a_precise_cell_depends_on_a_gap():
    rng = np.random.default_rng(0)
    x, factor = rng.normal(size=(2, 300))
    curve = factor + 0.5 * x**2
    table = pd.DataFrame({"x": x, "u": factor, "v": curve + 0.05 * rng.normal(size=300)})
    table = table.mask(rng.random(table.shape) < 0.2)
    weights = ib.fit(table, config=ib.Config(num_steps=200)).traces(table).weights
    assert (1 / weights.square().sum(-1)).mean() > 0.7 * weights.shape[-1]


def test_text_and_censored_inputs_can_be_missing_in_a_new_row():
    rng = np.random.default_rng(0)
    site = rng.choice(["north", "east", "south"], 400)
    level = pd.Series(site).map({"north": -2.0, "east": 0.0, "south": 2.0})
    dose = np.exp(rng.normal(size=400))
    table = pd.DataFrame({"site": site, "dose": dose, "costly": level + np.log(dose) / 2})
    table["costly"] += 0.3 * rng.normal(size=400)
    table.loc[200:, "costly"] = np.nan
    posterior = ib.fit(table)
    assert posterior.stages[-1] == ["costly"]
    assert list(posterior.impute(pd.DataFrame({"costly": [-2.0, 2.0]}))["site"]) == [
        "north",
        "south",
    ]
    rows = pd.DataFrame({"site": "east", "dose": ["<0.5", ">2"]})
    # The mean of half the logarithm beyond either limit.
    np.testing.assert_allclose(posterior.impute(rows)["costly"], [-0.64, 0.64], atol=0.2)


@pytest.mark.filterwarnings("ignore:The fit does not explain")
@pytest.mark.parametrize("config", [QUICK.replace(condition=False), ib.Config.paper(num_steps=3)])
def test_links_can_be_turned_off(cohort, config):
    assert ib.fit(cohort.table.tail(1000), "y", config=config).stages == [NAMES]


def test_the_export_has_the_exact_likelihood(cohort):
    data = cohort.posterior.to_arviz()
    assert (data["posterior"]["prediction"].std(("chain", "draw")) > 0).all()
    found = data["log_likelihood"]["cells"].mean(("chain", "draw"))[1:40]
    rows = cohort.table[1:40].to_numpy()
    exact = -0.5 * (rows @ np.linalg.inv(COVARIANCE) * rows).sum(1)
    exact -= 0.5 * np.linalg.slogdet(2 * np.pi * COVARIANCE)[1]
    assert float(found.mean()) == pytest.approx(exact.mean(), abs=0.15)


def test_tempered_draws_are_exported_without_a_likelihood():
    data = ib.fit(normal_table(20), config=QUICK.replace(temperature=0.5)).to_arviz()
    assert not hasattr(data, "log_likelihood")
    assert "temperature=0.5" in data["posterior"].attrs["no_log_likelihood"]


def test_samples_in_a_block_share_their_weights(linear_gaussian):
    posterior = linear_gaussian.build([[-50.0] * 4, [50.0] * 4])
    empty = linear_gaussian.rows([np.nan] * 4, [np.nan] * 4)
    blocks, spread = (posterior.sample_array(empty, 6, per_draw=n)[..., 0] for n in (3, None))
    assert (blocks[:, 0] > 0).tolist() == [False] * 3 + [True] * 3
    assert (spread[:, 0] > 0).tolist() == [False, True] * 3
    assert len(np.unique(blocks)) == blocks.size


def wide_table(width, share_missing):
    """Unrelated columns, and y, which follows the one with most gaps."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(120, width))).add_prefix("x")
    y = table["x5"] + 0.3 * rng.normal(size=120)
    table = table.mask(rng.random(table.shape) < share_missing)
    table.loc[:20, "x5"] = np.nan
    return table.assign(y=y)


@pytest.mark.parametrize(("width", "share_missing"), [(140, 0.25), (600, 0.0)])
def test_a_wide_table_has_the_inputs_that_it_can_afford_and_keeps_a_key_one(width, share_missing):
    table = wide_table(width, share_missing)
    posterior = ib.fit(table, "y", config=ib.Config(num_steps=2, num_draws=2, num_chains=1))
    wiring = fitted_of(posterior).predictor.belgam.inputs.wiring
    strength = pd.Series(wiring.strength, table.columns[wiring.inputs])
    assert 31 < (table[strength.index].isna().mean() + 1 / 16).sum() <= 32
    assert strength["x5"] > 0.5 and strength.min() < 0.03


class LargestTensor(TorchDispatchMode):
    size = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor):
            self.size = max(self.size, result.untyped_storage().nbytes())
        return result


def test_one_row_of_gaps_takes_no_more_memory_than_two():
    table = wide_table(60, 0.0)
    posterior = ib.fit(table, config=ib.Config(num_steps=2, num_draws=2, num_chains=1))
    sizes = []
    for count in (1, 2):
        with LargestTensor() as largest:
            posterior.impute(table[["y"]].head(count).reindex(columns=table.columns))
        sizes.append(largest.size)
    assert sizes[0] <= sizes[1]
