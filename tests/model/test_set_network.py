"""The paper's model on ratings, where a new user has many more than the fitted ones."""

import numpy as np
import pandas as pd
import pytest

import pyro_icebreaker as ib
from pyro_icebreaker.posterior.posterior import fitted_of


def test_a_new_users_ratings_tell_how_generous_they_are():
    """rating = 0.6 user + 0.8 noise. The least RMSE is 1 given no rating, and 0.81 given 50."""
    rng = np.random.default_rng(0)
    ratings = pd.DataFrame(0.6 * rng.normal(size=(500, 1)) + 0.8 * rng.normal(size=(500, 100)))
    table, new = ratings[:400].where(rng.random((400, 100)).argsort(1) < 8), ratings[400:]
    schema = dict.fromkeys(table, {"type": "real", "location": 0, "scale": 1})
    config = ib.Config.paper("movielens", num_particles=2, shared_pass=True, num_draws=10)
    posterior = ib.fit(table, schema=schema, config=config)
    none, many = (
        np.sqrt(((posterior.impute(new.where(shown)) - new).to_numpy()[:, 50:] ** 2).mean())
        for shown in (np.tile(np.arange(100) < count, (100, 1)) for count in (0, 50))
    )
    assert none == pytest.approx(1, abs=0.08)
    assert many == pytest.approx(0.81, abs=0.08)


def test_the_encoders_sizes_are_settings_that_a_file_keeps(tmp_path):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 3)))
    config = ib.Config.paper("movielens", encoder_sizes=(7, 11), latent_dim=2, num_epochs=3)
    posterior = ib.fit(table, config=config)
    assert (7, 11) in fitted_of(posterior).predictor.guide.layout.shapes
    posterior.save(tmp_path / "model")
    gappy = table.mask(np.eye(20, 3, dtype=bool))
    pd.testing.assert_frame_equal(
        ib.load(tmp_path / "model").impute(gappy), posterior.impute(gappy)
    )
