"""A trainer whose runs are Slurm jobs.

The supervisor runs inside each job, so a wait in the queue is neither runtime nor silence, and a
limit holds whether or not the study is watching.
"""

from __future__ import annotations

import math
import re
import shlex
import subprocess
import time
from dataclasses import replace
from pathlib import Path

from scaling.errors import InvalidConfigError, ServiceError
from scaling.runs.record import Run, Status
from scaling.services.trainer.command import CommandTrainer, environment
from scaling.services.trainer.job import Doubt, Ending, Job, read_json
from scaling.services.trainer.settings import TrainerFile
from scaling.services.trainer.supervisor import ENDED, STARTED, write_json

JOB_ID, SCRIPT, LOG, FATE = "slurm.id", "slurm.sh", "slurm.log", "slurm.json"
OVER = {"COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "OUT_OF_MEMORY", "DEADLINE"}
EVICTED = {"PREEMPTED", "NODE_FAIL", "BOOT_FAIL"}
HOPELESS = re.compile(r"Partition(Config|NodeLimit|TimeLimit)|BadConstraints|Invalid|launch.failed")
"""Reasons for which a pending job will never start."""
UNUSABLE = re.compile(r"down|drain|drng|fail|inact")
FIRST_POLL, LAST_POLL = 0.5, 30.0
"""Seconds between questions to the controller, which grow while nothing changes."""
NO_ANSWER_SECONDS = 300.0
MARGIN_MINUTES = 2
"""Slurm's own limit leaves this long for starting and stopping."""


class SlurmTrainer(CommandTrainer):
    _on_launch = Status.QUEUED

    def __init__(self, path: Path, file: TrainerFile, folder: Path) -> None:
        super().__init__(path, file, folder)
        self._options = file.slurm or {}
        self._queue: dict[str, list[str]] = {}
        """Each job's state, partition and reason for waiting."""
        self._closed: dict[str, bool] = {}
        self._asked = self._changed = time.monotonic()
        self._down = 0.0
        """Since when the controller has not answered."""

    def _start(self, job: Job, lock: int) -> None:
        (job.folder / SCRIPT).write_text(
            f"#!/bin/sh\nexec {shlex.join(self._supervised(job, ''))}\n", encoding="utf-8"
        )
        options: dict[str, str | bool] = {"job-name": f"scaling-{job.folder.name}"}
        if job.config.max_seconds:
            options["time"] = str(math.ceil(job.config.max_seconds / 60) + MARGIN_MINUTES)
        # A requeued job would hide a preemption, and count as one long run.
        options |= self._options | {"parsable": True, "no-requeue": True}
        words = [
            f"--{name}" if value is True else f"--{name}={self._fill(str(value), job)}"
            for name, value in options.items()
            if value is not False
        ]
        words += [f"--output={str(job.folder / LOG).replace('%', '%%')}", "--open-mode=append"]
        # sbatch writes the id itself and shares the lock, so no kill leaves a job unaccounted for.
        with (job.folder / JOB_ID).open("wb") as number, (job.folder / LOG).open("wb") as log:
            try:
                subprocess.Popen(
                    ["sbatch", *words, job.folder / SCRIPT],
                    cwd=self._directory,
                    env=environment(),
                    stdin=subprocess.DEVNULL,
                    stdout=number,
                    stderr=log,
                    pass_fds=[lock],
                    start_new_session=True,
                ).wait()
            except OSError as error:
                raise InvalidConfigError(
                    f"Cannot start sbatch ({error.strerror}), so the run was not charged."
                ) from None
        self._queue[job_id(job)], self._changed = ["PENDING", "", ""], time.monotonic()

    def _look(self, job: Job) -> Ending | Run | None:
        if not (job.folder / JOB_ID).exists():  # It may have begun before [slurm] was added.
            return super()._look(job)
        if not (job.folder / FATE).exists():
            if job.is_held():
                return job.run(Status.QUEUED)
            if (job.folder / ENDED).exists() and (ending := job.ending(self._key)).run.loss:
                return ending
            if not (fate := self._fate(job)):
                return job.run(Status.RUNNING if (job.folder / STARTED).exists() else Status.QUEUED)
            write_json(job.folder / FATE, fate)
        return self._ending(job, **read_json(job.folder / FATE, "state", "words"))

    def _fate(self, job: Job) -> dict[str, str] | None:
        """What Slurm made of a job, or None while it is pending or running."""
        if not (number := job_id(job)):
            return {"state": "REFUSED", "words": "Slurm refused it"}
        if (entry := self._entry(number)) is None:
            return None
        state, partition, reason = entry
        if state == "PENDING" and (HOPELESS.search(reason) or self._is_closed(partition, reason)):
            self._recall(job)
            words = f"Slurm job {number} cannot start in partition {partition} ({reason})"
            return {"state": "REFUSED", "words": words}
        if state == "COMPLETED" and not (job.folder / ENDED).exists():
            return None  # A network disk may be slow to show what the node wrote.
        if state in OVER | EVICTED | {"FORGOTTEN"}:
            return {"state": state, "words": f"Slurm job {number} ended as {state}"}
        return None

    def _ending(self, job: Job, state: str, words: str) -> Ending:
        ending = job.ending(self._key)
        run, doubt = ending.run, ending.doubt
        if run.loss is not None:
            return ending
        cut_off = doubt in (None, Doubt.LOST)
        if state in EVICTED:
            run, doubt = replace(run, status=Status.CRASHED), Doubt.EVICTED
        elif state == "TIMEOUT":
            run, doubt = replace(run, status=Status.TIMEOUT), Doubt.FAILED
        elif cut_off:
            doubt = Doubt.LOST if state == "FORGOTTEN" else Doubt.FAILED
        if cut_off:
            note = f"{words}: {job.cause()}".rstrip(": ")
        else:
            note = run.note if state == "FORGOTTEN" else f"{words}. {run.note}"
        ended = (job.folder / FATE).stat().st_mtime if cut_off else ending.ended
        return replace(ending, run=replace(run, note=note), doubt=doubt, ended=ended)

    def _entry(self, number: str) -> list[str] | None:
        """A job's line in the queue, or None if the controller does not answer."""
        now = time.monotonic()
        pause = min(max((now - self._changed) / 10, FIRST_POLL), LAST_POLL)
        if now - self._asked > pause or not (self._down or number in self._queue):
            self._asked, self._down = now, self._down or now
            done = _ask("squeue", "--me", "--all", "--states=all", "-h", "-o", "%i|%T|%P|%r")
            if done.returncode and now - self._down > NO_ANSWER_SECONDS:
                raise ServiceError(
                    f"Slurm does not answer ({done.stderr.strip()}). Its jobs are left as they "
                    "are: run this again to pick them up."
                )
            if not done.returncode:
                rows = [line.split("|", 3) for line in done.stdout.splitlines() if "|" in line]
                gone = {n: ["FORGOTTEN", "", ""] for n in (*self._queue, number)}
                queue = gone | {row[0]: row[1:] for row in rows}
                self._changed = self._changed if queue == self._queue else now
                self._queue, self._down, self._closed = queue, 0.0, {}
        return self._queue.get(number)

    def _is_closed(self, partition: str, reason: str) -> bool:
        """Whether none of a partition's nodes takes jobs. The reason alone also fits a busy one."""
        if not re.search(r"Partition|ReqNodeNotAvail|DOWN|NodeDown", reason):
            return False
        if partition not in self._closed:
            lines = _ask("sinfo", "-h", "-p", partition, "-o", "%a %t").stdout.splitlines()
            self._closed[partition] = bool(lines) and all(map(UNUSABLE.search, lines))
        return self._closed[partition]

    def _recall(self, job: Job) -> None:
        if (number := job_id(job)) and (done := _ask("scancel", number)).returncode:
            raise ServiceError(
                f"Cannot cancel Slurm job {number} ({done.stderr.strip()}); run this again."
            )


def job_id(job: Job) -> str:
    """Empty if Slurm refused the job. A site's wrapper may print more than the number."""
    numbers = re.findall(r"^(\d+)(?:;\S+)?$", (job.folder / JOB_ID).read_text(), re.MULTILINE)
    return numbers[-1] if numbers else ""


def _ask(*command: str) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(command, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise ServiceError(f"Cannot start {command[0]} ({error.strerror}).") from None
