import numpy as np
import pytest

from pyro_icebreaker.effects.draws import Draws
from pyro_icebreaker.effects.planning import sampling


@pytest.mark.parametrize("costs", [[1, 1, 1, 1, 1, 1], [1, 5, 0, 2.5, 0.3, 4]])
def test_a_draw_has_its_stated_probabilities_and_cost(costs):
    chances, costs = np.array([0.05, 0.95, 0.3, 0.7, 1.0, 0.0]), np.array(costs, dtype=float)
    rng = np.random.default_rng(0)
    drawn = np.array([sampling.draw(chances, costs, rng) for _ in range(4000)])
    noise = np.sqrt(chances * (1 - chances) / 4000)
    assert (np.abs(drawn.mean(0) - chances) <= 3.5 * noise).all()
    assert np.abs(drawn @ costs - chances @ costs).max() < costs.max()
    if np.ptp(costs) == 0:
        assert (drawn.sum(1) == 3).all()


def test_a_row_four_times_as_dear_has_half_the_priority():
    priority = sampling.priorities(np.ones(2), np.array([1.0, 4.0]))
    assert priority[0] / priority[1] == pytest.approx(2)


def test_a_round_tops_the_pooled_probabilities_up_to_the_priorities():
    earlier, priority = np.array([0.1, 0.1, 0.5]), np.array([3.0, 2.0, 1.0])
    chances = sampling.round_probabilities(earlier, priority, np.ones(3), 0.8 / 0.9)
    np.testing.assert_allclose(earlier + (1 - earlier) * chances, [0.6, 0.4, 0.5], atol=1e-5)


def test_stratified_draws_keep_their_distribution_and_have_less_noise(monkeypatch):
    def sample(self, names, count, rows, hidden):
        rng = np.random.default_rng(1)
        rare = 1.0 * (rng.random((count, rows.sum())) < 0.03)
        return {"rare": rare, "cheap": 100 * rare + rng.normal(size=rare.shape)}

    monkeypatch.setattr(Draws, "sample", sample)
    rows = np.ones(4000, dtype=bool)
    drawn = Draws(None, None, None, 0).stratified(["rare", "cheap"], 100, rows, ["rare"])
    rare = drawn["rare"]
    assert rare.shape == (100, 4000)
    assert (rare == (drawn["cheap"] > 50)).all()
    assert rare.mean() == pytest.approx(0.03, abs=4e-4)
    assert rare.mean(1) == pytest.approx(0.03, abs=0.011)  # in each table too
    # A share of 500, and its rounding to hundredths. Plain draws have 0.03 * 0.97 / 100.
    assert rare.mean(0).var() == pytest.approx(0.03 * 0.97 / 500 + 0.08 / 100**2, rel=0.07)
