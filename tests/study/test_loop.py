from dataclasses import replace
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scaling.errors import BudgetError, InputError, InvalidConfigError, UnavailableError
from scaling.runs.record import Status
from scaling.services.open import open_service
from scaling.services.space import flops_config
from scaling.strategies.base import Proposal, Recommendation
from scaling.strategies.registry import load_strategy
from scaling.study.ledger import read_study
from scaling.study.loop import Study

PLAIN = "sim:chinchilla"


def config(flops=1e17, width=256):
    return flops_config(width, 4, 4, 128, 1e-3, flops)


class Flaky:
    """A service whose nth submit fails, before or after the charge."""

    def __init__(self, service, fail_at, charged):
        self.inner, self.left, self.charged = service, fail_at, charged

    def __getattr__(self, name):
        return getattr(self.inner, name)

    def submit(self, config):
        self.left -= 1
        if self.left == 0:
            if self.charged:
                self.inner.submit(config)
            raise UnavailableError("gone")
        return self.inner.submit(config)


def test_a_repeat_is_free_and_identical(tmp_path):
    service = open_service(PLAIN)
    with Study(service, tmp_path) as study:
        assert study.buy(config()) == study.buy(config())
    assert service.used() == read_study(tmp_path).spent == 1e17


def test_runs_bought_elsewhere_are_used_and_counted(tmp_path):
    service = open_service(PLAIN)
    bought = service.submit(config(1e18))
    with Study(service, tmp_path, budget=1.05e18) as study:
        assert study.state().runs == (bought,)
        with pytest.raises(BudgetError, match="only 5e16 FLOPs"):
            study.buy(config(1e17))
    assert service.used() == 1e18


def test_an_invalid_run_leaves_no_intent(tmp_path):
    with Study(open_service(PLAIN), tmp_path) as study:
        with pytest.raises(InvalidConfigError, match="batch_size must be one of 128, 256, got 200"):
            study.buy(replace(config(), batch_size=200))
        assert study.record().runs == ()


@pytest.mark.parametrize("charged", [False, True])
def test_the_intent_is_on_disk_before_the_request(tmp_path, charged):
    service = open_service(PLAIN)
    with Study(Flaky(service, 1, charged), tmp_path) as study, pytest.raises(UnavailableError):
        study.buy(config())
    assert [run.status for run in read_study(tmp_path).runs] == [Status.QUEUED]
    with Study(service, tmp_path) as study:
        assert study.buy(config()).status is Status.COMPLETED
    assert service.used() == 1e17


@pytest.mark.parametrize("name", ["isoflop", "adaptive"])
def test_an_interrupted_study_ends_like_an_undisturbed_one(tmp_path, name):
    with Study(open_service(PLAIN)) as study:
        expected, runs = study.run(load_strategy(name)), study.state().runs
    service = open_service(PLAIN)
    for attempt in range(100):
        with Study(Flaky(service, 11, attempt % 2), tmp_path) as study:
            try:
                answer = study.run(load_strategy(name))
            except UnavailableError:
                continue
        break
    assert attempt > 1
    assert answer == expected
    assert read_study(tmp_path).state().runs == runs


def test_a_study_keeps_its_budget_when_run_again(tmp_path):
    Study(open_service(PLAIN), tmp_path, budget=5e17, target=3e18).close()
    with Study(open_service(PLAIN), tmp_path) as study:
        assert (study.settings.budget, study.settings.target) == (5e17, 3e18)


def test_runs_of_two_services_never_mix(tmp_path):
    Study(open_service(PLAIN, seed=1), tmp_path).close()
    with pytest.raises(InputError, match="another service"):
        Study(open_service(PLAIN, seed=2), tmp_path)


def test_a_budget_above_the_services_is_refused():
    with pytest.raises(InputError, match="at most the service's 2e18 FLOPs"):
        Study(open_service(PLAIN), budget=3e18)


def test_a_strategy_that_never_stops_is_stopped():
    class Stubborn:
        def propose(self, state):
            return Proposal((config(1e18, 128 + state.round),), "More.")

        def recommend(self, state):
            return Recommendation(config(1e19), state.spent, (0, 1), (0, 1), 1)

    with Study(open_service(PLAIN)) as study:
        assert study.run(Stubborn()).loss == 2e18


queries = st.tuples(st.sampled_from([1e16, 1e17, 3e17, 6e17, 1e18]), st.sampled_from([64, 128]))


@given(st.lists(queries | st.sampled_from(["restart", "new process"]), max_size=14))
def test_no_sequence_of_queries_repeats_and_restarts_passes_the_budget(tmp_path_factory, steps):
    folder, budget = tmp_path_factory.mktemp("study"), 1.5e18
    service, paid = open_service(PLAIN), set()
    study = Study(service, folder, budget=budget)
    for step in steps:
        if isinstance(step, str):
            study.close()
            service = service if step == "restart" else open_service(PLAIN)
            study = Study(service, folder)
        elif step in paid or sum(flops for flops, _ in paid) + step[0] <= budget:
            study.buy(config(*step))
            paid.add(step)
        else:
            with pytest.raises(BudgetError):
                study.buy(config(*step))
        assert service.used() <= study.spent == sum(flops for flops, _ in paid) <= budget
    study.close()


@pytest.mark.parametrize(
    ("proposal", "answer", "cause"),
    [
        (lambda: [config()], None, "must return a Proposal"),
        (lambda: Proposal(config(), "One."), None, "list of Configs"),
        (lambda: None, lambda: None, "must return a Recommendation"),
        (lambda: None, lambda: Recommendation(config(1e19), 3.0, 0.1), "intervals"),
        (lambda: None, lambda: Recommendation(config(1e18), 3, (2, 4), (1, 2), 1), "final=True"),
    ],
)
def test_a_strategys_mistake_is_named(proposal, answer, cause):
    strategy = SimpleNamespace(propose=lambda state: proposal(), recommend=lambda state: answer())
    with Study(open_service(PLAIN)) as study, pytest.raises(InputError, match=cause):
        study.run(strategy)
