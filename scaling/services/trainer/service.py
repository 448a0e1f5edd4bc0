"""What every kind of trainer shares: starting runs, judging failures, and stopping in time."""

from __future__ import annotations

import shutil
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from scaling.errors import InputError, ScalingError, ServiceError
from scaling.runs.record import Config, Run, Status
from scaling.services.base import Terms
from scaling.services.budget import over_budget
from scaling.services.trainer.account import FALSE_STARTS, RUNS, Account
from scaling.services.trainer.blame import IN_A_ROW, Step, choose_control, next_step
from scaling.services.trainer.identity import KEY, RECORD, Marks, differences, read_marks
from scaling.services.trainer.job import Doubt, Ending, Job, locked, ticket_of
from scaling.services.trainer.loss import LAST_LINE, not_losses
from scaling.services.trainer.supervisor import CONFIG, ENDED, write_json

CONTROL = "control-run"
PATIENCE_SECONDS = 2.0
"""How long `collect` waits for news."""
SHORTEST_PAUSE, LONGEST_PAUSE = 0.002, 0.25
SCREENED = 40
"""The first so many losses are enough to show that they are something else."""


class Trainer(Account):
    """A Service that starts runs itself. A subclass says how, in `_start`, and who, in `_marks`.

    If no run after a failure shows that the trainer works, a control run, off the account, does.
    """

    _on_launch = Status.RUNNING

    def __init__(
        self, terms: Terms, folder: Path, parallel: int, hang_seconds: float, key: str | None = None
    ) -> None:
        super().__init__(terms, folder, hang_seconds, key)
        self._parallel = parallel
        self._control: Job | None = None
        self._stop: ScalingError | None = None
        """Raised once the runs in flight have ended. Until then no other starts."""
        self._screened = 0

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
                self._judge()
                self._start_queued()
                self._stop_if_due()
                runs = [self._runs[ticket] for ticket in tickets]
            waited = time.monotonic() - began
            if waited > PATIENCE_SECONDS or not runs or not all(r.status.pending for r in runs):
                return runs
            time.sleep(min(max(waited / 10, SHORTEST_PAUSE), LONGEST_PAUSE))

    def join(self, folder: Path | None, name: str, runs: Sequence[Run], alike: bool) -> None:
        """Check that a study's runs are this trainer's, and take its word for their results."""
        self._worked |= {run.config: run for run in runs if run.loss is not None}
        if self._root.exists():
            # Folders of ledger format 1 have no verdicts, and must not be read by today's rules.
            for run in runs:
                job = Job(self._root / ticket_of(run.config), run.config, self.terms.space)
                if not run.status.pending and job.folder.is_dir() and not job.verdict():
                    job.settle(Ending(run, interim=True))
            with self._current():
                self._vouch(self._root, name, alike)
        if folder is not None and folder.resolve() / RUNS != self._root:
            self._vouch(folder / RUNS, name, alike)

    def _start(self, job: Job, lock: int) -> None:
        """Mark the run as started, keep a copy of `lock` open while it runs, and return at once.

        Raise InvalidConfigError if it cannot start.
        """
        raise NotImplementedError

    def _marks(self) -> Marks:
        raise NotImplementedError

    def _expected(self, stored: Marks, marks: Marks, name: str) -> Marks:
        """What the trainer of a study, which knew it by `name`, would be like if unchanged."""
        return stored

    def _enqueue(self, config: Config) -> str:
        ticket, space = ticket_of(config), self.terms.space
        if ticket not in self._jobs:
            space.check(config)
            spent, cost = sum(run.cost for run in self._runs.values()), space.reservation(config)
            if spent + cost > self.terms.budget:
                raise over_budget(cost, self.terms.budget - spent, space.unit)
            job = Job(self._root / ticket, config, space)
            kept = replace(job, folder=self._root.with_name(FALSE_STARTS) / ticket)
            # It may have been set aside only because its loss had yet to be named.
            if (kept.folder / ENDED).exists() and not kept.ending(self._key).doubt:
                self._vouch(self._root)
                if (kept.folder / ENDED).exists():
                    kept.folder.rename(job.folder)
            job.write()
            self._track(job)
            self._update(ticket)
        return ticket

    def _start_queued(self) -> None:
        while self._queued and len(self._flying) < self._parallel and not self._is_paused():
            ticket = next(iter(self._queued))
            try:
                self._vouch(self._root)
            except InputError as error:
                self._stop = error
                return
            try:
                self._launch(self._jobs[ticket])
            except InputError:
                self._withdraw(ticket)
                raise
            del self._queued[ticket]
            self._flying.add(ticket)
            self._watched.add(ticket)
            self._runs[ticket] = self._jobs[ticket].run(self._on_launch)

    def _launch(self, job: Job) -> None:
        job.write()  # The study may have been moved since it was queued.
        self._tell_others()
        with locked(job.lock, hand_over=True) as lock:
            self._start(job, lock)

    def _is_paused(self) -> bool:
        if self._doubts and not self._stop:
            self._judge_doubts(idle=False)
        if len(self._worked) != self._screened and self._screened < SCREENED and not self._stop:
            self._screened = len(self._worked)
            if reason := not_losses(list(self._worked.values())[:SCREENED]):
                self._stop = InputError(
                    f"{reason}, so the trainer does not seem to be giving its loss, and the study "
                    f"has stopped. See its output in {self._root}. Mend it, or name the number "
                    'with loss = "KEY", and start a new study with --study.'
                )
        return bool(self._stop or self._control or (self._worked and len(self._doubts) >= IN_A_ROW))

    def _judge_doubts(self, idle: bool) -> None:
        worked = list(self._worked)
        for ticket, ending in list(self._doubts.items()):
            job, kind = self._jobs[ticket], ending.doubt.name if ending.doubt else ""
            tries = job.tries()
            step = next_step(
                ending, tries.get(kind, 0), worked=worked, witness=self._witness, idle=idle
            )
            if step is Step.CHARGE:
                job.settle(ending)
                self._update(ticket)
                self._tell_others()
            elif step is Step.RETRY:
                self._retry(job, tries | {kind: tries.get(kind, 0) + 1})
            elif ending.crashed and ticket not in self._watched:
                self._retry(job, {} if step is Step.STOP else tries)
            elif step is Step.STOP:
                self._stop = self._stop or self._explain(ticket, ending)

    def _judge(self) -> None:
        """Settle what can be settled, and test the trainer if nothing else will."""
        if self._control:
            state = self._look(self._control)
            if not isinstance(state, Ending):
                return
            if state.run.loss is None:
                self._set_aside(self._control)
                own = self._worked or not self._doubts
                self._stop = self._explain(*((CONTROL, state) if own else self._first_failure()))
            else:
                self._witness = max(self._witness, state.began)
            self._control = None
        idle = not (self._queued or self._flying)
        trained = not any(each.crashed for each in self._doubts.values())
        few = len(self._doubts) < IN_A_ROW or not self._worked
        if not self._stop:
            self._judge_doubts(idle and trained and few)
        idle = not (self._queued or self._flying)
        if self._stop or not self._doubts or len(self._flying) >= self._parallel:
            return
        many = len(self._doubts) >= IN_A_ROW
        if (idle or many) if self._worked else (idle and not many):
            self._start_control()
        elif idle:
            self._stop = self._explain(*self._first_failure())

    def _first_failure(self) -> tuple[str, Ending]:
        return max(self._doubts.items(), key=lambda item: item[1].crashed)

    def _start_control(self) -> None:
        failed = self._first_failure()[1].run.config
        config = choose_control(list(self._worked.values()), failed, self.terms.space)
        job = Job(self._root / CONTROL, config, self.terms.space)
        if not (job.folder / CONFIG).exists() or not isinstance(self._look(job), Run):
            self._vouch(self._root)
            shutil.rmtree(job.folder, ignore_errors=True)
            self._launch(job)
        self._control = job

    def _stop_if_due(self) -> None:
        self._is_paused()
        if not self._stop or any(self._runs[t].status is Status.RUNNING for t in self._flying):
            return
        for ticket in [*self._flying, *self._queued, *self._doubts]:
            self._withdraw(ticket)
        error, self._stop, self._screened = self._stop, None, 0
        raise error

    def _explain(self, ticket: str, ending: Ending) -> ScalingError:
        kept = self._root.with_name(FALSE_STARTS) / ticket
        lines = "".join(f"\n    {line[:300]}" for line in ending.shown)
        if ending.doubt in (Doubt.UNCLEAR, Doubt.SILENT) and ticket != CONTROL:
            return InputError(
                f"The study has stopped at the run in {kept}, which was not charged. "
                f'{ending.run.note} End its output with a line {{"loss": 3.25}}, or name the '
                f'number in the trainer\'s file, as in loss = "val_loss" or loss = "{LAST_LINE}". '
                "Then run this again." + (f" It printed:{lines}" if lines else "")
            )
        fault = "is down" if self._worked else "has never worked"
        return ServiceError(
            f"The trainer {fault}, so the study has stopped and its unfinished runs were not "
            f"charged. Run this again once it is mended, and they are tried again. The run in "
            f"{kept} failed: {ending.run.note}{lines if len(ending.shown) > 1 else ''}"
        )

    def _vouch(self, runs: Path, name: str = "", alike: bool = False) -> None:
        """Put the trainer on record in a folder of runs, unless another's runs are there."""
        stored, marks = read_marks(runs), self._marks()
        expected = self._expected(stored, marks, name)
        changed = differences(expected, marks)
        if changed and (self._worked or self._flying) and not alike:
            raise InputError(
                f"The runs in {runs.parent} were trained by another trainer: "
                f"{' and '.join(changed[:4])} {'has' if len(changed) == 1 else 'have'} changed. "
                "Start a new study with --study or, if both train alike, pass --same-trainer "
                "(in Python, same_trainer=True)."
            )
        if set(changed) - {KEY}:
            for ended in runs.with_name(FALSE_STARTS).glob(f"*/{ENDED}"):
                ended.unlink()
        if (kept := marks if changed or not expected else expected) != stored:
            runs.mkdir(parents=True, exist_ok=True)
            write_json(runs / RECORD, kept)
