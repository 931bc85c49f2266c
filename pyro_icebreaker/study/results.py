"""Taking results: what each line means for the ledger, then all of it or nothing."""

import math
import sqlite3
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pyro_icebreaker.errors import IcebreakerError, notice
from pyro_icebreaker.study import orders, store
from pyro_icebreaker.study.column_types import learn_column, save_learned
from pyro_icebreaker.study.snapshot import NEVER_AGAIN, Snapshot, counted
from pyro_icebreaker.study.surprises import find_surprises
from pyro_icebreaker.tables.cells import as_number, is_missing, plain, shown
from pyro_icebreaker.tables.schema import Column

# A file may list a cell twice, say its failure and its second try. The later outcome counts.
_PRECEDENCE = ("cancelled", "failed", "refused", "not_applicable", "ok")
_MOST_LISTED = 10


@dataclass(frozen=True)
class Receipt:
    """What a `tell` did, or in a dry run would do. The counts are of cells."""

    new: int = 0
    corrected: int = 0
    failed: int = 0
    refused: int = 0
    not_applicable: int = 0
    cancelled: int = 0
    unchanged: int = 0
    skipped: int = 0
    unordered: int = 0  # of the new values
    still_open: int = 0
    surprises: list[str] = field(default_factory=list)
    dry_run: bool = False

    @property
    def changes(self) -> int:
        """How many cells were news to the study."""
        setbacks = self.failed + self.refused + self.not_applicable + self.cancelled
        return self.new + self.corrected + setbacks

    def __str__(self) -> str:
        new = counted(self.new, "new value")
        if self.unordered:
            new += f" ({self.unordered:,} not on order, so not charged)"
        others = {
            "corrected": self.corrected,
            "failed": self.failed,
            "refused": self.refused,
            "not applicable": self.not_applicable,
            "cancelled": self.cancelled,
            "already known": self.unchanged,
            "skipped": self.skipped,
        }
        parts = [new, *(f"{number:,} {what}" for what, number in others.items() if number)]
        start = "Dry run, nothing saved. Would record" if self.dry_run else "Recorded"
        return f"{start}: {', '.join(parts)}. Open orders: {self.still_open:,}."


class Line(NamedTuple):
    row: int
    column: int
    status: str
    value: Any
    order: int | None = None


@dataclass
class _Past:
    """What the ledger says about one cell."""

    status: str | None = None
    value: Any = None
    earlier: list[tuple[str, Any]] = field(default_factory=list)
    open_order: int | None = None
    closed_as: set[str] = field(default_factory=set)
    prediction: str | None = None


def as_lines(snapshot: Snapshot, results: pd.DataFrame) -> list[Line]:
    """The output of `read_results`, by position."""
    rows = snapshot.row_index.get_indexer(results["row"]).tolist()
    columns = pd.Index(snapshot.column_names).get_indexer(results["column"]).tolist()
    numbers = results.reindex(columns=["order"])["order"]
    return [
        Line(row, column, status, storable(value) if status == "ok" else None, storable(number))
        for row, column, status, value, number in zip(
            rows, columns, results["status"], results["value"], numbers, strict=True
        )
    ]


def storable(cell: Any) -> Any:
    """A cell as JSON can hold it; a date becomes its text."""
    if is_missing(cell):
        return None
    cell = plain(cell)
    return cell if isinstance(cell, str | int | float) else str(cell)


def record(
    db: sqlite3.Connection,
    snapshot: Snapshot,
    lines: list[Line],
    source: str,
    *,
    correct: bool = False,
    dry_run: bool = False,
) -> Receipt:
    """Check every line, and only then write. A dry run stops in between."""
    lines = _one_per_cell(snapshot, lines)
    pasts = _pasts(snapshot, lines)
    verdicts = [
        _judge(line, pasts[line[:2]], snapshot.columns[line.column], correct)
        if snapshot.active[line.row]
        else "withdrawn"
        for line in lines
    ]
    judged: dict[str, list[Line]] = {}
    for line, verdict in zip(lines, verdicts, strict=True):
        judged.setdefault(verdict, []).append(line)
    if "conflict" in judged:
        raise IcebreakerError(_conflicts(snapshot, judged["conflict"], pasts))

    fresh, corrected = judged.get("new", []), judged.get("corrected", [])
    entered = [line for line in fresh + corrected if line.status != "cancelled"]
    closing = {
        number: line.status for line in fresh if (number := pasts[line[:2]].open_order) is not None
    }
    by_column: dict[int, list[Line]] = {}
    for line in [line for line in fresh if line.status == "ok"] + corrected:
        by_column.setdefault(line.column, []).append(line)
    learned, surprises = {}, []
    for position, changed in by_column.items():
        values = snapshot.values(position)
        for line in changed:
            values[line.row] = line.value
        series = snapshot.series(position, values)
        column = learn_column(series, snapshot.declared[position], snapshot.columns[position])
        learned[position] = column
        arrivals = {line.row: pasts[line[:2]].prediction for line in changed}
        surprises += find_surprises(series, column, arrivals)

    if not dry_run:
        orders.close(db, snapshot, closing)
        _enter(db, entered, pasts, source)
        for position, column in learned.items():
            save_learned(db, snapshot, position, column)
        if learned:
            store.forget_fit(db)
    _point_out(snapshot, judged, surprises)
    counts = Counter(line.status for line in fresh)
    return Receipt(
        new=counts.pop("ok", 0),
        corrected=len(corrected),
        failed=counts["failed"],
        refused=counts["refused"],
        not_applicable=counts["not_applicable"],
        cancelled=counts["cancelled"],
        unchanged=len(judged.get("unchanged", [])),
        skipped=sum(len(judged.get(why, [])) for why in ("outdated", "unclear", "withdrawn")),
        unordered=sum(ln.status == "ok" and pasts[ln[:2]].open_order is None for ln in fresh),
        still_open=len(snapshot.open_orders) - len(closing),
        surprises=surprises,
        dry_run=dry_run,
    )


def _judge(line: Line, past: _Past, column: Column, correct: bool) -> str:
    """One of new, corrected, unchanged, outdated (since replaced), unclear or conflict."""
    if line.status in ("failed", "cancelled"):
        return _judge_setback(line, past, correct)
    if past.status == line.status and _same(line.value, past.value, column):
        return "unchanged"
    told_before = any(
        status == line.status and _same(line.value, value, column) for status, value in past.earlier
    )
    settled = past.status in ("ok", *NEVER_AGAIN)
    # A value that was taken back stays out, unless it comes as the answer to a new order.
    answers_order = past.open_order is not None and line.order in (None, past.open_order)
    if told_before and not answers_order and not correct:
        return "outdated"
    if not settled or (past.status == "refused" and line.status == "ok"):
        return "new"
    return "corrected" if correct else "conflict"


def _judge_setback(line: Line, past: _Past, correct: bool) -> str:
    """A failure may be news, or an old file told again after the cell was ordered anew."""
    if past.open_order is not None:
        if line.order is not None:
            return "new" if line.order == past.open_order else "unchanged"
        told_before = line.status in past.closed_as or line.status == past.status
        return "unclear" if told_before else "new"
    if line.status == "cancelled" or past.status == "failed":
        return "unchanged"
    if past.status is None:
        return "new"
    if any(status == "failed" for status, _ in past.earlier) and not (correct and not line.order):
        return "unchanged"
    return "corrected" if correct else "conflict"


def _same(one: Any, other: Any, column: Column) -> bool:
    if one == other:
        return True
    first, second = as_number(one), as_number(other)
    if first is None or second is None or (column.has_levels and not column.is_numeric):
        return False
    # A spreadsheet keeps 15 digits.
    return first[1] == second[1] and math.isclose(first[0], second[0], rel_tol=1e-14)


def _one_per_cell(snapshot: Snapshot, lines: list[Line]) -> list[Line]:
    kept: dict[tuple[int, int], Line] = {}
    for line in lines:
        other = kept.setdefault(line[:2], line)
        if other is line:
            continue
        if line.status == other.status == "ok" and not _same(
            line.value, other.value, snapshot.columns[line.column]
        ):
            raise IcebreakerError(
                f"{snapshot.where(*line[:2])} is given twice, as {shown(other.value)} and as "
                f"{shown(line.value)}; keep one of them."
            )
        kept[line[:2]] = max(other, line, key=_finality)
    return list(kept.values())


def _finality(line: Line) -> tuple[bool, int, int]:
    return line.status == "ok", line.order or 0, _PRECEDENCE.index(line.status)


def _pasts(snapshot: Snapshot, lines: list[Line]) -> dict[tuple[int, int], _Past]:
    pasts = {line[:2]: _Past() for line in lines}
    told = np.zeros(snapshot.shape, dtype=bool)
    told[[line.row for line in lines], [line.column for line in lines]] = True

    def about_told_cells(records: pd.DataFrame) -> Any:
        return records[told[records["row_id"], records["column_id"]]].itertuples()

    for result in about_told_cells(snapshot.results):
        past = pasts[result.row_id, result.column_id]
        if result.current:
            past.status, past.value = result.status, result.value
        else:
            past.earlier.append((result.status, result.value))
    for order in about_told_cells(snapshot.orders):
        past = pasts[order.row_id, order.column_id]
        past.prediction = order.prediction or past.prediction
        if order.status == "open":
            past.open_order = order.id
        else:
            past.closed_as.add(order.status)
    return pasts


def _enter(
    db: sqlite3.Connection, lines: list[Line], pasts: dict[tuple[int, int], _Past], source: str
) -> None:
    db.executemany(
        "UPDATE results SET current = 0 WHERE row_id = ? AND column_id = ? AND current",
        [line[:2] for line in lines if pasts[line[:2]].status is not None],
    )
    time = store.now()
    db.executemany(
        "INSERT INTO results (time, source, row_id, column_id, status, value, order_id) "
        "VALUES (?, ?, ?, ?, ?, ?, ?)",
        (
            (time, source, *line[:3], _stored(line.value), pasts[line[:2]].open_order)
            for line in lines
        ),
    )


def _stored(value: Any) -> str | None:
    return None if value is None else store.to_json(value)


def _conflicts(snapshot: Snapshot, lines: list[Line], pasts: dict[tuple[int, int], _Past]) -> str:
    def said(status: str | None, value: Any) -> str:
        return shown(value) if status == "ok" else str(status).replace("_", " ")

    differences = [
        f"{snapshot.where(*line[:2])} is {said(pasts[line[:2]].status, pasts[line[:2]].value)} "
        f"in the study and {said(line.status, line.value)} here"
        for line in lines
    ]
    return (
        f"{_some(differences)}. Nothing was recorded. If the new results are right, tell them "
        "again with --correct (correct=True); the history keeps both."
    )


def _point_out(snapshot: Snapshot, judged: dict[str, list[Line]], surprises: list[str]) -> None:
    explanations = {
        "outdated": "Skipped, as told before and replaced since (--correct brings it back)",
        "unclear": "Left on order, as this may be old news of an earlier order for the same cell "
        "(put the order's number in a column 'order' to say which)",
        "withdrawn": "Skipped, as the row was withdrawn",
    }
    for verdict, explanation in explanations.items():
        if verdict in judged:
            cells = [snapshot.where(*line[:2]) for line in judged[verdict]]
            notice(f"{explanation}: {_some(cells)}.")
    if surprises:
        notice(f"Please check for a slip of the pen or another unit: {_some(surprises)}.")


def _some(texts: list[str]) -> str:
    more = len(texts) - _MOST_LISTED
    return "; ".join(texts[:_MOST_LISTED]) + (f"; and {more:,} more" if more > 0 else "")
