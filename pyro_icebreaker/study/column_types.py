"""Column types that follow the results: what was declared holds, the rest is learned."""

import sqlite3
from collections.abc import Iterable
from dataclasses import replace

import pandas as pd

from pyro_icebreaker.errors import IcebreakerError
from pyro_icebreaker.study import store
from pyro_icebreaker.study.snapshot import Snapshot
from pyro_icebreaker.tables.cells import shown
from pyro_icebreaker.tables.inference import infer_schema
from pyro_icebreaker.tables.schema import Column, Schema
from pyro_icebreaker.tables.validate import parse_column


def learn_column(series: pd.Series, declared: Column | None, previous: Column | None) -> Column:
    """The type that fits all of a column's values. Raises for a value that cannot belong."""
    column = declared or Column(series.name, "unknown")
    if column.kind != "unknown":
        if column.levels and not column.declared and column.kind != "ordinal":
            return _with_new_levels(series, column)
        learned = _infer(series, column)
        parse_column(series, learned)
        return learned
    if previous is not None and previous.kind == "ignore":
        return previous
    if previous is not None and series.notna().any():
        if previous.is_numeric:
            # However few numbers there are so far, text among them is a typo.
            parse_column(series, replace(previous, declared=False))
        elif any(isinstance(level, str) for level in previous.levels):
            return _with_new_levels(series, column)
    return _infer(series, column)


def relearn(db: sqlite3.Connection, columns: Iterable[int], *, afresh: bool = False) -> None:
    """Learn these columns' types again, from what the ledger holds now."""
    snapshot = Snapshot(db)
    for position in columns:
        previous = None if afresh else snapshot.columns[position]
        learned = learn_column(snapshot.series(position), snapshot.declared[position], previous)
        save_learned(db, snapshot, position, learned)


def save_learned(db: sqlite3.Connection, snapshot: Snapshot, position: int, column: Column) -> None:
    if column.kind == "ignore" and column.name == snapshot.target:
        raise IcebreakerError(
            f"The target {shown(column.name)} is ignored, or looks like ids, dates or free text; "
            "declare its type in the schema."
        )
    db.execute("UPDATE columns SET learned = ? WHERE id = ?", (column_json(column), position))


def reading_schema(snapshot: Snapshot) -> Schema:
    """The schema for reading results: levels that the user did not list may still grow."""
    return Schema(
        column if declared and (declared.levels or not column.has_levels) else _open(column)
        for column, declared in zip(snapshot.columns, snapshot.declared, strict=True)
    )


def column_json(column: Column | None) -> str | None:
    return None if column is None else store.to_json(Schema([column]).to_json()[0])


def _open(column: Column) -> Column:
    return replace(column, declared=False)


def _infer(series: pd.Series, column: Column) -> Column:
    return infer_schema(series.to_frame(column.name), {column.name: column})[column.name]


def _with_new_levels(series: pd.Series, column: Column) -> Column:
    seen = _infer(series, replace(column, kind="categorical", levels=(), declared=False)).levels
    levels = tuple(dict.fromkeys(column.levels + seen))
    return replace(column, kind="binary" if len(levels) == 2 else "categorical", levels=levels)
