"""A trainer that is a command, started as a list of arguments and never through a shell."""

from __future__ import annotations

import json
import math
import os
import subprocess
import sys
from pathlib import Path

from scaling.errors import InvalidConfigError
from scaling.services.base import Terms
from scaling.services.secret import KEY_VARIABLES
from scaling.services.trainer import identity, supervisor
from scaling.services.trainer.account import RUNS
from scaling.services.trainer.identity import Marks
from scaling.services.trainer.job import Job
from scaling.services.trainer.service import Trainer
from scaling.services.trainer.settings import PLACEHOLDER, TrainerFile


def environment() -> dict[str, str]:
    """Trainers log their environment, and have no use for the course's keys."""
    kept = {name: value for name, value in os.environ.items() if name not in KEY_VARIABLES}
    return kept | {"PYTHONUNBUFFERED": "1"}


class CommandTrainer(Trainer):
    def __init__(self, path: Path, file: TrainerFile, folder: Path) -> None:
        path, space = path.resolve(), file.space.build(file.unit)
        # The ledger knows only the first name. The marks tell the rest, and can be overruled.
        self._name = identity.read_marks(folder / RUNS).get(identity.NAME, path.stem)
        known = identity.identity_of(self._name, space)
        terms = Terms(str(path), known, space, file.budget, file.target)
        super().__init__(terms, folder, file.parallel, file.hang_seconds, file.loss)
        self._command, self._path, self._directory = file.command, path, path.parent

    def _marks(self) -> Marks:
        return {
            identity.NAME: self._name,
            identity.PATH: str(self._path),
            identity.PLACE: os.path.relpath(self._path, self._root),
            identity.COMMAND: json.dumps(self._command),
            identity.KEY: self._key or "",
        } | identity.file_marks(self._command, self._path)

    def _expected(self, stored: Marks, marks: Marks, name: str) -> Marks:
        if stored and identity.PATH not in stored:
            # Ledger format 1 has the path, which may be from before the study was moved or copied.
            old = Path(name or self._path)
            original = Path(os.path.normpath(old / os.path.relpath(self._root, self._path)))
            copied = original != self._root and original.is_dir()
            if old != self._path and old.exists() and not copied:
                stored = stored | {identity.PATH: str(old), identity.PLACE: ""}
            return marks | stored
        if identity.SURE in stored or not stored:
            return stored
        kept = {m: v for m, v in stored.items() if v == marks.get(m) or not self._is_output(m)}
        record = self._root / identity.RECORD
        proven = record.exists() and self._witness >= record.stat().st_mtime
        return kept | ({identity.SURE: ""} if proven else {})

    def _is_output(self, mark: str) -> bool:
        """Whether a file that the command names was last written while a run was going."""
        path = self._directory / mark.removeprefix(identity.DATA)
        if not (mark.startswith(identity.DATA) and path.is_file()):
            return False
        written = path.stat().st_mtime
        for started in self._root.parent.glob(f"*/*/{supervisor.STARTED}"):
            ended = started.with_name(supervisor.ENDED)
            until = ended.stat().st_mtime if ended.exists() else math.inf
            if started.stat().st_mtime <= written <= until:
                return True
        return False

    def _start(self, job: Job, lock: int) -> None:
        started = subprocess.run(
            self._supervised(job, str(lock)),
            cwd=self._directory,
            env=environment(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            pass_fds=[lock],
            start_new_session=True,
            text=True,
        )
        if started.stdout or started.returncode:
            reason = started.stdout.strip() or f"status {started.returncode}"
            raise InvalidConfigError(
                f"Cannot start the command ({reason}), so the run was not charged; mend it in "
                f"{self.terms.name}."
            )

    def _supervised(self, job: Job, lock: str) -> list[str]:
        watch = job.folder, lock, job.config.max_seconds or math.inf, self._hang_seconds
        command = (self._fill(word, job) for word in self._command)
        return [sys.executable, "-I", "-S", supervisor.__file__, *map(str, watch), *command]

    def _fill(self, word: str, job: Job) -> str:
        settings = job.settings()
        values = {name: json.dumps(v) if isinstance(v, bool) else v for name, v in settings.items()}
        values |= {"config": job.folder / supervisor.CONFIG, "json": json.dumps(settings)}
        values["python"] = sys.executable
        return PLACEHOLDER.sub(lambda name: str(values.get(name[1], name[0])), word)
