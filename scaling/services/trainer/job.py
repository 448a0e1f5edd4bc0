"""One run's folder, which is the whole record of that run."""

from __future__ import annotations

import hashlib
import json
import math
import os
import re
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from enum import Enum, auto
from pathlib import Path
from typing import Any

from scaling.errors import LedgerError
from scaling.runs.record import Config, Run, Status
from scaling.services.trainer.loss import Reading, read_loss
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
ORPHAN_SECONDS = 60.0
"""A run that is silent this long past the hang limit has lost whatever was watching it."""
START_SECONDS = 0.5
"""A script's own clock may start this much later than ours."""
EXTRAS = ("seq_len", "steps", "folder", "result")
"""What a trainer is told besides the configuration."""
VERDICT, TRIES = ".verdict.json", ".tries.json"
COLOUR = re.compile(r"\x1b(\[[\d;]*[A-Za-z])?")
CAUSE = re.compile(r"error|exception|fatal|killed|fault|out of memory", re.I)
LAUNCHER = re.compile(r"ChildFailedError|error_file|elastic/errors|Exited with exit code")
"""Lines in which `torchrun` or `srun` say only that the real command failed."""
BLOWN_UP = re.compile(r"\bdiverge|\b(loss|grad).*\b(nan|inf)\b|\b(nan|non-finite)\b.*loss", re.I)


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


class Doubt(Enum):
    """Why a run's ending cannot yet be taken as its result."""

    FAILED = auto()
    """The fault may be the trainer's rather than the configuration's."""
    LOST = auto()
    """It went down with its machine or its process."""
    EVICTED = auto()
    """The scheduler took its place away."""
    SILENT = auto()
    """It ended well, but gave no loss."""
    UNCLEAR = auto()
    """It gave several numbers that may be the loss."""


@dataclass(frozen=True)
class Ending:
    run: Run
    doubt: Doubt | None = None
    began: float = 0.0
    ended: float = 0.0
    interim: bool = False
    """Its output stops in a log of steps."""
    timed: bool = False
    """Its loss is a bare number that is also about its runtime."""
    shown: tuple[str, ...] = ()
    """The lines of its output that a user would need."""

    @property
    def crashed(self) -> bool:
        return self.run.status is Status.CRASHED


@dataclass(frozen=True)
class Job:
    """A run is queued until `started` exists, running while its lock is held, and settled once
    it has a verdict."""

    folder: Path
    config: Config
    space: Space

    @property
    def lock(self) -> Path:
        return self.folder / ".lock"

    @classmethod
    def read(cls, folder: Path, space: Space) -> Job:
        values = read_json(folder / CONFIG, "parameters", "tokens", "flops")
        values |= {name: float(values[name]) for name in ("parameters", "tokens", "flops")}
        own = {name: value for name, value in values.items() if name not in EXTRAS}
        return cls(folder, Config.from_values(own), space)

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

    def is_held(self) -> bool:
        try:
            with locked(self.lock, wait=False):
                return False
        except BlockingIOError:
            return True

    def tries(self) -> dict[str, int]:
        """How many earlier attempts ended in each kind of doubt."""
        return read_json(self.folder / TRIES) if (self.folder / TRIES).exists() else {}

    def settle(self, ending: Ending) -> None:
        """Fix the result, whatever later becomes of the logs or of the way they are read."""
        verdict = {
            name: getattr(ending.run, name) for name in ("status", "loss", "seconds", "note")
        }
        write_json(self.folder / VERDICT, verdict | {"began": ending.began, "log": ending.interim})

    def verdict(self) -> Ending | None:
        if not (self.folder / VERDICT).exists():
            return None
        values = read_json(self.folder / VERDICT, "status", "began", "log")
        status, began, interim = (values.pop(name) for name in ("status", "began", "log"))
        return Ending(self.run(Status(status), **values), began=began, interim=interim)

    def state(self, hang_seconds: float, key: str | None) -> Ending | Run | None:
        """How it ended, or the run in progress, or None if it has yet to start."""
        alive = self.is_held()
        if (self.folder / ENDED).exists():
            return self.ending(key)
        if alive and silence(self.folder) < hang_seconds + ORPHAN_SECONDS:
            return self.run(Status.RUNNING)
        return self.ending(key) if alive or (self.folder / STARTED).exists() else None

    def ending(self, key: str | None) -> Ending:
        """What the files say of a run that is over."""
        end = {"how": "lost", "seconds": None, "code": 0}
        if (self.folder / ENDED).exists():
            end = read_json(self.folder / ENDED, *end)
        began, ended = (
            max((path.stat().st_mtime for path in self._files(*names)), default=0.0)
            for names in ([STARTED], [STARTED, ENDED])
        )
        return replace(self._ending(key, **end), began=began, ended=ended)

    def _ending(self, key: str | None, how: Any, seconds: Any, code: Any) -> Ending:
        reading = self._reading(key, how == "exit")
        loss, clean = reading.loss, how == "exit" and not code

        def failed(status: Status, note: str, doubt: Doubt | None = Doubt.FAILED) -> Ending:
            run = self.run(status, seconds=seconds, note=note)
            shown = reading.rivals if doubt is Doubt.UNCLEAR else tuple(self._log(clean)[-5:])
            return Ending(run, doubt, interim=reading.interim, shown=shown)

        if how == "timeout":
            return failed(Status.TIMEOUT, "It reached its time limit.")
        if loss is not None and not math.isfinite(loss):
            return failed(Status.DIVERGED, f"The loss was {loss}.")
        if loss is not None and loss > 0 and (clean or how != "exit"):
            run = self.run(Status.COMPLETED, seconds=seconds, loss=loss)
            timed = reading.bare and 0 <= (seconds or 0) - loss < START_SECONDS
            return Ending(run, interim=reading.interim, timed=timed)
        if how == "hang":
            return failed(Status.CRASHED, "It fell silent, and was taken to have hung.")
        if how != "exit":
            doubt = None if how == "stopped" else Doubt.LOST
            return failed(Status.CRASHED, "It was stopped before it finished.", doubt)
        if code:
            why = f"status {code}" if code > 0 else f"signal {-code} ({signal.strsignal(-code)})"
            cause = self.cause()
            status = Status.DIVERGED if BLOWN_UP.search(cause) else Status.CRASHED
            return failed(status, f"It ended with {why}" + (f": {cause}" if cause else "."))
        if reading.rivals:
            return failed(
                Status.CRASHED, "It gave no number that is plainly its loss.", Doubt.UNCLEAR
            )
        if loss is None:
            example = json.dumps({key or "loss": 3.25})
            return failed(Status.CRASHED, f"It gave no loss, such as {example}.", Doubt.SILENT)
        return failed(Status.CRASHED, f"Its loss of {loss} is not positive.", Doubt.SILENT)

    def cause(self) -> str:
        """The line of its logs that best says what went wrong."""
        lines = self._log(clean=False)[-100:]
        errors = [line for line in lines if CAUSE.search(line) and not LAUNCHER.search(line)]
        return (errors or lines or [""])[-1][:300]

    def _reading(self, key: str | None, printed: bool) -> Reading:
        """A printed loss may be a step's, so it counts only if the command came to its own end."""
        written = _tail(self.folder / RESULT)
        reading = read_loss(written, key)
        if reading.loss is None and len(written) == 1:
            with suppress(ValueError):
                reading = Reading(float(written[0]))
        if reading.loss is None and not reading.rivals and printed:
            reading = read_loss(_tail(self.folder / OUTPUT), key, self.settings().get("steps"))
            if reading.loss is None and key:  # Python's logging goes there.
                reading = read_loss(_tail(self.folder / ERRORS), key)
            return reading
        return replace(reading, interim=False, bare=False)

    def _log(self, clean: bool) -> list[str]:
        """Its errors, or else a log that it keeps in its folder, or else its output."""
        own = sorted({path.name for path in self.folder.glob("*.log")} - {OUTPUT, ERRORS})
        names = (OUTPUT, ERRORS, *own) if clean else (ERRORS, *own, OUTPUT)
        return next(filter(None, map(_tail, self._files(*names))), [])

    def _files(self, *names: str) -> list[Path]:
        return [path for name in names if (path := self.folder / name).is_file()]


def read_json(path: Path, *keys: str) -> dict[str, Any]:
    with suppress(ValueError):
        values = json.loads(path.read_bytes())
        if isinstance(values, dict) and values.keys() >= set(keys):
            return values
    raise LedgerError(f"{path} is damaged; restore it, or delete its folder to forget that run.")


def _tail(path: Path) -> list[str]:
    """The last lines that are not blank, without colours."""
    try:
        with path.open("rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - TAIL_BYTES, 0))
            text = file.read().decode(errors="replace")
    except FileNotFoundError:
        return []
    return [line.strip() for line in COLOUR.sub("", text).splitlines() if line.strip()]
