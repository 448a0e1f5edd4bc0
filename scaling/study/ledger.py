"""The SQLite file in which a study records every intent and every answer."""

from __future__ import annotations

import json
import math
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, fields, replace
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import Any

from scaling.errors import InputError, LedgerError
from scaling.runs.record import FIELDS, Config, Run, Status, Value
from scaling.runs.table import COUNTS
from scaling.services.base import Terms
from scaling.space import Space
from scaling.strategies.base import Proposal, State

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
_outcome = attrgetter("cost", "loss", "seconds", "progress", "note", "ticket", "round")


@dataclass(frozen=True)
class Settings:
    """The choices that a study keeps, so that running it again continues the same job."""

    budget: float
    target: float
    seed: int
    strategy: str | None = None


@dataclass(frozen=True)
class Round:
    """A proposal, stored whole before its first run is bought."""

    number: int
    strategy: str
    proposal: Proposal
    finished: bool = False


@dataclass(frozen=True)
class Record:
    """All that a ledger holds."""

    terms: Terms
    settings: Settings
    rounds: tuple[Round, ...]
    runs: tuple[Run, ...]
    used: float
    """The service's count of spending when it was last asked."""
    left_out: Mapping[str, int] = field(default_factory=dict)
    """How many runs on the key cannot be compared with ours, by reason."""

    @property
    def spent(self) -> float:
        """The service's count includes others' spending; ours survives a simulator's restart."""
        return max(self.used, math.fsum(run.cost for run in self.runs))

    def require_service(self, terms: Terms, folder: Path | str | None) -> None:
        if self.terms.identity != terms.identity:
            raise InputError(
                f"The study in {folder} belongs to another service, key or seed "
                f"({self.terms.name}, seed {self.settings.seed}), and their runs must not mix. "
                "Choose another folder with --study."
            )

    def state(self, strategy: str | None = None) -> State:
        """What a strategy may see. The order of runs does not depend on when they arrived."""
        runs = tuple(sorted(self.runs, key=lambda run: (run.round, run.config.sort_key)))
        chosen = self.settings
        own = tuple(r.proposal for r in self.rounds if r.strategy == (strategy or chosen.strategy))
        space = self.terms.space
        state = State(space, runs, chosen.budget, self.spent, chosen.target, chosen.seed, own)
        return replace(state, left_out=self.left_out)


class Ledger:
    """One connection. Every write is a transaction that is on disk when the call returns.

    Reading never changes the file. The first write brings it to the present format, in the same
    transaction.
    """

    def __init__(self, folder: Path | None) -> None:
        self._path = ":memory:" if folder is None else str(folder / FILE_NAME)
        with self._explained():
            self._db = sqlite3.connect(self._path, timeout=30, isolation_level=None)
        try:
            self._check()
        except LedgerError:
            self.close()
            raise

    def close(self) -> None:
        self._db.close()

    def read(self) -> Record | None:
        """The whole ledger, or None if no study has begun in it."""
        with self._explained(), self._db, closing(sqlite3.connect(":memory:")) as db:
            self._db.execute("BEGIN")
            _version(self._db)  # Takes the read lock, or times out, where a backup would wait on.
            self._db.backup(db)
            _upgrade(db)
            try:
                facts = {key: json.loads(text) for key, text in db.execute("SELECT * FROM facts")}
                if not facts:
                    return None
                return Record(
                    _decode_terms(facts["terms"]),
                    Settings(**facts["settings"]),
                    tuple(map(_decode_round, db.execute("SELECT * FROM rounds ORDER BY number"))),
                    tuple(map(_decode_run, db.execute("SELECT * FROM runs ORDER BY rowid"))),
                    float(facts["used"]),
                    dict(facts.get("left_out", {})),
                )
            except (ValueError, KeyError, TypeError) as error:
                raise self._damaged(repr(error)) from None

    def write_facts(self, **facts: Terms | Settings | float | Mapping[str, int]) -> None:
        rows = [(name, json.dumps(value, default=_encode)) for name, value in facts.items()]
        with self._transaction() as db:
            db.executemany("INSERT OR REPLACE INTO facts VALUES (?, ?)", rows)

    def write_round(self, each: Round) -> None:
        plan = json.dumps(each.proposal.configs, default=_encode)
        reason, kind = each.proposal.reason, each.proposal.kind
        row = each.number, each.strategy, reason, plan, each.finished, kind
        with self._transaction() as db:
            db.execute("INSERT OR REPLACE INTO rounds VALUES (?, ?, ?, ?, ?, ?)", row)

    def write_runs(self, runs: Iterable[Run]) -> None:
        rows = [(_key(run.config), run.status.value, *_outcome(run)) for run in runs]
        with self._transaction() as db:
            db.executemany("INSERT OR REPLACE INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)

    def withdraw(self, config: Config) -> None:
        """Remove an intent that is known not to have been charged."""
        with self._transaction() as db:
            db.execute("DELETE FROM runs WHERE config = ?", (_key(config),))

    def _check(self) -> None:
        with self._explained(), self._db:
            # The rollback journal, unlike WAL, works on the network disks of clusters.
            self._db.execute("PRAGMA synchronous = FULL")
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


def find_study(folder: Path | str) -> Record | None:
    """The study in a folder, if one has begun there. It needs no key and no lock."""
    if not (Path(folder) / FILE_NAME).is_file():
        return None
    with closing(Ledger(Path(folder))) as ledger:
        return ledger.read()


def read_study(folder: Path | str) -> Record:
    """The study in a folder."""
    record = find_study(folder)
    if record is None:
        raise InputError(f"{folder} holds no study: `scaling run --study {folder}` starts one.")
    return record


def _version(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def _upgrade(db: sqlite3.Connection) -> None:
    if steps := _FORMATS[_version(db) :]:
        for statement in chain(*steps, [f"PRAGMA user_version = {FORMAT_VERSION}"]):
            db.execute(statement)


def _encode(value: Any) -> dict[str, Any]:
    if isinstance(value, Config):
        return value.values()
    if isinstance(value, Mapping):
        return {name: each.to_json() for name, each in value.items()}
    return {field.name: getattr(value, field.name) for field in fields(value)}


def _key(config: Config) -> str:
    """JSON that is the same for equal configurations, whether a size is an int or a float."""
    values = config.values().items()
    return json.dumps({name: _plain(value) for name, value in values if value is not None})


def _plain(value: Value) -> Value:
    if isinstance(value, str | bool):
        return value
    return int(value) if value % 1 == 0 and value < 1e15 else float(value)


def _decode_config(values: dict[str, Any]) -> Config:
    reals = (name for name in FIELDS if name not in COUNTS and values.get(name) is not None)
    return Config.from_values(values | {name: float(values[name]) for name in reals})


def _decode_run(row: tuple[Any, ...]) -> Run:
    return Run(_decode_config(json.loads(row[0])), Status(row[1]), *row[2:])


def _decode_round(row: tuple[Any, ...]) -> Round:
    number, strategy, reason, plan, finished, kind = row
    configs = tuple(map(_decode_config, json.loads(plan)))
    return Round(number, strategy, Proposal(configs, reason, kind), bool(finished))


def _decode_terms(values: dict[str, Any]) -> Terms:
    stored = values["space"]
    for name in ("pool", "finals"):
        stored[name] = [_decode_config(config) for config in stored[name]]
    tuples: dict[str, Any] = {name: tuple(v) for name, v in stored.items() if isinstance(v, list)}
    return replace(Terms(**values), space=Space(**stored | tuples))
