"""Needs ArviZ but no torch, so that any ArviZ version is cheap to check: use --noconftest."""

import json
import subprocess
import sys
from dataclasses import replace

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy.stats import norm

from pyro_icebreaker.posterior.arviz_data import Export, Replicated, to_arviz

OLD_ARVIZ = az.__version__.startswith("0.")
VALUES = np.random.default_rng(0).normal(size=30)


def normal_mean(chains=4, draws=500):
    """Exact draws for N(mean, 1) data under a flat prior."""
    rng, shape = np.random.default_rng(1), (chains, draws)
    mean = rng.normal(VALUES.mean(), len(VALUES) ** -0.5, (*shape, 1))
    rows = [f"p{number}" for number in range(len(VALUES))]
    sites = np.array([0, 1, 1, 0, 1]), rng.integers(2, size=(*shape, 5))
    return Export(
        rows=rows[:2],
        columns=["crp", "site"],
        prediction=mean[..., None] + np.array([[0, 10], [20, 30]]),
        noise_scale=rng.lognormal(size=(*shape, 2)),
        weights=None,
        bound=rng.normal(size=shape),
        kinetic_temperature=np.ones(shape),
        divergences=np.arange(chains),
        training_rows=rows,
        log_likelihood=norm.logpdf(VALUES, mean),
        replicated=[
            Replicated("crp", rows, VALUES, rng.normal(mean, 1, (*shape, len(VALUES)))),
            Replicated("site", rows[:5], *sites, levels=("north", "south")),
        ],
    )


def test_summary_names_rows_and_columns():
    summary = az.summary(to_arviz(normal_mean()), round_to=6)
    assert len(summary) == 4 + 2 + 1
    assert summary.loc["prediction[p1, crp]", "mean"] == pytest.approx(20 + VALUES.mean(), abs=0.02)
    assert summary["r_hat"].max() < 1.01


def test_a_stray_chain_shows_in_r_hat():
    export = normal_mean()
    export.bound[0] += 5
    assert float(az.rhat(to_arviz(export))["bound"]) > 1.3


@pytest.mark.parametrize("chains", [1, 4])
def test_loo_matches_the_exact_answer(chains):
    result = az.loo(to_arviz(normal_mean(chains, 2000 // chains)))
    others = len(VALUES) - 1
    exact = norm.logpdf(VALUES, (VALUES.sum() - VALUES) / others, (1 + 1 / others) ** 0.5).sum()
    assert (result.elpd_loo if OLD_ARVIZ else result.elpd) == pytest.approx(exact, abs=0.1)


def test_loo_pit_matches_the_exact_answer_on_a_columns_own_rows():
    export = normal_mean()
    whole = export.replicated[0]
    some = Replicated("crp", whole.rows[::-3], VALUES[::-3], whole.replicates[..., ::-3])
    data = to_arviz(replace(export, replicated=[some, export.replicated[1]]))
    found = az.loo_pit(data, y="crp") if OLD_ARVIZ else az.loo_pit(data)["crp"]
    others = len(VALUES) - 1
    exact = norm.cdf(VALUES, (VALUES.sum() - VALUES) / others, (1 + 1 / others) ** 0.5)
    np.testing.assert_allclose(found, exact[::-3], atol=0.03)


@pytest.mark.parametrize("plot", ["trace", "predictive check"])
def test_plots_draw_one_panel_a_variable(plot):
    data = to_arviz(normal_mean(2, 30))
    if plot == "trace":
        az.plot_trace(data, var_names=["bound"])
    elif OLD_ARVIZ:
        az.plot_ppc(data, num_pp_samples=5)
    else:
        az.plot_ppc_dist(data, num_samples=5, kind="ecdf")
    drawn = [axes for axes in plt.gcf().axes if axes.has_data()]
    plt.close("all")
    assert len(drawn) == (1 if plot == "trace" and not OLD_ARVIZ else 2)


def test_awkward_names_survive_netcdf(tmp_path):
    export = normal_mean(2, 10)
    names = ["mg/dL", "mg_dL", "chain", 7, "7_row", "", "größe"]
    export = replace(
        export,
        rows=[1, "1"],
        columns=["mg/dL", 7],
        weights=np.zeros((2, 10, 3)),
        replicated=[replace(export.replicated[1], column=name) for name in names],
    )
    to_arviz(export).to_netcdf(str(tmp_path / "fit.nc"))
    data = az.from_netcdf(str(tmp_path / "fit.nc"))
    assert list(data.posterior["row"].values) == ["1", "1_"]
    assert list(data.posterior["column"].values) == ["mg/dL", "7"]
    assert data.posterior["weights"].shape == (2, 10, 3)
    assert set(data.observed_data.data_vars) == {
        *("mg_dL", "mg_dL_", "chain_", "7", "7_row_", "_", "größe")
    }
    assert json.loads(data.observed_data["größe"].attrs["levels"]) == ["north", "south"]
    np.testing.assert_array_equal(data.log_likelihood["cells"], export.log_likelihood)
    np.testing.assert_array_equal(data.sample_stats["divergences"], [0, 1])


def test_the_conversion_loads_no_torch():
    code = "import sys, pyro_icebreaker.posterior.arviz_data; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
