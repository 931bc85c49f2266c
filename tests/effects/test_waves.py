import itertools

import numpy as np
import pandas as pd
import pytest

import pyro_icebreaker as ib
from pyro_icebreaker.effects.cohort import Cohort
from pyro_icebreaker.effects.formulas.formula import Formula
from pyro_icebreaker.effects.waves import Waves
from pyro_icebreaker.files.declarations import table_schema


@pytest.mark.parametrize("by_hand_before", [0, 1, 2, 3, None])
def test_a_rows_expected_weight_is_one_whenever_it_is_measured_by_hand(by_hand_before):
    """Summed over all that can happen to one row in three rounds."""
    chances, total = [0.2, 0.5, 0.1], 0.0
    for luck in itertools.product([True, False], repeat=3):
        lines, measured = [], False
        for number, chance in enumerate(chances):
            measured |= number == by_hand_before
            lines.append((number, 0, chance, luck[number] and not measured, not measured))
            lines.append((number, number + 1, 1.0, True, True))  # so that each round has a result
            measured |= luck[number]
        measured |= by_hand_before == 3
        table = pd.DataFrame({"x": [1.5 if measured else np.nan, 2.5, 3.5, 4.5]})
        record = pd.DataFrame(lines, columns=["round", "row", "probability", "drawn", "open"])
        cohort = Cohort(table, table_schema(table), Formula("x ~ 1"))
        weight = Waves.of(record, table.index).weights(cohort)[0][0]
        total += weight * np.prod(np.where(luck, chances, 1 - np.array(chances)))
    assert total == pytest.approx(1)


def one_round(table, chance, seed=0, is_open=True):
    drawn = (np.random.default_rng(seed).random(len(table)) < chance) & is_open
    fields = {"probability": chance, "drawn": drawn, "open": is_open}
    return pd.DataFrame({"round": 1, "row": table.index, **fields})


@pytest.mark.parametrize("how", ["failed", "refused"])
def test_rows_without_a_result_are_made_up_for_by_those_like_them(cohort, imputing, how):
    imputing(mean=lambda table: 0 * table["z"])  # so that raking cannot do it
    whole = cohort(6000)[["x", "z", "proxy"]]
    lost = np.random.default_rng(1).random(6000) < 1 / (1 + np.exp(0.5 - 1.5 * whole["proxy"]))
    record = one_round(whole, 0.5, is_open=~lost.to_numpy() if how == "refused" else True)
    table = whole.assign(x=whole["x"].where(record["drawn"] & ~lost))
    result = ib.estimate(table, "x ~ 1", probabilities=record)
    assert table["x"].mean() - whole["x"].mean() < -0.2
    assert result.summary()["estimate"].item() == pytest.approx(whole["x"].mean(), abs=0.07)
    assert "nothing to do with the value itself" in result.methods


def test_rows_added_after_the_last_draw_are_left_out_and_named(cohort, imputing):
    whole = cohort()
    record = one_round(whole[:500], 0.3)
    table = whole.assign(x=whole["x"].where(record["drawn"].reindex(whole.index, fill_value=False)))
    result = ib.estimate(table, "level ~ x", probabilities=record)
    before = ib.estimate(table[:500], "level ~ x", probabilities=record)
    pd.testing.assert_frame_equal(result.summary(), before.summary())
    assert "100 rows that had no chance" in result.notes[0]


def test_a_few_drawn_rows_do_not_stand_for_a_cohort(cohort, imputing):
    whole = cohort()
    record = one_round(whole, 0.01, is_open=np.arange(600) >= 100)
    table = whole.assign(x=whole["x"].where(record["drawn"] | ~record["open"]))
    result = ib.estimate(table, "level ~ x", probabilities=record)
    assert result.method == "estimated weights"
    assert "assumes that cells are missing at random" in result.notes[0]


def test_draws_for_another_column_do_not_set_most_rows_aside(cohort, imputing):
    whole = cohort()
    table = whole.assign(x=whole["x"][50:])
    result = ib.estimate(table, "level ~ x", probabilities=one_round(whole, 0.2))
    pd.testing.assert_frame_equal(result.summary(), ib.estimate(table, "level ~ x").summary())


@pytest.mark.parametrize(("told", "note"), [(0, "200 rows that had no chance"), (1, "too narrow")])
def test_new_rows_with_hardly_a_result_yet_are_pointed_out(cohort, imputing, told, note):
    whole = cohort()
    first = one_round(whole[:400], 0.3)
    second = one_round(whole[400:], 0.3).assign(round=2)
    results = [*first["row"][first["drawn"]], *second["row"][second["drawn"]][:told]]
    table = whole.assign(x=whole["x"][results])
    assert note in ib.estimate(table, "level ~ x", "linear", pd.concat([first, second])).methods
