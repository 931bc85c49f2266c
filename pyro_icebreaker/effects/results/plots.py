"""An estimate's forest plot and dose-response plot."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter


def plot_forest(
    table: pd.DataFrame,
    chief: Iterable[str] = (),
    figure: Figure | None = None,
    event: str | None = None,
) -> Figure:
    """Each term's estimate and interval, with the `chief` terms in colour.

    `table` has the columns `term`, then the estimate under its own name, `low` and `high`.
    """
    what, chief = str(table.columns[1]), set(chief)
    figure = Figure(figsize=(7.0, 1.1 + 0.38 * len(table))) if figure is None else figure
    figure.set_layout_engine("constrained")
    panel = figure.add_subplot()
    figures = table[[what, "low", "high"]].to_numpy(dtype=float)
    for line, (term, (value, low, high)) in enumerate(zip(table["term"], figures, strict=True)):
        colour = "C0" if term in chief or not chief else "0.45"
        panel.plot([low, high], [line, line], color=colour, linewidth=2)
        panel.plot(value, line, "s", color=colour)
    if what.endswith("ratio"):
        panel.set_xscale("log")
        _tick_ratios(panel.xaxis, figures)
    if what.endswith("ratio") or what == "coefficient":
        panel.axvline(float(what != "coefficient"), color="0.6", linewidth=1, zorder=0)
    panel.set_yticks(range(len(table)), map(str, table["term"]), parse_math=False)
    panel.set_ylim(len(table) - 0.5, -0.5)
    panel.set_xlabel(f"{_title(what, event)}, with its 95% interval", parse_math=False)
    numbers = panel.secondary_yaxis("right")
    numbers.set_yticks(range(len(table)), ["{:.3g} ({:.3g} to {:.3g})".format(*f) for f in figures])
    for axes in (panel, numbers):
        axes.tick_params(axis="y", length=0)
        axes.spines[["top", "right", "left"]].set_visible(False)
    return figure


def plot_curve(
    curve: pd.DataFrame, figure: Figure | None = None, about: str | None = None
) -> Figure:
    """`curve` has a column's values and the estimate, each under its own name, `low` and `high`."""
    name, what = map(str, curve.columns[:2])
    figure = Figure(figsize=(6.0, 3.6)) if figure is None else figure
    figure.set_layout_engine("constrained")
    panel = figure.add_subplot()
    values, estimate, low, high = curve.iloc[:, :4].to_numpy(dtype=float).T
    panel.fill_between(values, low, high, color="C0", alpha=0.2, linewidth=0)
    panel.plot(values, estimate, color="C0", linewidth=2)
    if what.endswith("ratio"):
        panel.set_yscale("log")
        _tick_ratios(panel.yaxis, np.array([low, high]))
    panel.axhline(float(what.endswith("ratio")), color="0.6", linewidth=1, zorder=0)
    panel.set_xlabel(name, parse_math=False)
    title = _title(what.replace("coefficient", "effect"), about)
    panel.set_ylabel(f"{title},\nwith its 95% interval", parse_math=False)
    panel.spines[["top", "right"]].set_visible(False)
    return figure


def _title(what: str, about: str | None) -> str:
    return (
        f"{what} {'on' if what in ('coefficient', 'effect') else 'of'} {about}" if about else what
    )


def _tick_ratios(axis: Axis, figures: np.ndarray) -> None:
    spread = np.log10(max(np.nanmax(figures), 1) / np.clip(np.nanmin(figures), 1e-300, 1))
    steps = (1,) if spread > 3 else (1, 2, 5) if spread > 0.8 else (1, 1.5, 2, 3, 5, 7)
    axis.set_major_locator(LogLocator(subs=steps))
    axis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axis.set_minor_formatter(NullFormatter())
