"""``replay``: compare strategies on a table that is already known."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pyro_icebreaker.cli import common
from pyro_icebreaker.cli import study_options as options
from pyro_icebreaker.cli.inputs import read_config, read_price_list

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from pyro_icebreaker.simulate.result import ReplayResult

Jobs = Annotated[int, typer.Option("--jobs", help="Processes to use; -1 is one for each core.")]


@common.reads_files
def replay(
    table: common.TableArgument,
    goal: options.GoalChoice = None,
    targets: options.Targets = None,
    columns: options.FillColumns = None,
    formula: options.Formula = None,
    family: options.Family = None,
    terms: options.Terms = None,
    prices: common.PricesFile = None,
    spend: Annotated[float, typer.Option(help="Money for each round.")] = 50,
    rounds: Annotated[int, typer.Option(min=1, help="Rounds of buying.")] = 10,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Write tables and figures here, and resume from here."),
    ] = None,
    strategies: Annotated[
        str | None,
        typer.Option(metavar="A,B", help="auto, even, rows, scatter, icebreaker, afe, ..."),
    ] = None,
    seeds: Annotated[int, typer.Option(min=1, help="How many splits, from --seed on.")] = 5,
    start: Annotated[float, typer.Option(help="Share of the rows that start bought.")] = 0.02,
    auic: Annotated[
        bool, typer.Option("--auic", help="Also reveal test rows feature by feature (slow).")
    ] = False,
    row_fee: common.RowFee = 0.0,
    max_pool_rows: Annotated[
        int | None, typer.Option(min=1, help="Buy from at most this many rows.")
    ] = None,
    max_test_rows: Annotated[
        int | None, typer.Option(min=1, help="Score on at most this many rows.")
    ] = None,
    jobs: Jobs = 1,
    together: Annotated[
        int | None, typer.Option(min=1, help="Runs that one job fits together; by default 10.")
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler.")
    ] = None,
    config: common.ConfigChoice = None,
    seed: common.Seed = 0,
    schema: common.SchemaFile = None,
    id_column: common.IdColumn = None,
    *,
    reading: common.Reading,
) -> None:
    """Compare the strategies on a known table of your own."""
    from pyro_icebreaker.files.read import read_table
    from pyro_icebreaker.simulate.replay import replay as run_replay

    stated = options.stated_goal(goal, targets, columns, formula, family, terms)
    known = read_table(table, id_column, schema=schema, **reading)
    inputs = common.paths(table, prices, schema)
    if out is not None:
        prepare_folder(out, inputs)
    result = run_replay(
        known,
        None if strategies is None else common.split_list(strategies),
        spend=spend,
        rounds=rounds,
        goal=stated,
        prices=read_price_list(prices, known.columns, reading),
        schema=schema,
        config=read_config(config),
        seeds=range(seed, seed + seeds),
        start=start,
        auic=auic,
        row_fee=row_fee,
        max_pool_rows=max_pool_rows,
        max_test_rows=max_test_rows,
        n_jobs=jobs,
        together=together,
        scheduler=scheduler,
        folder=None if out is None else out / "runs",
    )
    _report(result, out, inputs)


def prepare_folder(out: Path, inputs: list[Path]) -> None:
    """Find out before the long run, not after it, that its results cannot be written."""
    from pyro_icebreaker.files.write import check_output

    out.mkdir(parents=True, exist_ok=True)
    for name in ("summary", "curves", "purchases"):
        check_output(out / f"{name}.csv", inputs)


def _report(result: ReplayResult, out: Path | None, inputs: list[Path]) -> None:
    typer.echo(result.describe())
    if len(result.warnings):
        fits = len(result.warnings.drop_duplicates(["strategy", "seed", "round"]))
        common.say(
            f"The sampler warned in {fits} fits, first: {result.warnings['message'].iloc[0]}"
        )
    if out is None:
        return
    write_tables(result, out, inputs)
    for name, figure in result.figures().items():
        write_figure(figure, out / f"{name}.png", inputs)
    common.say(f"Figures and tables are in {out}; start with curves.png.")


def write_tables(result: ReplayResult, out: Path, inputs: list[Path]) -> None:
    from pyro_icebreaker.files.write import write_table

    tables = {
        "summary": result.summary().reset_index(),
        "curves": result.curves,
        "purchases": result.purchases,
    }
    for name, frame in tables.items():
        write_table(frame, out / f"{name}.csv", index=False, protect=inputs)


def write_figure(figure: Figure, file: Path, inputs: list[Path]) -> None:
    from pyro_icebreaker.files.write import atomic_output

    with atomic_output(file, inputs) as path:
        figure.savefig(path, format=file.suffix[1:].lower(), dpi=150)
