"""``estimate``: a regression's effects, from a study or from any table with gaps."""

from __future__ import annotations

import textwrap
from pathlib import Path
from typing import Annotated

import typer

from pyro_icebreaker.cli import common, study_options
from pyro_icebreaker.cli.inputs import read_config
from pyro_icebreaker.errors import IcebreakerError


@common.reads_files
def estimate(
    source: Annotated[Path, typer.Argument(metavar="STUDY_OR_TABLE", help="A study, or a table.")],
    formula: study_options.Formula = None,
    family: study_options.Family = None,
    terms: study_options.Terms = None,
    method: study_options.Method = None,
    probabilities: Annotated[
        str | None,
        typer.Option(metavar="COL", help="A table's column with each row's chance of an assay."),
    ] = None,
    accuracy: Annotated[
        str | None,
        typer.Option(metavar="COL", help="Also give this cheap test's sensitivity and the like."),
    ] = None,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="FILE", help="Also write the table.")
    ] = None,
    plot: Annotated[Path | None, typer.Option(metavar="PNG", help="Draw a forest plot.")] = None,
    config: common.ConfigChoice = None,
    seed: common.Seed = 0,
    schema: common.SchemaFile = None,
    id_column: common.IdColumn = None,
    *,
    reading: common.Reading,
) -> None:
    """Estimate effects with 95% intervals, and state the method."""
    from pyro_icebreaker.effects.estimate import estimate as estimate_table
    from pyro_icebreaker.effects.results.details import with_event
    from pyro_icebreaker.files.read import read_table
    from pyro_icebreaker.files.write import atomic_output, check_output, table_format, write_table
    from pyro_icebreaker.study.destinations import check_destination
    from pyro_icebreaker.study.study import Study, is_study

    inputs = common.paths(source, schema)
    for path in common.paths(output, plot):
        check_output(path, inputs)
    if output is not None:
        table_format(output)
    if plot is not None and plot.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise IcebreakerError(f"--plot {plot}: end the name in .png, .pdf or .svg.")

    if is_study(source):
        if probabilities or config or schema or id_column or reading:
            raise IcebreakerError(
                f"{source} is a study, which has its own probabilities, types and settings. The "
                "options for those, and for reading files, go with a table."
            )
        study = Study.open(source)
        for path in common.paths(output, plot):
            check_destination(study, path)
        result = study.estimate(formula, family, terms=terms, method=method, seed=seed)
    elif formula is None:
        raise IcebreakerError('A table needs --formula, such as --formula "y ~ x + age".')
    else:
        table = read_table(source, id_column, schema=schema, **reading)
        model, chosen = (formula, family or "linear"), common.given(terms=terms, method=method)
        with common.naming(source):
            result = estimate_table(
                table, *model, probabilities, schema, seed, config=read_config(config), **chosen
            )

    measures = "" if accuracy is None else f"{result.accuracy(accuracy).round(3)}\n\n"
    typer.echo(f"{result}\n\n{measures}{textwrap.fill(result.methods, 100)}")
    if output is not None:
        write_table(with_event(result, result.table()), output, index=False, protect=inputs)
    if plot is not None:
        with atomic_output(plot, inputs) as path:
            result.plot().savefig(path, dpi=150)
