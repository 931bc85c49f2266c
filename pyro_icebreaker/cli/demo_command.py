"""``demo``: fill in a table that ships with scikit-learn, in three ways."""

from pathlib import Path
from typing import Annotated

import typer

from pyro_icebreaker.cli import common
from pyro_icebreaker.cli.replay_commands import Jobs, prepare_folder, write_figure, write_tables

ROWS, ROUNDS, SHARE = 150, 5, 0.25
DESIGNS = {
    "rows": "whole rows",
    "even": "spread evenly",
    "auto": "chosen cells",
}
INTRODUCTION = """\
scikit-learn's breast cancer table has {columns} measurements of each biopsy. Suppose that you had
{rows} biopsies, none of them measured, and the money for {cells:,} cells: {share:.0%} of the table.
We buy them in three ways, let the same model fill in the rest, and compare with the truth.
That takes many fits, so they are shorter than the default's.
"""


def demo(
    out: Annotated[Path, typer.Option(metavar="DIR", help="Write the picture here.")] = Path(
        "icebreaker-demo"
    ),
    quick: Annotated[
        bool, typer.Option("--quick", help="Only check the installation, in seconds.")
    ] = False,
    jobs: Jobs = 1,
    seed: common.Seed = 0,
) -> None:
    """Fill in an example table for a quarter of its price, in about two minutes."""
    from sklearn.datasets import load_breast_cancer

    from pyro_icebreaker.acquire.goals.fill import Fill
    from pyro_icebreaker.config import Config
    from pyro_icebreaker.plots.designs import plot_designs
    from pyro_icebreaker.simulate.replay import replay

    prepare_folder(out, [])
    rows, rounds = (30, 2) if quick else (ROWS, ROUNDS)
    table = load_breast_cancer(as_frame=True).data.sample(rows, random_state=seed)
    spend = round(SHARE * table.size / rounds)
    sizes = {"rows": rows, "columns": table.shape[1], "cells": spend * rounds}
    typer.echo(INTRODUCTION.format(share=SHARE, **sizes))
    if quick:
        common.say("With --quick the fits are far too short for the comparison to mean anything.")
    short = Config(effort=0.5, num_draws=64)
    result = replay(
        table,
        DESIGNS,
        spend=spend,
        rounds=rounds,
        goal=Fill(),
        config=Config(num_steps=40, num_chains=2, num_draws=8) if quick else short,
        seeds=[seed],
        start=0,
        n_jobs=jobs,
    )
    typer.echo("Share of the table's variance that the filled table holds:")
    for strategy, error in result.summary()["error"].items():
        typer.echo(f"  {DESIGNS[strategy]:<15}{1 - error:.0%}")
    write_tables(result, out, [])
    picture = plot_designs(table, result.purchases, result.curves, DESIGNS)
    write_figure(picture, out / "curves.png", [])
    common.say(
        f"The picture is {out / 'curves.png'}. These columns tell much of each other, and others "
        "gain less; try yours with `icebreaker replay TABLE --goal fill`."
    )
