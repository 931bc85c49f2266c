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
from pyro_icebreaker.posterior.posterior import fitted_of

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


class Milligrams(ib.Likelihood):
    def distribution(self, location, scale):
        return dist.Normal(5000 + 1000 * location, 1000 * scale)

    def to_latent(self, values):
        return (values - 5000) / 1000

    def to_value(self, latents):
        return 5000 + 1000 * latents


def test_an_own_likelihood_in_any_unit_tells_of_the_other_columns():
    rng = np.random.default_rng(0)
    x = rng.normal(size=200)
    table = pd.DataFrame({"x": x, "dose": 5000 + 800 * x + 600 * rng.normal(size=200)})
    posterior = ib.fit(table, schema={"dose": Milligrams()})
    assert not posterior.warnings
    filled = posterior.impute(pd.DataFrame({"dose": [4000.0, 6000.0]}))
    np.testing.assert_allclose(filled["x"], [-0.8, 0.8], atol=0.15)


def test_a_constrained_site_that_no_cell_informs_keeps_its_prior(shares):
    config = ib.Config(num_steps=400, num_chains=16, num_draws=320, latent_dim=1, hidden_sizes=())
    posterior = ib.fit(shares.head(5), config=config, model=WithExtraSite)
    draws = posterior.draws("idle")
    assert draws.shape == (16, 20, 1) and draws.min() > 0
    assert (draws.mean(), draws.std()) == pytest.approx((2.0, 1.0), abs=0.2)


class Observed(ib.Belgam):
    """N(0, 1) times one N(level, 1) measurement of 2: the posterior is N(1, 1/2)."""

    def sample_globals(self):
        level = pyro.sample("level", dist.Normal(0.0, 1.0))
        self.state(dist.Normal(level, 1.0), torch.tensor(2.0))
        return super().sample_globals() | {"level": level}

    def state(self, distribution, value):
        pyro.sample("reading", distribution, obs=value)


class Factored(Observed):
    def state(self, distribution, value):
        pyro.factor("reading", distribution.log_prob(value))


@pytest.mark.parametrize("model, batch_size", [(Observed, None), (Factored, 10)])
def test_a_statement_among_the_globals_counts_once(shares, model, batch_size):
    config = ib.Config(num_steps=300, num_chains=16, batch_size=batch_size, condition=False)
    draws = ib.fit(shares.head(30), model=model, config=config).draws("level")
    assert draws.mean() == pytest.approx(1, abs=0.12)
    assert draws.std() == pytest.approx(0.5**0.5, abs=0.08)


class WithParam(ib.Belgam):
    def noise_scale(self, sites):
        scale = pyro.param("scale", torch.tensor(1.0), constraint=dist.constraints.positive)
        return scale.expand(len(sites["weights"]), self.codec.num_outputs)


def test_a_param_is_trained_kept_and_saved(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(150, 1)) + 0.3 * rng.normal(size=(150, 4)))
    config = ib.Config(num_steps=200, latent_dim=1, condition=False, warp=False, noise="normal")
    posterior = ib.fit(table, model=WithParam, config=config)
    assert posterior.draws("scale") == pytest.approx(0.3 / 1.09**0.5, rel=0.15)
    assert "scale" not in pyro.get_param_store()
    posterior.save(tmp_path / "model")
    for each in (posterior, ib.load(tmp_path / "model", model=WithParam)):
        low, high = each.summary(table[[0, 1, 2]], [0.16, 0.84]).quantiles.values()
        assert (high - low)[3].mean() / 2 == pytest.approx(0.3 * (4 / 3) ** 0.5, rel=0.15)


class WithModule(ib.Belgam):
    def __init__(self, blueprint):
        super().__init__(blueprint)
        self.layer = torch.nn.Linear(self.latent_dim, self.latent_dim)

    def decode(self, sites, z, slots=None):
        gain = pyro.param("gain", lambda: 1 + torch.rand(self.latent_dim))
        return super().decode(sites, gain * z + pyro.module("layer", self.layer)(z), slots)


def test_a_module_is_saved_and_a_random_param_follows_the_seed(shares, tmp_path):
    state, rows = torch.get_rng_state(), shares[["x"]].head(3)
    first, second = (ib.fit(shares, model=WithModule, config=QUICK, seed=1) for _ in range(2))
    first.save(tmp_path / "model")
    for other in (second, ib.load(tmp_path / "model", model=WithModule)):
        assert other.impute(rows).equals(first.impute(rows))
    assert torch.equal(state, torch.get_rng_state())


class Quiet(ib.Belgam):
    def noise_scale(self, sites):
        scale = super().noise_scale(sites)
        pyro.factor("quiet", -1000 * (scale[:, :1, None, None] - 0.2) ** 2)
        return scale


def test_a_factor_on_the_noise_acts_although_gaps_need_the_noise_too(shares):
    table = shares.mask(np.random.default_rng(0).random(shares.shape) < 0.15)
    predictor = fitted_of(ib.fit(table, model=Quiet, config=ib.Config(num_steps=100))).predictor
    assert predictor.noise_scale[:, 0].mean() == pytest.approx(0.2, abs=0.03)


class Amounts(ib.Likelihood):
    def distribution(self, location, scale):
        return dist.LogNormal(location, scale)

    def to_latent(self, values):
        return np.log(values)

    def to_value(self, latents):
        return np.exp(latents)


def test_an_own_likelihood_may_grow_without_bound(shares):
    noise = 0.5 * np.random.default_rng(1).normal(size=len(shares))
    table = shares[["x"]].assign(y=np.exp(shares["x"] + noise))
    posterior = ib.fit(table, schema={"y": Amounts()}, config=ib.Config(num_steps=100))
    mean = posterior.impute(pd.DataFrame({"x": [1.0]}))["y"].item()
    assert mean == pytest.approx(np.exp(1 + 0.5**2 / 2), rel=0.2)


class Met(Exception):
    pass


class Loud(Shares):
    def distribution(self, location, scale):
        raise Met


@pytest.mark.parametrize(
    "call",
    [
        lambda t, **given: ib.replay(t, ["rows"], spend=20, rounds=1, seeds=[0], **given),
        lambda t, **given: ib.plan(t, ib.Fill(), budgets=[40], **given),
        lambda t, **given: ib.estimate(t, "x ~ share", **given),
    ],
    ids=["replay", "plan", "estimate"],
)
def test_an_own_likelihood_reaches_the_model(shares, call):
    table = shares.assign(share=shares["share"].head(50))
    with pytest.raises(Met):
        call(table, schema={"share": Loud()}, config=QUICK)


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
