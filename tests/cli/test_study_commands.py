import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_diabetes

import pyro_icebreaker as ib
from pyro_icebreaker.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run a command in an empty folder, check its exit status, and return (stdout, stderr)."""
    monkeypatch.chdir(tmp_path)

    def run(command, status=0):
        found = main(command.split())
        printed = capsys.readouterr()
        assert found == status, printed.err
        return printed

    return run


@pytest.fixture
def started(run):
    Path("sheet.csv").write_text("id,a,b\n001,,\n002,,\n003,,\n")
    run("init s.study sheet.csv --id-column id --strategy rows --audit-share 0 --budget 20")
    return ib.Study.open("s.study")


def test_a_whole_study(run):
    truth = load_diabetes(as_frame=True, scaled=False).frame.head(120)
    truth["sex"] = truth["sex"].map({1: "f", 2: "m"})
    truth.index = pd.Index([f"{i:03}" for i in range(1, 121)], name="patient")
    first = truth.columns.drop("s6")
    pd.DataFrame(np.nan, truth.index, first).to_csv("sheet.csv")
    pd.DataFrame({"column": first, "cost": 2}).to_csv("prices.csv", index=False)
    Path("tiny.json").write_text('{"num_steps": 40, "num_chains": 2, "num_draws": 8}')

    def lab(path):
        """The order with its values, after a spreadsheet has turned the id 007 into 7."""
        orders = pd.read_excel(path) if path.endswith("xlsx") else pd.read_csv(path)
        cells = zip(orders["row"].astype(int), orders["column"], strict=True)
        values = [truth.at[f"{row:03}", column] for row, column in cells]
        return orders.assign(row=orders["row"].astype(int), value=values).astype({"status": object})

    def status():
        return json.loads(run("status s.study --json").out)

    run(
        "init s.study sheet.csv --id-column patient --target target --prices prices.csv "
        "--budget 1200 --config tiny.json --audit-share 0.1"
    )
    assert status()["advice"]["verdict"] == "start"
    run("ask s.study --spend 400 -o first.xlsx")
    results = lab("first.xlsx")
    late, early = results.tail(20), results.iloc[:-20].copy()
    failed, slipped = early.index[0], early.index[early["column"] == "bmi"][-1]
    early.loc[failed, ["value", "status"]] = [None, "failed"]
    early.loc[slipped, "value"] *= 100
    early.to_csv("early.csv", index=False, sep=";")
    assert "nothing saved" in run("tell s.study early.csv --dry-run").out
    assert status()["measured"] == 0
    told = run("tell s.study early.csv")
    assert "1 failed" in told.out and "Please check" in told.err and "'bmi'" in told.err
    assert (status()["open_orders"], status()["pending"]) == (20, 40)

    results.loc[[slipped]].to_csv("fix.csv", index=False)
    assert "--correct" in run("tell s.study fix.csv", status=2).err
    assert "1 corrected" in run("tell s.study fix.csv --correct").out
    assert "0 new values" in run("tell s.study early.csv").out

    run("ask s.study --spend 400 -o second.csv")
    run("add s.study --column s6 --type s6=positive")
    run("order s.study --row 1 --row 2 --row 3 --column s6 -o third.csv")
    pd.concat([lab("second.csv"), lab("third.csv"), late]).to_excel("rest.xlsx", index=False)
    run("tell s.study rest.xlsx")
    assert "Only" in run("ask s.study --spend 900 -o fourth.csv").err
    lab("fourth.csv").to_csv("fourth.csv", index=False)
    run("tell s.study fourth.csv")

    end = status()
    assert end["pending"] == 0 and 1190 <= end["spent"] <= 1200
    assert end["audit"]["cells"] >= 20 and end["audit"]["coverage"] > 0.6
    assert "90% intervals" in " ".join(run("status s.study").out.split())
    run("report s.study -o report.html")
    assert Path("report.html").read_text().count("<img") == 4

    for what in ("measured", "filled", "ledger", "schema", "prices"):
        run(f"export s.study --what {what} -o out-{what}.csv")
    run("export s.study --draws 3 -o draws.csv")
    measured = ib.read_table("out-measured.csv", "patient")[truth.columns]
    assert measured.notna().sum().sum() == end["measured"]
    assert ((measured == truth) | measured.isna()).all(axis=None)
    assert pd.read_csv("out-filled.csv")[truth.columns].notna().all(axis=None)
    assert pd.read_csv("out-ledger.csv")["charged"].sum() == end["spent"]
    assert pd.read_csv("draws.csv")[".imp"].value_counts().to_dict() == dict.fromkeys(range(4), 120)


@pytest.mark.parametrize("command", ["ask s.study --spend 2", "export s.study", "report s.study"])
@pytest.mark.parametrize("output", ["s.study", "sheet.csv", "absent/x.csv", "x.doc"])
def test_a_bad_output_is_refused_before_anything_happens(run, started, command, output):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    run(f"{command} -o {output}", status=2)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_an_order_file_is_replaced_only_once_its_results_are_told(run, started):
    run("ask s.study --spend 2 -o orders.csv")
    pd.read_csv("orders.csv").assign(value=1.5).to_csv("orders.csv", index=False)
    for command in ("ask s.study --spend 2", "orders s.study", "export s.study"):
        assert "Tell them first" in run(f"{command} -o orders.csv", status=2).err
    run("tell s.study orders.csv")
    run("ask s.study --spend 2 -o orders.csv")
    assert pd.read_csv("orders.csv")["order"].tolist() == [3, 4]


def test_commands_that_change_a_study(run, started):
    assert "001" in run("order s.study --row 1 --row 2").out
    assert "Cancelled 2 orders" in run("cancel s.study --column b").out
    run("orders s.study -o again.csv")
    assert pd.read_csv("again.csv")["order"].tolist() == [1, 3]
    Path("more.csv").write_text("id,c\n1,4.5\n004,\n")
    assert "Added 1 row and 1 column" in run("add s.study more.csv").out
    assert started.table().at["001", "c"] == 4.5
    Path("prices.csv").write_text("column;cost\nc;2,5\n")
    run("change s.study --budget none --prices prices.csv --type a=count --target a")
    assert (started.status().budget, started.status().target) == (None, "a")
    assert started.prices()["cost"].tolist() == [1, 1, 2.5]
    run("withdraw s.study --row 001 --yes")
    assert started.table().index.tolist() == ["002", "003", "004"]


@pytest.mark.parametrize(
    "command, message",
    [
        ("status sheet.csv", "not a study"),
        ("init s.study sheet.csv", "already exists"),
        ("tell s.study absent.csv", "absent.csv"),
        ("cancel s.study", "--all"),
        ("cancel s.study --order 9", "no order number 9"),
        ("order s.study --row 9", "no row '9'"),
        ("withdraw s.study --row 1", "--yes"),
        ("change s.study", "what to change"),
        ("change s.study --budget lots", "give a number"),
        ("change s.study --type a", "COLUMN=TYPE"),
        ("change s.study --goal predict", "needs --target"),
        ("change s.study --goal fill --target a", "goes with the goal predict"),
        ("change s.study --target a --formula a~b", "goes with the goal effect"),
        ("change s.study --capacity z", "no column 'z'"),
        ("ask s.study --spend 2 --rows absent.csv", "absent.csv"),
        ("add s.study", "--row or --column"),
        ("export s.study --what ledger --draws 2 -o x.csv", "--draws"),
    ],
)
def test_a_mistake_gets_one_message(run, started, command, message):
    printed = run(command, status=2)
    assert message in printed.err and printed.err.count("\n") == 1 and not printed.out


def test_text_stays_text_in_an_order_and_reads_back(run):
    table = pd.DataFrame(np.nan, ["=cmd()"], ["@sum"])
    study = ib.Study.create("s.study", table)
    run("order s.study --row =cmd() -o orders.csv")
    assert "'=cmd(),'@sum" in Path("orders.csv").read_text()
    Path("orders.csv").write_text(Path("orders.csv").read_text().replace("@sum,1,", "@sum,1,3"))
    run("tell s.study orders.csv")
    assert study.table().at["=cmd()", "@sum"] == 3


@pytest.mark.parametrize(
    "flags, goal",
    [
        ("--target a --target B", ib.Predict("a", "b")),
        ("--goal learn", ib.Learn()),
        ("--column b", ib.Fill("b")),
    ],
)
def test_init_and_change_take_a_goal(run, started, flags, goal):
    run(f"init t.study sheet.csv --id-column id {flags}")
    assert started.goal() == ib.Fill()
    run(f"change s.study {flags}")
    assert ib.Study.open("t.study").goal() == started.goal() == goal
    run("change s.study --no-target")
    assert started.goal() == ib.Fill()


@pytest.mark.parametrize(
    "text",
    [
        "003\n001\n",
        "\ufeff3\r\n\r\n1",
        "ID\n3\n1\n",
        "samples\n003\n001\n",
        "rank,row,score\n1,3,0.9\n2,1,0.8\n",
        "Freezer 2\n\nbox;id\n2;003\n2;001\n;\n",
    ],
)
def test_rows_come_from_a_file(run, started, text):
    Path("rows.csv").write_text(text, encoding="utf-8")
    run("order s.study --rows rows.csv --column a")
    run("ask s.study --spend 9 --rows rows.csv")
    assert sorted(started.orders()["row"][:2]) == ["001", "003"]
    assert sorted(started.orders()["row"]) == ["001", "001", "003", "003"]


@pytest.mark.parametrize(
    "text, message",
    [("009\n001\n", "line 1.*no row '009'"), ("1,2\n3,1\n", "heading 'id'"), ("id\n", "no row")],
)
def test_a_doubtful_file_of_rows_orders_nothing(run, started, text, message):
    Path("rows.csv").write_text(text)
    assert re.search(message, run("order s.study --rows rows.csv", status=2).err)
    assert started.orders().empty


def test_a_lab_with_plates_samples_and_replicates(run):
    Path("sheet.csv").write_text("id,ml,a\nabout,left,assay\np1,5,\np2,1,\np3,5,\np4,5,-99\n")
    Path("prices.csv").write_text("column,cost,batch_size,uses\na,2,3,4\n")
    run(
        "init s.study sheet.csv --id-column id --prices prices.csv --capacity ml --skip-lines 2 "
        "--missing -99 --strategy scatter"
    )
    run("ask s.study --spend 100 -o order.csv")
    assert sorted(pd.read_csv("order.csv")["row"]) == ["p1", "p3", "p4"]
    Path("results.csv").write_text("p1,a,5.1\np1,a,5.4\np1,a,5.7\n")
    run("tell s.study results.csv --no-header --replicates")
    assert ib.Study.open("s.study").table().at["p1", "a"] == 5.4
