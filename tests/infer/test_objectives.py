from dataclasses import replace
from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import multivariate_normal, norm

from pyro_icebreaker.infer.objectives import (
    AuthorsBound,
    ConditionalBound,
    PredictiveBound,
    RowBound,
)
from pyro_icebreaker.posterior.posterior import fitted_of

CHAINS = 400  # copies of one weight draw, to average the bound's noise


def setup(linear_gaussian, miss):
    """Six sparse rows, and the programs with a guide that is `miss` away from the posterior."""
    rng = np.random.default_rng(0)
    values = rng.multivariate_normal(np.zeros(4), linear_gaussian.covariance, 6)
    table = pd.DataFrame(values, columns=linear_gaussian.rows().columns)
    table = table.mask(np.eye(6, 4, dtype=bool))
    posterior = linear_gaussian.build(np.zeros((CHAINS, 4)))
    fitted = fitted_of(posterior).predictor
    belgam, encoder = fitted.belgam, fitted.encoder.clone()
    encoder[:, -4:] = miss
    generator = torch.Generator().manual_seed(0)

    def guide(batch):
        noise = torch.randn(CHAINS, len(batch), 8, 2, generator=generator)
        fitted.guide.program(batch, belgam, fitted.position, encoder, noise)

    model = partial(belgam.model, num_chains=CHAINS, num_particles=8)
    return table, posterior.encode(table), model, guide, fitted.position[0]


def evidence(table, covariance):
    rows = zip(table.to_numpy(), table.notna().to_numpy(), strict=True)
    return sum(multivariate_normal(cov=covariance[k][:, k]).logpdf(row[k]) for row, k in rows)


def subsampled_bound(objective, model, guide, batch):
    bounds = []
    for rows in combinations(range(6), 2):
        objective.loss(model, guide, batch.take(torch.tensor(rows)))
        bounds.append(objective.bound.mean().item())
    return np.mean(bounds)


def test_with_an_exact_guide_the_loss_is_the_log_joint(linear_gaussian):
    table, batch, model, guide, weights = setup(linear_gaussian, miss=0.0)
    exact = evidence(table, linear_gaussian.covariance)
    assert subsampled_bound(RowBound(True), model, guide, batch) == pytest.approx(exact, abs=1e-3)
    log_joint = -RowBound(True).loss(model, guide, batch) / CHAINS
    assert log_joint == pytest.approx(exact + norm.logpdf(weights).sum(), abs=1e-3)


def test_pieces_count_each_row_and_the_prior_once(linear_gaussian):
    table, batch, model, guide, weights = setup(linear_gaussian, miss=0.0)
    pieces = [
        replace(batch.take(rows), weights=torch.ones(len(rows)))
        for rows in torch.arange(6).tensor_split([1, 4])
    ]
    exact = evidence(table, linear_gaussian.covariance) + norm.logpdf(weights).sum()
    assert -RowBound(True).loss(model, guide, *pieces) / CHAINS == pytest.approx(exact, abs=1e-3)


def test_with_a_poor_guide_the_subsampled_bound_stays_below_the_evidence(linear_gaussian):
    table, batch, model, guide, _ = setup(linear_gaussian, miss=0.5)
    plain, weighted = (subsampled_bound(RowBound(w), model, guide, batch) for w in (False, True))
    assert plain + 1 < weighted < evidence(table, linear_gaussian.covariance) - 0.1


def test_the_conditional_bound_is_equation_15(linear_gaussian):
    table, batch, model, guide, weights = setup(linear_gaussian, miss=0.0)
    joint = evidence(table, linear_gaussian.covariance)
    features = evidence(table.assign(y=np.nan), linear_gaussian.covariance)
    is_target = torch.tensor([False, False, False, True])
    objective = ConditionalBound(False, 1.0, 0.6, is_target, torch.zeros(0, dtype=torch.bool))
    expected = 0.6 * (joint - features) + 0.4 * (features + norm.logpdf(weights).sum())
    assert -objective.loss(model, guide, batch) / CHAINS == pytest.approx(expected, abs=0.06)


def test_the_authors_bound_keeps_the_whole_prior_and_models_the_target_twice(linear_gaussian):
    table, batch, model, guide, weights = setup(linear_gaussian, miss=0.0)
    joint = evidence(table, linear_gaussian.covariance)
    features = evidence(table.assign(y=np.nan), linear_gaussian.covariance)
    is_target = torch.tensor([False, False, False, True])
    objective = AuthorsBound(False, 1.0, 0.2, is_target, torch.zeros(0, dtype=torch.bool))
    expected = 0.8 * joint + 0.2 * (joint - features) + norm.logpdf(weights).sum()
    assert -objective.loss(model, guide, batch) / CHAINS == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize("kind, learns", [(ConditionalBound, True), (AuthorsBound, False)])
def test_only_the_printed_bound_trains_the_guide_without_the_target(linear_gaussian, kind, learns):
    _, batch, model, _, _ = setup(linear_gaussian, miss=0.0)
    posterior = linear_gaussian.build(np.zeros((CHAINS, 4)), importance_weighted=False)
    fitted = fitted_of(posterior).predictor
    encoders = {has: fitted.encoder.clone().requires_grad_() for has in (False, True)}

    def guide(batch):
        encoder, noise = encoders[bool(batch.mask[:, 3].any())], torch.ones(CHAINS, 6, 8, 2)
        fitted.guide.program(batch, fitted.belgam, fitted.position, encoder, noise)

    is_target = torch.tensor([False, False, False, True])
    objective = kind(False, 1.0, 0.2, is_target, torch.zeros(0, dtype=torch.bool))
    objective.loss_and_grads(model, guide, batch)
    assert encoders[True].grad.any()
    assert (encoders[False].grad is not None) == learns


def test_the_predictive_bound_tempers_only_the_features(linear_gaussian):
    table, batch, model, guide, _ = setup(linear_gaussian, miss=0.0)
    joint = evidence(table, linear_gaussian.covariance)
    features = evidence(table.assign(y=np.nan), linear_gaussian.covariance)
    is_target = torch.tensor([False, False, False, True])
    objective = PredictiveBound(True, 1.0, 0.6, is_target, torch.zeros(0, dtype=torch.bool))
    objective.loss(model, guide, batch)
    # With an exact q(z | x), exp(bound) is an unbiased estimate of p(y | x) p(x)^0.4.
    estimate = objective.bound.logsumexp(0).item() - np.log(CHAINS)
    assert estimate == pytest.approx(joint - features + 0.4 * features, abs=0.1)
