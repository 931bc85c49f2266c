import numpy as np
import pandas as pd
import pytest
from sklearn.naive_bayes import GaussianNB

import pyro_icebreaker as ib
from pyro_icebreaker.acquire.elicit import STRATEGIES, Cohort
from pyro_icebreaker.simulate.elicitation import METRICS, ElicitationResult, classification_metrics


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    ill = np.arange(120) % 4 == 0
    noise = rng.normal(size=(2, 120))
    labels = np.where(ill, "ill", "well")
    return pd.DataFrame({"age": ill + noise[0], "mri": 4 * ill + noise[1], "state": labels})


def replay(table, **options):
    settings = {"n": 4, "rounds": 2, "classifier": GaussianNB(), "seeds": [0, 1], "test_share": 0.2}
    return ib.replay_elicitation(table, "state", ["mri"], **settings | options)


def test_metrics_of_two_classes_match_hand_counts():
    labels, ill = np.array([1, 1, 1, 0, 0]), np.array([0.9, 0.6, 0.2, 0.7, 0.1])
    assert classification_metrics(labels, np.c_[1 - ill, ill], positive=1) == pytest.approx(
        {
            "recall": 2 / 3,
            "f1": 2 / 3,
            "g_mean": (2 / 3 * 1 / 2) ** 0.5,
            "roc_auc": 4 / 6,
            "log_loss": -np.log(0.9 * 0.6 * 0.2 * 0.3 * 0.9) / 5,
        }
    )


def test_metrics_of_three_classes_are_means_over_classes():
    probabilities = 0.1 + 0.7 * np.eye(3)[[0, 1, 2, 0]]
    metrics = classification_metrics(np.array([0, 1, 2, 2]), probabilities, positive=0)
    assert metrics["recall"] == pytest.approx(2.5 / 3)
    assert metrics["f1"] == pytest.approx((2 / 3 + 1 + 2 / 3) / 3)
    assert metrics["g_mean"] == pytest.approx(0.5 ** (1 / 3))


def test_strategies_share_their_start_and_learn_from_the_costly_column(table):
    result = replay(table)
    curves = result.curves
    assert list(curves["strategy"].unique()) == list(STRATEGIES)
    assert set(zip(curves["round"], curves["rows"], strict=True)) == {(0, 10), (1, 14), (2, 18)}
    assert (curves[curves["round"] == 0].groupby("seed")["log_loss"].nunique() == 1).all()
    assert (curves.loc[curves["strategy"] == "balanced", "positive_share"] == 0.5).all()
    assert (result.summary()["roc_auc"] > 0.95).all()
    assert [len(axes.lines) for axes in result.plot().axes] == [5, 5, 5]


def test_a_strategy_sees_no_costly_value_of_a_candidate_and_no_test_row(table, monkeypatch):
    seen, choose = [], Cohort.choose

    def spy(self, *args):
        seen.append((len(self.labels), np.isfinite(self.costly[:, 0]) == self.complete))
        return choose(self, *args)

    monkeypatch.setattr(Cohort, "choose", spy)
    replay(table, strategies=["uncertain_imputed"], seeds=[0])
    assert [(rows, same.all()) for rows, same in seen] == [(96, True), (96, True)]


def test_differences_are_paired_by_seed():
    curves = pd.DataFrame({"strategy": list("aabb"), "seed": [0, 1, 1, 0], "round": 1})
    curves[list(METRICS)] = np.tile([[0.5], [0.9], [0.8], [0.2]], 5)
    difference = ElicitationResult(curves).summary(against="b")
    assert list(difference.index) == ["a"]
    assert difference.loc["a", ["f1", "f1_se"]].tolist() == pytest.approx([0.2, 0.1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rounds": 30}, "more than the 86 candidates"),
        ({"start": 25}, "Class 'ill' of 'state' has 30 rows"),
        ({"positive": "sick"}, "not among the classes"),
        ({"test_share": 1}, "between 0 and 1"),
        ({"seeds": []}, "one seed"),
    ],
)
def test_impossible_plans_are_explained(table, options, message):
    with pytest.raises(ib.IcebreakerError, match=message):
        replay(table, **options)
