"""The report's numbers, as plain tables. Nothing here knows about HTML."""

import re
from typing import Any

import numpy as np
import pandas as pd

from pyro_icebreaker.effects.results.figures import p_value
from pyro_icebreaker.plots.study import CELL_COLOURS
from pyro_icebreaker.study.audit import wilson_interval
from pyro_icebreaker.study.predictions import COVERAGES
from pyro_icebreaker.study.snapshot import NEVER_AGAIN, PAID, Snapshot
from pyro_icebreaker.study.surprises import find_surprises
from pyro_icebreaker.tables.rules.learning import breaches

_FEWEST_PER_POINT = 8
_MOST_POINTS = 8
_MOST_REASONS = 8
_NUMBER = re.compile(r"(?<![\w.])\d+(?:[.,]\d+)*(?:e[-+]?\d+)?")


def answer_table(table: pd.DataFrame) -> dict[str, Any]:
    """An answer's details as text. Numbers are set to the right, with three digits that count."""
    is_number = [pd.api.types.is_numeric_dtype(dtype) for dtype in table.dtypes]
    lines = [
        list(zip(map(_cell_text, line, table.columns), is_number, strict=True))
        for line in table.itertuples(index=False)
    ]
    return {"headings": list(zip(table.columns, is_number, strict=True)), "lines": lines}


def _cell_text(cell: Any, heading: Any) -> str:
    if pd.isna(cell):
        return ""
    if isinstance(cell, str | bool):
        return str(cell)
    if heading == "p":
        return p_value(cell)
    return f"{cell:,.0f}" if isinstance(cell, int) or abs(cell) >= 100 else f"{cell:.3g}"


def learning_points(scored: pd.DataFrame) -> pd.DataFrame:
    """Mean relative error with a 95% interval. Rounds are pooled until a point has enough cells."""
    fewest = max(_FEWEST_PER_POINT, len(scored) / _MOST_POINTS)
    point_of_round, point, size, left = {}, 0, 0, len(scored)
    for round_id, count in scored.groupby("round").size().items():
        point_of_round[round_id] = point
        size, left = size + count, left - count
        if size >= fewest and left >= fewest / 2:
            point, size = point + 1, 0
    points = scored.groupby(scored["round"].map(point_of_round)).agg(
        measured=("measured", "mean"), error=("error", "mean"), se=("error", "sem")
    )
    points = points.dropna()
    half = 1.96 * points.pop("se")
    return points.assign(low=points["error"] - half, high=points["error"] + half)


def calibration_points(scored: pd.DataFrame) -> pd.DataFrame:
    """How often intervals held the number, and how often the likeliest level was the true one."""
    groups = [
        ("intervals for numbers", coverage / 100, scored[f"in_{coverage}"].dropna())
        for coverage in COVERAGES
    ]
    levels = scored.dropna(subset="correct").sort_values("confidence")
    for part in np.array_split(np.arange(len(levels)), min(4, max(1, len(levels) // 15))):
        some = levels.iloc[part]
        groups.append(("likeliest level", some["confidence"].mean(), some["correct"]))
    lines = [
        (kind, claimed, hits.mean(), *wilson_interval(hits.sum(), len(hits)))
        for kind, claimed, hits in groups
        if len(hits)
    ]
    return pd.DataFrame(lines, columns=["kind", "claimed", "seen", "low", "high"])


def cell_states(snapshot: Snapshot) -> np.ndarray:
    """[row, column] of the modelled table, as positions in `CELL_COLOURS`."""
    answered = snapshot.orders[snapshot.orders["status"] == "ok"]
    layers = {
        "given": snapshot.measured,
        "bought": snapshot.bought,
        "audit": snapshot.mask(answered[answered["audit"]]) & snapshot.measured,
        "failed": snapshot.cells("failed"),
        "unavailable": snapshot.cells(*NEVER_AGAIN),
        "on order": snapshot.pending,
    }
    states = np.zeros(snapshot.shape, dtype=np.int8)
    for name, mask in layers.items():
        states[mask] = list(CELL_COLOURS).index(name)
    return states[np.ix_(snapshot.active, snapshot.modelled)]


def by_column(snapshot: Snapshot) -> list[dict[str, Any]]:
    """What each column holds and has cost, the dearest first."""
    paid = snapshot.orders[snapshot.orders["status"].isin(PAID)]
    spent = np.bincount(paid["column_id"], paid["price"], minlength=snapshot.shape[1])
    measured, bought, pending = (
        cells.sum(axis=0) for cells in (snapshot.measured, snapshot.bought, snapshot.pending)
    )
    return [
        {
            "name": column.name,
            "unit": column.unit,
            "kind": "not known yet" if column.kind == "unknown" else column.kind,
            "price": snapshot.prices.cost[i],
            "given": int(measured[i] - bought[i]),
            "bought": int(bought[i]),
            "pending": int(pending[i]),
            "spent": spent[i],
            "bar": spent[i] / (spent.max() or 1),
        }
        for i, column in sorted(enumerate(snapshot.columns), key=lambda pair: -spent[pair[0]])
        if snapshot.modelled[i] or spent[i] or pending[i]
    ]


def by_round(snapshot: Snapshot) -> list[dict[str, Any]]:
    return [
        {
            "number": number,
            "date": snapshot.rounds.at[number, "time"][:10],
            "strategy": snapshot.rounds.at[number, "strategy"],
            "cells": len(orders),
            "rows": orders["row_id"].nunique(),
            "delivered": int((orders["status"] == "ok").sum()),
            "open": int((orders["status"] == "open").sum()),
            "lost": int((~orders["status"].isin(("ok", "open"))).sum()),
            "cost": orders.loc[orders["status"].isin(("open", *PAID)), "price"].sum(),
        }
        for number, orders in snapshot.orders.groupby("round")
    ]


def by_reason(snapshot: Snapshot) -> list[dict[str, Any]]:
    """Money spent or on order, by reason. Reasons that differ only in a number count as one."""
    live = snapshot.live_orders
    patterns = {reason: _NUMBER.sub("…", reason) for reason in live["reason"].unique()}
    lines = [
        {
            "reason": orders["reason"].iloc[0] if orders["reason"].nunique() == 1 else pattern,
            "cells": len(orders),
            "cost": orders["price"].sum(),
        }
        for pattern, orders in live.groupby(live["reason"].map(patterns))
    ]
    lines.sort(key=lambda line: -line["cost"])
    if len(rest := lines[_MOST_REASONS - 1 :]) > 1:
        totals = {key: sum(line[key] for line in rest) for key in ("cells", "cost")}
        lines[_MOST_REASONS - 1 :] = [{"reason": "other reasons", **totals}]
    return [line | {"share": line["cost"] / (snapshot.committed or 1)} for line in lines]


def doubtful_values(snapshot: Snapshot) -> list[str]:
    """Values now in the table that `tell` would point out."""
    predicted = snapshot.orders.dropna(subset="prediction")
    found = []
    if snapshot.rules:
        rows = snapshot.row_index[snapshot.active]
        found += [text.removesuffix(".") for text in breaches(snapshot.rules, snapshot.known, rows)]
    for position in np.flatnonzero(snapshot.modelled).tolist():
        own = predicted[predicted["column_id"] == position]
        stored = dict(zip(own["row_id"], own["prediction"], strict=True))
        arrivals = {row: text for row, text in stored.items() if snapshot.measured[row, position]}
        found += find_surprises(snapshot.series(position), snapshot.columns[position], arrivals)
    return found
