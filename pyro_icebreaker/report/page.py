"""The report on a study: one HTML file that needs no network and runs no script."""

import base64
import io
import os
import warnings
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from pyro_icebreaker._version import __version__
from pyro_icebreaker.acquire.goals.goal import Answer
from pyro_icebreaker.errors import IcebreakerError
from pyro_icebreaker.files.write import atomic_output
from pyro_icebreaker.plots import study as plots
from pyro_icebreaker.plots.forecast import plot_forecast
from pyro_icebreaker.report import contents
from pyro_icebreaker.study import figures
from pyro_icebreaker.study.audit import scored_audit_cells
from pyro_icebreaker.study.destinations import check_destination
from pyro_icebreaker.study.ledger import file
from pyro_icebreaker.study.ledger.records import now
from pyro_icebreaker.study.snapshot import Snapshot
from pyro_icebreaker.study.status import Status, status_of
from pyro_icebreaker.study.study import Study
from pyro_icebreaker.tables.wording import amount


def write_report(study: Study, path: str | os.PathLike[str], *, refresh: bool = True) -> None:
    """Write one self-contained HTML page on `study`, for the person who pays.

    It opens with the goal's answer, which takes a fit if results have come since the last one.
    With `refresh=False` it fits nothing, and says how old the answer is.
    """
    path = Path(path)
    check_destination(study, path)
    if path.suffix.lower() not in (".html", ".htm"):
        raise IcebreakerError(f"{path}: a report's name must end in .html")
    page = render(study, refresh=refresh)
    with atomic_output(path) as temporary:
        temporary.write_text(page, encoding="utf-8")


def render(study: Study, *, refresh: bool = True) -> str:
    snapshot = figures.current(study.path) if refresh else None
    with file.reading(study.path) as ledger:
        snapshot = snapshot or Snapshot(ledger)
        changes, fit_warnings = ledger.changes(), ledger.fit_warnings()
    scored = scored_audit_cells(snapshot)
    status = status_of(snapshot, scored)
    learning, calibration = contents.learning_points(scored), contents.calibration_points(scored)
    states = contents.cell_states(snapshot)
    answer = status.figures.answer if status.figures else None
    if answer and answer.warnings is not None:
        fit_warnings = answer.warnings

    environment = Environment(
        loader=PackageLoader("pyro_icebreaker.report", ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    # Within a table, either every amount has its cents or none has.
    prices = [*snapshot.prices.cost, *snapshot.orders["price"]]
    has_cents = all(round(p, 2) == p for p in prices) and any(p % 1 for p in prices)
    environment.filters["aligned"] = "{:,.2f}".format if has_cents else amount
    environment.filters.update(
        amount=amount, number="{:,}".format, percent="{:.0%}".format, picture=_data_address
    )
    return environment.get_template("page.html").render(
        name=study.path.stem,
        time=now()[:16],
        version=__version__,
        settings=snapshot.settings,
        status=status,
        said=dict(status.sentences()),
        answer=answer,
        details=answer and contents.answer_table(answer.table),
        tables={t: contents.answer_table(table) for t, table in answer.tables.items()}
        if answer
        else {},
        curves=_curves(answer) if answer else {},
        forest=_forest(status),
        outlook=_outlook(status),
        learning=plots.learning_curve(learning) if len(learning) else None,
        calibration=plots.calibration(calibration) if len(calibration) else None,
        map=plots.table_map(states, snapshot.schema.modelled) if states.size else None,
        columns=contents.by_column(snapshot),
        rounds=contents.by_round(snapshot),
        reasons=contents.by_reason(snapshot),
        doubtful=contents.doubtful_values(snapshot),
        was_fitted=fit_warnings is not None or snapshot.rounds["warnings"].notna().any(),
        warnings=status.warnings if fit_warnings is None else fit_warnings,
        changes=changes,
    )


def _forest(status: Status) -> Figure | None:
    if status.goal.name != "effect" or not status.figures or status.figures.answer.table.empty:
        return None
    from pyro_icebreaker.effects.results.plots import plot_forest

    table = status.figures.answer.table
    is_drawable = np.isfinite(table.iloc[:, 1:4].astype(float)).all(axis="columns")
    return plot_forest(table[is_drawable], event=_event(table)) if is_drawable.any() else None


def _curves(answer: Answer) -> dict[str, Figure]:
    from pyro_icebreaker.effects.results.plots import plot_curve

    event = _event(answer.table)
    return {title: plot_curve(curve, about=event) for title, curve in answer.curves.items()}


def _event(table: pd.DataFrame) -> str | None:
    return table["event"].iloc[0] if "event" in table else None


def _outlook(status: Status) -> Figure | None:
    figures = status.figures
    if figures is None or figures.forecast.empty:
        return None
    figure = plot_forecast(figures.forecast, status.goal.error_name, figures.committed)
    figure.set_size_inches(8, 3.3)
    return figure


def _data_address(figure: Figure) -> str:
    buffer = io.BytesIO()
    # Text is left to the browser, whose fonts cover more scripts than matplotlib's.
    plain_text = matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "icebreaker"})
    with plain_text, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        figure.savefig(buffer, format="svg", dpi=200, metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()
