"""A study that is not alone: others hold its folder, spend on its key, or withdraw the key."""

import itertools
import os
import subprocess
import sys
from dataclasses import replace

import pytest

from scaling.errors import AuthenticationError, InputError, UnavailableError
from scaling.runs.record import Status
from scaling.services.remote import open_url
from scaling.strategies.base import Proposal
from scaling.strategies.registry import load_strategy
from scaling.study.ledger import read_study
from scaling.study.loop import Study
from simulator.server import serving
from simulator.server.faults import Fault
from simulator.service import simulate
from simulator.worlds import load_world


@pytest.fixture(params=["chinchilla", "queue"])
def server(request, simulated_api):
    return simulated_api(request.param, clock=itertools.count(step=300.0).__next__)


def connect(server, key="shared"):
    return open_url(server.url, key, sleep=lambda seconds: None)


def large_run(terms, rate=7e-4):
    """One that costs 15% of the budget, and that no strategy would propose."""
    if terms.space.unit == "flops":
        return terms.space.build(3e7, 3e17, learning_rate=rate)
    return replace(terms.space.build(3e7, 1e20, learning_rate=rate), max_seconds=6480.0)


@pytest.mark.parametrize("after", [3, 15])
def test_runs_bought_by_someone_else_part_way_are_counted_and_used(server, tmp_path, after):
    other, strategy = connect(server), load_strategy("isoflop")
    budget, theirs = other.terms.budget / 2, large_run(other.terms)

    def interfere(study):
        if len(study.record().runs) == after:
            other.submit(theirs)

    with Study(connect(server), tmp_path, budget=budget, watch=interfere) as study:
        answer = study.run(strategy)
    record = read_study(tmp_path)
    assert record.spent == pytest.approx(other.used())
    assert other.used() <= budget
    assert {replace(run, round=0) for run in record.runs} == set(other.history())
    assert theirs in {run.config for run in record.runs}
    with Study(connect(server), tmp_path) as study:
        assert study.run(strategy) == answer


def test_a_second_process_on_the_study_spends_nothing(server, tmp_path):
    words = ["run", "--service", server.url, "--yes", "--study", str(tmp_path)]
    with Study(connect(server), tmp_path) as study:
        second = subprocess.run(
            [sys.executable, "-m", "scaling", *words],
            capture_output=True,
            text=True,
            env=os.environ | {"CS336_API_KEY": "shared"},
        )
        assert second.returncode == 1
        assert "Another process" in second.stderr
        assert study.service.used() == 0


def test_another_world_on_the_same_port_is_another_service(tmp_path):
    with serving(load_world("chinchilla", 0)) as first:
        Study(connect(first), tmp_path).close()
    with (
        serving(load_world("chinchilla", 1), port=first.server_address[1]) as second,
        pytest.raises(InputError, match="must not mix"),
    ):
        Study(connect(second), tmp_path)


def strand(study, server, config):
    """Leave an intent whose request met with an outage."""
    study.watch = lambda study: server.faults.script.extend([Fault.ERROR] * 100)
    with pytest.raises(UnavailableError):
        study.buy_round(Proposal((config,), "A test."), "by hand")
    study.watch = lambda study: None
    server.faults.script.clear()


def test_a_request_that_lands_after_the_restart_is_not_dropped_as_unaffordable(server, tmp_path):
    courier = connect(server)
    config, budget = large_run(courier.terms), courier.terms.budget / 5
    with Study(connect(server), tmp_path, budget=budget) as study:
        strand(study, server, config)
    with Study(connect(server), tmp_path) as study:
        courier.submit(config)
        assert study.buy(config).round == 1
    assert [run.config for run in read_study(tmp_path).runs] == [config]


def test_a_refused_key_does_not_erase_an_intent_that_may_have_been_charged(server, monkeypatch):
    def refuse(config):
        raise AuthenticationError

    with Study(connect(server)) as study:
        config = large_run(study.terms)
        strand(study, server, config)
        monkeypatch.setattr(study.service, "submit", refuse)
        with pytest.raises(AuthenticationError):
            study.buy(config)
        assert [run.config for run in study.pending] == [config]


def test_a_run_given_up_for_dead_is_taken_back_if_it_finishes(tmp_path, monkeypatch):
    service = simulate(load_world("queue"))
    config = replace(service.terms.space.build(2e7, 1e16), max_seconds=500.0)
    dead = replace(service.submit(config), status=Status.CRASHED)
    with monkeypatch.context() as patch:
        patch.setattr(service, "history", lambda: [dead])
        Study(service, tmp_path).close()
    finished = service.collect([dead])
    with Study(service, tmp_path) as study:
        assert list(study.record().runs) == finished
        assert study.spent < 500
