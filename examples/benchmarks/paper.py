"""The Icebreaker paper's experiments at its rounds and sizes, with a verdict on each of its claims.

`imputation` is its figures 4a, 4b and 9, `prediction` 4c, 5, 10 and 11, and `movielens` 6. `icu` is
figure 7, with an open ICU table as a stand-in for MIMIC-III. Our default model with "auto" runs
beside the paper's four methods.
"""

from collections.abc import Sequence
from pathlib import Path

import common
import numpy as np
import pandas as pd
import paper_claims
import paper_runs
from matplotlib.figure import Figure
from paper_claims import Claim, area, curve

import pyro_icebreaker as ib
from pyro_icebreaker.plots.curves import plot_curves, plot_information
from pyro_icebreaker.plots.purchases import plot_cells_per_row


def claims_of(
    table: str, result: ib.ReplayResult, experiment: paper_runs.Experiment
) -> list[Claim]:
    if not experiment.predicts:
        return paper_claims.imputation_claims(result)
    own = {"energy": paper_claims.energy_claims, "icu_physionet2012": paper_claims.mortality_claims}
    return [
        *paper_claims.prediction_claims(result, early=experiment.scored[1]),
        *paper_claims.eddi_claims(result, "Icebreaker", experiment.spend),
        *(own[table](result) if table in own else ()),
    ]


def show_claims(title: str, claims: list[Claim]) -> None:
    lines = [(claim.text, common.mean_se(claim.advantage), claim.verdict) for claim in claims]
    common.show(title, pd.DataFrame(lines, columns=["claim", "figure", "verdict"]), index=False)


def show_areas(title: str, result: ib.ReplayResult, seconds: pd.Series, against: str) -> None:
    """Each method's mean height over its curves, its end, and its paired excess over another."""
    metrics = [name for name in ("nll", "rmse", "auic") if name in result.curves]
    lines = {}
    for method, taken in seconds.items():
        line = lines[method] = {"processor minutes": f"{taken / 60:.0f}"}
        for metric in metrics:
            if curve(result, method, metric).empty:
                continue
            own, ends = area(result, method, metric), curve(result, method, metric).iloc[:, -1]
            excess = own - area(result, against, metric, last=ends.name)
            line[metric] = common.mean_se(own)
            line[f"{metric} less {against}'s"] = common.mean_se(excess)
            line[f"last {metric}"] = common.mean_se(ends)
    common.show(title, pd.DataFrame(lines).fillna("").rename_axis("over the curve"))


def figures(result: ib.ReplayResult, experiment: paper_runs.Experiment) -> dict[str, Figure]:
    cells = ("spent", "features bought" if experiment.predicts else "cells bought")
    if experiment.predicts:
        steps = result.information[result.information["order"] != "single"]
        return result.figures() | {
            "curves": plot_curves(result.curves, ["auic", "nll"], against=cells),
            "information_curves": plot_information(steps, experiment.scored[-3:]),
        }
    early = result.purchases.query(
        "round <= 5 and strategy in ['Icebreaker', 'PA-BELGAM', 'default']"
    )
    curves = plot_curves(result.curves, ["nll", "rmse"], against=cells)
    return {"curves": curves, "cells_per_row": plot_cells_per_row(early)}


def save(table: str, drawn: dict[str, Figure], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, figure in drawn.items():
        figure.savefig(folder / f"{table}_{name}.png", dpi=80)


def main(argv: Sequence[str] | None = None) -> None:
    parser, names = common.make_parser(__doc__), list(paper_runs.EXPERIMENTS)
    parser.add_argument("--experiments", nargs="+", choices=names, default=names)
    args = common.parse(parser, argv)
    for name in args.experiments:
        experiment = paper_runs.experiment_of(name, args.data)
        for table in experiment.tables:
            result, seconds = paper_runs.replays(name, table, experiment.methods, args)
            if not experiment.predicts:
                # It gives some columns levels, and a level's probability is no density.
                result.curves.loc[result.curves["strategy"] == "default", "nll"] = np.nan
            show_areas(f"{name}, {table}", result, seconds, against="Icebreaker")
            show_claims(
                f"{name}, {table}: the paper's claims", claims_of(table, result, experiment)
            )
            if args.out is not None:
                save(f"{name}_{table}", figures(result, experiment), args.out / "figures")


if __name__ == "__main__":
    main()
