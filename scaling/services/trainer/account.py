"""The runs in a trainer's folder, and where each stands. Any process may be changing them."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from scaling.errors import InputError, LedgerError
from scaling.runs.record import Config, Run, Status
from scaling.services.base import Terms
from scaling.services.trainer.blame import reconsider
from scaling.services.trainer.job import TRIES, Ending, Job, locked, ticket_of
from scaling.services.trainer.supervisor import CONFIG, write_json

RUNS, FALSE_STARTS = "runs", "false-starts"
TICKET = re.compile("[0-9a-f]{12}")


class Account:
    """Each run is queued, in flight, in doubt or settled. One in doubt is shown as queued."""

    def __init__(self, terms: Terms, folder: Path, hang_seconds: float, key: str | None) -> None:
        if os.name != "posix":
            raise InputError("Your own trainer needs Linux, macOS or WSL.")
        self.terms, self._root = terms, folder.resolve() / RUNS
        self._tally = self._root / ".lock"
        """Locked by whoever looks at the runs, and a byte longer when one starts or is judged."""
        self._hang_seconds, self._key = hang_seconds, key
        self._jobs: dict[str, Job] = {}
        self._runs: dict[str, Run] = {}
        self._tally_seen = 0
        self._queued: dict[str, None] = {}
        self._flying: set[str] = set()
        self._doubts: dict[str, Ending] = {}
        self._watched: set[str] = set()
        """Runs seen in flight. Other failures are old news: the trainer may have been mended."""
        self._worked: dict[Config, Run] = {}
        self._witness, self._closes_log = 0.0, False

    def used(self) -> float:
        return sum(run.cost for run in self.history())

    def history(self) -> list[Run]:
        if not self._root.exists():
            return []
        with self._current():
            return list(self._runs.values())

    def cancel(self, run: Run) -> bool:
        """Take a run that has not started off the account."""
        with self._current():
            ticket = ticket_of(run.config)
            waiting = ticket in self._jobs and self._runs[ticket].status is Status.QUEUED
            if waiting and (ticket not in self._doubts or self._doubts[ticket].crashed):
                self._withdraw(ticket)
            return ticket not in self._jobs

    def _look(self, job: Job) -> Ending | Run | None:
        return job.state(self._hang_seconds, self._key)

    def _recall(self, job: Job) -> None:
        """Take back a run that was handed on but has not begun."""

    @contextmanager
    def _current(self) -> Iterator[None]:
        """Shut other processes out, and catch up with what the folder says."""
        try:
            self._root.mkdir(parents=True, exist_ok=True)
            with locked(self._tally):
                self._scan()
                yield
        except OSError as error:
            raise LedgerError(
                f"Cannot keep runs in {self._root} ({error.strerror}); earlier runs are safe."
            ) from None

    def _scan(self) -> None:
        present = set(os.listdir(self._root))  # noqa: PTH208 (this is polled, and names suffice)
        for ticket in self._jobs.keys() - present:
            self._forget(ticket)
        unknown = (self._root / name / CONFIG for name in present - self._jobs.keys())
        new = [path for path in unknown if TICKET.fullmatch(path.parent.name) and path.is_file()]
        for path in sorted(new, key=lambda path: path.stat().st_mtime_ns):
            self._track(Job.read(path.parent, self.terms.space))
        # Looking at every queued run on every call would take quadratic time.
        tally = self._tally.stat().st_size
        stale = [*self._queued, *self._doubts] if new or tally != self._tally_seen else []
        for ticket in [*self._flying, *stale]:
            self._update(ticket)
        self._tally_seen = tally

    def _tell_others(self) -> None:
        self._tally_seen += 1
        os.truncate(self._tally, self._tally_seen)

    def _track(self, job: Job) -> None:
        ticket = job.folder.name
        self._jobs[ticket], self._runs[ticket] = job, job.run(Status.QUEUED)
        self._queued[ticket] = None

    def _update(self, ticket: str) -> None:
        job = self._jobs[ticket]
        settled = job.verdict()
        state = settled or self._look(job)
        self._flying.discard(ticket)
        self._doubts.pop(ticket, None)
        if state is None:
            self._track(job)
            return
        self._queued.pop(ticket, None)
        if isinstance(state, Run):
            self._runs[ticket] = state
            self._flying.add(ticket)
            self._watched.add(ticket)
            return
        state = settled or reconsider(state, bool(self._worked), self._closes_log)
        if state.doubt:
            self._doubts[ticket], self._runs[ticket] = state, job.run(Status.QUEUED)
            return
        if not settled:
            job.settle(state)
        self._runs[ticket] = state.run
        if state.run.loss is not None:
            self._worked[job.config] = state.run
            self._witness = max(self._witness, state.began)
            self._closes_log |= not state.interim

    def _forget(self, ticket: str) -> None:
        for table in self._jobs, self._runs, self._queued, self._doubts:
            table.pop(ticket, None)
        self._flying.discard(ticket)

    def _retry(self, job: Job, tries: dict[str, int]) -> None:
        self._withdraw(job.folder.name)
        job.write()
        write_json(job.folder / TRIES, tries)
        self._queued = {job.folder.name: None} | self._queued  # Those behind it are its witnesses.
        self._track(job)
        self._tell_others()

    def _withdraw(self, ticket: str) -> None:
        """Take a run off the account, and keep any output."""
        job = self._jobs[ticket]
        if ticket in self._flying:
            self._recall(job)
        if ticket in self._doubts:
            self._set_aside(job)
        else:
            shutil.rmtree(job.folder)
        self._forget(ticket)

    def _set_aside(self, job: Job) -> None:
        kept = self._root.with_name(FALSE_STARTS) / job.folder.name
        shutil.rmtree(kept, ignore_errors=True)
        kept.parent.mkdir(exist_ok=True)
        job.folder.rename(kept)
