import numpy as np
import pandas as pd
import pytest

import pyro_icebreaker as ib
import pyro_icebreaker.posterior.fit
from pyro_icebreaker.posterior.posterior import from_bytes
from pyro_icebreaker.study.ledger import file


@pytest.fixture
def fits(monkeypatch):
    """The tables that models were fitted to."""
    tables, fit = [], pyro_icebreaker.posterior.fit.fit

    def counting(table, *args, **options):
        tables.append(table)
        return fit(table, *args, **options)

    monkeypatch.setattr(pyro_icebreaker.posterior.fit, "fit", counting)
    return tables


@pytest.fixture
def study(make, truth, tiny):
    table = truth.copy()
    table.iloc[30:] = np.nan
    table.iloc[20:30, 1] = np.nan
    return make(table, audit_share=0.2, config=tiny)


def test_one_fit_serves_until_the_data_change(study, answer, fits):
    orders = study.ask(20)
    study.ask(20)
    study.posterior()
    study.tell(answer(orders))
    study.status()
    assert len(fits) == 1
    fresh = study.posterior().impute(study.table())
    pd.testing.assert_frame_equal(study.posterior().impute(study.table()), fresh)
    assert len(fits) == 2


def test_audit_cells_are_scored_by_the_prediction_made_before(study, truth, answer):
    predicted = study.posterior().impute(study.table())
    orders = study.ask(100)
    study.tell(answer(orders))
    audited = orders[orders["reason"].str.startswith("audit")]
    deviation = study.table()[["a", "b"]].std()
    misses = [
        (truth.at[row, column] - predicted.at[row, column]) / deviation[column]
        for row, column in audited.query("column != 'c'")[["row", "column"]].to_numpy()
    ]
    audit = study.status().audit
    assert audit.cells == len(audited) == 20
    # Predictions are Monte Carlo estimates, and depend a little on the rows passed together.
    assert audit.rmse == pytest.approx(np.sqrt(np.mean(np.square(misses))), rel=0.1)


def test_the_filled_table_flags_every_cell(study, lines):
    study.tell(lines(("p40", "a", None, "not_applicable"), ("p41", "a", None, "refused")))
    study.tell(lines(("p42", "a", "<5")))
    study.add(columns="d")
    filled = study.filled()
    assert filled.loc[["p0", "p40", "p41", "p42"], "a (source)"].tolist() == [
        "measured",
        "not applicable",
        "imputed",
        "censored",
    ]
    assert filled.loc["p40", ["a", "a (low)", "a (high)"]].isna().all()
    assert filled.at["p41", "a (low)"] < filled.at["p41", "a"] < filled.at["p41", "a (high)"]
    assert filled.at["p0", "a"] == study.table().at["p0", "a"]
    assert 0.5 <= filled.at["p41", "c (probability)"] <= 1
    assert set(filled["d (source)"]) == {"no data"}
    for draw in study.imputations(2):
        assert draw.index[draw["a"].isna()].tolist() == ["p40"]


@pytest.mark.parametrize("target", [None, "c"])
def test_the_default_strategy_runs_from_an_empty_table(tmp_path, truth, answer, tiny, target):
    empty = pd.DataFrame(np.nan, truth.index, truth.columns)
    study = ib.Study.create(tmp_path / "s.study", empty, target, budget=90, config=tiny)
    for _ in range(3):
        study.tell(answer(study.ask(30)))
    status = study.status()
    assert 85 <= status.spent == status.measured <= 90
    assert 0 < status.audit.cells <= 4


@pytest.fixture
def warm(make, truth, tiny):
    def warm():
        table = truth.copy()
        table.iloc[30:] = np.nan
        config = tiny.replace(warm_start=0.5)
        return make(table, strategy="icebreaker", config=config)

    return warm


def chain_ends(study):
    with file.reading(study.path) as ledger:
        saved = ledger.chain_ends()
    return saved and from_bytes(saved)


def test_a_round_starts_from_the_last_rounds_chains_whatever_was_looked_at(warm, answer, tiny):
    ends = []
    for looks in (False, True):
        study = warm()
        results = answer(study.ask(6))
        assert chain_ends(study).config.num_steps == tiny.num_steps
        for part in (results[:3], results[3:]):
            study.tell(part)
            if looks:
                study.posterior()
        ib.Study.open(study.path).ask(6)
        assert chain_ends(study).config.num_steps == tiny.num_steps // 2
        ends.append(chain_ends(study).draws("weights"))
    np.testing.assert_array_equal(*ends)


def test_the_answers_of_a_warm_study_come_from_a_whole_fresh_fit(warm, answer, tiny):
    study = warm()
    study.tell(answer(study.ask(6)))
    study.ask(6)
    fresh = ib.fit(study.table(), schema=study.posterior().schema, config=tiny)
    np.testing.assert_array_equal(study.posterior().draws("weights"), fresh.draws("weights"))


@pytest.mark.parametrize("change", ["withdraw", "config"])
def test_the_last_rounds_chains_are_erased_with_a_row_or_the_settings(warm, tiny, change):
    study = warm()
    study.ask(10)
    if change == "withdraw":
        study.withdraw("p3")
    else:
        study.change(config=tiny.replace(warm_start=0.25))
    assert chain_ends(study) is None
