"""The queue and the account that both kinds of trainer share. All their state is on disk."""

from __future__ import annotations

import hashlib
import os
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from scaling.errors import InputError, LedgerError, ServiceError
from scaling.runs.record import Config, Run, Status
from scaling.services.base import Terms
from scaling.services.budget import over_budget
from scaling.services.trainer.job import Job, locked, ticket_of
from scaling.services.trainer.supervisor import CONFIG
from scaling.space import Space

RUNS, FALSE_STARTS = "runs", "false-starts"
CHARGED = ".charged"
"""Marks a quick crash that was blamed on the run."""
BROKEN_AFTER = 3
"""If this many runs or more have all crashed at once, the fault is the trainer's, not theirs."""
PATIENCE_SECONDS = 2.0
"""How long `collect` waits for news."""
SHORTEST_PAUSE, LONGEST_PAUSE = 0.002, 0.25


def identity_of(name: str, space: Space) -> str:
    """Budgets, ranges and parallelism are left out: changing them leaves runs comparable."""
    return hashlib.sha256(repr((name, space.unit, space.seq_len)).encode()).hexdigest()


class Trainer:
    """A Service that starts runs itself. A subclass says how, in `_start`."""

    def __init__(self, terms: Terms, folder: Path, parallel: int, hang_seconds: float) -> None:
        if os.name != "posix":
            raise InputError("Your own trainer needs Linux, macOS or WSL.")
        self.terms, self._root = terms, folder.resolve() / RUNS
        self._tally = self._root / ".lock"
        """Locked by whoever looks at the runs, and a byte longer when one leaves the queue."""
        self._parallel, self._hang_seconds = parallel, hang_seconds
        self._jobs: dict[str, Job] = {}
        self._runs: dict[str, Run] = {}
        self._tally_seen = 0
        self._suspects: dict[str, Run] = {}
        """Quick crashes, shown as queued until it is clear whose fault they were."""

    def used(self) -> float:
        return sum(run.cost for run in self.history())

    def history(self) -> list[Run]:
        if not self._root.exists():
            return []
        with self._current():
            return list(self._runs.values())

    def submit(self, config: Config) -> Run:
        with self._current():
            ticket = self._enqueue(config)
            self._start_queued()
            return self._runs[ticket]

    def collect(self, pending: Sequence[Run]) -> list[Run]:
        began = time.monotonic()
        while True:
            with self._current():
                tickets = [self._enqueue(run.config) for run in pending]
                self._start_queued()
                self._judge_suspects()
                runs = [self._runs[ticket] for ticket in tickets]
            waited = time.monotonic() - began
            if waited > PATIENCE_SECONDS or not runs or not all(r.status.pending for r in runs):
                return runs
            time.sleep(min(max(waited / 10, SHORTEST_PAUSE), LONGEST_PAUSE))

    def _start(self, job: Job, lock: int) -> None:
        """Mark the run as started, keep a copy of `lock` open while it runs, and return at once.

        Raise InvalidConfigError if it cannot start.
        """
        raise NotImplementedError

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
        unknown = (self._root / ticket / CONFIG for ticket in present - self._jobs.keys())
        new = list(filter(Path.is_file, unknown))
        for path in sorted(new, key=lambda path: path.stat().st_mtime_ns):
            self._track(Job.read(path.parent, self.terms.space))
        # Looking at every queued run on every call would take quadratic time.
        tally = self._tally.stat().st_size
        stale = new or tally != self._tally_seen
        for ticket, run in self._runs.items():
            if run.status is Status.RUNNING or (stale and run.status is Status.QUEUED):
                self._update(ticket)
        self._tally_seen = tally
        if self._has_worked():
            self._runs |= self._suspects
            self._suspects.clear()

    def _track(self, job: Job) -> None:
        self._jobs[job.folder.name], self._runs[job.folder.name] = job, job.run(Status.QUEUED)

    def _update(self, ticket: str) -> None:
        job = self._jobs[ticket]
        run, quick = job.state(self._hang_seconds)
        self._suspects.pop(ticket, None)
        if quick and not (job.folder / CHARGED).exists():
            self._suspects[ticket], run = run, job.run(Status.QUEUED)
        self._runs[ticket] = run

    def _forget(self, ticket: str) -> None:
        del self._jobs[ticket], self._runs[ticket]
        self._suspects.pop(ticket, None)

    def _has_worked(self) -> bool:
        return any(run.status in (Status.COMPLETED, Status.DIVERGED) for run in self._runs.values())

    def _enqueue(self, config: Config) -> str:
        ticket, space = ticket_of(config), self.terms.space
        if ticket not in self._jobs:
            space.check(config)
            spent, cost = sum(run.cost for run in self._runs.values()), space.reservation(config)
            if spent + cost > self.terms.budget:
                raise over_budget(cost, self.terms.budget - spent, space.unit)
            job = Job(self._root / ticket, config, space)
            job.write()
            self._track(job)
        return ticket

    def _start_queued(self) -> None:
        free = self._parallel - sum(run.status is Status.RUNNING for run in self._runs.values())
        queued = [t for t, run in self._runs.items() if run.status is Status.QUEUED]
        for ticket in [t for t in queued if t not in self._suspects][: max(free, 0)]:
            job = self._jobs[ticket]
            job.write()  # The study may have been moved since it was queued.
            os.truncate(self._tally, self._tally_seen + 1)
            try:
                with locked(job.lock, hand_over=True) as lock:
                    self._start(job, lock)
            except InputError:
                self._withdraw(ticket)
                raise
            self._runs[ticket] = job.run(Status.RUNNING)
            self._tally_seen += 1

    def _judge_suspects(self) -> None:
        """Once nothing else is left to try, blame either the runs or the trainer."""
        others = [run for ticket, run in self._runs.items() if ticket not in self._suspects]
        if not self._suspects or any(run.status.pending for run in others):
            return
        crashes = len(self._suspects) + sum(run.status is Status.CRASHED for run in others)
        if crashes < BROKEN_AFTER:
            for ticket in list(self._suspects):
                (self._jobs[ticket].folder / CHARGED).touch()
                self._update(ticket)
            os.truncate(self._tally, self._tally_seen + 1)
            return
        count, note = len(self._suspects), next(iter(self._suspects.values())).note
        for ticket in list(self._suspects):
            self._withdraw(ticket)
        raise ServiceError(
            f"The trainer has never worked, so the last {count} runs were not charged; see "
            f"{self._root.with_name(FALSE_STARTS)}, mend it and run this again. {note}"
        )

    def _withdraw(self, ticket: str) -> None:
        """Take a run off the account, and keep its output."""
        kept = self._root.with_name(FALSE_STARTS) / ticket
        shutil.rmtree(kept, ignore_errors=True)
        kept.parent.mkdir(exist_ok=True)
        self._jobs[ticket].folder.rename(kept)
        self._forget(ticket)
