import numpy as np
import pandas as pd
import pytest
from pyro import poutine
from pyro.infer import Predictive, Trace_ELBO

import pyro_icebreaker as ib
from pyro_icebreaker.posterior.posterior import fitted_of


@pytest.fixture(scope="module")
def cohort():
    """A cheap column and an outcome for all rows, and a costly column for a third of them."""
    rng = np.random.default_rng(0)
    cheap = rng.normal(size=300)
    costly = cheap + 0.3 * rng.normal(size=300)
    table = pd.DataFrame({"cheap": cheap, "costly": costly, "ill": (costly > 0.5).astype(int)})
    table.loc[100:, "costly"] = np.nan
    return ib.fit(table, "ill", config=ib.Config(num_steps=120, num_draws=16))


def predictive(posterior, table, parallel):
    run = Predictive(posterior.model, guide=posterior.guide, num_samples=12, parallel=parallel)
    with poutine.seed(rng_seed=0):
        return posterior.decode(run(posterior.encode(table))["values"], table)


@pytest.mark.parametrize("parallel", [False, True])
def test_predictive_draws_the_exact_conditional_even_from_a_poor_guide(linear_gaussian, parallel):
    posterior = linear_gaussian.build(np.zeros((24, 4)))
    fitted_of(posterior).predictor.draws.encoder[..., -4:] = 0.4
    table = linear_gaussian.rows([1.5, np.nan, np.nan, np.nan])
    draws = pd.concat(predictive(posterior, table, parallel))
    assert len(draws) == 12 * 24 * 8 and (draws["a"] == 1.5).all()
    mean = 1.5 * linear_gaussian.covariance[0] / linear_gaussian.covariance[0, 0]
    np.testing.assert_allclose(draws.mean(), mean, atol=0.08)
    np.testing.assert_allclose(draws.cov(), linear_gaussian.given([0]), atol=0.08)


@pytest.mark.parametrize("parallel", [False, True])
def test_predictive_integrates_over_an_inputs_gap(cohort, parallel):
    assert cohort.stages[0] == ["cheap"]
    table = pd.DataFrame({"cheap": [np.nan, 1.0], "costly": [-1.0, np.nan], "ill": np.nan})
    means = pd.concat(predictive(cohort, table, parallel)).groupby(level=0).mean()
    np.testing.assert_allclose(means, cohort.impute(table), atol=0.12)
    assert means.loc[0, "cheap"] == pytest.approx(-0.92, abs=0.2)
    with poutine.seed(rng_seed=0):
        assert np.isfinite(Trace_ELBO().loss(cohort.model, cohort.guide, cohort.encode(table)))


def test_traces_name_their_outputs_and_give_original_units(mixed):
    traces = mixed.posterior.traces(mixed.table.head(2))
    assert traces.output_columns[:2] == ["real", "positive"]
    assert traces.output_columns[-3:] == ["site"] * 3
    rows = pd.DataFrame({"positive": [0.3, 4.0]})
    traces = mixed.posterior.traces(rows)
    means = (traces.weights.numpy() * traces.values("real")).sum(2).mean(0)
    np.testing.assert_allclose(means, mixed.posterior.impute(rows)["real"], atol=0.2)


def test_values_of_another_table_are_refused(mixed):
    with pytest.raises(ib.IcebreakerError, match="not drawn for this table"):
        mixed.posterior.decode(mixed.posterior.sample_array(mixed.table.head(3)), mixed.table)
