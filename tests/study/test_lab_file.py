import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import pyro_icebreaker as ib
from pyro_icebreaker.cli import main

ILL = 1 * (np.arange(2000) < 200)  # the cases come first, as they often do


def study_of(tmp_path, prices=None, **options):
    table = pd.DataFrame({"ill": ILL, "x": np.nan, "w": np.nan})
    options = options or {"goal": ib.Effect("ill ~ x", "logistic")}
    return ib.Study.create(tmp_path / "a.study", table, prices=prices, **options)


def test_an_effects_order_does_not_tell_who_is_a_case(tmp_path):
    study = study_of(tmp_path)
    main(["ask", str(study.path), "--spend", "300", "-o", str(tmp_path / "order.csv")])
    sheet = pd.read_csv(tmp_path / "order.csv")
    assert list(sheet) == ["row", "column", "price", "value", "status", "order"]
    for clue in (sheet.index, sheet["order"]):
        assert roc_auc_score(ILL[sheet["row"]], clue) == pytest.approx(0.5, abs=0.1)
    assert study.orders()["gain"].isna().all() and set(study.orders()["reason"]) == {""}
    kept = study.ledger().query("event == 'order'")
    assert roc_auc_score(ILL[kept["row"].astype(int)], kept["gain"]) == 1
    assert kept["note"].str.startswith("drawn at random with probability").all()


def test_nor_does_an_order_by_hand_whose_lines_still_come_as_they_were_named(tmp_path):
    study = study_of(tmp_path, target="ill")
    orders = study.order(range(400), "x", reason="cases, then controls")
    sheet = study.lab_sheet(orders)
    assert orders["row"].tolist() == list(range(400)) and "reason" not in sheet
    for clue in (sheet.index, sheet["order"]):
        assert roc_auc_score(ILL[sheet["row"]], clue) == pytest.approx(0.5, abs=0.1)


def test_wells_are_dealt_at_random_and_stay_when_the_order_is_written_again(tmp_path):
    prices = pd.DataFrame({"column": ["ill", "x", "w"], "cost": 1, "batch_size": [1, 96, 1]})
    study = study_of(tmp_path, prices)
    sheet = study.lab_sheet(study.ask(200))
    assert sheet["plate"].value_counts().to_dict() == {"R1P1": 96, "R1P2": 96}
    assert sheet["well"][[0, 1, 8, 95, 96]].tolist() == ["A1", "B1", "A2", "H12", "A1"]
    cases = pd.Series(ILL[sheet["row"]]).groupby(sheet["plate"]).mean()
    assert np.ptp(cases) < 0.2
    sheet[:50].assign(value=1.5).to_csv(tmp_path / "back.csv", index=False)
    assert study.tell(tmp_path / "back.csv").new == 50
    pd.testing.assert_frame_equal(study.lab_sheet(), sheet[50:].reset_index(drop=True))


def test_a_column_that_is_not_for_sale_is_never_ordered_until_it_gets_a_price(tmp_path):
    (tmp_path / "p.csv").write_text("column;cost\nill;0\nx;1,5\nw;NOT FOR SALE\n")
    study = study_of(tmp_path, tmp_path / "p.csv", strategy="rows", audit_share=0)
    assert set(study.ask(30)["column"]) == {"x"}
    with pytest.warns(ib.IcebreakerWarning, match="not for sale"):
        assert study.order([5], "w").empty
    study.change(prices=study.prices())
    assert study.prices()["cost"].tolist() == [0, 1.5, "not for sale"]
    study.change(prices={"w": 2})
    assert study.order([5], "w")["price"].tolist() == [2]


def test_a_matched_set_shares_a_plate_with_its_case_in_any_place(tmp_path):
    table = pd.DataFrame(
        {"ill": 1 * (np.arange(800) % 4 == 0), "set": np.arange(800) // 4, "x": np.nan}
    )
    prices = pd.DataFrame({"column": ["ill", "set", "x"], "cost": 1, "batch_size": [1, 1, 32]})
    goal = ib.Effect("ill ~ x + strata(set)", "logistic")
    study = ib.Study.create(tmp_path / "a.study", table, prices=prices, goal=goal)
    sheet = study.lab_sheet(study.ask(128)).join(table, on="row")
    assert len(sheet) == 128 and (sheet.groupby("set")["plate"].nunique() == 1).all()
    assert set(sheet.index[sheet["ill"] == 1] % 4) == {0, 1, 2, 3}
