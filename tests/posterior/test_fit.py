import random

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch

import pyro_icebreaker as ib
from pyro_icebreaker.posterior.posterior import fitted_of

QUICK = ib.Config(num_steps=30, num_chains=2, num_draws=8)
NAN = np.nan


def correlated(num_rows=60, seed=0):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(num_rows, 1)) + 0.3 * rng.normal(size=(num_rows, 3))
    return pd.DataFrame(values, columns=["a", "b", "c"])


def slope(posterior):
    filled = posterior.impute(pd.DataFrame({"a": [-1.0, 1.0], "b": [-1.0, 1.0]}))
    return filled["c"].diff().iloc[1] / 2


def test_fitting_leaves_everything_else_alone():
    table = correlated().mask(np.eye(60, 3, dtype=bool))
    with pyro.get_param_store().scope():
        pyro.param("encoder", torch.tensor(7.0))
        before = torch.get_rng_state(), np.random.get_state()[1].copy(), random.getstate()
        first = ib.fit(table, config=QUICK)
        filled = first.impute(table)
        with pyro.poutine.trace() as outer:
            other = ib.fit(table, config=QUICK, seed=1)
            other.sample(table, 2)
        assert len(outer.trace) == 0
        assert dict(pyro.get_param_store()) == {"encoder": 7.0}
    assert torch.equal(before[0], torch.get_rng_state())
    assert (before[1] == np.random.get_state()[1]).all() and before[2] == random.getstate()
    assert first.impute(table).equals(filled) and not other.impute(table).equals(filled)
    with torch.no_grad():
        assert ib.fit(table, config=QUICK).impute(table).equals(filled)


@pytest.mark.parametrize(
    "config, target",
    [
        (ib.Config(), None),
        (ib.Config.paper(num_epochs=150), None),
        (ib.Config.paper(num_epochs=100), "c"),
        (ib.Config.paper(num_epochs=150, point_estimate=True), None),
        (ib.Config(decoder=torch.nn.Linear, prior=dist.Laplace(0.0, 1.0), latent_dim=2), None),
    ],
    ids=["default", "paper", "conditional", "partial VAE", "custom"],
)
def test_every_configuration_learns_a_correlation(config, target):
    assert slope(ib.fit(correlated(), target, config=config)) == pytest.approx(0.95, abs=0.25)


def test_a_custom_prior_is_used():
    config = ib.Config(prior=dist.Normal(0.0, 0.02), num_draws=16)
    assert abs(slope(ib.fit(correlated(), config=config))) < 0.1


def test_the_pool_keeps_the_last_draws_of_each_chain():
    config = ib.Config.paper(num_epochs=12, num_chains=2, num_draws=6)
    draws = fitted_of(ib.fit(correlated(10), config=config)).predictor.draws
    assert draws.position.shape[:2] == draws.encoder.shape[:2] == (2, 3)
    assert len(draws.position.flatten(0, 1).unique(dim=0)) == 6


def test_a_wholly_empty_table_is_unknown_but_can_be_scored():
    table = correlated(5) * NAN
    posterior = ib.fit(table, "c")
    for result in (posterior.impute(table), posterior.quantile(table, 0.5)):
        assert result.isna().all(axis=None)
    assert (ib.cell_scores(posterior, table) > 0).all(axis=None)


def test_awkward_columns():
    table = correlated(30).assign(empty=NAN, constant=4.0, single=[2.5] + [NAN] * 29, word="same")
    table = table.assign(copy=table["a"], patient_id=[f"id{i}" for i in range(30)])
    table.iloc[-1, :-1] = NAN
    with pytest.warns(ib.IcebreakerWarning, match="patient_id"):
        posterior = ib.fit(table, config=QUICK)
    last = posterior.impute(table).iloc[-1]
    assert posterior.schema["empty"].kind == "unknown" and np.isnan(last["empty"])
    assert last[["constant", "single", "word", "patient_id"]].tolist() == [4, 2.5, "same", "id29"]
    surprise = posterior.log_prob(table, table.assign(constant=9.0))["constant"].iloc[-1]
    assert -15 < surprise < -2
    one_row = ib.fit(correlated(1), config=QUICK)
    pd.testing.assert_frame_equal(one_row.impute(correlated(1) * NAN), correlated(1))


@pytest.mark.parametrize("unit, origin", [(1e9, 0.0), (1e-9, 0.0), (1.0, 1e9)])
def test_units_do_not_matter(unit, origin):
    table = correlated().mask(np.eye(60, 3, dtype=bool))
    schema = dict.fromkeys(table, "real")
    plain, moved = (
        ib.fit(t, schema=schema, config=QUICK).impute(t) for t in (table, table * unit + origin)
    )
    pd.testing.assert_frame_equal((moved - origin) / unit, plain, atol=0.02)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_target_is_learned_whichever_way_it_points_from_its_features(sign):
    rng = np.random.default_rng(1)
    features = pd.DataFrame(rng.normal(size=(212, 1)) + 0.7 * rng.normal(size=(212, 40)))
    table = features.rename(columns=str).assign(y=(sign * features.mean(axis=1) > 0).astype(int))
    train, test = table.head(12), table.tail(200)
    chances = ib.fit(train, "y").probabilities(test.assign(y=NAN), "y").to_numpy()
    assert -np.log(chances[np.arange(200), test["y"]]).mean() < np.log(2) / 2


def test_one_wild_value_does_little_harm():
    table = correlated()
    table.loc[0, "c"] = 1e6
    assert slope(ib.fit(table)) == pytest.approx(0.95, abs=0.25)


def test_censored_results_inform_the_tail_they_lie_in():
    whole = np.exp(correlated(150))
    table = whole.assign(c=whole["c"].astype(object).mask(whole["c"] < 0.8, "<0.8"))
    draws = pd.concat(ib.fit(table).sample(table, 200))["c"].loc[whole.index[whole["c"] < 0.8]]
    assert draws.min() > 0 and draws.max() < 0.8
    assert draws.mean() == pytest.approx(whole["c"][whole["c"] < 0.8].mean(), abs=0.06)


def test_chains_that_disagree_are_reported_once():
    config = ib.Config(num_steps=32, burn_in=0.0, step_size=0.02, prior=dist.Normal(0.0, 1.0))
    with pytest.warns(ib.IcebreakerWarning, match="effort=4") as caught:
        posterior = ib.fit(correlated(), config=config)
    assert len(caught) == 1 and "chains disagree" in posterior.warnings[0]


def test_divergence_is_reported_and_never_returned():
    class Broken(torch.nn.Linear):
        def forward(self, z):
            return super().forward(z).sqrt()

    with pytest.raises(ib.IcebreakerError, match="diverged"):
        ib.fit(correlated(), config=QUICK.replace(decoder=Broken))


@pytest.mark.parametrize(
    "table, arguments, message",
    [
        (correlated().head(0), {}, "no rows"),
        (correlated(2).set_axis([1, 1]), {}, "1"),
        (correlated(2).set_axis(["a", "a", "b"], axis=1), {}, "'a'"),
        (correlated(2).assign(b=np.inf), {}, "column 'b'"),
        (correlated(2), {"target": "z"}, "'z'"),
        (correlated(2), {"seed": -1}, "seed"),
        (correlated(2), {"config": "paper"}, "ib.Config"),
        (correlated(2), {"config": ib.Config(device="abacus")}, "abacus"),
        (correlated(2), {"config": ib.Config(decoder=lambda *_: torch.nn.Linear(3, 9))}, "decoder"),
        (correlated(2), {"schema": dict.fromkeys("abc", "ignore")}, "no column to model"),
    ],
)
def test_bad_input_is_named(table, arguments, message):
    with pytest.raises(ib.IcebreakerError, match=message):
        ib.fit(table, **arguments)
