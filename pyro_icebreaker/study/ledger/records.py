"""Reading and writing the records of a study. What they mean is decided elsewhere."""

import json
import os
import sqlite3
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pyro_icebreaker._version import __version__
from pyro_icebreaker.errors import IcebreakerError
from pyro_icebreaker.tables.prices import Price
from pyro_icebreaker.tables.schema import Column, Schema

_CHAIN_ENDS = "chain ends"  # In the table of fits, where the cached one has its release.
_MOST_CACHED_BYTES = 500_000_000  # SQLite refuses a value of 1 GB.
_AMONG = "IN (SELECT value FROM json_each(?))"


@dataclass(frozen=True, eq=False)
class Given:
    """The values that a column held when it joined the study."""

    time: str
    source: str
    rows: np.ndarray
    text: str

    @cached_property
    def values(self) -> np.ndarray:
        """Object, one for each of `rows`. Most calls never need them, so they are parsed late."""
        return np.array(json.loads(self.text), dtype=object)


class Ledger:
    """A study's records within one transaction. Rows and columns go by position."""

    def __init__(self, db: sqlite3.Connection, path: Path) -> None:
        self._db, self._path = db, path

    # Settings and notes

    def settings(self) -> dict[str, Any]:
        """`revision` counts the changes that call for a new fit, and `edition` all changes."""
        return {name: json.loads(text) for name, text in self._db.execute("SELECT * FROM settings")}

    def write_settings(self, **settings: Any) -> None:
        pairs = [(name, to_json(value)) for name, value in settings.items()]
        self._db.executemany("INSERT OR REPLACE INTO settings VALUES (?, ?)", pairs)

    def count_edition(self) -> None:
        self._db.execute("UPDATE settings SET value = value + 1 WHERE name = 'edition'")

    def changes(self) -> list[tuple[str, str]]:
        return self._db.execute("SELECT time, what FROM changes ORDER BY id").fetchall()

    def log_change(self, what: str) -> None:
        """Note a change in words. They must hold no measured value: withdrawal leaves them."""
        self._db.execute("INSERT INTO changes (time, what) VALUES (?, ?)", (now(), what))

    def inputs(self) -> list[Path]:
        names = self._db.execute("SELECT path FROM inputs")
        return [(self._path.parent / name).resolve() for (name,) in names]

    def remember_inputs(self, *sources: object) -> None:
        """Record which `sources` are files, so that no later output overwrites them."""
        for source in sources:
            if isinstance(source, str | os.PathLike):
                place = Path(source).expanduser().resolve()
                if place.anchor == self._path.anchor:
                    place = Path(os.path.relpath(place, self._path.parent))  # Folders get moved.
                self._db.execute("INSERT OR IGNORE INTO inputs VALUES (?)", (place.as_posix(),))

    # Rows and columns

    def rows(self) -> tuple[list[Any], np.ndarray]:
        """The names, and Boolean [row]: whether it was withdrawn."""
        records = self._frame("SELECT name, withdrawn FROM rows ORDER BY id")
        return from_json_each(records["name"]), records["withdrawn"].to_numpy(dtype=bool)

    def add_rows(self, first: int, names: Iterable[Any]) -> None:
        records = ((i, to_json(name)) for i, name in enumerate(names, first))
        self._db.executemany("INSERT INTO rows (id, name) VALUES (?, ?)", records)

    def columns(self) -> tuple[list[Column], list[Column | None], list[Price]]:
        """Each column's learned type, declared type and price."""
        records = self._frame("SELECT * FROM columns ORDER BY id")
        learned, declared = (
            [fields and _column(fields) for fields in decoded]
            for decoded in map(from_json_each, (records["learned"], records["declared"]))
        )
        withheld = self._not_for_sale()
        prices = [
            Price(cost, group, cost if lower is None else lower, size, uses, at not in withheld)
            for at, cost, group, lower, size, uses in records[
                ["id", "cost", "price_group", "discounted_cost", "batch_size", "uses"]
            ].to_numpy()
        ]
        return learned, declared, prices

    def add_column(self, position: int, learned: Column, declared: Column | None) -> None:
        self._db.execute(
            "INSERT INTO columns (id, name, learned, declared) VALUES (?, ?, ?, ?)",
            (position, to_json(learned.name), _column_json(learned), _column_json(declared)),
        )

    def write_declared(self, position: int, column: Column) -> None:
        text = _column_json(column)
        self._db.execute("UPDATE columns SET declared = ? WHERE id = ?", (text, position))

    def write_learned(self, position: int, column: Column) -> None:
        text = _column_json(column)
        self._db.execute("UPDATE columns SET learned = ? WHERE id = ?", (text, position))

    def write_prices(self, prices: Mapping[int, Price]) -> None:
        self._db.executemany(
            "UPDATE columns SET cost = ?, price_group = ?, discounted_cost = ?, batch_size = ?, "
            "uses = ? WHERE id = ?",
            [(*price[:-1], position) for position, price in prices.items()],
        )
        before = self._not_for_sale()
        withheld = (before - set(prices)) | {
            at for at, price in prices.items() if not price.for_sale
        }
        if withheld != before:
            self.write_settings(not_for_sale=sorted(withheld))

    def _not_for_sale(self) -> set[int]:
        return set(self.settings().get("not_for_sale", ()))

    # Orders

    def rounds(self) -> pd.DataFrame:
        return self._frame("SELECT * FROM rounds ORDER BY id").set_index("id")

    def add_round(self, strategy: str, measured: int, warnings: list[str] | None) -> int:
        record = (now(), strategy, measured, None if warnings is None else to_json(warnings))
        sql = "INSERT INTO rounds (time, strategy, measured, warnings) VALUES (?, ?, ?, ?)"
        return int(self._db.execute(sql, record).lastrowid or 0)

    def waves(self) -> dict[int, pd.DataFrame]:
        """By round: each row's chance of being drawn, and whatever else the strategy noted."""
        records = self._db.execute("SELECT round, fields FROM waves ORDER BY round")
        return {number: pd.DataFrame(json.loads(text)) for number, text in records}

    def write_wave(self, round_id: int, wave: pd.DataFrame) -> None:
        fields = to_json(wave.astype(object).where(wave.notna(), None).to_dict("list"))
        self._db.execute("INSERT OR REPLACE INTO waves VALUES (?, ?)", (round_id, fields))

    def orders(self, rows: list[int] | None = None) -> pd.DataFrame:
        return self._frame("SELECT * FROM orders", "row_id", rows).astype(
            dict.fromkeys(("id", "round", "row_id", "column_id"), int)
            | {"price": float, "gain": float, "uses": float, "audit": bool}
        )

    def count_open_orders(self) -> int:
        return self._db.execute("SELECT count(*) FROM orders WHERE status = 'open'").fetchone()[0]

    def add_orders(self, orders: pd.DataFrame) -> None:
        fields, marks = ", ".join(orders.columns), ", ".join("?" * orders.shape[1])
        records = orders.astype(object).where(orders.notna(), None).itertuples(index=False)
        self._db.executemany(f"INSERT INTO orders ({fields}) VALUES ({marks})", records)

    def close_orders(self, statuses: Mapping[int, str]) -> None:
        time = now()
        self._db.executemany(
            "UPDATE orders SET status = ?, closed = ? WHERE id = ?",
            [(status, time, int(number)) for number, status in statuses.items()],
        )

    def move_fee(self, fee: str, value: float, source: int, heir: int) -> None:
        """`fee` is "row_fee" or "group_fee"."""
        self._db.executemany(
            f"UPDATE orders SET price = round(price + :value, 9), {fee} = round({fee} + :value, 9) "
            "WHERE id = :id",
            [{"value": value, "id": heir}, {"value": -value, "id": source}],
        )

    def write_prediction(self, order: int, prediction: str | None) -> None:
        self._db.execute("UPDATE orders SET prediction = ? WHERE id = ?", (prediction, order))

    # Values

    def given(self, columns: list[int] | None = None) -> dict[int, Given]:
        records = self._frame("SELECT * FROM sheets", "column_id", columns)
        return {
            column: Given(time, source, np.array(json.loads(rows), dtype=int), text)
            for column, time, source, rows, text in records.to_numpy()
        }

    def add_given(self, column: int, source: str, rows: list[int], values: list[Any]) -> None:
        record = (column, now(), source, to_json(rows), to_json(values))
        self._db.execute("INSERT INTO sheets VALUES (?, ?, ?, ?, ?)", record)

    def results(self, columns: list[int] | None = None, *, origins: bool = False) -> pd.DataFrame:
        fields = "id, row_id, column_id, status, value, current, replicate"
        fields += ", time, source, order_id" if origins else ""
        results = self._frame(f"SELECT {fields} FROM results", "column_id", columns).astype(
            dict.fromkeys(("id", "row_id", "column_id", "replicate"), int) | {"current": bool}
        )
        return results.assign(value=pd.Series(from_json_each(results["value"]), dtype=object))

    def retire_results(self, cells: Iterable[tuple[int, int]]) -> None:
        sql = "UPDATE results SET current = 0 WHERE row_id = ? AND column_id = ? AND current"
        self._db.executemany(sql, cells)

    def add_results(self, source: str, results: Iterable[tuple[Any, ...]]) -> None:
        """Each is (row, column, status, order, replicate, value)."""
        time = now()
        self._db.executemany(
            "INSERT INTO results (time, source, row_id, column_id, status, order_id, replicate, "
            "value) VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            (
                (time, source, *rest, None if value is None else to_json(value))
                for *rest, value in results
            ),
        )

    def respell(self, column: int, spellings: Mapping[Any, Any]) -> None:
        """Write some of a column's values in another way that means the same."""
        sql = "UPDATE results SET value = ? WHERE id = ?"
        results = self.results([column])
        results = results[results["value"].isin(list(spellings))]
        texts = (to_json(spellings[value]) for value in results["value"])
        self._db.executemany(sql, zip(texts, results["id"].tolist(), strict=True))
        for given in self.given([column]).values():
            cells = to_json([spellings.get(value, value) for value in given.values])
            self._db.execute("UPDATE sheets SET cells = ? WHERE column_id = ?", (cells, column))

    def withdraw(self, rows: list[int]) -> None:
        """Erase the rows' values, and all that was computed from them for these rows."""
        for statement in (
            f"DELETE FROM results WHERE row_id {_AMONG}",
            "UPDATE orders SET prediction = NULL, gain = NULL, reason = 'row withdrawn' "
            f"WHERE row_id {_AMONG}",
            f"UPDATE rows SET withdrawn = 1 WHERE id {_AMONG}",
        ):
            self._db.execute(statement, (to_json(rows),))
        for column, given in self.given().items():
            if not (stays := ~np.isin(given.rows, rows)).all():
                kept = to_json(given.rows[stays].tolist()), to_json(given.values[stays].tolist())
                sql = "UPDATE sheets SET row_ids = ?, cells = ? WHERE column_id = ?"
                self._db.execute(sql, (*kept, column))
        for number, wave in self.waves().items():
            self.write_wave(number, wave[~wave["row_id"].isin(rows)])
        self.forget_fit()
        self.write_chain_ends(None)
        self.write_figures(None)

    # What could be computed again

    def fit(self) -> bytes | None:
        return self._posterior(__version__)

    def chain_ends(self) -> bytes | None:
        """The last draws of the latest round that had a fit, for a warm start."""
        return self._posterior(_CHAIN_ENDS)

    def _posterior(self, key: str) -> bytes | None:
        record = self._db.execute("SELECT posterior FROM fit WHERE release = ?", (key,)).fetchone()
        return record and record[0]

    def fit_warnings(self) -> list[str] | None:
        sql = "SELECT warnings FROM fit WHERE release != ?"
        record = self._db.execute(sql, (_CHAIN_ENDS,)).fetchone()
        return record and json.loads(record[0])

    def write_fit(self, posterior: bytes, warnings: list[str]) -> None:
        self._db.execute("DELETE FROM fit WHERE release != ?", (_CHAIN_ENDS,))
        self._insert_posterior(__version__, warnings, posterior)

    def write_chain_ends(self, posterior: bytes | None) -> None:
        self._db.execute("DELETE FROM fit WHERE release = ?", (_CHAIN_ENDS,))
        if posterior is not None:
            self._insert_posterior(_CHAIN_ENDS, [], posterior)

    def _insert_posterior(self, key: str, warnings: list[str], posterior: bytes) -> None:
        if len(posterior) <= _MOST_CACHED_BYTES:
            self._db.execute(
                "INSERT INTO fit VALUES (?, ?, ?)", (key, to_json(warnings), posterior)
            )

    def forget_fit(self) -> None:
        """Call after any change to what a fit depends on."""
        self._db.execute("DELETE FROM fit WHERE release != ?", (_CHAIN_ENDS,))
        self._db.execute("UPDATE settings SET value = value + 1 WHERE name = 'revision'")

    def figures(self) -> dict[str, Any] | None:
        record = self._db.execute("SELECT record FROM figures").fetchone()
        return record and json.loads(record[0])

    def write_figures(self, figures: Mapping[str, Any] | None) -> None:
        self._db.execute("DELETE FROM figures")
        if figures is not None:
            self._db.execute("INSERT INTO figures VALUES (?)", (to_json(figures),))

    def _frame(self, select: str, field: str = "", among: list[int] | None = None) -> pd.DataFrame:
        """Records as plain Python objects, with None for NULL. `among` narrows them by `field`."""
        if among is None:
            cursor = self._db.execute(f"{select} ORDER BY rowid" if field else select)
        else:
            sql = f"{select} WHERE {field} {_AMONG} ORDER BY rowid"
            cursor = self._db.execute(sql, (to_json(among),))
        names = [description[0] for description in cursor.description]
        return pd.DataFrame(cursor.fetchall(), columns=names, dtype=object)


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%d %H:%M:%S")


def to_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"))


def from_json_each(texts: pd.Series) -> list[Any]:
    """Decode many JSON texts in one call to the parser; NULL gives None."""
    return json.loads("[" + ",".join(text or "null" for text in texts.tolist()) + "]")


def _column_json(column: Column | None) -> str | None:
    return None if column is None else to_json(Schema([column]).to_json()[0])


def _column(fields: dict[str, Any]) -> Column:
    try:
        return Column(**fields)
    except TypeError as error:
        raise IcebreakerError(f"a stored column is damaged: {error}") from error
