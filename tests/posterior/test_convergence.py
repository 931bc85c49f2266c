"""A run goes on until its chains agree, and the export does not flatter them."""

from dataclasses import replace

import arviz as az
import numpy as np
import pandas as pd
import pytest

import pyro_icebreaker as ib
from pyro_icebreaker.posterior import convergence, sizing
from pyro_icebreaker.posterior.posterior import fitted_of


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(60, 1)) + rng.normal(size=(60, 4)), columns=list("abcd"))
    return table.assign(d=(table["d"] > 0).astype(int)).mask(rng.random(table.shape) < 0.2)


@pytest.fixture(scope="module")
def posterior(table):
    return ib.fit(table)


@pytest.mark.parametrize("shift, stretch", [(0, 1), (1, 1), (0, 4)])
def test_r_hat_is_arvizs(shift, stretch):
    draws = np.random.default_rng(0).standard_t(3, size=(4, 51))
    draws[0] = shift + stretch * draws[0]
    assert convergence.r_hat(draws[..., None])[0] == pytest.approx(float(az.rhat(draws)), abs=1e-3)


def test_a_default_fit_has_converged_by_arviz_too(posterior):
    r_hat = az.rhat(posterior.to_arviz())
    found = np.concatenate([np.ravel(r_hat[name]) for name in ("prediction", "noise_scale")])
    assert np.quantile(found, 0.95) <= 1.1 and not posterior.warnings


def test_a_slow_run_goes_on_to_its_cap_and_says_so(table, monkeypatch):
    monkeypatch.setattr(sizing, "FIRST_STEPS", 60)
    monkeypatch.setattr(sizing, "MOST_STEPS", 130)
    with pytest.warns(ib.IcebreakerWarning, match="cap of 130 steps"):
        slow = ib.fit(table, config=ib.Config(step_size=0.05))
    assert slow.config.num_steps == 130 and len(slow.warnings) == 1
    assert ib.fit(table, config=ib.Config(step_size=0.05, num_steps=60)).config.num_steps == 60


def test_frozen_chains_do_not_look_mixed(posterior):
    """Each chain repeats two of its draws, so only the particles' noise could hide that."""
    fitted = fitted_of(posterior)
    stuck = replace(fitted.predictor, draws=fitted.predictor.draws.only(np.repeat([0, 1], 16)))
    assert convergence.mixing_of(stuck, fitted.training).r_hat > 1.5
    data = ib.Posterior(replace(fitted, predictor=stuck)).to_arviz()
    r_hat, ess = az.rhat(data), az.ess(data)
    for name in ("prediction", "noise_scale", "bound"):
        assert np.median(r_hat[name]) > 1.5 and np.median(ess[name]) < 16


def test_ratings_with_unrated_items_are_judged_on_the_rated_ones():
    rng = np.random.default_rng(0)
    ratings = pd.DataFrame(rng.integers(1, 6, (30, 50))).mask(rng.random((30, 50)) < 0.5)
    ratings.loc[:, 3:] = np.nan
    schema = dict.fromkeys(ratings, ib.Ordinal([1, 2, 3, 4, 5]))
    posterior = ib.fit(ratings, schema=schema, config=ib.Config(num_steps=60, num_draws=32))
    fitted = fitted_of(posterior)
    assert set(convergence.mixing_of(fitted.predictor, fitted.training).columns) == {0, 1, 2}
    assert posterior.impute(ratings).notna().all(axis=None)


def test_loo_pit_is_about_uniform(posterior):
    data = posterior.to_arviz()
    is_old = az.__version__.startswith("0.")
    shares = np.concatenate(
        [az.loo_pit(data, y=n) if is_old else az.loo_pit(data)[n] for n in "abc"]
    )
    np.testing.assert_allclose(np.quantile(shares, [0.1, 0.5, 0.9]), [0.1, 0.5, 0.9], atol=0.08)
