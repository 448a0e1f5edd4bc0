"""A trainer that is a command, started as a list of arguments and never through a shell."""

from __future__ import annotations

import json
import math
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from scaling.errors import InputError, InvalidConfigError
from scaling.services.base import Service, Terms
from scaling.services.secret import KEY_VARIABLES
from scaling.services.trainer import supervisor
from scaling.services.trainer.job import Job
from scaling.services.trainer.service import Trainer, identity_of

if TYPE_CHECKING:
    from scaling.services.trainer.settings import TrainerFile

COMMAND_FILE = "command.json"


def open_trainer(path: Path | str, folder: Path | str) -> Service:
    """The trainer that a TOML file describes. Its runs are kept in the study's `folder`."""
    from scaling.services.trainer.settings import read_trainer_file

    return CommandTrainer(Path(path), read_trainer_file(Path(path)), Path(folder))


class CommandTrainer(Trainer):
    def __init__(self, path: Path, file: TrainerFile, folder: Path) -> None:
        path, space = path.resolve(), file.build_space()
        terms = Terms(str(path), identity_of(path.stem, space), space, file.budget, file.target)
        super().__init__(terms, folder, file.parallel, file.hang_seconds)
        self._command, self._directory = file.command, path.parent
        # The command is no part of the identity, so that one that never worked can be mended.
        self._record = self._root / COMMAND_FILE
        if self.history() and self._has_worked() and self._is_another_command():
            raise InputError(
                f"The runs in {folder} were trained by another command, so choose another folder "
                f"with --study or, if both train alike, delete {self._record}."
            )

    def _is_another_command(self) -> bool:
        return self._record.exists() and self._record.read_text() != json.dumps(self._command)

    def _start(self, job: Job, lock: int) -> None:
        if not self._record.exists() or self._is_another_command():
            supervisor.write_json(self._record, self._command)
        command = self._arguments(job)
        limit = job.config.max_seconds or math.inf
        watch = job.folder, lock, limit, self._hang_seconds
        # Trainers log their environment, and have no use for the course's keys.
        environment = {k: v for k, v in os.environ.items() if k not in KEY_VARIABLES}
        started = subprocess.run(
            [sys.executable, "-I", "-S", supervisor.__file__, *map(str, watch), *command],
            cwd=self._directory,
            env=environment | {"PYTHONUNBUFFERED": "1"},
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
                f"Cannot start {command[0]!r} ({reason}), so the run was not charged; mend the "
                f"command in {self.terms.name}."
            )

    def _arguments(self, job: Job) -> list[str]:
        settings = job.settings()
        values = settings | {
            "config": job.folder / supervisor.CONFIG,
            "json": json.dumps(settings),
            "python": sys.executable,
        }
        return [
            re.sub(r"\{(\w+)\}", lambda name: str(values.get(name[1], name[0])), word)
            for word in self._command
        ]
