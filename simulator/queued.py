"""The simulated service that charges seconds, with the queue API's limits and refunds."""

import heapq
import math
from collections.abc import Sequence
from dataclasses import dataclass

from scaling.runs.record import Config, Run, Status
from scaling.services.queue_rules import DIVERGENCE, charge, watchdog
from scaling.services.space import EVALUATIONS
from simulator.account import Account
from simulator.worlds.base import Outcome, World

SLOTS = 100
SCAN_SECONDS = 1.0
"""How long a run waits when a slot is free."""
FAILURES = {
    Status.DIVERGED: f"{DIVERGENCE}: Out of range float values are not JSON compliant: nan",
    Status.CRASHED: "RuntimeError: out of memory",
}


@dataclass(frozen=True, slots=True)
class Booking:
    """A run's whole course, which is settled on submission and revealed as the clock moves."""

    result: Run
    outcome: Outcome
    """What it would give without a time limit."""
    limit: float
    queued_at: float
    dispatched_at: float
    finished_at: float

    def at(self, now: float) -> Run:
        if now >= self.finished_at:
            return self.result
        status = Status.QUEUED if now < self.dispatched_at else Status.RUNNING
        return Run(self.result.config, status, self.limit, ticket=self.result.ticket)


class QueuedService(Account):
    """Time is virtual: it stands still until `collect` or `advance` moves it."""

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self.now = 0.0
        self._jobs: dict[Config, Booking] = {}
        self._slots = [0.0] * SLOTS  # A heap of the times at which each slot falls free.
        self._pending: list[Booking] = []
        self._costs: dict[str, float] = {}

    def used(self) -> float:
        return math.fsum(self._costs.values())

    def history(self) -> list[Run]:
        return [job.at(self.now) for job in self._jobs.values()]

    def submit(self, config: Config) -> Run:
        return self._job(config).at(self.now)

    def collect(self, pending: Sequence[Run]) -> list[Run]:
        jobs = [self._job(run.config) for run in pending]
        self.advance(max((job.finished_at for job in jobs), default=self.now))
        return [job.result for job in jobs]

    def advance(self, now: float) -> None:
        """Move the clock, and refund what the runs that have finished did not use."""
        self.now = max(now, self.now)
        for job in self._pending:
            if job.finished_at <= self.now:
                self._costs[job.result.ticket] = job.result.cost
        self._pending = [job for job in self._pending if job.finished_at > self.now]

    def enqueue(self, config: Config, ticket: str, evaluations: int = EVALUATIONS) -> Booking:
        """Reserve the time limit of a run that has been accepted, and give it a slot."""
        limit, outcome = self.terms.space.reservation(config), self._world.train(config)
        seconds, progress = _stop(outcome.seconds or 0.0, limit, evaluations)
        status, loss = outcome.status, outcome.loss
        if status is not Status.COMPLETED:
            loss = progress = None
        elif progress is not None:
            status, loss = Status.TIMEOUT, None
        cost, note = charge(seconds, limit), FAILURES.get(status, "")
        result = Run(config, status, cost, loss, seconds, progress, note, ticket)
        start = max(self.now + SCAN_SECONDS, self._slots[0])
        heapq.heapreplace(self._slots, start + seconds)
        job = Booking(result, outcome, limit, self.now, start, start + seconds)
        self._pending.append(job)
        self._costs[ticket] = limit
        return job

    def _job(self, config: Config) -> Booking:
        if config not in self._jobs:
            self._admit(config)
            self._jobs[config] = self.enqueue(config, str(len(self._jobs) + 1))
        return self._jobs[config]


def _stop(needed: float, limit: float, evaluations: int) -> tuple[float, float | None]:
    """When a run stops and, if the limit stopped it, the share of its evaluations that it made.

    The limit is tested only between evaluations; the watchdog can strike at any time.
    """
    if needed <= limit:
        return needed, None
    chunk = needed / evaluations
    done = min(math.floor(limit / chunk) + 1, evaluations)
    if done * chunk > watchdog(limit):
        return watchdog(limit), (done - 1) / evaluations
    return done * chunk, done / evaluations
