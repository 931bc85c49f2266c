"""In a stack, each table keeps its own bound, gradient and posterior."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch

import pyro_icebreaker as ib
from pyro_icebreaker.files.declarations import table_schema
from pyro_icebreaker.infer import minibatches
from pyro_icebreaker.infer.loop import Chains
from pyro_icebreaker.infer.objectives import objective_of
from pyro_icebreaker.model.stack import Stack, stacking_key
from pyro_icebreaker.posterior import convergence, fitting
from pyro_icebreaker.posterior.fit import fit_together, plan_fit

SIZES = {"latent_dim": 3, "num_chains": 2, "num_steps": 4, "num_particles": 4}
CONFIGS = {
    "default": ib.Config(**SIZES),
    "predictive": ib.Config(**SIZES, conditional_weight=0.5),
    "printed": ib.Config.paper(**SIZES, input_dropout=0),
    "authors": ib.Config.paper("movielens", **SIZES, input_dropout=0, objective="authors"),
}


def unlike_tables(mixed):
    """They differ in rows, gaps, inputs, knots, limits, values on a bound and near copies."""
    rng = np.random.default_rng(0)
    whole = mixed.whole.assign(share=rng.random(120), twin=10 + 3 * rng.normal(size=120))
    bounded = {"type": "real", "min": 0, "max": 1}
    schema = table_schema(whole, mixed.schema | {"share": bounded, "twin": "real"})
    gappy = whole[:40].mask(rng.random((40, 9)) < 0.25).astype({"positive": object})
    gappy.iloc[:6, 1], gappy.iloc[6:9, 7] = "<0.5", 0.0
    twins = whole[40:100].assign(twin=lambda t: t["real"] + rng.normal(size=60) / 20)
    few = whole[100:112].mask(rng.random((12, 9)) < [0.8, 0.1, 1, 1, 0, 0.2, 0.2, 0.1, 0.9])
    return [gappy, twins, few], schema


def problems_of(mixed, config):
    tables, schema = unlike_tables(mixed)
    plans = [plan_fit(table, "smoker", schema, config, seed) for seed, table in enumerate(tables)]
    return [plan.prepared.problem for plan in plans]


def bound_and_gradients(stack, problems, position, encoder, noise):
    tables = [(each.config.replace(batch_size=99), each.data) for each in problems]
    pieces = next(minibatches.minibatches(stack, tables, torch.Generator()))
    position, encoder = (each.clone().requires_grad_() for each in (position, encoder))

    def guide(batch):
        own = noise[..., : stack.belgam.noise_size(batch)]
        problems[0].guide.program(batch, stack.belgam, position, encoder, own)

    objective = objective_of(problems[0].belgam)
    model = partial(stack.belgam.model, num_chains=len(position), num_particles=4)
    objective.loss_and_grads(model, guide, *pieces)
    return objective.bound, position.grad, encoder.grad


@pytest.mark.parametrize("kept", [[0, 1, 2], [2, 0]], ids=["all", "some"])
@pytest.mark.parametrize("piece", [2**22, 2**13], ids=["whole", "in pieces"])
@pytest.mark.parametrize("name", CONFIGS)
def test_each_table_has_the_bound_and_gradient_that_it_has_alone(
    mixed, monkeypatch, name, piece, kept
):
    monkeypatch.setattr(minibatches, "PIECE", piece)
    problems = problems_of(mixed, CONFIGS[name])
    keys = [stacking_key(each.belgam, each.guide, each.data) for each in problems]
    assert keys == [keys[0]] * 3 and keys[0] is not None
    stack = Stack([each.belgam for each in problems], [each.data for each in problems], kept)
    problems, generator = [problems[at] for at in kept], torch.Generator().manual_seed(0)
    noise = torch.randn(len(kept), 2, 1, 4, 20, generator=generator)
    encoders = 0.1 * torch.randn(len(kept), *problems[0].encoder.shape, generator=generator)
    # Padding wanders under its prior, and must not matter.
    is_padding = stack.position([each.position * np.nan for each in problems]) == 0
    position = stack.position([each.position for each in problems]) + 0.7 * is_padding
    stacked = bound_and_gradients(
        stack, problems, position, encoders.flatten(0, 1), noise.flatten(0, 1)
    )
    for at, each in enumerate(problems):
        alone = Stack([each.belgam], [each.data], [0])
        expected = bound_and_gradients(alone, [each], each.position, encoders[at], noise[at])
        bound, of_position, of_encoder = (part[2 * at : 2 * at + 2] for part in stacked)
        found = bound, of_position[:, stack.places[at]], of_encoder
        for ours, theirs in zip(found, expected, strict=True):
            # The open end of a count's zero takes most digits of its bend's gradient.
            torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-3 * theirs.abs().max())
        torch.testing.assert_close(bound, expected[0], rtol=1e-5, atol=0)


def test_those_tables_do_differ(mixed):
    problems = problems_of(mixed, CONFIGS["default"])
    wirings = [each.belgam.blueprint.wiring for each in problems]
    assert len({tuple(each.inputs) for each in wirings}) == 3
    assert len({each.belgam.globals.size for each in problems}) > 1
    assert len({each.belgam.codec.bends.num_segments for each in problems}) > 1
    assert wirings[1].contrasts.size and not wirings[0].contrasts.size
    assert problems[0].data.sources.side.any() and problems[0].data.sources.level_gaps.any()


def test_each_table_goes_through_its_own_rows_once_an_epoch(mixed):
    problems = problems_of(mixed, CONFIGS["printed"])
    stack = Stack([each.belgam for each in problems], [each.data for each in problems], [0, 1, 2])
    tables = [(each.config, each.data) for each in problems]
    steps = minibatches.minibatches(stack, tables, torch.Generator().manual_seed(0))
    epoch = [next(steps)[0] for _ in range(2)]
    totals = sum((batch.weights.unsqueeze(-1) * batch.value).sum(1) for batch in epoch) / 2
    expected = torch.stack([each.data.value.sum(0) for each in problems]).repeat_interleave(2, 0)
    torch.testing.assert_close(totals, expected, atol=1e-3, rtol=1e-4)


@pytest.fixture
def stacks(monkeypatch):
    """How many tables each batch of chains had."""
    sizes = []
    monkeypatch.setattr(fitting, "Chains", lambda p, k: sizes.append(len(p)) or Chains(p, k))
    return sizes


def test_stacked_chains_find_each_tables_exact_posterior(normal_mean, stacks):
    schema, config = (
        normal_mean.schema,
        normal_mean.config.replace(num_steps=400, num_chains=32, num_draws=3200),
    )
    tables = [pd.DataFrame({"x": np.linspace(m - 1, m + 1, n)}) for m, n in [(2, 3), (-1, 24)]]
    posteriors = fit_together([plan_fit(table, None, schema, config, 0) for table in tables])
    assert stacks == [2]
    for table, posterior in zip(tables, posteriors, strict=True):
        draws, (mean, sd) = posterior.draws("weights")[..., 1], normal_mean.exact(table)
        assert draws.mean() == pytest.approx(mean, abs=0.15 * sd)
        assert draws.std() == pytest.approx(sd, rel=0.08)


@pytest.mark.parametrize(
    "config", [ib.Config(), ib.Config(preconditioner="paper", step_size=0.1)], ids=["ours", "paper"]
)
def test_a_table_that_has_converged_leaves_the_others_to_go_on(monkeypatch, stacks, config):
    needed, looks = {20: 3, 21: 1, 22: 2}, []

    def mixing_of(predictor, training):
        looks.append(len(training))
        r_hats = np.array([1.0 if looks.count(len(training)) == needed[len(training)] else 1.08])
        return convergence.Mixing(np.zeros(1, dtype=int), r_hats, r_hats, np.zeros(1))

    monkeypatch.setattr(fitting, "mixing_of", mixing_of)
    rng, slopes = np.random.default_rng(0), [2.0, 0.0, -2.0]
    tables = [
        pd.DataFrame({"x": x, "y": slope * x + 0.2 * rng.normal(size=len(x))})
        for slope, x in zip(slopes, (rng.normal(size=n) for n in needed), strict=True)
    ]
    posteriors = fit_together([plan_fit(table, "y", None, config, 0) for table in tables])
    assert stacks == [3]
    assert [each.config.num_steps for each in posteriors] == [392, 200, 280]
    found = [each.impute(pd.DataFrame({"x": [1.0], "y": np.nan}))["y"][0] for each in posteriors]
    assert found == pytest.approx(slopes, abs=0.35)


def test_tables_that_cannot_share_a_model_are_fitted_apart(mixed, stacks):
    config, table = (
        ib.Config(num_steps=3, num_draws=4, latent_dim=2),
        mixed.whole[["real", "count"]],
    )
    grouped = table.assign(clinic=np.arange(120) % 5)
    plans = [
        plan_fit(table[:30], None, None, config, 0),
        plan_fit(table[30:60], None, None, config, 0),
        plan_fit(table[:30], "real", None, config, 0),
        plan_fit(table[:30] * np.nan, None, None, config, 0),
        plan_fit(grouped[:30], None, {"clinic": "group"}, config, 0),
        plan_fit(grouped[30:60], None, {"clinic": "group"}, config, 0),
        *(
            plan_fit(table[:30], None, None, config.replace(decoder=torch.nn.Linear), s)
            for s in (0, 1)
        ),
    ]
    assert len(fit_together(plans)) == 8
    assert sorted(stacks) == [1, 1, 1, 1, 1, 2]
