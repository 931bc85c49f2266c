"""A user's own model, guide and likelihood."""

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro.infer import MCMC, NUTS
from scipy.special import expit, logit

import pyro_icebreaker as ib

QUICK = ib.Config(num_steps=20, num_draws=8)


class Shares(ib.Likelihood):
    def distribution(self, location, scale):
        mean, total = torch.sigmoid(location), 4 / scale**2
        return dist.Beta(mean * total, (1 - mean) * total)

    def to_latent(self, values):
        return logit(values)

    def to_value(self, latents):
        return expit(latents)


class WithExtraSite(ib.Belgam):
    def sample_globals(self):
        return super().sample_globals() | {"idle": pyro.sample("idle", dist.Gamma(4.0, 2.0))}


class OneLayer(ib.Guide):
    def __init__(self, num_outputs, latent_dim):
        super().__init__()
        self.layer = torch.nn.Linear(2 * num_outputs, 2 * latent_dim)

    def forward(self, values, mask):
        return self.layer(torch.cat([values, mask], -1)).chunk(2, -1)


@pytest.fixture(scope="module")
def shares():
    rng = np.random.default_rng(0)
    x = rng.normal(size=90)
    return pd.DataFrame({"x": x, "share": rng.beta(30 * expit(x), 30 * expit(-x))})


def test_an_own_likelihood_gives_means_quantiles_draws_and_densities(shares, tmp_path):
    posterior, row = ib.fit(shares, schema={"share": Shares()}), pd.DataFrame({"x": [1.0]})
    exact = dist.Beta(30 * expit(1.0), 30 * expit(-1.0))
    summary = posterior.summary(row, [0.1, 0.9])
    assert summary.filled.loc[0, "share"] == pytest.approx(float(exact.mean), abs=0.04)
    width = (summary.quantiles[0.9] - summary.quantiles[0.1]).loc[0, "share"]
    assert width == pytest.approx(2.56 * float(exact.stddev), rel=0.3)
    draws = posterior.sample_array(row, 300)[:, 0, 1]
    assert draws.min() > 0 and draws.max() < 1
    assert draws.std() == pytest.approx(float(exact.stddev), rel=0.3)
    grid = pd.DataFrame({"x": 1.0, "share": np.linspace(0.01, 0.99, 50)})
    density = np.exp(posterior.log_prob(grid[["x"]], grid)["share"])
    assert density.sum() * 0.02 == pytest.approx(1, abs=0.05)
    posterior.save(tmp_path / "model")
    loaded = ib.load(tmp_path / "model", schema={"share": Shares()})
    assert loaded.impute(row).equals(summary.filled)
    with pytest.raises(ib.IcebreakerError, match="likelihood of your own"):
        ib.load(tmp_path / "model")


def test_a_value_outside_an_own_likelihood_is_named(shares):
    with pytest.raises(ib.IcebreakerError, match="'share'.*no finite image of 1"):
        ib.fit(
            shares.assign(share=shares["share"].round()).query("share > 0"),
            schema={"share": Shares()},
        )


def test_a_constrained_site_that_no_cell_informs_keeps_its_prior(shares):
    config = ib.Config(num_steps=400, num_chains=16, num_draws=320, latent_dim=1, hidden_sizes=())
    posterior = ib.fit(shares.head(5), config=config, model=WithExtraSite)
    draws = posterior.draws("idle")
    assert draws.shape == (16, 20, 1) and draws.min() > 0
    assert (draws.mean(), draws.std()) == pytest.approx((2.0, 1.0), abs=0.2)


def test_a_site_that_nothing_would_infer_is_refused(shares):
    class Stray(ib.Belgam):
        def noise_scale(self, sites):
            return super().noise_scale(sites) + 0 * pyro.sample("stray", dist.Normal(0, 1)).sum()

    with pytest.raises(ib.IcebreakerError, match="'stray' outside sample_globals"):
        ib.fit(shares, config=QUICK.replace(encoder="pointnet"), model=Stray)


@pytest.mark.parametrize("part, own", [("model", WithExtraSite), ("guide", OneLayer)])
def test_own_parts_must_be_passed_again_to_load(shares, tmp_path, part, own):
    posterior, row = ib.fit(shares, config=QUICK, **{part: own}), pd.DataFrame({"x": [1.0]})
    posterior.save(tmp_path / "model")
    assert ib.load(tmp_path / "model", **{part: own}).impute(row).equals(posterior.impute(row))
    with pytest.raises(ib.IcebreakerError, match=f"custom {part}"):
        ib.load(tmp_path / "model")
    with pytest.raises(ib.IcebreakerError, match="must be a subclass"):
        ib.fit(shares, **{part: torch.nn.Linear})


def test_a_custom_prior_is_not_dropped_in_silence(shares, tmp_path):
    prior = dist.Laplace(0.0, 0.5)
    ib.fit(shares, config=QUICK.replace(prior=prior)).save(tmp_path / "model")
    with pytest.warns(ib.IcebreakerWarning, match="custom prior"):
        ib.load(tmp_path / "model")
    assert ib.load(tmp_path / "model", prior=prior).config.prior is prior


@pytest.mark.parametrize("parts", [{}, {"model": WithExtraSite, "guide": OneLayer}])
def test_torchs_default_precision_changes_nothing(mixed, parts):
    table = mixed.table.assign(real=mixed.whole["real"])

    def answers():
        posterior = ib.fit(table, "smoker", mixed.schema, QUICK, **parts)
        rows = mixed.table.head(8)
        found = [
            posterior.impute(rows),
            posterior.sample(rows, 1)[0],
            ib.cell_scores(posterior, rows),
        ]
        return pd.concat([*found, posterior.log_prob(rows, mixed.whole)])

    single = answers()
    torch.set_default_dtype(torch.float64)
    try:
        double = answers()
    finally:
        torch.set_default_dtype(torch.float32)
    assert single.isna().equals(double.isna())
    if not parts:  # A module draws its first weights in the default precision.
        pd.testing.assert_frame_equal(single, double)


def test_the_posterior_is_as_wide_as_nuts_finds_it():
    rng = np.random.default_rng(0)
    values = np.outer(rng.normal(size=40), [0.9, 0.7, -0.6]) + 0.5 * rng.normal(size=(40, 3))
    declared = dict.fromkeys(range(3), {"type": "real", "location": 0, "scale": 1})
    linear = {"network": "mlp", "hidden_sizes": (), "latent_dim": 1, "warp": False}
    config = ib.Config(noise="normal", noise_scale=0.5, num_steps=700, num_draws=400, **linear)
    posterior = ib.fit(pd.DataFrame(values), schema=declared, config=config)
    assert posterior.config.temperature == 1

    def model():
        loadings, bias = pyro.sample("weights", dist.Normal(0, 1).expand([2, 3]).to_event(2))
        covariance = torch.outer(loadings, loadings) + 0.25 * torch.eye(3)
        rows = dist.MultivariateNormal(bias, covariance).expand([40]).to_event(1)
        pyro.sample("rows", rows, obs=torch.tensor(values).float())

    nuts = MCMC(NUTS(model, max_tree_depth=4), 400, warmup_steps=80, disable_progbar=True)
    with pyro.poutine.seed(rng_seed=0):
        nuts.run()

    def spreads(weights):  # The loadings' sign is arbitrary.
        weights = np.asarray(weights).reshape(-1, 6)
        return np.c_[weights[:, :3] * np.sign(weights[:, :1]), weights[:, 3:]].std(0)

    exact = spreads(nuts.get_samples()["weights"])
    np.testing.assert_allclose(spreads(posterior.draws("weights")), exact, rtol=0.2)
