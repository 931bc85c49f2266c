"""A study written in format 1 must open for ever. Never regenerate its file.

Its config names only three settings, as if the others had been added since, and its cached fit
is from a release whose model files cannot be read.
"""

import shutil
from pathlib import Path

import pytest

import pyro_icebreaker as ib


@pytest.fixture
def study(tmp_path):
    return ib.Study.open(shutil.copy(Path(__file__).parent / "data" / "format1.study", tmp_path))


def test_it_holds_what_was_told(study):
    table, status = study.table(), study.status()
    assert table.index.tolist() == [f"00{i}" for i in range(1, 10)]
    assert table["crp"].dropna().tolist() == [1.5, 2.5, 4, 8, 5.4, "<0.5", 3, 3]
    assert study.schema()["stage"].levels == ("I", "II", "III")
    assert study.schema()["note"].kind == "ignore"
    assert (status.spent, status.pending, status.left) == (36, 1, 63)
    assert (status.unavailable, status.audit.numbers, status.audit.levels) == (2, 2, 3)
    assert study.ledger().query("current == False")["status"].tolist() == ["ok", "failed"]


def test_it_can_be_carried_on(study):
    assert study.tell(study.orders().assign(value="east")).new == 1
    assert study.order("009", ["crp", "stage"])["price"].tolist() == [7, 2]
    assert len(study.ask(5)) == 3
    config = study.posterior().config
    assert (config.num_steps, config.num_chains, config.num_draws) == (40, 2, 8)


def test_a_fit_cached_by_another_release_is_made_again(study):
    assert study.filled().at["009", "crp"] > 0
