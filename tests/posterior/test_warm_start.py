"""Chains that go on from an earlier fit's."""

import numpy as np
import pandas as pd
import pyro
import pytest
import torch

import pyro_icebreaker as ib
from pyro_icebreaker.posterior import sizing
from pyro_icebreaker.posterior.fit import plan_fit
from pyro_icebreaker.posterior.posterior import fitted_of

WARM = ib.Config(warm_start=0.25)
NEW = pd.DataFrame({"a": [1.0, 1.0], "b": [1.0, -1.0], "y": np.nan})


def products(rows):
    a, b, noise = np.random.default_rng(0).normal(size=(200, 3)).T
    return pd.DataFrame({"a": a, "b": b, "y": a * b + 0.1 * noise})[:rows]


@pytest.fixture(scope="module")
def earlier():
    return ib.fit(products(100), "y", config=WARM)


def test_a_short_run_keeps_a_relation_that_it_could_not_have_found(earlier):
    config = WARM.replace(warm_start=0.05)
    warm = ib.fit(products(120), "y", config=config, start=earlier)
    cold = ib.fit(products(120), "y", config=ib.Config(num_steps=10))
    assert warm.config.num_steps == 10
    assert warm.impute(NEW)["y"].tolist() == pytest.approx([1, -1], abs=0.2)
    assert cold.impute(NEW)["y"].abs().max() < 0.6


def test_a_warm_fit_has_the_exact_posterior_of_the_new_cells(normal_mean):
    config = normal_mean.config.replace(warm_start=0.25, num_steps=200, num_chains=200)
    schema, config = normal_mean.schema, config.replace(num_draws=2000)
    table = pd.DataFrame({"x": np.r_[np.linspace(-1, 1, 26), np.full(9, 2.0)]})
    first = ib.fit(table[:26], schema=schema, config=config)
    warm = ib.fit(table, schema=schema, config=config, start=first)
    assert warm.config.num_steps == 50
    draws, (mean, sd) = warm.draws("weights")[..., 1], normal_mean.exact(table)
    assert mean > 2 * sd
    assert draws.mean() == pytest.approx(mean, abs=0.15 * sd)
    assert draws.std() == pytest.approx(sd, rel=0.08)


def test_links_follow_their_inputs_into_another_order():
    first = products(100).assign(c=lambda t: t["y"].shift(7, fill_value=0))
    second = first.copy()
    first.iloc[:12, 0] = second.iloc[:12, 1] = np.nan
    earlier = ib.fit(first, "y", config=ib.Config(num_steps=20))
    problem = plan_fit(second, "y", None, WARM, 0, start=earlier).prepared.problem
    old = fitted_of(earlier).predictor
    assert list(problem.belgam.blueprint.wiring.inputs) != list(old.belgam.blueprint.wiring.inputs)

    def slopes_of_y(belgam, position):
        raw = belgam.links.layout.unpack(belgam.globals.split(position)["slopes"])[0]
        return raw[:, np.argsort(belgam.blueprint.wiring.inputs), 2]

    expected = slopes_of_y(old.belgam, old.draws.position[:, -1])
    assert torch.equal(slopes_of_y(problem.belgam, problem.position), expected)


@pytest.mark.parametrize(
    "table, target",
    [
        (products(150), "y"),
        (products(110).assign(c=np.arange(110) % 7 / 3)[10:100], "y"),
        (products(110).rename(columns={"a": "c"}), "y"),
        (products(110), "a"),
        (products(110).assign(clinic=np.arange(110) % 4), "y"),
        (products(100) * np.nan, "y"),
    ],
    ids=["grown by half", "a new column", "another column", "another target", "groups", "empty"],
)
def test_an_unlike_fit_starts_afresh(earlier, table, target):
    config = WARM.replace(num_steps=12, num_draws=8)
    schema = {"clinic": "group"} if "clinic" in table else dict.fromkeys(table, "real")
    warm, cold = (ib.fit(table, target, schema, config, start=start) for start in (earlier, None))
    np.testing.assert_array_equal(warm.draws("weights"), cold.draws("weights"))


def test_a_costly_column_that_has_grown_starts_afresh_beside_any_number_of_free_ones():
    earlier = np.r_[np.full(150, 130), 5]
    assert sizing.has_outgrown(earlier + np.eye(151, dtype=int)[-1] * 90, earlier)
    assert not sizing.has_outgrown(earlier + np.eye(151, dtype=int)[-1], earlier)
    assert not sizing.has_outgrown(earlier + 1, earlier)


def test_a_warm_fits_config_is_not_shortened_again(earlier):
    first = ib.fit(products(101), "y", config=WARM.replace(num_steps=16), start=earlier)
    again = ib.fit(products(101), "y", config=first.config, start=first)
    assert first.config.num_steps == again.config.num_steps == 4


def test_a_models_own_parameters_are_learned_afresh():
    class Gained(ib.Belgam):
        def decode(self, sites, z, slots=None):
            return pyro.param("gain", torch.tensor(0.1)) * super().decode(sites, z, slots)

    options = {"config": WARM.replace(num_steps=8), "model": Gained}
    first = ib.fit(products(30), **options)
    assert ib.fit(products(30), start=first, **options).config.num_steps == 8


def test_a_start_is_a_posterior_and_stays_as_it_is(earlier):
    before = earlier.draws("slopes")
    ib.fit(products(101), "y", config=WARM.replace(num_steps=8), start=earlier)
    np.testing.assert_array_equal(earlier.draws("slopes"), before)
    with pytest.raises(ib.IcebreakerError, match="start must be an ib.Posterior"):
        ib.fit(products(101), start="model.safetensors")
