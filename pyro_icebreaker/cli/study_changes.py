"""A study under way: ``orders``, ``order``, ``cancel``, ``add``, ``withdraw`` and ``change``."""

from pathlib import Path
from typing import Annotated, Any

import typer

from pyro_icebreaker.cli import common
from pyro_icebreaker.cli import study_options as options
from pyro_icebreaker.cli.inputs import read_config
from pyro_icebreaker.errors import IcebreakerError


def orders(study: options.StudyFile, output: options.OrderFile = None) -> None:
    """Show the open orders, or write them out again."""
    opened = options.open_study(study)
    options.check_order_file(opened, output)
    options.deliver(opened.orders(), study, output, "On order:")


@common.reads_files
def order(
    study: options.StudyFile,
    rows: options.Rows = None,
    rows_file: options.RowsFile = None,
    columns: options.Columns = None,
    output: options.OrderFile = None,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why, for the record.")] = "by hand",
    *,
    reading: common.Reading,
) -> None:
    """Order cells of your own choice; without --column, whole rows."""
    if not rows and rows_file is None:
        raise IcebreakerError("Name at least one row with --row, or a file of them with --rows.")
    opened = options.open_study(study)
    options.check_order_file(opened, output, rows_file)
    named = options.named_rows(opened, rows, rows_file, reading)
    options.deliver(opened.order(named, columns or None, reason=reason), study, output, "Ordered")


def cancel(
    study: options.StudyFile,
    rows: options.Rows = None,
    columns: options.Columns = None,
    numbers: Annotated[
        list[int] | None,
        typer.Option("--order", metavar="N", help="An order's number; repeat it for more."),
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Every open order.")] = False,
) -> None:
    """Cancel open orders, and get their money back."""
    from pyro_icebreaker.tables.wording import amount, counted

    if everything == bool(rows or columns or numbers):
        raise IcebreakerError("Say which orders with --row, --column or --order, or else --all.")
    opened = options.open_study(study)
    cancelled = opened.cancel(rows or None, columns or None, numbers=numbers or None)
    still_open = opened.orders()
    typer.echo(
        f"Cancelled {counted(len(cancelled), 'order')}. Still open: {len(still_open):,}, "
        f"costing {amount(still_open['price'].sum())}."
    )


@common.reads_files
def add(
    study: options.StudyFile,
    table: Annotated[
        Path | None,
        typer.Argument(metavar="[TABLE]", help="A sheet with new rows or columns, and any values."),
    ] = None,
    rows: options.Rows = None,
    columns: options.Columns = None,
    prices: common.PricesFile = None,
    schema: common.SchemaFile = None,
    types: options.Types = None,
    id_column: common.IdColumn = None,
    *,
    reading: common.Reading,
) -> None:
    """Add rows or columns to a study, by name or from a sheet."""
    from pyro_icebreaker.files.read import read_table
    from pyro_icebreaker.tables.wording import counted

    if table is None and not rows and not columns:
        raise IcebreakerError("Give a sheet, or name what is new with --row or --column.")
    opened = options.open_study(study)
    before = opened.table()
    declared = options.declarations(schema, types)
    known = None
    if table is not None:
        id_column = id_column or (None if before.index.name == "row" else before.index.name)
        known = read_table(table, id_column, schema=declared, **reading)
        if known.index.name is None:
            raise IcebreakerError(f"{table}: say which column names the rows, with --id-column.")
    receipt = opened.add(
        known,
        rows=rows or (),
        columns=columns or (),
        schema=declared,
        prices=prices,
        inputs=common.paths(table, schema),
    )
    after = opened.table()
    typer.echo(
        f"Added {counted(len(after) - len(before), 'row')} and "
        f"{counted(after.shape[1] - before.shape[1], 'column')}."
    )
    if table is not None:
        typer.echo(str(receipt))


def withdraw(
    study: options.StudyFile,
    rows: options.Rows = None,
    yes: Annotated[bool, typer.Option("--yes", help="Erase for good; there is no undo.")] = False,
) -> None:
    """Take rows out of a study, and erase their values from its file."""
    from pyro_icebreaker.tables.cells import listed

    if not rows:
        raise IcebreakerError("Name at least one row with --row.")
    opened = options.open_study(study)
    if not yes:
        raise IcebreakerError(f"This erases every value of {listed(rows)} for good. Add --yes.")
    opened.withdraw(rows)
    typer.echo(f"Withdrew {listed(rows)}. Exports, result files and backups are yours to erase.")


def change(
    study: options.StudyFile,
    budget: Annotated[
        str | None, typer.Option(metavar="N|none", help="The most that all orders may cost.")
    ] = None,
    prices: common.PricesFile = None,
    row_fee: Annotated[float | None, typer.Option(help="The fee for starting a row.")] = None,
    schema: common.SchemaFile = None,
    types: options.Types = None,
    goal: options.GoalChoice = None,
    targets: options.Targets = None,
    columns: options.FillColumns = None,
    formula: options.Formula = None,
    family: options.Family = None,
    terms: options.Terms = None,
    method: options.Method = None,
    no_target: Annotated[
        bool, typer.Option("--no-target", help="The same as --goal fill.")
    ] = False,
    capacity: options.Capacity = None,
    no_capacity: Annotated[
        bool, typer.Option("--no-capacity", help="Stop limiting the rows' samples.")
    ] = False,
    strategy: options.StrategyName = None,
    audit_share: options.AuditShare = None,
    config: common.ConfigChoice = None,
) -> None:
    """Change a study's budget, prices, column types or goal."""
    settings: dict[str, Any] = common.given(
        prices=prices,
        row_fee=row_fee,
        schema=options.declarations(schema, types),
        goal=options.stated_goal(goal, targets, columns, formula, family, terms, method),
        capacity=capacity,
        strategy=strategy,
        audit_share=audit_share,
        config=read_config(config) if config else None,
    )
    if budget is not None:
        settings["budget"] = _budget(budget)
    if no_target:
        if "goal" in settings:
            raise IcebreakerError("Choose a goal or --target, or else --no-target, not both.")
        settings["target"] = None
    if no_capacity:
        if capacity is not None:
            raise IcebreakerError("Choose --capacity or --no-capacity, not both.")
        settings["capacity"] = None
    if not settings:
        raise IcebreakerError("Say what to change; `icebreaker change --help` lists the options.")
    options.open_study(study).change(**settings, inputs=common.paths(schema))
    typer.echo(f"Changed: {', '.join(name.replace('_', ' ') for name in settings)}.")


def _budget(text: str) -> float | None:
    try:
        return None if text.lower() == "none" else float(text)
    except ValueError:
        raise IcebreakerError(f"--budget {text}: give a number, such as 5000, or none.") from None


COMMANDS = (orders, order, cancel, add, withdraw, change)
