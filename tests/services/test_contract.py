"""What the study loop relies on, asked of every Service."""

import itertools
import math
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import pytest

from scaling.errors import BudgetError, InvalidConfigError
from scaling.runs.record import Status
from scaling.services.base import Oracle
from scaling.services.open import open_service
from scaling.services.remote import open_url
from scaling.services.trainer import FunctionTrainer
from scaling.space import Space
from scaling.strategies.base import Proposal
from scaling.study.loop import Study
from simulator.server import Faults, serving
from simulator.worlds import load_world

TRAINER = Path(__file__).parents[2] / "examples" / "toy_trainer.toml"
IN_PROCESS = ("sim:service", "sim:queue", "replay")
LASTING = ("http:service", "http:queue", "faulty:service", "faulty:queue", "command", "function")
"""Their accounts outlive the client."""


def formula(config):
    return 1.7 + 400 / config.parameters**0.34 + 410 / config.tokens**0.28


@pytest.fixture(params=IN_PROCESS + LASTING)
def connect(request, tmp_path):
    """Opens the service, anew on each call."""
    kind, _, world = request.param.partition(":")
    with ExitStack() as stack:
        if kind in ("http", "faulty"):
            faults = Faults(0, 0.05, 0.05, 0.05, 0.3) if kind == "faulty" else None
            clock = itertools.count(step=1000.0).__next__
            server = stack.enter_context(serving(load_world(world), faults=faults, clock=clock))
            yield lambda: open_url(server.url, "key", sleep=lambda seconds: None)
        elif kind == "replay":
            table = tmp_path / "runs.csv"
            sizes = itertools.product([1e6, 2e6, 5e6, 1e7, 1e8], [1e8, 2e8, 5e8, 1e9, 1e10])
            rows = (f"{n},{d},{2 + 400 / n**0.3 + 400 / d**0.3}\n" for n, d in sizes)
            table.write_text("parameters,tokens,loss\n" + "".join(rows))
            yield lambda: open_service(f"sim:replay:{table}")
        elif kind == "function":
            yield lambda: FunctionTrainer(formula, Space(), 2e18, 1e19, folder=tmp_path)
        else:
            name = str(TRAINER) if kind == "command" else request.param
            yield lambda: open_service(name, folder=tmp_path)


@pytest.fixture
def service(connect):
    return connect()


def small_runs(service):
    space = service.terms.space
    configs = space.pool[:3] or [space.build(size, 1e15) for size in (2e6, 5e6, 1e7)]
    return [replace(c, max_seconds=300.5) if space.unit == "seconds" else c for c in configs]


def too_many_runs(service):
    """Runs that cost more than the budget together, even after refunds."""
    space, budget = service.terms.space, service.terms.budget
    if space.unit == "seconds":
        return [replace(space.build(k * 1e7, 1e20), max_seconds=0.3 * budget) for k in (1, 2, 4, 8)]
    return space.pool or [space.build(k * 1e7, 0.3 * budget) for k in (1, 2, 4, 8)]


def finish(service, runs):
    while any(run.status.pending for run in runs):
        runs = service.collect(runs)
    return runs


def test_a_new_account_is_empty(service):
    assert (service.used(), service.history()) == (0, [])
    assert service.terms.budget > 0 < service.terms.target
    assert not isinstance(service, Oracle) or service.terms.simulated


def test_opening_it_again_gives_the_same_terms(connect):
    assert connect().terms == connect().terms


def test_runs_come_back_as_asked_and_are_charged_within_their_reservations(service):
    configs, space = small_runs(service), service.terms.space
    submitted = [service.submit(config) for config in configs]
    assert all(run.cost == space.reservation(run.config) for run in submitted if run.status.pending)
    runs = finish(service, submitted)
    assert [run.config for run in runs] == configs
    for run in runs:
        assert run.status is Status.COMPLETED
        assert 0 < run.loss < math.inf
        assert 0 < run.cost <= space.reservation(run.config)
    assert set(service.history()) == set(runs)
    assert service.used() == pytest.approx(sum(run.cost for run in runs))


def test_a_repeat_is_the_same_run_and_is_free(service):
    config = small_runs(service)[0]
    first, second = finish(service, [service.submit(config), service.submit(config)])
    assert first == second == service.submit(config)
    assert (service.used(), service.history()) == (first.cost, [first])


@pytest.mark.parametrize("connect", LASTING, indirect=True)
def test_another_client_picks_up_a_run_without_paying_again(connect):
    config = small_runs(connect())[0]
    connect().submit(config)
    later = connect()
    (run,) = finish(later, [later.submit(config)])
    assert run.status is Status.COMPLETED
    assert (later.used(), connect().history()) == (run.cost, [run])


def test_a_run_that_is_not_on_sale_costs_nothing(service):
    with pytest.raises(InvalidConfigError):
        service.submit(replace(small_runs(service)[0], d_model=63, parameters=0.5))
    assert (service.used(), service.history()) == (0, [])


def test_the_budget_holds_and_what_was_bought_stays_available(service):
    runs = []
    with pytest.raises(BudgetError):
        for config in too_many_runs(service):
            runs.append(service.submit(config))
    runs = finish(service, runs)
    assert 0 < service.used() <= service.terms.budget
    assert set(service.history()) == set(runs)
    assert service.submit(runs[-1].config) == runs[-1]
    assert all((run.loss is not None) == (run.status is Status.COMPLETED) for run in runs)


def test_a_study_buys_a_round_once(connect, tmp_path):
    proposal = Proposal(tuple(small_runs(connect())), "A test.")
    with Study(connect(), tmp_path) as study:
        assert study.buy_round(proposal, "by hand") == 3
        state = study.state()
    with Study(connect(), tmp_path) as study:
        assert study.buy_round(proposal, "by hand") == 0
        assert study.state() == state
