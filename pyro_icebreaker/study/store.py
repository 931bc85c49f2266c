"""The study file: its layout, its version, and the transactions through which all access goes."""

import json
import os
import sqlite3
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pyro_icebreaker.errors import IcebreakerError, notice

FORMAT_VERSION = 1
APPLICATION_ID = int.from_bytes(b"IceB")
# An ask holds the write lock while it fits, so another writer may have long to wait.
PATIENCE_SECONDS = 900
_QUIET_WAIT_SECONDS = 2

# Rows and columns are numbered from 0 and never deleted, so an id is also a position.
# Names, values and settings are JSON, which keeps 7, "7" and true apart.
_LAYOUT = (
    "CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
    """CREATE TABLE rows (
        id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, withdrawn INTEGER NOT NULL DEFAULT 0)""",
    """CREATE TABLE columns (
        id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, declared TEXT, learned TEXT NOT NULL,
        cost REAL NOT NULL DEFAULT 1, price_group TEXT, discounted_cost REAL)""",
    """CREATE TABLE rounds (
        id INTEGER PRIMARY KEY, time TEXT NOT NULL, strategy TEXT NOT NULL,
        measured INTEGER NOT NULL, warnings TEXT)""",
    """CREATE TABLE orders (
        id INTEGER PRIMARY KEY, round INTEGER NOT NULL REFERENCES rounds,
        row_id INTEGER NOT NULL REFERENCES rows, column_id INTEGER NOT NULL REFERENCES columns,
        price REAL NOT NULL, row_fee REAL NOT NULL, group_fee REAL NOT NULL,
        gain REAL, reason TEXT NOT NULL, audit INTEGER NOT NULL, prediction TEXT,
        status TEXT NOT NULL DEFAULT 'open', closed TEXT)""",
    "CREATE UNIQUE INDEX one_open_order ON orders (row_id, column_id) WHERE status = 'open'",
    """CREATE TABLE results (
        id INTEGER PRIMARY KEY, time TEXT NOT NULL, source TEXT NOT NULL,
        row_id INTEGER NOT NULL REFERENCES rows, column_id INTEGER NOT NULL REFERENCES columns,
        status TEXT NOT NULL, value TEXT, order_id INTEGER REFERENCES orders,
        current INTEGER NOT NULL DEFAULT 1)""",
    "CREATE UNIQUE INDEX one_current_result ON results (row_id, column_id) WHERE current",
    "CREATE TABLE changes (id INTEGER PRIMARY KEY, time TEXT NOT NULL, what TEXT NOT NULL)",
    "CREATE TABLE inputs (path TEXT PRIMARY KEY)",
    "CREATE TABLE fit (release TEXT NOT NULL, warnings TEXT NOT NULL, posterior BLOB NOT NULL)",
)


def is_study(path: str | os.PathLike[str]) -> bool:
    """Whether `path` is a study file, of whatever version."""
    try:
        with open(path, "rb") as file:
            header = file.read(72)
    except OSError:
        return False
    return header.startswith(b"SQLite format 3\0") and header[68:] == APPLICATION_ID.to_bytes(4)


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%d %H:%M:%S")


def to_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, allow_nan=False)


def from_json_each(texts: Any) -> list[Any]:
    """Decode many JSON texts in one call to the parser; NULL gives None."""
    return json.loads("[" + ",".join(text or "null" for text in texts) + "]")


@contextmanager
def creating(path: Path) -> Iterator[sqlite3.Connection]:
    """A transaction on a new study, which appears at `path` whole or not at all."""
    taken = IcebreakerError(f"{path} already exists; a new study needs a new file.")
    if os.path.lexists(path):
        raise taken
    if not path.parent.is_dir():
        raise IcebreakerError(f"{path}: the folder {path.parent} does not exist.")
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}.tmp")
    try:
        with _plain_errors(path), closing(_connect(draft, "rwc")) as db:
            db.execute("BEGIN IMMEDIATE")
            db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
            db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            for statement in _LAYOUT:
                db.execute(statement)
            yield db
            db.execute("COMMIT")
        try:
            os.link(draft, path)  # Unlike a rename, this fails if someone else got there first.
        except OSError:
            if os.path.lexists(path):
                raise taken from None
            os.replace(draft, path)  # The file system has no hard links.
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def reading(path: Path) -> Iterator[sqlite3.Connection]:
    """A consistent view of the study."""
    with _opened(path) as db:
        db.execute("BEGIN")
        yield db


@contextmanager
def writing(path: Path, *, wait: bool = True) -> Iterator[sqlite3.Connection]:
    """One all-or-nothing change. Writers take turns, and each sees what the last one left."""
    with _opened(path) as db:
        _set_patience(db, _QUIET_WAIT_SECONDS if wait else 0)
        try:
            db.execute("BEGIN IMMEDIATE")
        except sqlite3.OperationalError as error:
            if not wait or error.sqlite_errorname != "SQLITE_BUSY":
                raise
            notice(f"{path} is being changed by another process; waiting for it to finish.")
            _set_patience(db, PATIENCE_SECONDS)
            db.execute("BEGIN IMMEDIATE")
        _set_patience(db, PATIENCE_SECONDS)
        yield db  # After an exception, closing the connection rolls everything back.
        db.execute("COMMIT")


def compact(path: Path) -> None:
    """Rebuild the file from its live records, so that nothing deleted lingers in it."""
    with _opened(path) as db:
        db.execute("VACUUM")


def read_settings(db: sqlite3.Connection) -> dict[str, Any]:
    return {name: json.loads(text) for name, text in db.execute("SELECT name, value FROM settings")}


def write_settings(db: sqlite3.Connection, **settings: Any) -> None:
    pairs = [(name, to_json(value)) for name, value in settings.items()]
    db.executemany("INSERT OR REPLACE INTO settings VALUES (?, ?)", pairs)


def log_change(db: sqlite3.Connection, what: str) -> None:
    """Note a change in words. They must hold no measured value: withdrawal does not erase them."""
    db.execute("INSERT INTO changes (time, what) VALUES (?, ?)", (now(), what))


def forget_fit(db: sqlite3.Connection) -> None:
    """Call after any change to what a fit depends on."""
    db.execute("DELETE FROM fit")
    db.execute("UPDATE settings SET value = value + 1 WHERE name = 'revision'")


def remember_inputs(db: sqlite3.Connection, path: Path, *sources: object) -> None:
    """Record which `sources` are files, so that no later output overwrites them."""
    for source in sources:
        if isinstance(source, str | os.PathLike):
            location = Path(source).resolve()
            if location.anchor == path.anchor:
                location = Path(os.path.relpath(location, path.parent))  # Folders get moved.
            db.execute("INSERT OR IGNORE INTO inputs VALUES (?)", (location.as_posix(),))


def input_files(path: Path) -> list[Path]:
    with reading(path) as db:
        return [(path.parent / name).resolve() for (name,) in db.execute("SELECT path FROM inputs")]


@contextmanager
def _opened(path: Path) -> Iterator[sqlite3.Connection]:
    if not path.is_file():
        raise IcebreakerError(f"{path}: no such study. Start one with `icebreaker init`.")
    # SQLite reads the header itself: opening and closing the file beside it would drop the
    # locks that other threads of this process hold.
    with _plain_errors(path), closing(_connect(path, "rw")) as db:
        if db.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
            raise IcebreakerError(f"{path} is not a study file.")
        version = db.execute("PRAGMA user_version").fetchone()[0]
        if version > FORMAT_VERSION:
            raise IcebreakerError(
                f"{path} is a study of format {version}, and this release reads formats up to "
                f"{FORMAT_VERSION}. Upgrade pyro_icebreaker to open it; the file is unchanged."
            )
        yield db


def _connect(path: Path, mode: str) -> sqlite3.Connection:
    # The default rollback journal keeps a study at rest in one file, which can be copied.
    db = sqlite3.connect(
        f"{path.absolute().as_uri()}?mode={mode}",
        uri=True,
        isolation_level=None,
        timeout=PATIENCE_SECONDS,
    )
    try:
        for pragma in ("synchronous = EXTRA", "secure_delete = ON", "foreign_keys = ON"):
            db.execute(f"PRAGMA {pragma}")
    except sqlite3.Error:
        db.close()
        raise
    return db


def _set_patience(db: sqlite3.Connection, seconds: float) -> None:
    db.execute(f"PRAGMA busy_timeout = {round(1000 * seconds)}")


@contextmanager
def _plain_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        code = getattr(error, "sqlite_errorname", "")
        if code == "SQLITE_NOTADB":
            raise IcebreakerError(f"{path} is not a study file.") from error
        if code.startswith("SQLITE_CORRUPT"):
            raise IcebreakerError(f"{path} is damaged ({error}); restore a copy.") from error
        if code.startswith("SQLITE_BUSY"):
            raise IcebreakerError(
                f"{path} is in use by another process. Nothing was changed; try again later."
            ) from error
        if isinstance(error, sqlite3.OperationalError):
            raise IcebreakerError(
                f"{path} could not be read or written ({error}). Nothing was changed; check the "
                "free space and the permissions of the file and its folder."
            ) from error
        raise
