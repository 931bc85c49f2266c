from functools import partial

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro.infer import MCMC, NUTS
from scipy.stats import beta, norm

import pyro_icebreaker as ib
from pyro_icebreaker.infer.loop import build_kernel

COPIES = 60  # of each problem in one model, which is cheaper than a longer chain


def run(model, num_samples, warmup_steps=400, **settings):
    with pyro.poutine.seed(rng_seed=0):
        kernel = ib.SGHMC(model, **settings)
        mcmc = MCMC(kernel, num_samples, warmup_steps, disable_progbar=True)
        mcmc.run()
    return mcmc.get_samples()


def regression(num_rows):
    """Correlated predictors, unit noise and a N(0, 3²) prior, with the exact posterior."""
    rng = np.random.default_rng(0)
    x = rng.multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], num_rows)
    y = x @ [2.0, -1.0] + rng.normal(size=num_rows)
    covariance = np.linalg.inv(x.T @ x + np.eye(2) / 9)
    return torch.tensor(x).float(), torch.tensor(y).float(), covariance @ x.T @ y, covariance


@pytest.mark.parametrize("batch_size", [None, 50], ids=["all rows", "minibatches"])
def test_recovers_a_correlated_conjugate_posterior(batch_size):
    x, y, mean, covariance = regression(200)

    def model():
        slopes = pyro.sample("slopes", dist.Normal(torch.zeros(COPIES, 2), 3.0).to_event(2))
        with pyro.plate("rows", len(y), subsample_size=batch_size) as rows:
            pyro.sample("y", dist.Normal(x[rows] @ slopes.T, 1.0).to_event(1), obs=y[rows, None])

    draws = run(model, 2000)["slopes"].flatten(0, 1).numpy()
    spread = np.sqrt(np.diag(covariance))
    np.testing.assert_allclose(draws.mean(0), mean, atol=0.1 * spread[0])
    np.testing.assert_allclose(draws.std(0), spread, rtol=0.1)
    assert np.corrcoef(draws.T)[0, 1] == pytest.approx(covariance[0, 1] / spread.prod(), abs=0.06)


def test_recovers_constrained_and_distant_latents():
    def model():
        with pyro.plate("copies", COPIES):
            rate = pyro.sample("rate", dist.Gamma(2.0, 1.0))
            pyro.sample("count", dist.Poisson(rate), obs=torch.tensor(1.0))
            level = pyro.sample("level", dist.Normal(0.0, 100.0))
            pyro.sample("reading", dist.Normal(level, 0.5), obs=torch.tensor(60.0))

    draws = run(model, 400, warmup_steps=600)
    for name, mean, spread in [("rate", 1.5, 3**0.5 / 2), ("level", 60.0, 0.5)]:
        assert draws[name].mean() == pytest.approx(mean, abs=0.1 * spread)
        assert draws[name].std() == pytest.approx(spread, rel=0.1)


def simulate(gradient, num_steps, **changes):
    """Two batched chains of the kernel as ``fit`` builds it, on gradients that are handed in."""
    generator = torch.Generator().manual_seed(0)
    config = ib.Config(temperature=1.0).replace(**changes)
    kernel = build_kernel(None, config, lambda params: pytest.fail("a second pass"), generator)
    kernel.initial_params = params = {"x": torch.zeros(2, 2000)}
    kernel.setup(200)
    for step in range(num_steps):
        params = kernel.sample(params, {"x": gradient(params["x"], step, generator)})
    return params["x"], kernel


@pytest.mark.parametrize(
    "changes, gradient_noise, variance",
    [
        ({}, 0.0, 0.01),
        ({}, 20.0, 0.01),
        ({"temperature": 0.5}, 0.0, 0.005),
        ({"preconditioner": "frozen", "step_size": 0.4, "friction": 0.15}, 20.0, 0.01),
        ({"preconditioner": "paper", "step_size": 0.0003**0.5, "friction": 0.1}, 0.0, 0.01),
    ],
)
def test_the_update_has_the_right_stationary_spread(changes, gradient_noise, variance):
    def gradient(position, step, generator):
        return 100 * position + gradient_noise * torch.randn(position.shape, generator=generator)

    position, _ = simulate(gradient, 700, **changes)
    assert position.std() == pytest.approx(variance**0.5, rel=0.1)


def test_a_diverging_chain_recovers_alone():
    def gradient(position, step, generator):
        return position + torch.tensor([[np.nan if step == 250 else 0.0], [0.0]])

    position, kernel = simulate(gradient, 400)
    assert kernel.divergences.tolist() == [1, 0]
    np.testing.assert_allclose(position.std(1), 1, rtol=0.1)


@pytest.mark.parametrize("width", [1e-4, 1e-5])
def test_a_chain_is_not_held_by_a_wall_that_is_closer_than_its_first_step(width):
    def gradient(position, step, generator):
        return (position - 100 * width) / width**2

    position, _ = simulate(gradient, 400)
    scores = position / width - 100
    np.testing.assert_allclose(scores.mean(1), 0, atol=0.1)
    np.testing.assert_allclose(scores.std(1), 1, rtol=0.1)


def test_models_it_cannot_sample_are_refused():
    def local():
        with pyro.plate("rows", 10, subsample_size=2):
            pyro.sample("z", dist.Normal(0.0, 1.0))

    with pytest.raises(ib.IcebreakerError, match="'z' lies in a subsampled plate"):
        run(local, 1)
    with pytest.raises(ib.IcebreakerError, match="'count' is discrete"):
        run(lambda: pyro.sample("count", dist.Poisson(2.0)), 1)
    with pytest.raises(ib.IcebreakerError, match="SGHMC's step_size"):
        ib.SGHMC(local, step_size=-1)


def test_a_chain_that_has_not_arrived_is_reported():
    def model():
        pyro.sample("seen", dist.Normal(pyro.sample("x", dist.Normal(0.0, 1.0)), 0.1), obs=far)

    far = torch.tensor(1e4)
    with pytest.warns(ib.IcebreakerWarning, match="more warmup_steps"):
        run(model, 150, warmup_steps=20)


def half_normal():
    pyro.sample("scale", dist.HalfNormal(torch.ones(COPIES)).to_event(1))


def test_parallel_chains_give_constrained_draws(monkeypatch):
    monkeypatch.setattr(torch.multiprocessing, "cpu_count", lambda: 8)  # Or chains run in turn.
    mcmc = MCMC(ib.SGHMC(half_normal), 300, 300, num_chains=2, disable_progbar=True)
    assert type(mcmc.sampler).__name__ == "_MultiSampler"
    with pyro.poutine.seed(rng_seed=0):
        mcmc.run()
    draws = mcmc.get_samples()["scale"]
    assert draws.min() > 0
    assert draws.mean() == pytest.approx((2 / np.pi) ** 0.5, rel=0.08)


def test_a_potential_fn_takes_the_place_of_a_model():
    kernel = ib.SGHMC(potential_fn=lambda params: ((params["x"] - 3) ** 2 / 0.5).sum())
    start = {"x": torch.zeros(COPIES)}
    mcmc = MCMC(kernel, 500, 400, initial_params=start, disable_progbar=True)
    with pyro.poutine.seed(rng_seed=0):
        mcmc.run()
    assert mcmc.get_samples()["x"].mean() == pytest.approx(3, abs=0.05)
    assert mcmc.get_samples()["x"].std() == pytest.approx(0.5, rel=0.1)
    with pytest.raises(ib.IcebreakerError, match="needs initial_params"):
        MCMC(kernel, 1, disable_progbar=True).run()


@pytest.mark.parametrize("batch_size", [None, 2], ids=["all rows", "minibatches"])
def test_discrete_sites_are_summed_out(batch_size):
    seen = torch.full((6,), 1.3)  # All alike, so that every minibatch gives the exact potential.

    def mixture():
        share = pyro.sample("share", dist.Beta(2.0, 2.0))
        with pyro.plate("rows", len(seen), subsample_size=batch_size) as rows:
            side = pyro.sample("side", dist.Bernoulli(share))
            pyro.sample("seen", dist.Normal(2 * side, 1.0), obs=seen[rows])

    kernel = ib.SGHMC(mixture)
    kernel.setup(0)
    assert list(kernel.initial_params) == ["share"]
    for share in (0.2, 0.7):
        row = share * norm.pdf(1.3, 2) + (1 - share) * norm.pdf(1.3)
        exact = beta.logpdf(share, 2, 2) + 6 * np.log(row) + np.log(share * (1 - share))
        energy = kernel.potential_fn({"share": torch.tensor(share).logit()})
        assert energy.item() == pytest.approx(-exact, rel=1e-4)
    assert run(mixture, 3, 3)["share"].shape == (3,)


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:SGHMC diverged")
def test_arviz_reads_a_run_with_its_divergences():
    az = pytest.importorskip("arviz")
    if not hasattr(az, "from_pyro"):
        pytest.skip("ArviZ 1 has no converter for Pyro")

    class Stumbling(ib.SGHMC):
        calls = 0

        def step(self, position, gradient):
            self.calls += 1
            return super().step(position, gradient * (np.nan if self.calls == 14 else 1))

    mcmc = MCMC(Stumbling(half_normal), 8, 10, disable_progbar=True)
    mcmc.run()
    data = az.from_pyro(mcmc, log_likelihood=False)
    assert data.posterior["scale"].shape == (1, 8, COPIES)
    assert np.flatnonzero(data.sample_stats["diverging"]).tolist() == [3]


def test_a_partials_keywords_overrule_the_config_and_other_kernels_are_refused():
    config = ib.Config(step_size=0.3, friction=0.05)
    kernel = build_kernel(partial(ib.SGHMC, step_size=0.1), config, sum, None)
    assert (kernel.tuning.step_size, kernel.tuning.friction) == (0.1, 0.05)
    for wrong in (NUTS, "sghmc"):
        with pytest.raises(ib.IcebreakerError, match="subclass of ib.SGHMC"):
            build_kernel(wrong, config, sum, None)
