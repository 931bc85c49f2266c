import numpy as np
import pandas as pd
import pytest

import pyro_icebreaker as ib
from pyro_icebreaker.cli import main

PAIRS = [
    ("case", "control"),
    ("dead", "survived"),
    ("Dead", "censored"),
    ("deceased", "living"),
    ("1:DECEASED", "0:LIVING"),
    ("YES", "NO"),
    ("positive", "negative"),
    ("+", "-"),
    ("ill", "well"),
    ("stroke", "no stroke"),
    ("responder", "non-responder"),
    ("non-survivor", "survivor"),
    ("cancer", "cancer-free"),
    ("asthma", "control"),
    (True, False),
    (1, -1),
]


def slope(table, left, family):
    return ib.estimate(table, f"{left} ~ x", family).summary().loc["x", "estimate"]


@pytest.mark.parametrize(("event", "other"), PAIRS)
def test_the_usual_pairs_give_the_effect_of_ones_and_zeros(cohort, event, other):
    table = cohort(200).assign(status=lambda t: np.where(t["died"], event, other))
    for left, family in [("{}", "logistic"), ("Surv(time, {})", "cox")]:
        assert slope(table, left.format("status"), family) == slope(
            table, left.format("died"), family
        )
    assert ib.estimate(table, "status ~ x", "logistic").event == f"status = {event}".replace(
        "True", "1"
    )


@pytest.mark.parametrize(
    ("name", "event", "other", "spelling"),
    [
        ("arm", "A", "B", "I(arm == 'A')"),
        ("sex", "f", "m", "I(sex == 'f')"),
        ("answer", 1, 2, "I(answer == 1)"),
        ("CNSR", 0, 1, "I(CNSR == 0)"),
        ("OSCNSR", 0, 1, "I(OSCNSR == 0)"),
        ("is alive", "no", "yes", "I(`is alive` == 'no')"),
    ],
)
def test_any_other_is_refused_with_a_spelling_that_works(cohort, name, event, other, spelling):
    table = cohort(200).assign(**{name: lambda t: np.where(t["died"], event, other)})
    with pytest.raises(ib.IcebreakerError, match="Say which is the event") as refusal:
        slope(table, f"Surv(time, `{name}`)", "cox")
    assert spelling in str(refusal.value)
    assert slope(table, f"Surv(time, {spelling})", "cox") == slope(table, "Surv(time, died)", "cox")


def test_a_declared_order_settles_it_unless_the_words_do(cohort):
    table = cohort(200)
    for event, other, order in [("grave", "mild", -1), ("yes", "no", 1)]:
        table["grade"] = np.where(table["ill"], event, other)
        schema = {"grade": ib.Ordinal([event, other][::order])}
        assert (
            ib.estimate(table, "grade ~ x", "logistic", schema=schema).event == f"grade = {event}"
        )


def test_a_study_refuses_before_any_money_is_spent(cohort, tmp_path):
    table = cohort(200).assign(arm=lambda t: np.where(t["ill"], "A", "B"), x=np.nan)
    study = ib.Study.create(tmp_path / "a.study", table, goal=ib.Effect("arm ~ x", "logistic"))
    with pytest.raises(ib.IcebreakerError, match="Say which is the event"):
        study.ask(50)
    assert study.orders().empty


def test_every_output_names_the_event(cohort, tmp_path):
    table = cohort(200).assign(group=lambda t: np.where(t["ill"], "case", "control"))
    result = ib.estimate(table, "group ~ qcut(x, 3) + z", "logistic")
    table.to_csv(tmp_path / "t.csv", index=False)
    model = ["--formula", result.formula, "--family", "logistic"]
    main(["estimate", str(tmp_path / "t.csv"), *model, "-o", str(tmp_path / "o.csv")])
    outputs = [
        result,
        result.headline,
        result.methods,
        result.table(),
        result.levels("x"),
        result.flow(),
        result.plot().axes[0].get_xlabel(),
        result.plot_curve("z").axes[0].get_ylabel(),
        result.export()["model.event"],
        pd.read_csv(tmp_path / "o.csv")["event"],
    ]
    assert [output for output in outputs if "group = case" not in str(output)] == []
