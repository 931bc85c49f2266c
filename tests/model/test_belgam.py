from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from pyro import poutine
from pyro.infer import Trace_ELBO

import pyro_icebreaker as ib
from pyro_icebreaker.infer.loop import Chains
from pyro_icebreaker.infer.start import Problem
from pyro_icebreaker.model import codec
from pyro_icebreaker.posterior.posterior import fitted_of


@pytest.mark.parametrize("config", [ib.Config(), ib.Config.paper()], ids=["default", "paper"])
def test_what_lies_under_the_mask_changes_nothing(mixed, config):
    table = mixed.table.head(30)
    posterior = ib.fit(table, "smoker", mixed.schema, config.replace(num_steps=8, num_draws=4))
    clean = posterior.encode(table)
    noise = 50 * torch.rand(clean.mask.shape, generator=torch.Generator().manual_seed(0))
    fields = ("lower", "width", "value", "slack")
    dirty = replace(clean, **{f: torch.where(clean.mask, getattr(clean, f), noise) for f in fields})
    fitted = fitted_of(posterior).predictor
    first, second = (
        Chains([Problem.fresh(fitted.belgam, fitted.guide, batch, seed=0)]).run(range(4, 8))[0]
        for batch in (clean, dirty)
    )
    assert torch.equal(first.position, second.position)
    assert torch.equal(first.encoder, second.encoder)
    assert first.position.isfinite().all() and not first.divergences.any()


def test_a_measured_zero_is_measured(mixed):
    rows = pd.DataFrame({"amount": [0.0, np.nan]})
    assert mixed.posterior.encode(rows).mask.sum(1).tolist() == [1, 0]
    zero, unknown = mixed.posterior.impute(rows)["real"]
    assert zero < unknown - 1


def test_model_and_guide_are_ordinary_pyro_programs(mixed):
    posterior, batch = mixed.posterior, mixed.posterior.encode(mixed.table.head(3))
    with poutine.seed(rng_seed=0):
        assert np.isfinite(Trace_ELBO().loss(posterior.model, posterior.guide, batch))
        trace = poutine.trace(poutine.uncondition(posterior.model)).get_trace(batch)
    assert trace.nodes["cells"]["value"].shape == (32, 3, 4, 6)
    assert trace.nodes["categories"]["value"].max() == 2


@pytest.mark.filterwarnings("ignore:The fit does not explain")
@pytest.mark.parametrize("config", [ib.Config(), ib.Config.paper()], ids=["default", "paper"])
def test_slots_give_what_dense_rows_give(config, monkeypatch):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(40, 110))).mask(rng.random((40, 110)) > 0.08)
    table["site"] = rng.choice(["a", "b", "c"], 40)
    config = config.replace(num_steps=6, num_draws=4, num_epochs=None, input_dropout=0.0)

    def run():
        posterior = ib.fit(table, config=config)
        return posterior.encode(table), posterior.impute(table).drop(columns="site")

    slots, from_slots = run()
    monkeypatch.setattr(codec, "MIN_SLOT_COLUMNS", 10**6)
    dense, from_dense = run()
    assert dense.index is None and slots.mask.shape[1] < 30
    pd.testing.assert_frame_equal(from_slots, from_dense, atol=5e-3)


@pytest.mark.filterwarnings("ignore:The sampler stopped")
def test_a_standardised_column_that_was_constant_does_not_throw_a_new_row_out(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(60, 1)) + rng.normal(size=(60, 4)) / 2).assign(river=0.0)
    schema = dict.fromkeys(table, {"type": "real", "location": 0, "scale": 1})
    schema["river"] = {"type": "real", "location": 0.07, "scale": 0.25}
    posterior = ib.fit(table, schema=schema, config=ib.Config(num_steps=400))
    posterior.save(tmp_path / "model")
    new = (table[:2] * np.nan).assign(river=[0.0, 1.0])
    filled = posterior.impute(new)
    assert filled.iloc[:, :4].abs().max(axis=None) < 1.5
    pd.testing.assert_frame_equal(ib.load(tmp_path / "model").impute(new), filled)
    assert posterior.impute(table[:1].assign(river=np.nan))["river"][0] == pytest.approx(0, abs=0.1)
