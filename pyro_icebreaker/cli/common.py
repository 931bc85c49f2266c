"""Options and messages that the commands share. Results go to stdout, messages to stderr."""

import csv
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from pyro_icebreaker.errors import IcebreakerError, IcebreakerWarning

TableArgument = Annotated[
    Path, typer.Argument(metavar="TABLE", help="CSV, TSV, gzip, xlsx or Parquet file.")
]
Seed = Annotated[int, typer.Option("--seed", min=0, max=2**32 - 1, help="Same seed, same result.")]
SchemaFile = Annotated[
    Path | None,
    typer.Option("--schema", metavar="FILE", help="Column types: column, type, levels, unit, ..."),
]
IdColumn = Annotated[
    str | None, typer.Option("--id-column", metavar="COL", help="The column that names the rows.")
]
Target = Annotated[
    str | None, typer.Option("--target", metavar="COL", help="The column to predict.")
]
PricesFile = Annotated[
    Path | None,
    typer.Option("--prices", metavar="FILE", help="Prices: column, cost, group, discounted_cost."),
]
RowFee = Annotated[float, typer.Option("--row-fee", min=0, help="The fee for starting a row.")]
ConfigChoice = Annotated[
    str | None,
    typer.Option(
        "--config",
        metavar="FILE",
        help="A JSON file of model settings, or the paper's: uci, movielens or mimic.",
    ),
]

# These settle what a reader cannot tell from the file alone.
Decimal = Annotated[
    str | None, typer.Option("--decimal", metavar="CHAR", help="Decimal mark, if ambiguous.")
]
Thousands = Annotated[
    str | None, typer.Option("--thousands", metavar="CHAR", help="Thousands mark, if ambiguous.")
]
Encoding = Annotated[
    str | None, typer.Option("--encoding", metavar="NAME", help="Text encoding, if ambiguous.")
]
Sheet = Annotated[
    str | None, typer.Option("--sheet", metavar="NAME", help="Which sheet of a workbook to read.")
]


def given(**options: Any) -> dict[str, Any]:
    """The options that the user set, to pass on as keywords."""
    return {name: value for name, value in options.items() if value is not None}


def paths(*files: Path | None) -> list[Path]:
    """The input files that were given, which no output may replace."""
    return [file for file in files if file is not None]


def split_list(text: str) -> list[str]:
    """``A,B`` as a list. A name that holds a comma goes in double quotes, as in CSV."""
    words = next(csv.reader([" ".join(text.splitlines())], skipinitialspace=True), [])
    return [word.strip() for word in words if word.strip()]


@contextmanager
def naming(file: Path) -> Iterator[None]:
    """Put the file's name before an error about a table that was read from it."""
    try:
        yield
    except IcebreakerError as error:
        if str(file) in str(error):
            raise
        raise IcebreakerError(f"{file}: {error}") from error


def say(message: str) -> None:
    """Print a message, as opposed to a result."""
    typer.echo(message, err=True)


def show_progress() -> bool:
    """Progress bars belong on a terminal, not in a log."""
    return sys.stderr.isatty()


@contextmanager
def warnings_as_lines() -> Iterator[None]:
    """Print each distinct notice once, as one line with no source location."""
    seen: set[str] = set()
    with warnings.catch_warnings():
        show_other = warnings.showwarning

        def show(message: Any, category: type[Warning], *args: Any, **kwargs: Any) -> None:
            if not issubclass(category, IcebreakerWarning):
                show_other(message, category, *args, **kwargs)
            elif (line := " ".join(str(message).split())) not in seen:
                seen.add(line)
                say(f"Note: {line}")

        warnings.simplefilter("always", IcebreakerWarning)
        warnings.showwarning = show
        yield
