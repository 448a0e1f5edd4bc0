"""The queue API as a Service."""

import time
from collections.abc import Sequence
from dataclasses import replace

from scaling.errors import InvalidConfigError, ServiceError
from scaling.runs.record import Config, Run, Status
from scaling.services.base import Terms
from scaling.services.budget import over_budget
from scaling.services.http import Connection, RefusedError
from scaling.services.queue_api import (
    Completed,
    Experiment,
    Failed,
    QueueApi,
    Running,
    TimedOut,
    Unexpected,
)
from scaling.services.queue_config import is_comparable, to_config, to_training
from scaling.services.queue_rules import DIVERGENCE, charge, watchdog

LIVE_POLL = 1.0, 30.0
"""The first and the longest pause between polls. The server scans its queue once a second."""
SIMULATED_POLL = 0.01, 0.5
POLL_GROWTH = 1.5
RESTARTS, SETUP_SECONDS = 3, 1800.0
"""A run is given up once it has been running long enough for this many attempts, with setup."""


class QueueService:
    """Runs are queued, and the list of experiments is the authority on what has been bought."""

    def __init__(self, connection: Connection, terms: Terms) -> None:
        self._connection, self.api = connection, QueueApi(connection)
        self.terms = replace(terms, budget=self.api.budget().total_budget_seconds)
        self._poll = SIMULATED_POLL if terms.simulated else LIVE_POLL
        self._pause = self._poll[0]
        self._ids: dict[Config, int] = {}

    def used(self) -> float:
        return self.api.budget().used_seconds

    def history(self) -> list[Run]:
        return list(self._list().values())

    def submit(self, config: Config) -> Run:
        if config in self._ids:  # Possibly someone else's run, which the server sees as different.
            return self._run(config, self.api.experiment(self._ids[config]))
        self.terms.space.check(config)
        limit = self.terms.space.reservation(config)
        try:
            receipt = self.api.submit(to_training(config))
        except RefusedError as refusal:
            if refusal.status == 422 and not refusal.uncertain:
                raise InvalidConfigError(f"{refusal}. Nothing was spent.") from None
            # A duplicate gets 409, with no id, or 400 if the budget is short as well.
            if refusal.status in (400, 409) and (run := self._list().get(config)):
                return run
            if refusal.status == 400 and "budget" in refusal.reason:
                raise over_budget(limit, self.api.budget().remaining_seconds, "seconds") from None
            raise
        self._pause = self._poll[0]
        return Run(config, Status.QUEUED, limit, ticket=str(receipt.experiment_id))

    def collect(self, pending: Sequence[Run]) -> list[Run]:
        self._connection.sleep(self._pause)
        self._pause = min(self._pause * POLL_GROWTH, self._poll[1])
        listed = self._list()
        if any(run.config not in listed for run in pending):
            raise ServiceError(
                f"{self._connection.url} no longer lists a run that it had accepted. Run the "
                "command again to submit it anew."
            )
        return [listed[run.config] for run in pending]

    def _list(self) -> dict[Config, Run]:
        chosen: dict[Config, Experiment] = {}
        for experiment in self.api.experiments():
            training = experiment.training_config
            if is_comparable(training):
                config = to_config(training)
                # Of runs that differ only in seed or evaluations, ours counts, else the oldest.
                if config not in chosen or training == to_training(config):
                    chosen[config] = experiment
        self._ids = {config: each.experiment_id for config, each in chosen.items()}
        return {config: self._run(config, each) for config, each in chosen.items()}

    def _run(self, config: Config, experiment: Experiment) -> Run:
        training, state = experiment.training_config, experiment.status
        limit = training.max_runtime_seconds
        run = Run(config, Status.QUEUED, limit, ticket=str(experiment.experiment_id))
        if isinstance(state, Completed | Failed):
            seconds = state.used_runtime_seconds
            run = replace(run, cost=charge(seconds, limit), seconds=seconds)
        match state:
            case Running(dispatched_at=start):
                # A worker that dies leaves its run `running`, and its reservation held, for ever.
                if time.time() - start.timestamp() > RESTARTS * (watchdog(limit) + SETUP_SECONDS):
                    return replace(run, status=Status.CRASHED, note="its worker never reported")
                return replace(run, status=Status.RUNNING)
            case Completed(val_losses=losses):
                return replace(run, status=Status.COMPLETED, loss=losses[-1])
            case Failed(reason=TimedOut(partial_val_losses=losses)):
                return replace(run, status=Status.TIMEOUT, progress=len(losses) / training.n_evals)
            case Failed(reason=Unexpected(failure=failure)):
                status = Status.DIVERGED if failure.startswith(DIVERGENCE) else Status.CRASHED
                return replace(run, status=status, note=self._connection.mask(failure))
        return run
