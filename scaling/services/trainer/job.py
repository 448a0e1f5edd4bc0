"""One run's folder, which is the whole record of that run."""

from __future__ import annotations

import hashlib
import json
import math
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from scaling.errors import LedgerError
from scaling.runs.record import FIELDS, Config, Run, Status
from scaling.services.trainer.supervisor import (
    CONFIG,
    ENDED,
    ERRORS,
    OUTPUT,
    RESULT,
    STARTED,
    silence,
    write_json,
)
from scaling.space import Space

TAIL_BYTES = 1 << 20
"""The loss is looked for in this much of the end of the output."""
QUICK_SECONDS = 60.0
"""A crash sooner than this may be a fault of the set-up: imports alone can take half as long."""
ORPHAN_SECONDS = 60.0
"""A run that is silent this long past the hang limit has lost whatever was watching it."""


@contextmanager
def locked(path: Path, *, wait: bool = True, hand_over: bool = False) -> Iterator[int]:
    """Hold a lock, or raise BlockingIOError. If handed over, it lasts while any copy is open."""
    import fcntl

    with path.open("ab") as file:
        fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        try:
            yield file.fileno()
        finally:
            if not hand_over:  # A training function may have forked workers meanwhile.
                fcntl.flock(file, fcntl.LOCK_UN)


def ticket_of(config: Config) -> str:
    """The name of a run's folder, by which a later study finds the run: it must never change."""
    values: list[object] = [
        (name, plain) if name in config.settings else plain
        for name, value in config.values().items()
        for plain in [value if value is None or isinstance(value, str) else float(value)]
    ]
    return hashlib.sha256(repr(values).encode()).hexdigest()[:12]


@dataclass(frozen=True)
class Job:
    """A run is queued until `started` exists, and running for as long as its lock is held."""

    folder: Path
    config: Config
    space: Space

    @property
    def lock(self) -> Path:
        return self.folder / ".lock"

    @classmethod
    def read(cls, folder: Path, space: Space) -> Job:
        values = _read_json(folder / CONFIG, "parameters", "tokens", "flops")
        settings = {name: values.get(name) for name in FIELDS}
        for name in "parameters", "tokens", "flops":
            settings[name] = float(values[name])
        return cls(folder, Config(**settings), space)  # type: ignore[arg-type]

    def settings(self) -> dict[str, Any]:
        """What the trainer is told."""
        config = self.config
        values = {name: value for name, value in config.values().items() if value is not None}
        for name in "parameters", "tokens":
            if values[name] % 1 == 0:
                values[name] = int(values[name])
        values["seq_len"] = self.space.seq_len
        if config.batch_size:
            values["steps"] = int(config.tokens // (config.batch_size * self.space.seq_len))
        return values | {"folder": str(self.folder), "result": str(self.folder / RESULT)}

    def write(self) -> None:
        self.folder.mkdir(exist_ok=True)
        write_json(self.folder / CONFIG, self.settings())

    def run(self, status: Status, **fields: Any) -> Run:
        """The run in some state. It costs its reservation, unless it is known to have used less."""
        cost = self.space.reservation(self.config)
        if self.space.unit == "seconds" and fields.get("seconds") is not None:
            cost = min(cost, fields["seconds"])
        return Run(self.config, status, cost, ticket=self.folder.name, **fields)

    def state(self, hang_seconds: float) -> tuple[Run, bool]:
        """Where the run stands, and whether it crashed as soon as a broken set-up would."""
        try:
            with locked(self.lock, wait=False):
                alive = False
        except BlockingIOError:
            alive = True
        if (self.folder / ENDED).exists():
            return self._ended(
                hang_seconds, **_read_json(self.folder / ENDED, "how", "seconds", "code")
            )
        if alive and silence(self.folder) < hang_seconds + ORPHAN_SECONDS:
            return self.run(Status.RUNNING), False
        if alive or (self.folder / STARTED).exists():
            return self._ended(hang_seconds, "stopped", None, 0)
        return self.run(Status.QUEUED), False

    def _ended(self, hang: float, how: str, seconds: float | None, code: int) -> tuple[Run, bool]:
        # A printed loss may be a step's, so it counts only after a clean exit.
        loss = _find_loss(self.folder / RESULT)
        if loss is None and how == "exit":
            loss = _find_loss(self.folder / OUTPUT)
        if how == "timeout":
            return self.run(
                Status.TIMEOUT, seconds=seconds, note="It reached its time limit."
            ), False
        if loss is not None and not math.isfinite(loss):
            return self.run(Status.DIVERGED, seconds=seconds, note=f"The loss was {loss}."), False
        if loss is not None and loss > 0 and (how != "exit" or code == 0):
            return self.run(Status.COMPLETED, seconds=seconds, loss=loss), False
        if how == "hang":
            note = f"It was silent for {hang:g} s, and was taken to have hung."
        elif how == "stopped":
            note = "It was stopped before it finished."
        elif code:
            why = f"status {code}" if code > 0 else f"signal {-code} ({signal.strsignal(-code)})"
            lines = _tail(self.folder / ERRORS)
            note = f"It ended with {why}" + (f": {lines[-1][:200]}" if lines else ".")
        elif loss is None:
            note = 'It gave no loss, such as a line {"loss": 3.25}.'
        else:
            note = f"It gave a loss of {loss}, which is not positive."
        quick = how == "exit" and (seconds or 0) < QUICK_SECONDS
        return self.run(Status.CRASHED, seconds=seconds, note=note), quick


def _read_json(path: Path, *keys: str) -> dict[str, Any]:
    with suppress(ValueError):
        values = json.loads(path.read_bytes())
        if isinstance(values, dict) and values.keys() >= set(keys):
            return values
    raise LedgerError(f"{path} is damaged; restore it, or delete its folder to forget that run.")


def _tail(path: Path) -> list[str]:
    """The last lines that are not blank, without control characters."""
    try:
        with path.open("rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - TAIL_BYTES, 0))
            text = file.read().decode(errors="replace")
    except FileNotFoundError:
        return []
    return [line.strip().replace("\x1b", "") for line in text.splitlines() if line.strip()]


def _find_loss(path: Path) -> float | None:
    """From the last JSON object with a `loss`, or else a last line that is a bare number."""
    lines = _tail(path)
    for text in "".join(lines), *reversed(lines):
        if '"loss"' in text:  # Launchers put a rank or a time before the object.
            with suppress(ValueError, KeyError, TypeError, OverflowError, RecursionError):
                loss = json.loads(text[text.index("{") :])["loss"]
                return math.nan if loss is None else float(loss)
    with suppress(ValueError, IndexError):
        return float(lines[-1])
    return None
