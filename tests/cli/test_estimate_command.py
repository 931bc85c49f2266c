import numpy as np
import pandas as pd
import pytest

import pyro_icebreaker as ib
from pyro_icebreaker.cli import main

MODEL = ["--formula", "ill ~ marker + age", "--family", "logistic"]
QUICK = ib.Config(num_steps=20, num_chains=2)
pytestmark = pytest.mark.filterwarnings("ignore::pyro_icebreaker.IcebreakerWarning")


@pytest.fixture
def whole(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    marker, age, noise = rng.normal(size=(3, 400)).round(2)
    table = pd.DataFrame({"ill": 1.0 * (marker + 2 * noise > 1), "marker": marker, "age": age})
    table.to_csv("cohort.csv", index=False)
    return table


def test_a_table_gives_ratios_a_paragraph_and_files(whole, tmp_path, capsys):
    assert main(["estimate", "cohort.csv", *MODEL, "-o", "out.csv", "--plot", "forest.png"]) == 0
    result = ib.estimate(whole, "ill ~ marker + age", "logistic")
    printed = capsys.readouterr().out
    assert printed.startswith(str(result)) and "We estimated odds ratios of ill = 1" in printed
    written = result.table().rename_axis(columns=None).assign(event="ill = 1")
    pd.testing.assert_frame_equal(pd.read_csv("out.csv", index_col="term"), written)
    assert (tmp_path / "forest.png").read_bytes().startswith(b"\x89PNG")


def test_a_study_is_estimated_with_its_recorded_probabilities(whole, capsys):
    goal = ib.Effect("ill ~ marker + age", "logistic")
    study = ib.Study.create("a.study", whole.assign(marker=np.nan), goal=goal, config=QUICK)
    for _ in range(2):
        orders = study.ask(60)
        study.tell(orders.assign(value=whole["marker"][orders["row"]].to_numpy()))
    assert main(["estimate", "a.study"]) == 0
    printed = " ".join(capsys.readouterr().out.split())
    assert "120 of them, drawn at random with known" in printed and ") in 2 rounds" in printed
    assert main(["estimate", "a.study", "--probabilities", "age"]) == 2


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "needs --formula"),
        (["--formula", "ill ~ weight"], "cohort.csv: The formula 'ill ~ weight' names 'weight'"),
        ([*MODEL, "--plot", "forest.doc"], "end the name in .png"),
        ([*MODEL, "-o", "cohort.csv"], "never overwritten"),
    ],
)
def test_a_mistake_gets_one_message(whole, arguments, cause, capsys):
    assert main(["estimate", "cohort.csv", *arguments]) == 2
    printed = capsys.readouterr()
    assert cause in printed.err and not printed.out
