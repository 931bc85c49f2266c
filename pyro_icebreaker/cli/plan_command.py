"""``plan``: what more money would buy, for a study or for a table that has none yet."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pyro_icebreaker.cli import common
from pyro_icebreaker.cli import study_options as options
from pyro_icebreaker.cli.inputs import read_config, read_price_list
from pyro_icebreaker.cli.replay_commands import write_figure
from pyro_icebreaker.errors import IcebreakerError

if TYPE_CHECKING:
    import pandas as pd

    from pyro_icebreaker.acquire.goals.goal import Goal

_PICTURES = (".png", ".svg", ".pdf")
_PLAN_ARGUMENTS = ("table", "goal", "prices", "budgets")


@common.reads_files
def plan(
    source: Annotated[
        Path, typer.Argument(metavar="STUDY_OR_TABLE", help="A study, or a table with its gaps.")
    ],
    budgets: Annotated[
        str | None,
        typer.Option(metavar="A,B,C", help="Amounts of further money, without thousands marks."),
    ] = None,
    goal: options.GoalChoice = None,
    targets: options.Targets = None,
    columns: options.FillColumns = None,
    formula: options.Formula = None,
    family: options.Family = None,
    terms: options.Terms = None,
    assume: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", help="For an effect with no pilot, such as ratio=2."),
    ] = None,
    prices: common.PricesFile = None,
    row_fee: common.RowFee = 0.0,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="FILE", help="Also write the table.")
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw it, as .png, .svg or .pdf.")
    ] = None,
    config: common.ConfigChoice = None,
    seed: common.Seed = 0,
    schema: common.SchemaFile = None,
    id_column: common.IdColumn = None,
    *,
    reading: common.Reading,
) -> None:
    """Forecast the goal's error against more money."""
    from pyro_icebreaker.acquire.goals.fill import Fill
    from pyro_icebreaker.files.read import read_table
    from pyro_icebreaker.simulate.plan import plan as make_plan
    from pyro_icebreaker.study.study import Study, is_study

    inputs = common.paths(source, prices, schema)
    _check_outputs(output, plot, inputs)
    amounts = None if budgets is None else _amounts(budgets)
    stated = options.stated_goal(goal, targets, columns, formula, family, terms)
    if is_study(source):
        if stated or assume or prices or row_fee or config or schema:
            raise IcebreakerError(
                f"{source} is a study, and is planned with its own goal, prices and settings. "
                "Change those with `icebreaker change`, or plan from a table."
            )
        if amounts is None:
            raise IcebreakerError("Say how much further money to plan for: --budgets 500,1000.")
        study = Study.open(source)
        stated, forecast = study.goal(), study.forecast(amounts)
    else:
        table, stated = read_table(source, id_column, schema=schema, **reading), stated or Fill()
        price_list = read_price_list(prices, table.columns, reading)
        settings: dict[str, Any] = {"row_fee": row_fee, "schema": schema, "seed": seed}
        settings["config"] = read_config(config)
        settings |= _assumptions(assume or [], reserved={*settings, *_PLAN_ARGUMENTS})
        with common.naming(source):
            forecast = make_plan(table, stated, price_list, amounts, **settings)
    _deliver(forecast, stated, output, plot, inputs)


def _check_outputs(output: Path | None, plot: Path | None, inputs: list[Path]) -> None:
    from pyro_icebreaker.files.write import check_output, table_format

    if output is not None:
        table_format(output)
    if plot is not None and plot.suffix.lower() not in _PICTURES:
        raise IcebreakerError(f"--plot {plot}: the name must end in {', '.join(_PICTURES)}.")
    for file in common.paths(output, plot):
        check_output(file, inputs)


def _amounts(budgets: str) -> list[float]:
    words = common.split_list(budgets)
    # "1,000" would be read as a budget of 1 and one of 0.
    if any(len(word) > 1 and word[0] == "0" and word[1].isdigit() for word in words):
        raise IcebreakerError(f"--budgets {budgets}: leave out thousands marks, as in 1000,2500.")
    return [_number(word, f"--budgets {budgets}") for word in words]


def _assumptions(texts: list[str], reserved: set[str]) -> dict[str, Any]:
    assumed: dict[str, Any] = {}
    for text in texts:
        key, _, value = (
            part.strip()
            for part in (text.partition if text.startswith("test=") else text.rpartition)("=")
        )
        if not key or key in reserved:
            raise IcebreakerError(f"--assume {text}: write an assumption such as ratio=2.")
        assumed[key] = value if key == "test" else _number(value, f"--assume {text}")
    return assumed


def _number(word: str, where: str) -> float:
    from pyro_icebreaker.tables.cells import as_number

    number = as_number(word)
    if number is None or number[1]:
        raise IcebreakerError(f"{where}: {word!r} is not a number.")
    return number[0]


def _deliver(
    forecast: pd.DataFrame, goal: Goal, output: Path | None, plot: Path | None, inputs: list[Path]
) -> None:
    from pyro_icebreaker.files.write import write_table
    from pyro_icebreaker.plots.forecast import plot_forecast
    from pyro_icebreaker.tables.wording import amount

    common.say(
        f"The goal is to {goal.describe()}. The error is the {goal.error_name}, after spending "
        "each budget more; low and high bound a 90% interval."
    )
    formats = {name: amount for name in ("budget", "assays") if name in forecast}
    shown = {"formatters": formats, "float_format": "{:.3g}".format}
    typer.echo(forecast.to_string(index=False, na_rep="", **shown))
    if output is not None:
        write_table(forecast, output, index=False, protect=inputs)
    if plot is not None:
        write_figure(plot_forecast(forecast, goal.error_name), plot, inputs)
