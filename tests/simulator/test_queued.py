from dataclasses import replace
from types import SimpleNamespace

import pytest

from scaling.runs.record import Status
from scaling.services.space import QUEUE_SPACE
from simulator.queued import SLOTS
from simulator.service import simulate
from simulator.worlds.base import Outcome

CONFIG = replace(QUEUE_SPACE.build(2e7, 1e16), max_seconds=100.0)


def always(outcome):
    terms = {"name": "fixed", "identity": "fixed", "budget": 43_200.0, "target": 172_800.0}
    return simulate(SimpleNamespace(**terms, space=QUEUE_SPACE, train=lambda config: outcome))


@pytest.mark.parametrize(
    ("outcome", "expected"),
    [
        (Outcome(Status.COMPLETED, 3.0, 100.0), (Status.COMPLETED, 100, 3.0, 100, None)),
        (Outcome(Status.COMPLETED, 3.0, 0.25), (Status.COMPLETED, 1, 3.0, 0.25, None)),
        (Outcome(Status.COMPLETED, 3.0, 101.0), (Status.TIMEOUT, 100, None, 101, 1)),
        (Outcome(Status.COMPLETED, 3.0, 176.0), (Status.TIMEOUT, 100, None, 110, 10 / 16)),
        (Outcome(Status.COMPLETED, 3.0, 640.0), (Status.TIMEOUT, 100, None, 115, 2 / 16)),
        (Outcome(Status.DIVERGED, None, 40.0), (Status.DIVERGED, 40, None, 40, None)),
        (Outcome(Status.CRASHED, None, 0.0), (Status.CRASHED, 1, None, 0, None)),
    ],
    ids=["just fits", "instant", "late", "between chunks", "watchdog", "diverged", "no memory"],
)
def test_a_run_is_stopped_and_charged_by_the_queues_rules(outcome, expected):
    service = always(outcome)
    queued = service.submit(CONFIG)
    assert (queued.status, service.used()) == (Status.QUEUED, 100)
    (run,) = service.collect([queued])
    assert (run.status, run.cost, run.loss, run.seconds, run.progress) == expected
    assert service.used() == run.cost


def test_runs_beyond_the_slots_wait_their_turn():
    service = always(Outcome(Status.COMPLETED, 3.0, 50.0))
    for extra in range(SLOTS + 1):
        service.submit(replace(CONFIG, max_seconds=100.0 + extra))
    for now, expected in (10, ("running", "queued")), (60, ("completed", "running")):
        service.advance(now)
        assert tuple(run.status for run in service.history()[-2:]) == expected
