"""A study written in format 2 must open for ever. Never regenerate its file.

It has an effect as its goal, two random draws, plates, samples, replicates, a formula, a group,
dates, a corrected value of the first sheet, a withdrawn row and stored figures.
"""

import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

import pyro_icebreaker as ib
from pyro_icebreaker.study.fits import config_of


@pytest.fixture
def study(tmp_path):
    return ib.Study.open(shutil.copy(Path(__file__).parent / "data" / "format2.study", tmp_path))


def test_it_holds_what_was_told(study):
    table, status, ledger = study.table(), study.status(), study.ledger()
    assert study.goal() == ib.Effect("y ~ x + age", terms=["x"])
    assert table.index.tolist() == [f"{i:03}" for i in range(1, 60)]
    assert (table.at["001", "y"], table["y"].sum()) == (1.5, pytest.approx(3.79))
    assert table.loc["004", ["x", "clinic", "day", "ml"]].tolist() == [0, "c3", "2024-01-04", 10]
    assert ledger.query("row == '004' and column == 'x'")["value"].dropna().tolist() == [-0.5, 0.5]
    assert ledger["probability"].sum() == pytest.approx(23.476707)
    assert study.prices().iloc[2][["cost", "batch_size", "uses"]].tolist() == [2, 4, 6]
    assert (study.schema()["twice"].formula, study.schema()["age"].missing) == ("2 * age", (-99,))
    assert (status.spent, status.pending, status.left) == (64, 8, 128)
    assert (status.bought, status.given, status.buyable) == (31, 177, 23)
    assert status.figures.is_current and "1.22" in status.figures.answer.headline
    assert status.figures.at_stake["error"] == pytest.approx(0.45, abs=0.005)


def test_its_config_keeps_what_was_chosen_and_not_the_defaults_of_its_day():
    stored = {"num_steps": 40, "batch_size": 128, "preconditioner": "frozen", "step_size": 0.2}
    snapshot = SimpleNamespace(settings={"config": stored})
    assert config_of(snapshot) == ib.Config(num_steps=40, step_size=0.2)
    chosen = ib.Config(**stored)
    assert config_of(SimpleNamespace(settings={"config": chosen.to_json()})) == chosen


def test_it_can_be_carried_on(study):
    assert study.estimate().summary().at["x", "estimate"] == pytest.approx(1.22, abs=0.15)
    assert study.tell(study.orders().assign(value=0.25)).new == 4
    orders = study.ask(10)
    assert len(orders) == 4 and "003" not in set(orders["row"])  # Its sample went on a failure.
