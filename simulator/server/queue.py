"""The queue API's six calls."""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Callable, Collection
from datetime import UTC, datetime, timedelta
from typing import Any

from pydantic import TypeAdapter

from scaling.runs.record import Status
from scaling.services.queue_config import FinalSubmission, TrainingConfig, to_config
from simulator.queued import Booking, QueuedService
from simulator.server.messages import Refusal, Request, Response
from simulator.server.queue_checks import cross_check, parse, validate
from simulator.worlds.base import World

ROUTES = {
    "/budget": ("GET",),
    "/submit": ("POST",),
    "/experiment/": ("GET",),
    "/experiments": ("GET",),
    "/final_submission": ("GET", "POST"),
}
MOST_LOSSES = 1024
"""A run lists no more than its latest losses, since a request may ask for a billion."""
CURVE_EXPONENT = 0.1
"""Only a run's last loss comes from the world. Earlier ones lie on a power law above it."""
LONGEST_UPTIME = timedelta(days=365_000)
"""Timestamps stop here, since a fast clock would pass the year 9999 within months."""

_TRAINING, _FINAL, _ID = TypeAdapter(TrainingConfig), TypeAdapter(FinalSubmission), TypeAdapter(int)


class _User:
    def __init__(self, world: World) -> None:
        self.account = QueuedService(world)
        self.experiments: dict[int, tuple[TrainingConfig, Booking]] = {}
        self.submitted: set[TrainingConfig] = set()
        self.final: dict[str, Any] | None = None

    def budget(self) -> dict[str, float]:
        used, total = self.account.used(), self.account.terms.budget
        return {
            "used_seconds": used,
            "remaining_seconds": total - used,
            "total_budget_seconds": total,
        }


class QueueApi:
    """`clock` gives the simulated seconds since the server started."""

    error_field = "detail"

    def __init__(self, world: World, keys: Collection[str], clock: Callable[[], float]) -> None:
        self._keys, self._clock = keys, clock
        self._users = defaultdict[str, _User](lambda: _User(world))
        self._ids = itertools.count(1)
        self._started = datetime.now(UTC)

    def answer(self, request: Request) -> Response:
        route = re.sub(r"(?<=^/experiment/)[^/]+$", "", request.path)
        if route not in ROUTES:
            raise Refusal(404, "Not Found")
        if request.method not in ROUTES[route]:
            raise Refusal(405, "Method Not Allowed")
        sent: Any = parse(request.body) if request.method == "POST" else None
        user = self._user(request.header_key)
        match route:
            case "/submit":
                return Response(200, self._submit(user, sent), charged=True)
            case "/budget":
                return Response(200, user.budget())
            case "/experiments":
                return Response(200, [self._describe(user, each) for each in user.experiments])
            case "/experiment/":
                number = validate(_ID, request.path.removeprefix(route), "path", "experiment_id")
                if number not in user.experiments:
                    raise Refusal(404, "not found")
                return Response(200, self._describe(user, number))
        if request.method == "POST":
            final = validate(_FINAL, sent, "body")
            cross_check(final.training_config, sent["training_config"], "body", "training_config")
            user.final = dict(final) | {"submitted_at": self._time(user.account.now)}
        return Response(200, user.final)

    def _user(self, key: str | None) -> _User:
        if not key:
            raise Refusal(401, "missing X-API-Key")
        if self._keys and key not in self._keys:
            raise Refusal(401, "invalid API key")
        user = self._users[key]
        user.account.advance(self._clock())
        return user

    def _submit(self, user: _User, sent: object) -> dict[str, Any]:
        training = validate(_TRAINING, sent, "body")
        cross_check(training, sent, "body")
        if not user.account.affords(training.max_runtime_seconds):
            raise Refusal(400, {"message": "insufficient budget", "budget_summary": user.budget()})
        if training in user.submitted:
            raise Refusal(409, "experiment already exists for this training config")
        number = next(self._ids)
        job = user.account.enqueue(to_config(training), str(number), training.n_evals)
        user.experiments[number] = training, job
        user.submitted.add(training)
        return {"experiment_id": number, "budget_summary": user.budget()}

    def _describe(self, user: _User, number: int) -> dict[str, Any]:
        training, job = user.experiments[number]
        status = self._status(job, training.n_evals, user.account.now)
        return {"experiment_id": number, "training_config": training, "status": status}

    def _status(self, job: Booking, evaluations: int, now: float) -> dict[str, Any]:
        run = job.at(now)
        status: dict[str, Any] = {"queued_at": self._time(job.queued_at)}
        if run.status is Status.QUEUED:
            return status | {"status_type": "queued"}
        status |= {"dispatched_at": self._time(job.dispatched_at), "run_id": f"run-{run.ticket}"}
        if run.status is Status.RUNNING:
            share = (now - job.dispatched_at) / (job.outcome.seconds or math.inf)
            losses = _losses(job, math.floor(share * evaluations), evaluations)
            return status | {"val_losses": losses, "status_type": "running"}
        status["used_runtime_seconds"] = run.seconds
        end = self._time(job.finished_at)
        if run.status is Status.COMPLETED:
            losses = _losses(job, evaluations, evaluations)
            return status | {"val_losses": losses, "completed_at": end, "status_type": "completed"}
        reason: dict[str, Any] = {"failure": run.note, "reason": "unexpected"}
        if run.progress is not None:
            losses = _losses(job, round(run.progress * evaluations), evaluations)
            reason = {"partial_val_losses": losses, "reason": "timeout"}
        return status | {"reason": reason, "failed_at": end, "status_type": "failed"}

    def _time(self, seconds: float) -> datetime:
        return self._started + timedelta(seconds=min(seconds, LONGEST_UPTIME.total_seconds()))


def _losses(job: Booking, done: int, evaluations: int) -> list[float]:
    if (final := job.outcome.loss) is None:
        return []
    shown = range(1, done + 1)[-MOST_LOSSES:]
    return [final * (evaluations / each) ** CURVE_EXPONENT for each in shown]
