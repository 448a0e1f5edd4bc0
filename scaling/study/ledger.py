"""The ledger in which a study records every intent and every answer."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass, field, fields, replace
from operator import attrgetter
from pathlib import Path
from typing import Any

from scaling.errors import InputError
from scaling.runs.database import FILE_NAME as FILE_NAME
from scaling.runs.database import Database, decode_config, stored_runs
from scaling.runs.record import Config, Run, Value
from scaling.services.base import Terms
from scaling.space import Space
from scaling.strategies.base import Proposal, State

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


class Ledger(Database):
    """A study's facts, rounds and runs in its database."""

    def read(self) -> Record | None:
        """The whole ledger, or None if no study has begun in it."""
        with self.snapshot() as db:
            facts = {key: json.loads(text) for key, text in db.execute("SELECT * FROM facts")}
            if not facts:
                return None
            return Record(
                _decode_terms(facts["terms"]),
                Settings(**facts["settings"]),
                tuple(map(_decode_round, db.execute("SELECT * FROM rounds ORDER BY number"))),
                stored_runs(db),
                float(facts["used"]),
                dict(facts.get("left_out", {})),
            )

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


class NoLedger:
    """For a study with no folder, whose record ends with its process."""

    def read(self) -> None:
        return None

    def _drop(self, *what: object, **facts: object) -> None:
        pass

    write_facts = write_round = write_runs = withdraw = close = _drop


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


def _decode_round(row: tuple[Any, ...]) -> Round:
    number, strategy, reason, plan, finished, kind = row
    configs = tuple(map(decode_config, json.loads(plan)))
    return Round(number, strategy, Proposal(configs, reason, kind), bool(finished))


def _decode_terms(values: dict[str, Any]) -> Terms:
    stored = values["space"]
    for name in ("pool", "finals"):
        stored[name] = [decode_config(config) for config in stored[name]]
    tuples: dict[str, Any] = {name: tuple(v) for name, v in stored.items() if isinstance(v, list)}
    return replace(Terms(**values), space=Space(**stored | tuples))
