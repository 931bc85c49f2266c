"""The interview's choices, on a Gaussian stand-in for a posterior whose answers are exact."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import pyro_icebreaker as ib
from pyro_icebreaker.acquire import interview as module
from pyro_icebreaker.tables.schema import Column, Schema


class Gaussian:
    """y = Σ w x + noise, with independent standard normal features; "twin" repeats "a"."""

    target = "y"

    def __init__(self, weights, noise=1.0, classes=False):
        self.weights, self.noise = weights, noise
        last = Column("y", "binary", ("no", "yes")) if classes else Column("y", "real")
        self.schema = Schema([*(Column(name, "real") for name in weights), last])

    def variance(self, known):
        known = {"a" if name == "twin" else name for name in known}
        left = [w for name, w in self.weights.items() if name not in {*known, "twin"}]
        return self.noise + np.sum(np.square(left))

    def predictive(self, table):
        row = table.iloc[0].dropna()
        mean = sum(self.weights[name] * value for name, value in row.items())
        return norm(mean, self.variance(row.index) ** 0.5)

    def impute(self, table):
        return table.assign(y=self.predictive(table).mean())

    def quantile(self, table, q):
        return table.assign(y=self.predictive(table).ppf(q))

    def probabilities(self, table, column):
        yes = self.predictive(table).sf(0)
        return pd.DataFrame({"no": [1 - yes], "yes": [yes]})

    def joint(self, table, columns):
        known = list(table.iloc[0].dropna().index)
        return pd.Series([np.log(self.variance(known) / self.variance([*known, *columns])) / 2])

    def scores(self, table):
        return pd.DataFrame({name: self.joint(table, [name]) for name in self.weights})


@pytest.fixture
def exact(monkeypatch):
    monkeypatch.setattr(module, "feature_scores", Gaussian.scores)
    monkeypatch.setattr(module, "joint_feature_score", Gaussian.joint)
    return Gaussian


def price_list(*lines):
    return pd.DataFrame(lines, columns=["column", "cost", "group", "discounted_cost"])


def finish(interview, value=0.0):
    while question := interview.next_question():
        interview.answer(question.column, value)
    return interview.history()["column"].tolist()


def test_asks_by_information_per_price_and_never_for_noise(exact):
    model = exact({"a": 3, "b": 2, "c": 1, "noise": 0})
    interview = ib.Interview(model)
    assert interview.next_question().gain == pytest.approx(np.log(15 / 6) / 2)
    assert finish(interview) == ["a", "b", "c"]
    assert interview.stop_reason == "no feature that is left is worth asking for"
    assert finish(ib.Interview(model, {"a": 50, "b": 1, "c": 0, "noise": 0})) == ["c", "b", "a"]


def test_a_panel_is_valued_as_a_whole_and_paid_for_once(exact):
    prices = price_list(
        ("a", 10, "P", 0), ("b", 10, "P", 0), ("c", 10, "P", 0), ("d", 10, None, 10)
    )
    interview = ib.Interview(exact({"a": 1.1, "b": 1, "c": 1, "d": 1.5}), prices)
    question = interview.next_question()
    assert (question.column, question.price, set(question.together_with)) == ("a", 10, {"b", "c"})
    assert question.gain == pytest.approx(np.log(6.46 / 3.25) / 2)
    assert finish(interview) == ["a", "b", "c", "d"]
    assert interview.history()["price"].tolist() == [10, 0, 0, 10]


def test_a_question_must_be_worth_its_price(exact):
    # Once b is known, a tells log(10 / 1) / 2 = 1.151 nats for 100.
    model, prices = exact({"a": 3, "b": 2}), {"a": 100, "b": 1}
    assert finish(ib.Interview(model, prices, min_gain_per_price=0.0115)) == ["b", "a"]
    thrifty = ib.Interview(model, prices, min_gain_per_price=0.0116)
    assert finish(thrifty) == ["b"]
    assert thrifty.stop_reason == "no feature that is left is worth asking for"


def test_a_panel_can_be_worth_its_price_when_none_of_its_features_is(exact):
    # Each tells log(3 / 2) / 2 = 0.20 nats, and both together log(3) / 2 = 0.55.
    prices = price_list(("a", 10, "P", 0), ("b", 10, "P", 0))
    interview = ib.Interview(exact({"a": 1, "b": 1}), prices, min_gain_per_price=0.05)
    assert (finish(interview), interview.spent) == (["a", "b"], 10)


def test_a_panel_of_twins_is_not_counted_twice(exact):
    prices = price_list(("a", 10, "P", 0), ("twin", 10, "P", 0), ("d", 10, None, 10))
    assert ib.Interview(exact({"a": 1, "twin": 1, "d": 1.2}), prices).next_question().column == "d"


def test_a_discount_counts_only_as_far_as_the_budget_reaches(exact):
    model = exact({"a": 1.1, "b": 1, "d": 1.2})
    prices = price_list(("a", 10, "G", 1), ("b", 10, "G", 1), ("d", 10, None, 10))
    roomy, tight = ib.Interview(model, prices, budget=11), ib.Interview(model, prices, budget=10.5)
    assert (finish(roomy), roomy.spent, roomy.stop_reason) == (["a", "b"], 11, "out of money")
    assert (finish(tight), tight.spent) == (["d"], 10)


def test_known_values_are_free_and_the_row_fee_is_paid_once(exact):
    model = exact({"a": 3, "b": 2, "c": 1})
    interview = ib.Interview(model, known={"A": 2.0, "b": np.nan, "y": 1})
    assert (interview.prediction().value, interview.spent) == (6, 0)
    assert (finish(interview), interview.stop_reason) == (["b", "c"], "no feature is left")
    charged = ib.Interview(model, row_fee=5)
    finish(charged)
    assert charged.history()["price"].tolist() == [6, 1, 1]


def test_skip_and_undo_restore_questions_and_money(exact):
    interview = ib.Interview(exact({"a": 3, "b": 2, "c": 1}))
    interview.skip("a")
    interview.answer(interview.next_question().column, "1.5")
    assert (interview.answers, interview.spent) == ({"b": 1.5}, 1)
    assert interview.next_question().column == "c"
    assert (interview.undo(), interview.spent, interview.next_question().column) == ("b", 0, "b")
    assert (interview.undo(), interview.next_question().column) == ("a", "a")
    with pytest.raises(ib.IcebreakerError, match="nothing to undo"):
        interview.undo()


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("b", "1.5x", "^column 'b': '1.5x' is not a number"),
        ("b", np.inf, "finite"),
        ("b", None, "skip it"),
        ("y", 1, "no feature 'y'"),
        ("a", 1, "answer already"),
    ],
)
def test_a_refused_answer_loses_nothing(exact, column, value, message):
    interview = ib.Interview(exact({"a": 3, "b": 2}))
    interview.answer("a", 0.5)
    with pytest.raises(ib.IcebreakerError, match=message):
        interview.answer(column, value)
    assert (interview.answers, interview.spent) == ({"a": 0.5}, 1)


def test_a_number_is_sure_enough_within_its_tolerance(exact):
    # Half the 90% interval is 1.645 sd: 6.37 at first, then 4.03, 2.33 and 1.64.
    interview = ib.Interview(exact({"a": 3, "b": 2, "c": 1}), tolerance=2.4)
    assert (finish(interview, 1.0), interview.stop_reason) == (["a", "b"], "sure enough")
    assert str(interview.prediction()) == "5.0 (90% interval 2.7 to 7.3)"


def test_a_clear_case_stops_sooner_than_an_unclear_one(exact):
    model = exact({"a": 3, "b": 2, "c": 1}, classes=True)
    clear, unclear = ib.Interview(model), ib.Interview(model)
    assert (finish(clear, 1.5), finish(unclear, 0.1)) == (["a"], ["a", "b", "c"])
    assert (clear.prediction().value, str(clear.prediction())) == ("yes", "yes (97%), no (3%)")


@pytest.mark.parametrize(
    "options",
    [
        {"budget": -1},
        {"confidence": 95},
        {"tolerance": 1},
        {"min_gain": np.nan},
        {"min_gain_per_price": -1},
    ],
)
def test_bad_settings_are_named(exact, options):
    with pytest.raises(ib.IcebreakerError, match=next(iter(options))):
        ib.Interview(exact({"a": 1}, classes=True), **options)


def test_a_fitted_model_asks_for_the_informative_feature_and_takes_every_kind_of_answer():
    rng = np.random.default_rng(0)
    marker = rng.normal(size=80)
    table = pd.DataFrame(
        {
            "noise": rng.normal(size=80),
            "marker": marker,
            "site": rng.choice(["north", "south", "east"], 80),
            "flag": rng.integers(2, size=80),
            "state": np.where(marker + 0.2 * rng.normal(size=80) > 0, "ill", "well"),
        }
    )
    posterior = ib.fit(table, "state", config=ib.Config(num_steps=150, num_chains=2, num_draws=8))
    group = [(name, 2, "G", 1) for name in ("noise", "site", "flag")]
    prices = price_list(*group, ("marker", 2, None, 2))
    interview = ib.Interview(posterior, prices)
    assert interview.next_question().column == "marker"
    with pytest.raises(ib.IcebreakerError, match="not one of 0, 1"):
        interview.answer("flag", "2")
    for column, value in {"marker": "1.8", "site": " NORTH", "noise": "<0.5", "flag": 1}.items():
        interview.answer(column, value)
    assert interview.answers == {"marker": 1.8, "site": "north", "noise": "<0.5", "flag": 1}
    assert (interview.prediction().value, interview.spent) == ("ill", 6)


def test_a_budget_is_kept_for_a_costly_feature_that_tells_more(exact):
    model, prices = exact({"a": 3, "b": 1}), {"a": 100, "b": 2}
    assert finish(ib.Interview(model, prices, budget=102)) == ["b", "a"]
    assert finish(ib.Interview(model, prices, budget=101)) == ["a"]
