from math import log, sqrt

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import jensenshannon
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier, ExtraTreeClassifier

import pyro_icebreaker as ib
from pyro_icebreaker.acquire import elicit as module

NAN = np.nan
TREE = DecisionTreeClassifier()


@pytest.fixture
def worked():
    """A case small enough for pencil and paper, since a full tree predicts cell frequencies.

    Cheap model, all rows: P(ill | smoker) = 6/8 and P(ill | not) = 2/6.
    Full model, complete rows: three smokers with scan 1 get 2/3; four others with scan 0 get 1/4.
    """
    rows = {
        "a": (1, 1, 1), "b": (1, 1, 1), "c": (1, 1, 0),
        "d": (0, 0, 1), "e": (0, 0, 0), "f": (0, 0, 0), "g": (0, 0, 0),
        "s1": (1, NAN, 1), "s2": (1, NAN, 1), "s3": (1, NAN, 1), "s4": (1, NAN, 1),
        "s5": (1, NAN, 0), "n1": (0, NAN, 1), "n2": (0, NAN, 0),
    }  # fmt: skip
    return pd.DataFrame.from_dict(rows, orient="index", columns=["smoker", "scan", "ill"])


@pytest.fixture
def mixed():
    rng = np.random.default_rng(0)
    kind = np.arange(60) % 3
    table = pd.DataFrame(
        {
            "age": kind + rng.normal(size=60),
            "site": rng.choice(["north", "south", "east"], 60),
            "mri": kind + rng.normal(size=60),
            "csf": pd.Series(rng.random(60) + 1, dtype=object),
            "stage": np.array(["early", "middle", "late"])[kind],
        }
    )
    table.loc[3, "csf"] = "<0.5"
    table.loc[[5, 30], ["age", "site"]] = NAN
    table.loc[12:, "mri"] = NAN
    table.loc[15:, "csf"] = NAN
    return table


BY_HAND = {
    "kl": lambda p, q: p * log(p / q) + (1 - p) * log((1 - p) / (1 - q)),
    "hellinger": lambda p, q: sqrt(1 - sqrt(p * q) - sqrt((1 - p) * (1 - q))),
    "total_variation": lambda p, q: abs(p - q),
    "chi_square": lambda p, q: (p - q) ** 2 / (q * (1 - q)),
}


@pytest.mark.parametrize("divergence", BY_HAND)
def test_scores_match_the_case_worked_by_hand(worked, divergence):
    def mean(p):
        return (3 * BY_HAND[divergence](p, 2 / 3) + 4 * BY_HAND[divergence](p, 1 / 4)) / 7

    scores = ib.elicit(worked, "ill", ["scan"], n=7, classifier=TREE, divergence=divergence)
    assert set(scores.index[:5]) == {"s1", "s2", "s3", "s4", "s5"}
    assert scores.tolist() == pytest.approx([mean(6 / 8)] * 5 + [mean(2 / 6)] * 2)


def test_a_callable_gets_the_candidate_first(worked):
    scores = ib.elicit(worked, "ill", "scan", 7, TREE, divergence=lambda p, q: p[1] - 2 * q[1])
    assert scores["n1"] == pytest.approx(2 / 6 - 2 * 3 / 7)


def test_chunks_do_not_change_the_mean(monkeypatch):
    rng = np.random.default_rng(0)
    p, q = rng.dirichlet(np.ones(3), 11), rng.dirichlet(np.ones(3), 4)
    monkeypatch.setattr(module, "_PAIRS_AT_A_TIME", 12)
    expected = [np.mean([jensenshannon(a, b) for b in q]) for a in p]
    assert module.mean_divergence(p, q, jensenshannon) == pytest.approx(expected)


@pytest.mark.parametrize("strategy", module.STRATEGIES)
def test_three_classes_with_text_gaps_and_limits(mixed, strategy):
    before, classifier = mixed.copy(), ExtraTreeClassifier(max_depth=2)
    first, second = (
        ib.elicit(mixed, "stage", ["mri", "csf"], 6, classifier, strategy=strategy, seed=3)
        for _ in range(2)
    )
    assert len(first) == 6 and first.index.min() >= 12
    assert np.isfinite(first).all() and first.is_monotonic_decreasing
    pd.testing.assert_series_equal(first, second)
    pd.testing.assert_frame_equal(mixed, before)
    assert classifier.random_state is None and not hasattr(classifier, "tree_")


def test_the_default_classifier_recruits_against_the_complete_rows_majority(worked):
    worked.loc[["a", "b"], "scan"] = NAN  # leaves one ill among five complete rows
    assert worked.loc[ib.elicit(worked, "ill", ["scan"], n=3).index, "smoker"].all()


def test_balanced_fills_the_smaller_class_first(worked):
    worked.loc[["a", "b"], "scan"] = NAN
    chosen = ib.elicit(worked, "ill", ["scan"], n=5, strategy="balanced")
    labels = worked.loc[chosen.index, "ill"].tolist()
    assert labels[:3] == [1, 1, 1] and sorted(labels[3:]) == [0, 1]


def test_uncertainty_is_the_cheap_models_entropy(worked):
    chosen = ib.elicit(worked, "ill", ["scan"], 2, TREE, strategy="uncertain_cheap")
    assert set(chosen.index) == {"n1", "n2"}
    assert chosen.iloc[0] == pytest.approx(log(3) - 2 / 3 * log(2))


def test_too_few_candidates_gives_a_notice(worked):
    with pytest.warns(ib.IcebreakerWarning, match="Only 7 rows"):
        assert len(ib.elicit(worked, "ill", ["scan"], n=9, classifier=TREE)) == 7


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.assign(ill=t["ill"].mask(t.index == "n1")), "Row 'n1' has no label.*'ill'"),
        (lambda t: t.assign(ill=1), "one class only"),
        (lambda t: t.assign(ill=np.linspace(0, 1, 14)), "not classes"),
        (lambda t: t.drop(["a", "b", "d"]), "complete rows are of one class, 0"),
        (lambda t: t.drop(["a", "b", "d", "e"]), "Too few complete rows: 3"),
        (lambda t: t.assign(scan=NAN), "Too few complete rows: 0"),
        (lambda t: t.fillna(0), "nobody to recruit"),
        (lambda t: t.drop(columns="smoker"), "No cheap column"),
    ],
)
def test_unusable_tables_are_explained(worked, change, message):
    with pytest.raises(ib.IcebreakerError, match=message):
        ib.elicit(change(worked), "ill", ["scan"], classifier=TREE)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"costly": ["mri"]}, "'mri' is not among"),
        ({"costly": ["ill"]}, "cannot be costly"),
        ({"costly": []}, "at least one costly"),
        ({"target": "sick"}, "sick"),
        ({"n": 0}, "n must be"),
        ({"divergence": "cosine"}, "Unknown divergence"),
        ({"divergence": lambda p, q: np.nan}, "not a finite number"),
        ({"strategy": "best"}, "Unknown strategy"),
        ({"classifier": LinearSVC()}, "predict_proba"),
        ({"classifier": LogisticRegression}, "predict_proba"),
        ({"classifier": KNeighborsClassifier(9)}, "KNeighborsClassifier failed on 7 rows"),
    ],
)
def test_bad_arguments_are_explained(worked, options, message):
    with pytest.raises(ib.IcebreakerError, match=message):
        ib.elicit(worked, **{"target": "ill", "costly": ["scan"], "classifier": TREE} | options)
