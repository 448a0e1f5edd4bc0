"""A trainer that is a Python function."""

from __future__ import annotations

import math
import os
import threading
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import SupportsFloat

from scaling.errors import InputError
from scaling.runs.record import Config
from scaling.services.base import Terms
from scaling.services.trainer.account import RUNS
from scaling.services.trainer.identity import NAME, Marks, function_marks, identity_of, read_marks
from scaling.services.trainer.job import Job
from scaling.services.trainer.service import Trainer
from scaling.services.trainer.supervisor import ERRORS, RESULT, STARTED, record_end, write_json
from scaling.space import Space


class FunctionTrainer(Trainer):
    """Calls `function(config)` for each run's loss, on up to `parallel` threads.

    Give the study's `folder` to keep tracebacks, and results that arrive after a Ctrl-C. A call
    that passes its time limit or `hang_seconds` is a failed run, but Python cannot stop it.
    """

    def __init__(
        self,
        function: Callable[[Config], float],
        space: Space,
        budget: float,
        target: float,
        *,
        folder: Path | str | None = None,
        parallel: int = 1,
        hang_seconds: float = math.inf,
        name: str | None = None,
    ) -> None:
        if not (0 < budget < math.inf and 0 < target < math.inf and hang_seconds > 0):
            raise InputError("The budget, the target and hang_seconds must be positive numbers.")
        if parallel < 1 or not callable(function):
            raise InputError("A trainer needs a function to call, and parallel of 1 or more.")
        if folder is None:
            self._scratch = TemporaryDirectory(prefix="scaling-", ignore_cleanup_errors=True)
            folder = self._scratch.name
        name = f"python:{name or getattr(function, '__name__', type(function).__name__)}"
        first = read_marks(Path(folder) / RUNS).get(NAME, name)
        terms = Terms(name, identity_of(first, space), space, budget, target)
        super().__init__(terms, Path(folder), parallel, hang_seconds)
        self._function, self._known_by = function, function_marks(function, name) | {NAME: first}

    def _marks(self) -> Marks:
        return self._known_by

    def _start(self, job: Job, lock: int) -> None:
        (job.folder / STARTED).touch()
        threading.Thread(target=self._watch, args=(job, os.dup(lock)), daemon=True).start()

    def _watch(self, job: Job, lock: int) -> None:
        outcome: list[float | str] = []

        def call() -> None:
            try:
                loss = self._function(job.config)
                if not isinstance(loss, SupportsFloat):
                    raise TypeError(f"the function must return the loss as a number, not {loss!r}")
                outcome.append(float(loss))
            except BaseException:  # Whatever it raises, SystemExit included, is a failed run.
                outcome.append(traceback.format_exc())

        with os.fdopen(lock, "ab"):
            limit, began = job.config.max_seconds or math.inf, time.monotonic()
            worker = threading.Thread(target=call, daemon=True)
            worker.start()
            worker.join(min(limit, self._hang_seconds, threading.TIMEOUT_MAX))
            seconds = time.monotonic() - began
            if not outcome:
                record_end(
                    job.folder, "timeout" if limit <= self._hang_seconds else "hang", seconds
                )
            elif isinstance(outcome[0], str):
                (job.folder / ERRORS).write_text(outcome[0], encoding="utf-8", errors="replace")
                record_end(job.folder, "exit", seconds, code=1)
            else:
                write_json(job.folder / RESULT, {"loss": outcome[0]})
                record_end(job.folder, "exit", seconds)
