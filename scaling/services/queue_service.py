"""The queue API as a Service."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from scaling.errors import InvalidConfigError, ServiceError
from scaling.runs.record import Config, Run, Status
from scaling.services.base import Terms
from scaling.services.budget import over_budget
from scaling.services.http import Connection, RefusedError
from scaling.services.queue_api import (
    Completed,
    Experiment,
    Failed,
    OtherConfig,
    QueueApi,
    Running,
    TimedOut,
    Unexpected,
)
from scaling.services.queue_config import TrainingConfig, departures, to_config, to_training
from scaling.services.queue_rules import DIVERGENCE, charge, watchdog

LIVE_POLL = 1.0, 30.0
"""The first and the longest pause between polls. The server scans its queue once a second."""
SIMULATED_POLL = 0.01, 0.5
POLL_GROWTH = 1.5
RESTARTS, SETUP_SECONDS = 3, 1800.0
"""A run is given up once it has been running long enough for this many attempts, with setup."""
REPEAT = "repeating another run with a new seed or schedule"


class QueueService:
    """Runs are queued, and the list of experiments is the authority on what has been bought."""

    def __init__(self, connection: Connection, terms: Terms) -> None:
        self._connection, self.api = connection, QueueApi(connection)
        self.terms = replace(terms, budget=self.api.budget().total_budget_seconds)
        self._poll = SIMULATED_POLL if terms.simulated else LIVE_POLL
        self._pause = self._poll[0]
        self._ids: dict[Config, int] = {}
        self._left_out: list[tuple[Run, str]] = []

    def used(self) -> float:
        return self.api.budget().used_seconds

    def history(self) -> list[Run]:
        return list(self._list().values())

    def left_out(self) -> list[tuple[Run, str]]:
        return self._left_out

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

    def largest_load(self) -> float:
        """The most tokens between two evaluations in any run on the key that completed."""
        done = (
            e.training_config for e in self.api.experiments() if isinstance(e.status, Completed)
        )
        return max((each.total_train_tokens / each.n_evals for each in done), default=0.0)

    def _list(self) -> dict[Config, Run]:
        runs: dict[Config, Run] = {}
        self._left_out = []
        read = [(each, *_read(each.training_config)) for each in self.api.experiments()]
        # Of runs that differ only in seed or evaluations, ours counts, else the oldest that worked.
        preferred = sorted(read, key=lambda r: (not r[2], isinstance(r[0].status, Failed)))
        ids = {config: each.experiment_id for each, config, _, why in preferred[::-1] if not why}
        for experiment, config, _, why in read:
            run = self._run(config, experiment)
            if not why and ids[config] == experiment.experiment_id:
                runs[config] = run
            else:
                self._left_out.append((run, why or REPEAT))
        self._ids = ids
        return runs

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


@lru_cache(maxsize=4096)  # Every poll lists every run again.
def _read(training: TrainingConfig | OtherConfig) -> tuple[Config, bool, str]:
    """A run's configuration, whether it is exactly as we submit it, and why it is left out."""
    if isinstance(training, OtherConfig):
        unknown = Config(math.nan, float(training.total_train_tokens), math.nan)
        return unknown, False, "outside the recipe: unreadable settings"
    config = to_config(training)
    if changed := departures(training):
        return config, False, f"outside the recipe: {' and '.join(changed)}"
    return config, training == to_training(config), ""
