"""The life of a study: ``init``, ``ask``, ``tell``, ``status``, ``report`` and ``export``."""

import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from pyro_icebreaker.cli import common, study_changes
from pyro_icebreaker.cli import study_options as options
from pyro_icebreaker.cli.inputs import read_config, with_warnings
from pyro_icebreaker.errors import IcebreakerError, notice


class Export(StrEnum):
    measured = "measured"
    filled = "filled"
    imputations = "imputations"
    ledger = "ledger"
    weights = "weights"
    table1 = "table1"
    schema = "schema"
    prices = "prices"


def register(app: typer.Typer) -> None:
    for command in (init, ask, tell, status, report, export, *study_changes.COMMANDS):
        app.command()(command)


@common.reads_files
def init(
    study: options.StudyFile,
    table: common.TableArgument,
    id_column: common.IdColumn = None,
    goal: options.GoalChoice = None,
    targets: options.Targets = None,
    columns: options.FillColumns = None,
    formula: options.Formula = None,
    family: options.Family = None,
    terms: options.Terms = None,
    method: options.Method = None,
    prices: common.PricesFile = None,
    row_fee: common.RowFee = 0.0,
    budget: Annotated[
        float | None, typer.Option(metavar="N", help="The most that all orders may cost.")
    ] = None,
    capacity: options.Capacity = None,
    schema: common.SchemaFile = None,
    types: options.Types = None,
    strategy: options.StrategyName = "auto",
    audit_share: options.AuditShare = None,
    config: common.ConfigChoice = None,
    seed: common.Seed = 0,
    *,
    reading: common.Reading,
) -> None:
    """Start a study from a sheet of rows and columns, which may be empty."""
    from pyro_icebreaker.files.read import read_table
    from pyro_icebreaker.study.study import Study

    stated = options.stated_goal(goal, targets, columns, formula, family, terms, method)
    declared = options.declarations(schema, types)
    known = read_table(table, id_column, schema=declared, **reading)
    made = Study.create(
        study,
        known,
        goal=stated,
        capacity=capacity,
        prices=prices,
        budget=budget,
        schema=declared,
        config=read_config(config) if config else None,
        seed=seed,
        row_fee=row_fee,
        inputs=common.paths(table, schema),
        **common.given(strategy=strategy, audit_share=audit_share),
    )
    if known.index.name is None:
        notice(
            "The rows are numbered from 0. If a column names them, start again with --id-column."
        )
    typer.echo(repr(made.schema()))
    common.say(
        f"{dict(made.status().sentences())['Table']} The goal is to {made.goal().describe()}."
    )
    common.say(f"Made {study}. Next: icebreaker ask {study} --spend N -o orders.xlsx")


@common.reads_files
def ask(
    study: options.StudyFile,
    spend: Annotated[float, typer.Option(metavar="N", help="The most that this order may cost.")],
    output: options.OrderFile = None,
    columns: options.Columns = None,
    rows: options.Rows = None,
    rows_file: options.RowsFile = None,
    strategy: options.StrategyName = None,
    seed: Annotated[
        int | None,
        typer.Option(min=0, max=2**32 - 1, help="Seed of this round's choice; else the study's."),
    ] = None,
    *,
    reading: common.Reading,
) -> None:
    """Choose the next cells to buy, and write an order for the lab to fill in.

    --column, --row and --rows hold the round to some assays or samples.
    """
    opened = options.open_study(study)
    options.check_order_file(opened, output, rows_file)
    named = options.named_rows(opened, rows, rows_file, reading)
    orders = opened.ask(spend, columns or None, named, strategy=strategy, seed=seed)
    options.deliver(orders, study, output, "Ordered")


@common.reads_files
def tell(
    study: options.StudyFile,
    results: Annotated[
        Path, typer.Argument(metavar="RESULTS", help="A filled-in order, or rows by columns.")
    ],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check, but save nothing.")] = False,
    correct: Annotated[
        bool, typer.Option("--correct", help="Let results replace different known ones.")
    ] = False,
    replicates: Annotated[
        bool, typer.Option("--replicates", help="Keep several values of a cell; it is their mean.")
    ] = False,
    id_column: common.IdColumn = None,
    *,
    reading: common.Reading,
) -> None:
    """Record the lab's results: all of the file, or nothing."""
    marks = common.given(id_column=id_column) | reading
    receipt = options.open_study(study).tell(
        results, correct=correct, dry_run=dry_run, replicates=replicates, **marks
    )
    typer.echo(str(receipt))


def status(
    study: options.StudyFile,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")] = False,
    refresh: Annotated[
        bool, typer.Option("--refresh", help="Update the answer first, which may take a fit.")
    ] = False,
) -> None:
    """Show the answer so far, the money, and whether to go on."""
    found = options.open_study(study).status(refresh=refresh)
    typer.echo(json.dumps(found.to_json(), indent=2) if as_json else str(found))


def report(
    study: options.StudyFile,
    output: options.Output,
    refresh: Annotated[
        bool, typer.Option(help="Update the answer first, which may take a fit.")
    ] = True,
) -> None:
    """Write one HTML page on a study, for the person who pays."""
    from pyro_icebreaker.report.page import write_report

    write_report(options.open_study(study), output, refresh=refresh)
    common.say(f"Wrote {output}.")


def export(
    study: options.StudyFile,
    output: options.Output,
    what: Annotated[
        Export | None, typer.Option(help="What to write; the measured table if not given.")
    ] = None,
    draws: Annotated[
        int | None,
        typer.Option(min=1, metavar="M", help="Write M imputations in mice's long form."),
    ] = None,
    coverage: Annotated[float, typer.Option(help="Of the filled table's intervals.")] = 0.9,
    valid: Annotated[
        bool, typer.Option("--valid", help="Fill levels and counts with possible values.")
    ] = False,
    by: Annotated[
        str | None, typer.Option(metavar="COL", help="The column whose levels divide Table 1.")
    ] = None,
    seed: common.Seed = 0,
) -> None:
    """Write a study's table, measured or filled in, or its ledger."""
    from pyro_icebreaker.effects.results.description import flat
    from pyro_icebreaker.files.write import mice_long, table_format, write_table
    from pyro_icebreaker.study.destinations import check_destination

    what = what or (Export.imputations if draws else Export.measured)
    if draws and what != Export.imputations:
        raise IcebreakerError(f"--draws goes with --what imputations, not with --what {what}.")
    if by and what != Export.table1:
        raise IcebreakerError(f"--by goes with --what table1, not with --what {what}.")
    opened = options.open_study(study)
    check_destination(opened, output)
    table_format(output)
    if what in (Export.filled, Export.imputations):
        with_warnings(opened.posterior())
    frame = {
        Export.measured: opened.table,
        Export.filled: lambda: opened.filled(coverage, valid=valid),
        Export.imputations: lambda: mice_long(
            opened.table(), opened.imputations(draws or 20, seed)
        ),
        Export.weights: lambda: opened.weights(seed),
        Export.table1: lambda: flat(opened.describe(by)),
        Export.ledger: opened.ledger,
        Export.schema: lambda: opened.schema().to_frame(),
        Export.prices: opened.prices,
    }[what]()
    has_ids = what in (Export.measured, Export.filled, Export.weights)
    write_table(frame, output, index=has_ids)
    common.say(f"Wrote the {what}{' table' if has_ids else ''} to {output}.")
