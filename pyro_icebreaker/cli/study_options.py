"""Options and output that the study commands share."""

from __future__ import annotations

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pyro_icebreaker.cli.common import Reading, paths, say
from pyro_icebreaker.errors import IcebreakerError

if TYPE_CHECKING:
    import pandas as pd

    from pyro_icebreaker.acquire.goals.goal import Goal
    from pyro_icebreaker.study.study import Study


class GoalName(StrEnum):
    fill = "fill"
    predict = "predict"
    learn = "learn"
    effect = "effect"


StudyFile = Annotated[Path, typer.Argument(metavar="STUDY", help="The study's file.")]
Output = Annotated[Path, typer.Option("-o", "--output", metavar="FILE", help="The file to write.")]
OrderFile = Annotated[
    Path | None,
    typer.Option("-o", "--output", metavar="ORDERS", help="Write the order here, not as text."),
]
Rows = Annotated[
    list[str] | None, typer.Option("--row", metavar="ID", help="A row; repeat it for more.")
]
RowsFile = Annotated[
    Path | None,
    typer.Option("--rows", metavar="FILE", help="Row ids, one to a line or in a column 'row'."),
]
Columns = Annotated[
    list[str] | None, typer.Option("--column", metavar="COL", help="A column; repeat it for more.")
]
Types = Annotated[
    list[str] | None,
    typer.Option("--type", metavar="COL=TYPE", help="One column's type, such as crp=positive."),
]
StrategyName = Annotated[
    str | None,
    typer.Option("--strategy", metavar="NAME", help="auto, icebreaker, scatter, rows, ..."),
]
AuditShare = Annotated[
    float | None,
    typer.Option(metavar="SHARE", help="Share of the money for random audit cells; 0.05 at first."),
]
Capacity = Annotated[
    str | None, typer.Option(metavar="COL", help="The column with each row's amount of sample.")
]
GoalChoice = Annotated[
    GoalName | None,
    typer.Option("--goal", help="What to find out; --target, --formula or --column implies it."),
]
Targets = Annotated[
    list[str] | None,
    typer.Option("--target", metavar="COL", help="A column to predict; repeat it for more."),
]
FillColumns = Annotated[
    list[str] | None,
    typer.Option("--column", metavar="COL", help="A column to fill in; all if none is given."),
]
Formula = Annotated[
    str | None, typer.Option(metavar="F", help='The regression of an effect: "y ~ x + age".')
]
Family = Annotated[
    str | None, typer.Option(metavar="NAME", help="linear (the default), logistic, poisson or cox.")
]
Method = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="For an effect: auto, design, estimated-weights, imputation or complete.",
    ),
]
Terms = Annotated[
    list[str] | None,
    typer.Option("--term", metavar="T", help="A term that matters; repeat it for more."),
]


def stated_goal(
    name: GoalName | None,
    targets: list[str] | None,
    columns: list[str] | None,
    formula: str | None,
    family: str | None,
    terms: list[str] | None,
    method: str | None = None,
) -> Goal | None:
    """The goal that the options state, or None if none of them is given."""
    from pyro_icebreaker.acquire.goals.goal import Goal

    options = {
        "--target": ("predict", "targets", targets),
        "--column": ("fill", "columns", columns),
        "--formula": ("effect", "formula", formula),
        "--family": ("effect", "family", family),
        "--term": ("effect", "terms", terms),
        "--method": ("effect", "method", method),
    }
    given = {flag: option for flag, option in options.items() if option[2]}
    chosen = name.value if name else next((owner for owner, *_ in given.values()), None)
    if chosen is None:
        return None
    for flag, (owner, *_) in given.items():
        if owner != chosen:
            raise IcebreakerError(f"{flag} goes with the goal {owner}, not with {chosen}.")
    needed = {"predict": "--target", "effect": "--formula"}.get(chosen)
    if needed and needed not in given:
        raise IcebreakerError(f"The goal {chosen} needs {needed}.")
    return Goal.from_json({"goal": chosen} | {field: value for _, field, value in given.values()})


def open_study(path: Path) -> Study:
    from pyro_icebreaker.study.study import Study

    return Study.open(path)


def named_rows(
    study: Study, rows: list[str] | None, file: Path | None, reading: Reading
) -> list[Any] | None:
    """The rows of --row and --rows together, or None if neither is given."""
    from pyro_icebreaker.files.row_list import read_row_list
    from pyro_icebreaker.study.ledger.file import reading as reading_study
    from pyro_icebreaker.study.outline import Outline

    if file is None:
        return rows or None
    with reading_study(study.path) as ledger:
        known = Outline(ledger).row_index
    return [*(rows or ()), *read_row_list(file, known, known.name, **reading)]


def check_order_file(study: Study, output: Path | None, rows_file: Path | None = None) -> None:
    """Call before ordering, so that a bad file name costs nothing."""
    from pyro_icebreaker.files.write import check_output, table_format
    from pyro_icebreaker.study.destinations import check_destination

    if output is not None:
        check_output(output, paths(rows_file))
        check_destination(study, output, is_order=True)
        table_format(output)


def deliver(orders: pd.DataFrame, study: Path, output: Path | None, verb: str) -> None:
    """Write orders that are already in the ledger, or print them."""
    from pyro_icebreaker.files.write import write_table
    from pyro_icebreaker.tables.wording import amount, counted

    summary = (
        f"{verb} {counted(len(orders), 'cell')} in {counted(orders['row'].nunique(), 'row')}, "
        f"costing {amount(orders['price'].sum())}"
    )
    orders = open_study(study).lab_sheet(orders)
    if output is None:
        if len(orders):
            shown = orders.drop(columns=["value", "status"])
            typer.echo(shown.to_string(index=False, na_rep=""))
        say(f"{summary}.")
        return
    try:
        write_table(orders, output, index=False)
    except IcebreakerError as error:
        raise IcebreakerError(
            f"{error}. The orders are open in the study all the same; write them with "
            f"`icebreaker orders {study} -o FILE`."
        ) from error
    say(f"{summary}; see {output}.")


def declarations(schema: Path | None, types: list[str] | None) -> dict[object, object] | None:
    """A schema file and --type options as one schema; the options win."""
    from pyro_icebreaker.files.declarations import declared_columns

    declared: dict[object, object] = dict(declared_columns(schema))
    for text in types or ():
        name, _, kind = text.rpartition("=")
        if not name or not kind:
            raise IcebreakerError(f"--type {text}: write COLUMN=TYPE, such as crp=positive.")
        declared[name] = kind
    return declared or None
