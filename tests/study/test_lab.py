"""Orders that a lab can run: some assays or samples, whole plates, sample volume, replicates."""

import numpy as np
import pandas as pd
import pytest

import pyro_icebreaker as ib


def price_list(**fields):
    return pd.DataFrame({"column": list("abc"), "cost": 1, **fields})


class Meddling(ib.Strategy):
    """Takes the first cells, while someone else changes the study."""

    def __init__(self, meddle, times):
        self.meddle, self.times = meddle, times

    def choose(self, situation):
        if self.times:
            self.times -= 1
            self.meddle()
        rows, columns = situation.buyable.nonzero()
        table = situation.table
        return pd.DataFrame({"row": table.index[rows], "column": table.columns[columns]})


def test_a_round_is_held_to_the_rows_and_columns_named(make, truth, tiny):
    table = truth.copy()
    table.iloc[20:] = np.nan
    study = make(table, target="c", audit_share=0.3, config=tiny)
    rows = [f"P{i}" for i in range(15, 40)]
    orders = study.ask(10, columns="A", rows=rows)
    assert set(orders["column"]) == {"a"} and set(orders["row"].str.upper()) <= set(rows[5:])
    assert len(orders) == 10 and orders["reason"].str.startswith("audit").sum() == 3
    with pytest.warns(ib.IcebreakerWarning, match="every cell that you named"):
        assert study.ask(10, rows="p0").empty


def test_audit_cells_ride_in_the_plates(make, truth, tiny):
    table = truth.copy()
    table.iloc[10:] = np.nan
    study = make(table, prices=price_list(batch_size=24), audit_share=0.1, config=tiny)
    orders = study.ask(60)
    assert len(orders) == 48 and not (orders["column"].value_counts() % 24).any()
    assert orders["reason"].str.startswith("audit").any()


def test_a_part_of_a_plate_is_not_ordered(make):
    study = make(prices=price_list(batch_size=8))
    with pytest.warns(ib.IcebreakerWarning, match="cheapest plate costs 8"):
        assert study.ask(7).empty
    with pytest.raises(ib.IcebreakerError, match="plates of 8.*add 6 rows"):
        study.order(["p0", "p1"], "a")


def test_a_failed_assay_has_used_its_sample_and_a_cancelled_one_has_not(make, empty, lines):
    table = empty.assign(volume=[50, 50, 20] + [0] * 9)
    study = make(table, prices=price_list(uses=[30, 20, 0]), capacity="volume")
    study.order(["p0", "p1"], "a")
    study.tell(lines(("p0", "a", None, "failed"), ("p1", "a", None, "cancelled")))
    with pytest.raises(ib.IcebreakerError, match="'p0' has 20 of its sample left"):
        study.order("p0", "a")
    orders = study.ask(100, columns=["a", "b"])
    assert sorted(orders["row"] + orders["column"]) == ["p0b", "p1a", "p1b", "p2b"]


def test_a_new_price_lifts_no_limit(make, empty):
    limits = price_list(batch_size=4, uses=2)
    study = make(empty.assign(volume=9), prices=limits, capacity="volume")
    study.change(prices={"a": 5})
    study.change(prices=price_list(uses=3).tail(1))
    found = study.prices().head(3)[["cost", "batch_size", "uses"]]
    assert found.to_numpy().tolist() == [[5, 4, 2], [1, 4, 2], [1, 4, 3]]


def test_no_sample_is_taken_where_its_amount_is_unknown(make, empty, lines):
    study = make(empty.assign(volume=np.nan), prices=price_list(uses=1), capacity="volume")
    study.tell(lines(("p3", "volume", 2)))
    with pytest.warns(ib.IcebreakerWarning, match="no number for 11 rows"):
        assert study.ask(100)["row"].tolist() == ["p3", "p3"]
    for bad in (-1, "lots"):
        with pytest.raises(ib.IcebreakerError, match="capacity must be a number"):
            study.tell(lines(("p4", "volume", bad)))


@pytest.mark.parametrize("times", [1, 3])
def test_others_can_write_while_an_ask_chooses_and_it_neither_overlaps_nor_overspends(make, times):
    study = make(budget=12)
    rows = iter(study.table().index)
    with pytest.warns(ib.IcebreakerWarning, match="of the budget is left"):
        orders = study.ask(12, strategy=Meddling(lambda: study.order(next(rows)), times))
    assert len(orders) == 12 - 3 * times and orders["row"].min() == f"p{times}"
    assert not study.orders().duplicated(["row", "column"]).any()


@pytest.mark.parametrize("readings, mean", [([5.1, 5.4, 5.7], 5.4), ([2, 2, 8], 4)])
def test_replicates_are_all_kept_and_the_cell_is_their_mean(make, lines, readings, mean):
    study = make()
    study.order("p0", "a")
    results = lines(*(("p0", "a", reading) for reading in readings))
    with pytest.raises(ib.IcebreakerError, match="--replicates"):
        study.tell(results)
    assert study.tell(results, replicates=True).new == 1
    assert study.tell(results, replicates=True).changes == 0
    assert study.table().at["p0", "a"] == pytest.approx(mean)
    kept = study.ledger().query("event == 'result'")
    assert kept["value"].tolist() == readings and kept["replicate"].tolist() == [1, 2, 3]
    assert study.status().spent == 1


def test_a_later_replicate_joins_a_given_value_and_a_correction_replaces_both(make, empty, lines):
    study = make(empty.assign(a=[4.0] + [np.nan] * 11))
    assert study.tell(lines(("p0", "a", 6)), replicates=True).replicated == 1
    assert study.table().at["p0", "a"] == 5
    assert study.tell(study.table()).changes == 0
    study.tell(lines(("p0", "a", 9)), correct=True)
    assert study.table().at["p0", "a"] == 9
    assert study.ledger()["current"].tolist() == [False, False, True]


def test_the_table_told_back_is_no_further_replicate(make, lines):
    study = make()
    study.tell(lines(("p0", "a", 1), ("p0", "a", 2)), replicates=True)
    assert study.tell(study.table(), replicates=True).changes == 0


@pytest.mark.parametrize("readings", [["up", "down"], ["<0.5", 0.7]])
def test_replicates_without_a_mean_are_refused(make, lines, readings):
    with pytest.raises(ib.IcebreakerError, match="have no mean"):
        make().tell(lines(*(("p0", "a", reading) for reading in readings)), replicates=True)
