import numpy as np
import pandas as pd
import pytest

import pyro_icebreaker as ib


def test_only_delivered_and_failed_orders_are_paid_for(make, lines):
    study = make()
    study.order(["p0", "p1"])
    receipt = study.tell(
        lines(
            ("p0", "a", 0),
            ("p0", "b", None, "failed"),
            ("p0", "c", None, "refused"),
            ("p1", "a", None, "not_applicable"),
            ("p1", "b", None, "cancelled"),
            ("p5", "a", 2.5),
        )
    )
    assert (receipt.new, receipt.unordered, receipt.changes, receipt.still_open) == (2, 1, 6, 1)
    assert (study.status().spent, study.status().pending) == (2, 1)
    assert study.table()["a"].dropna().to_dict() == {"p0": 0, "p5": 2.5}
    again = study.ask(100).query("row in ['p0', 'p1']")
    assert sorted(again["row"] + again["column"]) == ["p0b", "p1b"]


@pytest.mark.parametrize(
    "bad, message",
    [
        (("p99", "a", 1), "no row 'p99'"),
        (("p1", "z", 1), "no column 'z'"),
        (("p1", "a", "1.2.3x"), "1.2.3x"),
        (("p1", "b", 0), "declared positive"),
        (("p0", "a", 6), "is 5 in the study and 6 here"),
        (("p0", "a", None, "failed"), "is 5 in the study and failed here"),
        (("p2", "a", 4), "given twice"),
    ],
)
def test_one_bad_line_refuses_all(make, lines, bad, message):
    study = make(schema={"b": "positive"})
    study.tell(lines(("p0", "a", 5)))
    study.order("p2")
    before = study.path.read_bytes()
    with pytest.raises(ib.IcebreakerError, match=message):
        study.tell(lines(("p2", "a", 3), bad))
    assert study.path.read_bytes() == before


def test_a_dry_run_counts_and_saves_nothing(make):
    study = make()
    results = study.ask(5).assign(value=1.5)
    before = study.path.read_bytes()
    assert study.tell(results, dry_run=True).new == 5
    assert study.path.read_bytes() == before


def test_a_sheet_of_rows_by_columns_is_told_too(make):
    study = make()
    sheet = pd.DataFrame({"A": [1.0, np.nan], "b": ["<0.5", 2]}, index=["p3", "p4"])
    assert study.tell(sheet).new == 3
    assert study.table().loc[["p3", "p4"], "b"].tolist() == ["<0.5", 2]
    assert study.tell(study.table()).unchanged == 3


def test_a_correction_keeps_both_values_and_survives_the_old_file(make, lines):
    study = make()
    study.tell(lines(("p0", "a", 540)))
    assert study.tell(lines(("p0", "a", 5.4)), correct=True).corrected == 1
    with pytest.warns(ib.IcebreakerWarning, match="replaced since"):
        study.tell(lines(("p0", "a", 540)))
    assert study.table().at["p0", "a"] == 5.4
    assert study.ledger()[["value", "current"]].to_numpy().tolist() == [[540, False], [5.4, True]]


def test_a_value_can_be_taken_back_and_bought_again(make, lines):
    study = make()
    first = study.order("p0", "a").assign(value=7)
    study.tell(first)
    study.tell(lines(("p0", "a", None, "failed")), correct=True)
    second = study.order("p0", "a").assign(value=7)
    with pytest.warns(ib.IcebreakerWarning, match="replaced since"):
        assert study.tell(first).changes == 0
    assert study.tell(second).new == 1


def test_an_old_failure_does_not_close_the_new_order(make):
    study = make()
    first = study.order("p0", "a").assign(status="failed")
    study.tell(first)
    second = study.order("p0", "a").assign(status="failed")
    assert study.tell(first).changes == 0
    with pytest.warns(ib.IcebreakerWarning, match="Left on order"):
        assert study.tell(first.drop(columns="order")).changes == 0
    assert study.tell(pd.concat([first, second])).failed == 1
    assert (study.status().spent, study.status().pending) == (2, 0)


def test_a_late_result_of_a_cancelled_order_is_kept_and_free(make):
    study = make()
    orders = study.order("p0")
    study.cancel()
    assert study.tell(orders.assign(value=1.0)).unordered == 3
    assert (study.status().measured, study.status().spent) == (3, 0)


def test_levels_are_learned_unless_they_were_listed(make, lines):
    study = make(schema={"b": "categorical", "c": ib.Categorical(["x", "y"])})
    for row, level in enumerate(["north", "south", "NORTH", "east"]):
        study.tell(lines((f"p{row}", "a", level), (f"p{row}", "b", level)))
    assert study.schema()["a"].levels == study.schema()["b"].levels == ("east", "north", "south")
    with pytest.raises(ib.IcebreakerError, match="'z'"):
        study.tell(lines(("p0", "c", "z")))


def test_a_learned_type_follows_the_values(make, lines):
    study = make()
    study.tell(lines(("p0", "a", 0), ("p1", "a", 1)))
    assert study.schema()["a"].kind == "binary"
    study.tell(lines(("p2", "a", -2.5)))
    assert study.schema()["a"].kind == "real"


def test_a_typo_in_a_columns_first_result_does_not_make_it_text_for_good(make, lines):
    study = make()
    study.tell(lines(("p0", "a", "5.4x")))
    with pytest.raises(ib.IcebreakerError, match="row 'p0', column 'a': '5.4x' is not a number"):
        study.tell(lines(("p1", "a", "5.1"), ("p2", "a", "5.3")))
    study.tell(lines(("p0", "a", "5.4")), correct=True)
    study.tell(lines(("p1", "a", "5.1"), ("p2", "a", "5.3")))
    assert study.table()["a"].dropna().tolist() == [5.4, 5.1, 5.3]


def test_a_categorical_dtypes_unseen_levels_are_kept(make, empty, lines):
    stage = pd.Categorical(["II"] + [None] * 11, ["I", "II", "III"], ordered=True)
    study = make(empty.assign(a=stage, b=[True] + [None] * 11))
    study.tell(lines(("p1", "a", "I"), ("p1", "b", False)))
    assert (study.schema()["a"].kind, study.schema()["a"].levels) == ("ordinal", ("I", "II", "III"))
    assert study.table()["b"].dropna().tolist() == [True, False]


@pytest.mark.parametrize("slip", [540, 0.054])
def test_a_slipped_decimal_point_is_pointed_out_and_kept(make, lines, slip):
    study = make()
    values = [5.1, 4.2, 6.0, 5.5, 7.3, 4.8, 9.9, slip]
    with pytest.warns(ib.IcebreakerWarning, match=f"row 'p7', column 'a' is {slip}"):
        receipt = study.tell(lines(*((f"p{i}", "a", value) for i, value in enumerate(values))))
    assert (len(receipt.surprises), receipt.new) == (1, 8)


def test_ordinary_skewed_values_raise_no_alarm(make):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"a": rng.lognormal(0, 1, 2000), "b": rng.normal(size=2000), "c": rng.poisson(2, 2000)}
    )
    assert make(table * np.nan).tell(table).surprises == []
