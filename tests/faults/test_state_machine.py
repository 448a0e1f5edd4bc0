"""A study over real HTTP, under any sequence of faults, crashes and restarts."""

import itertools
import math
from collections import Counter
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

from scaling.errors import BudgetError, NotIdentifiedError, UnavailableError
from scaling.services.http import DELAYS
from scaling.services.remote import open_url
from scaling.strategies.registry import load_strategy
from scaling.study.ledger import find_study
from scaling.study.loop import Study
from simulator.server import serving
from simulator.server.faults import Fault
from simulator.service import simulate
from simulator.worlds import load_world

STRATEGY = load_strategy("isoflop")
SHARE = 0.45
"""Of the server's budget, so that only the study stands in the way of overspending."""


class Crash(BaseException):
    pass


class Fragile:
    """A service whose caller dies when a method's fuse, burnt before and after each call, ends."""

    def __init__(self, service):
        self.service, self.terms, self.fuses = service, service.terms, Counter()

    def __getattr__(self, name):
        def call(*arguments):
            self.burn(name)
            result = getattr(self.service, name)(*arguments)
            self.burn(name)
            return result

        return call

    def burn(self, name):
        self.fuses[name] -= 1
        if self.fuses[name] == 0:
            raise Crash


def job(study, queries):
    """A user's whole script: some runs by hand, then the strategy."""
    for config in queries:
        with suppress(BudgetError):
            study.buy(config)
    try:
        return study.run(STRATEGY)
    except NotIdentifiedError as error:
        return str(error)


class Disturbed(RuleBasedStateMachine):
    def __init__(self, world):
        super().__init__()
        self.world, self.budget, self.stack = world, SHARE * world.budget, ExitStack()
        self.folder = Path(self.stack.enter_context(TemporaryDirectory()))
        ticks = itertools.count(step=300.0)
        self.server = self.stack.enter_context(serving(world, clock=lambda: next(ticks)))
        self.script = self.server.faults.script
        self.witness, self.study, self.queries = self.connect(), None, []

    def connect(self):
        return open_url(self.server.url, "key", sleep=lambda seconds: None)

    def open(self):
        if self.study is None:
            self.study = Study(Fragile(self.connect()), self.folder, budget=self.budget)
        return self.study

    @initialize(wishes=st.lists(st.sampled_from([6e17, 3e17, 1e17, 1e15]), max_size=3))
    def choose_queries(self, wishes):
        self.queries = [self.query(1e7 * (1 + n % 2), flops) for n, flops in enumerate(wishes)]

    def query(self, size, flops):
        config = self.world.space.build(size, flops)
        timed = self.world.space.unit == "seconds"
        return replace(config, max_seconds=flops / 5e13) if timed else config

    @rule()
    def ask_for_more_than_the_budget(self):
        with pytest.raises((BudgetError, UnavailableError)):
            self.open().service.fuses.clear()
            self.study.buy(self.query(1e7, 1e18))

    @rule(
        faults=st.lists(st.sampled_from([None, *Fault]), max_size=30),
        outage=st.sampled_from([None, None, None, Fault.GARBLE, Fault.ERROR]),
        method=st.sampled_from(["submit", "used", "collect"]),
        fuse=st.sampled_from([2, 1, 4, 3, 6, 15, 40]),
        dies=st.booleans(),
    )
    def work(self, faults, outage, method, fuse, dies):
        """A caller in a notebook survives the interruption, and goes on with the same Study."""
        self.script.extend([*faults, *[outage] * (len(DELAYS) + 1)])
        with suppress(Crash, UnavailableError):
            self.open().service.fuses = Counter({method: fuse})
            job(self.study, self.queries)
        if dies:
            self.restart()

    def restart(self):
        if self.study is not None:
            self.study.close()
        self.study = None

    def bought(self):
        """The server's own account, read while its faults are held back."""
        held = list(self.script)
        self.script.clear()
        account = self.witness.used(), self.witness.history()
        self.script.extend(held)
        return account

    @invariant()
    def every_paid_run_is_on_record_and_within_the_budget(self):
        used, runs = self.bought()
        assert used <= self.budget
        record = find_study(self.folder)
        recorded = {run.config for run in record.runs} if record else set()
        assert {run.config for run in runs} <= recorded

    def teardown(self):
        with self.stack:
            self.script.clear()
            self.stack.callback(self.restart)
            self.open().service.fuses.clear()
            answer = job(self.study, self.queries)
            with Study(simulate(self.world), budget=self.budget) as calm:
                assert answer == job(calm, self.queries)
            used, runs = self.bought()
            recorded = find_study(self.folder).runs
            assert set(recorded) == set(calm.record().runs)
            assert set(runs) == {replace(run, round=0) for run in recorded}
            assert used == math.fsum(run.cost for run in recorded) <= self.budget


@pytest.mark.parametrize("name", ["chinchilla", "queue"])
def test_no_disturbance_changes_what_is_bought_or_the_answer(name):
    world = load_world(name)
    # Shrinking replays whole studies, and would take minutes.
    effort = settings(max_examples=6, stateful_step_count=10, phases=[Phase.generate])
    run_state_machine_as_test(lambda: Disturbed(world), settings=effort)
