import gc
import importlib
import os
import types
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import pyro_icebreaker as ib
from pyro_icebreaker.acquire.strategies.registry import STRATEGY_NAMES, get_strategy
from pyro_icebreaker.infer.loop import Chains
from pyro_icebreaker.posterior import fitting
from pyro_icebreaker.posterior.posterior import fitted_of
from pyro_icebreaker.simulate.protocol import split_table
from pyro_icebreaker.simulate.run import PARTS

# The other two choose rows by a class that is known beforehand.
FOR_ANY_TABLE = [name for name in STRATEGY_NAMES if name not in ("afe", "balanced")]

CONFIG = ib.Config(num_steps=20, num_chains=2, num_draws=8)
PAPER = ib.Config.paper(num_steps=8, num_draws=4)


def make_table(seed=0):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(50, 1)) + 0.5 * rng.normal(size=(50, 4))
    table = pd.DataFrame(values, [f"p{i}" for i in range(50)], list("abcy"))
    return table.assign(y=np.where(table["y"] > 0, "ill", "well"))


def run(strategies="rows", table=None, **options):
    defaults = {"spend": 12, "rounds": 2, "seeds": [0], "config": CONFIG}
    return ib.replay(make_table() if table is None else table, strategies, **defaults | options)


def assert_same(left, right):
    for part in PARTS:
        pd.testing.assert_frame_equal(getattr(left, part), getattr(right, part), check_exact=True)


class Watching(ib.Strategy):
    def __init__(self):
        self.seen = []

    def choose(self, situation):
        self.seen.append(situation)
        return get_strategy("rows").choose(situation)


@pytest.fixture
def fits(monkeypatch):
    """The tables that were fitted."""
    module, tables = importlib.import_module("pyro_icebreaker.posterior.fit"), []
    plan = module.plan_fit
    monkeypatch.setattr(module, "plan_fit", lambda t, *a, **k: tables.append(t) or plan(t, *a, **k))
    return tables


def test_buying_lowers_the_error_and_leaves_the_caller_alone(capsys):
    table = make_table()
    torch.set_num_threads(2)
    try:
        result = run(table=table, spend=60, start=0, config=CONFIG.replace(num_steps=100))
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(1)
    curves = result.curves
    assert list(curves) == [
        "strategy",
        "seed",
        "round",
        "spent",
        "cells",
        "rows",
        "nll",
        "rmse",
        "error",
    ]
    assert curves["spent"].tolist() == curves["cells"].tolist() == [0, 60, 120]
    assert curves["rmse"].iloc[-1] < 0.9 < curves["rmse"].iloc[0]
    assert curves["rows"].iloc[-1] == result.purchases["row"].nunique()
    pd.testing.assert_frame_equal(table, make_table())
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("name", FOR_ANY_TABLE)
def test_changing_every_unbought_cell_changes_no_choice(name):
    options = {"target": "y", "score_rounds": [0], "start": 0.1}
    table = make_table()
    purchases = run(name, table, **options).purchases
    known = split_table(table, 0, "y", start=0.1).start.notna()
    known = known.reindex(table.index, fill_value=False)
    for row, column in zip(purchases["row"], purchases["column"], strict=True):
        known.loc[row, column] = True
    other = make_table(seed=1)[list("abc")] * 1000 + 50
    other["y"] = table["y"].map({"ill": "well", "well": "ill"})
    changed = run(name, table.where(known, other), **options).purchases
    assert len(purchases) > 20
    pd.testing.assert_frame_equal(changed, purchases, check_exact=True)


def test_no_hidden_value_can_be_reached_from_a_situation():
    spy, table = Watching(), make_table()
    run(spy, table, score_rounds=[0], start=0)
    situation = spy.seen[-1]
    hidden = table["a"].drop(situation.table["a"].dropna().index).to_numpy()
    reached, queue, arrays = set(), [situation], 0
    while queue:
        item = queue.pop()
        if id(item) in reached or isinstance(item, type | types.ModuleType):
            continue
        reached.add(id(item))
        if isinstance(item, np.ndarray):
            arrays += item.dtype == float
            assert item.dtype != float or not np.isin(hidden, item).any()
            queue.append(item.base)
        elif isinstance(item, types.FunctionType):
            queue += item.__closure__ or ()
        else:
            queue += gc.get_referents(item)
    assert arrays >= 3


def test_one_fit_a_round_and_none_that_nobody_needs(fits):
    run("icebreaker", start=0.1)
    assert len(fits) == 3
    curves = run("scatter", rounds=4, score_rounds=[4]).curves
    assert len(fits) == 4
    assert curves["nll"].notna().tolist() == [False] * 4 + [True]


@pytest.fixture
def batches(monkeypatch):
    """For each batch of chains, its tables and its steps."""
    found = []

    def chains(problems, kernel):
        found.append((len(problems), problems[0].config.num_steps))
        return Chains(problems, kernel)

    monkeypatch.setattr(fitting, "Chains", chains)
    return found


def test_seeds_and_strategies_share_a_batch_and_a_seeds_first_fit(batches):
    options = {"seeds": range(3), "start": 0.2, "rounds": 1, "config": PAPER}
    curves = run(["scatter", "rows"], **options).curves
    assert [tables for tables, _ in batches] == [3, 6]
    first = curves[curves["round"] == 0].groupby("seed")["nll"]
    assert (first.nunique() == 1).all() and first.first().is_unique
    batches.clear()
    run(["scatter", "rows"], together=4, **options)
    assert [tables for tables, _ in batches] == [3, 3, 3, 3]


def test_only_strategies_that_ask_get_fits_in_unscored_rounds(batches):
    run(["icebreaker", "rows"], seeds=range(3), start=0.2, score_rounds=[2], config=PAPER)
    assert [tables for tables, _ in batches] == [1, 2, 3, 6]


def test_each_run_of_a_group_gets_the_fit_of_its_own_cells():
    class Checking(Watching):
        def choose(self, situation):
            fitted, table = fitted_of(situation.fit()), situation.table.dropna(how="all")
            assert list(fitted.row_ids) == list(table.index)
            assert (fitted.training.measured == table.notna()).all(axis=None)
            return super().choose(situation)

    run([spy := Checking(), "scatter"], seeds=range(3), start=0.2)
    assert len(spy.seen) == 6


def test_rounds_start_warm_unless_they_are_named_or_the_table_has_outgrown_them(batches):
    options = {"config": PAPER.replace(warm_start=0.5), "spend": 6, "start": 0.45, "rounds": 6}
    run(**options)
    steps = [steps for _, steps in batches]
    assert steps[0] == 8 and 1 <= steps[1:].count(8) <= 2 and steps.count(4) >= 4
    batches.clear()
    run(fresh_rounds=[warm := steps.index(4)], **options)
    assert [steps for _, steps in batches] == [*steps[:warm], 8, *steps[warm + 1 :]]


def test_a_run_does_not_start_warm_from_anothers_fit(batches):
    options = {"config": PAPER.replace(warm_start=0.5), "spend": 2, "start": 0.45, "rounds": 1}
    run(["rows", "icebreaker"], score_rounds=[1], **options)
    assert sorted(batches) == [(1, 4), (1, 8), (1, 8)]


def test_unspent_money_carries_over_and_free_columns_are_known():
    spy, prices = Watching(), {"a": 0, "b": 5, "c": 5, "y": 5}
    result = run(spy, spend=3, rounds=4, prices=prices, start=0, score_rounds=[4])
    assert [situation.money for situation in spy.seen] == [3, 6, 4, 7]
    assert [situation.rounds_left for situation in spy.seen] == [4, 3, 2, 1]
    assert result.curves["spent"].tolist() == [0, 0, 5, 5, 10]
    assert spy.seen[0].table.count().to_dict() == {"a": 40, "b": 0, "c": 0, "y": 0}


def test_strategies_of_a_seed_share_their_random_stream():
    purchases = run(["rows", Watching()], seeds=[0, 1], start=0, score_rounds=[0]).purchases
    rows = purchases.groupby(["strategy", "seed"])["row"].agg(list)
    assert rows["rows", 0] == rows["Watching", 0] != rows["rows", 1]


def test_a_class_target_with_information_curves_and_an_ignored_column():
    table = make_table().assign(note="x")
    result = run(table=table, target="y", schema={"note": "ignore"}, auic=True, start=0, rounds=1)
    assert result.curves.loc[0, ["nll", "roc_auc", "auic"]].tolist() == pytest.approx(
        [np.log(2), 0.5, 3 * np.log(2)]
    )
    steps = result.information.pivot(index="step", columns="order", values="nll")
    assert set(steps) == {"model", "random", "single"}
    assert steps.loc[3].tolist() == pytest.approx([result.curves["nll"][1]] * 3)
    assert result.curves["auic"][1] == pytest.approx(np.trapezoid(steps["model"]))
    assert result.first_choices["count"].sum() == 10
    assert "Predicting y, judged by nll" in result.describe()
    assert len(result.figures()) == 5


@pytest.mark.parametrize(
    "options, message",
    [
        ({"strategies": ["best"]}, "Unknown strategy 'best'"),
        ({"strategies": ["rows", "rows"]}, "its own name"),
        ({"strategies": []}, "at least one strategy"),
        ({"spend": 0}, "spend"),
        ({"spend": float("nan")}, "spend"),
        ({"rounds": 1.5}, "rounds"),
        ({"seeds": 5}, "seeds must be a list"),
        ({"seeds": [1, 1]}, "different"),
        ({"score_rounds": [3]}, "score_rounds"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"together": 0}, "together"),
        ({"fresh_rounds": 1}, "fresh_rounds must be a list"),
        ({"auic": True}, "target"),
        ({"target": "z"}, "'z'"),
        ({"config": "fast"}, "Config"),
        ({"hidden": 0}, "no hidden cell"),
        ({"table": make_table().iloc[:1]}, "at least 2 rows"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ib.IcebreakerError, match=message):
        run(**options)


def test_a_budget_beyond_the_pool_gets_a_notice():
    with pytest.warns(ib.IcebreakerWarning, match="whole pool"):
        run(spend=500, start=0, score_rounds=[0])


def test_a_folder_resumes_only_the_same_run(tmp_path, fits):
    options = {"folder": tmp_path, "score_rounds": [2]}
    first = run(**options)
    (stored,) = tmp_path.iterdir()
    assert_same(run(**options), first)
    assert len(fits) == 1
    run(seeds=[0, 1], **options)
    assert len(fits) == 2
    table = make_table()
    table.iloc[3, 1] += 1
    changes = [{"table": table}, {"row_fee": 1}, {"config": CONFIG.replace(num_steps=22)}]
    changes += [{"together": 1}, {"fresh_rounds": [1]}]
    for count, change in enumerate(changes, start=3):
        run(**options | change)
        assert len(fits) == count
    stored.write_text(stored.read_text()[:100])
    with pytest.warns(ib.IcebreakerWarning, match="damaged"):
        assert_same(run(**options), first)


def test_two_jobs_give_the_serial_result():
    options = {"strategies": "icebreaker", "seeds": range(4), "rounds": 1, "start": 0.1}
    assert_same(run(n_jobs=2, together=2, **options), run(together=2, **options))


def test_an_interrupted_replay_resumes_to_the_same_result(tmp_path):
    options = {"seeds": range(5), "together": 2, "score_rounds": [2], "folder": tmp_path}
    whole = run(**options)
    for path in tmp_path.glob("*seed[234]*"):
        path.unlink()
    assert_same(run(**options), whole)


def test_a_dask_cluster_that_loses_a_worker_gives_the_serial_result(tmp_path):
    distributed = pytest.importorskip("distributed")
    marker, parent = str(tmp_path / "killed"), os.getpid()

    class Fatal(ib.Strategy):
        """Ends the first worker process that reaches a second round."""

        def choose(self, situation):
            if os.getpid() != parent and situation.rounds_left == 1:
                try:
                    Path(marker).touch(exist_ok=False)
                    os._exit(1)
                except FileExistsError:
                    pass
            return get_strategy("scatter").choose(situation)

    options = {"strategies": Fatal(), "seeds": range(4), "score_rounds": [2], "together": 2}
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            local_directory=str(tmp_path),
        ) as cluster,
    ):
        on_dask = run(scheduler=cluster.scheduler_address, **options)
    assert Path(marker).exists()
    assert_same(on_dask, run(**options))
