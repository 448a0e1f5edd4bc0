"""A study's SQLite file: its formats, its transactions, and the runs that it holds."""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any

from scaling.errors import LedgerError
from scaling.runs.record import FIELDS, Config, Run, Status
from scaling.runs.table import COUNTS

FILE_NAME = "ledger.sqlite"

_FORMATS = (
    (
        "CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
        """CREATE TABLE rounds (
            number INTEGER PRIMARY KEY, strategy TEXT NOT NULL, reason TEXT NOT NULL,
            plan TEXT NOT NULL, finished INTEGER NOT NULL)""",
        """CREATE TABLE runs (
            config TEXT PRIMARY KEY, status TEXT NOT NULL, cost REAL NOT NULL, loss REAL,
            seconds REAL, progress REAL, note TEXT NOT NULL, ticket TEXT NOT NULL,
            round INTEGER NOT NULL)""",
    ),
    # Format 2 also allows own settings in the JSON of configurations and of the space.
    (
        "ALTER TABLE rounds ADD COLUMN kind TEXT NOT NULL DEFAULT 'sweep'",
        """UPDATE rounds SET kind = 'timing' WHERE reason =
        'Short runs to measure the service''s speed before any time limit depends on it.'""",
        """UPDATE rounds SET kind = 'rehearsal' WHERE reason =
        'Short runs of the likely answer, to time it and to see that it fits in memory.'""",
    ),
)
"""The statements that make each format from the one before. Released ones never change."""
FORMAT_VERSION = len(_FORMATS)
_TABLES = {"facts", "rounds", "runs"}


class Database:
    """One connection. Every write is a transaction that is on disk when the call returns.

    Reading never changes the file. The first write brings it to the present format, in the same
    transaction. Runs that were not `paid` for can be made again, so their writes outlive the
    process but do not wait for the disk.
    """

    def __init__(self, folder: Path, *, paid: bool = True) -> None:
        self._path, self._writing = str(folder / FILE_NAME), False
        self._synchronous = "FULL" if paid else "OFF"
        with self._explained():
            self._db = sqlite3.connect(self._path, timeout=30, isolation_level=None)
        try:
            self._check()
        except LedgerError:
            self.close()
            raise

    def close(self) -> None:
        if self._writing:
            with suppress(sqlite3.Error):  # Removes the journal, which is harmless if it stays.
                self._db.execute("PRAGMA journal_mode = DELETE")
        self._db.close()

    @contextmanager
    def snapshot(self) -> Iterator[sqlite3.Connection]:
        """A copy in memory, in the present format. What cannot be decoded from it is damage."""
        with self._explained(), self._db, closing(sqlite3.connect(":memory:")) as db:
            self._db.execute("BEGIN")
            _version(self._db)  # Takes the read lock, or times out, where a backup would wait on.
            self._db.backup(db)
            _upgrade(db)
            try:
                yield db
            except (ValueError, KeyError, TypeError) as error:
                raise self._damaged(repr(error)) from None

    def _check(self) -> None:
        with self._explained(), self._db:
            # The rollback journal, unlike WAL, works on the network disks of clusters.
            self._db.execute(f"PRAGMA synchronous = {self._synchronous}")
            self._db.execute("BEGIN")
            version = _version(self._db)
            names = {name for (name,) in self._db.execute("SELECT name FROM sqlite_master")}
            if not names >= _TABLES if version else names:
                raise LedgerError(
                    f"{self._path} is another program's database and was left as it is: choose "
                    "another folder with --study."
                )
            if version > FORMAT_VERSION:
                raise LedgerError(
                    f"{self._path} has format {version}, and this release reads up to "
                    f"{FORMAT_VERSION}: upgrade scaling-lab. The file is unchanged."
                )
            if (verdict := self._db.execute("PRAGMA quick_check").fetchone()[0]) != "ok":
                raise self._damaged(verdict.splitlines()[-1])

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._explained(), self._db:
            if not self._writing:  # A new journal for each commit would take four times as long.
                self._db.execute("PRAGMA journal_mode = PERSIST")
                self._writing = True
            self._db.execute("BEGIN IMMEDIATE")
            _upgrade(self._db)
            yield self._db

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:
            raise LedgerError(
                f"Cannot use {self._path} ({error}). Nothing recorded is lost: check the disk's "
                "free space and the folder's permissions, then run the command again."
            ) from None
        except sqlite3.DatabaseError as error:
            raise self._damaged(str(error)) from None

    def _damaged(self, cause: str) -> LedgerError:
        return LedgerError(
            f"{self._path} is damaged ({cause}) and was left as it is. Move it aside and run the "
            "command again: paid runs come back from the service's history at no cost."
        )


def read_runs(folder: Path) -> tuple[Run, ...]:
    """The runs of the study in a folder."""
    with closing(Database(folder)) as database, database.snapshot() as db:
        return stored_runs(db)


def decode_config(values: dict[str, Any]) -> Config:
    reals = (name for name in FIELDS if name not in COUNTS and values.get(name) is not None)
    return Config.from_values(values | {name: float(values[name]) for name in reals})


def stored_runs(db: sqlite3.Connection) -> tuple[Run, ...]:
    rows = db.execute("SELECT * FROM runs ORDER BY rowid")
    return tuple(Run(decode_config(json.loads(r[0])), Status(r[1]), *r[2:]) for r in rows)


def _version(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def _upgrade(db: sqlite3.Connection) -> None:
    if steps := _FORMATS[_version(db) :]:
        for statement in chain(*steps, [f"PRAGMA user_version = {FORMAT_VERSION}"]):
            db.execute(statement)
