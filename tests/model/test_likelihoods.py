import numpy as np
import pytest
import torch
from scipy import stats

from pyro_icebreaker.model.distributions import LOGISTIC_SD, Categories, Noise
from pyro_icebreaker.model.proposal import Proposal

FAMILIES = {"normal": stats.norm(0.3, 0.5), "logistic": stats.logistic(0.3, 0.5 / LOGISTIC_SD)}
LOWER = torch.tensor([0.1, -1.0, -30.0, 2.0, 2.5], dtype=torch.float64)
WIDTH = torch.tensor([0.0, 0.7, 29.0, 28.0, 0.01], dtype=torch.float64)


@pytest.mark.parametrize("family", FAMILIES)
def test_densities_and_interval_masses_match_scipy(family):
    exact = FAMILIES[family]
    expected = np.log(exact.sf(LOWER[1:]) - exact.sf((LOWER + WIDTH)[1:]))
    found = Noise(family).log_prob(LOWER, WIDTH, torch.tensor(0.3), torch.tensor(0.5))
    np.testing.assert_allclose(found, [exact.logpdf(0.1), *expected], atol=1e-5)


@pytest.mark.parametrize("family", FAMILIES)
def test_gradients_match_finite_differences(family):
    loc, scale = (torch.full_like(LOWER, value).requires_grad_() for value in (0.3, 0.5))
    assert torch.autograd.gradcheck(
        lambda *at: Noise(family).log_prob(LOWER, WIDTH, *at), (loc, scale)
    )


def test_categories_are_one_softmax_per_column():
    logits = torch.tensor([0.1, 2.0, -1.0, 0.5, 0.0, 1.0, 3.0])
    membership = torch.tensor([[1.0, 0.0]] * 3 + [[0.0, 1.0]] * 4)
    expected = [logits[:3].log_softmax(0)[2], logits[3:].log_softmax(0)[1]]
    found = Categories(logits[None, None], membership).log_prob(torch.tensor([[[2, 1]]]))
    np.testing.assert_allclose(found[0, 0], expected, atol=1e-6)


def test_proposal_is_the_gaussian_it_claims_to_be():
    generator = torch.Generator().manual_seed(0)

    def pair():
        loc, log_scale = 0.5 * torch.randn(2, 1, 1, 1, 3, generator=generator)
        root = (0.3 * torch.randn(1, 1, 3, 3, generator=generator)).tril(-1) + 0.7 * torch.eye(3)
        factor = (log_scale.exp().mT * root)[0, 0]
        exact = torch.distributions.MultivariateNormal((loc @ root).flatten(), factor.T @ factor)
        return Proposal(loc, log_scale, root, torch.randn(1, 1, 5, 3, generator=generator)), exact

    (ours, exact), (other, other_exact) = pair(), pair()
    z = ours.rsample()
    for value in (z, z.clone()):
        np.testing.assert_allclose(ours.log_prob(value), exact.log_prob(z), atol=1e-4)
    expected = torch.distributions.kl_divergence(exact, other_exact)
    assert ours.kl(other).item() == pytest.approx(expected.item(), rel=1e-4)
