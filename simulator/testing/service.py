"""What the study loop relies on, asked of any Service."""

import math
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from scaling.errors import BudgetError, InputError, InvalidConfigError
from scaling.runs.record import Config, Run, Status
from scaling.services.base import Oracle, Service
from scaling.strategies.base import Proposal
from scaling.study.loop import Study
from simulator.testing.checks import Check, bind, require, run_all


def check_service(
    new: Callable[[], Service],
    reopen: Callable[[Service], Service] | None = None,
    *,
    patience: float = 60,
) -> None:
    """Raise AssertionError unless the service keeps the contract. It spends whole budgets.

    `new()` opens the service on an empty account, a different one on each call. If accounts
    outlive a client, `reopen(service)` opens another client on the same one. A run must finish
    within `patience` seconds.
    """
    __tracebackhide__ = True
    run_all(service_checks(new, reopen, patience=patience))


def service_checks(
    new: Callable[[], Service],
    reopen: Callable[[Service], Service] | None = None,
    *,
    patience: float = 60,
) -> list[Check]:
    """The checks of `check_service`, one by one."""
    if not callable(new):
        raise InputError("Each check needs an empty account: pass a function that opens one.")
    lasting = [another_client_picks_up_a_run_for_free] if reopen else []
    properties = [
        states_its_terms,
        sells_runs_as_asked,
        a_repeat_is_free,
        *lasting,
        a_run_not_on_sale_costs_nothing,
        a_study_buys_a_round_once,
        the_budget_holds,
    ]
    return bind(properties, Accounts(new, reopen or (lambda service: service), patience))


@dataclass(frozen=True)
class Accounts:
    new: Callable[[], Service]
    reopen: Callable[[Service], Service]
    patience: float

    def open(self) -> Service:
        """An account in use is refused, so a real one is never run down."""
        service = self.new()
        require(
            service.used() == 0 and not service.history(),
            "a new account must be empty, and each call of `new` must open a different one.",
        )
        return service

    def finish(self, service: Service, runs: list[Run]) -> list[Run]:
        deadline = time.monotonic() + self.patience
        while any(run.status.pending for run in runs):
            require(time.monotonic() < deadline, f"a run is pending after {self.patience:g} s.")
            runs = service.collect(runs)
        return runs


def states_its_terms(accounts: Accounts) -> None:
    terms = (service := accounts.open()).terms
    require(terms.budget > 0 < terms.target, "the budget and the target must be positive.")
    require(terms.simulated or not isinstance(service, Oracle), "only a simulation has a `truth`.")
    again = accounts.reopen(service).terms
    require(terms == again, f"opened again, its terms change from {terms} to {again}.")


def sells_runs_as_asked(accounts: Accounts) -> None:
    service = accounts.open()
    configs, reservation = _small_runs(service), service.terms.space.reservation
    runs = [service.submit(config) for config in configs]
    for run in runs:
        held = not run.status.pending or run.cost == reservation(run.config)
        require(held, f"a pending run must cost its reservation: {run}.")
    runs = accounts.finish(service, runs)
    require([run.config for run in runs] == configs, f"asked for {configs}, got {runs}.")
    for run in runs:
        completed = run.status is Status.COMPLETED and 0 < (run.loss or 0) < math.inf
        require(completed, f"a small run must complete with a positive loss: {run}.")
        require(0 < run.cost <= reservation(run.config), f"charged outside its reservation: {run}.")
    _require_books(service, runs)


def a_repeat_is_free(accounts: Accounts) -> None:
    config = _small_runs(service := accounts.open())[0]
    runs = accounts.finish(service, [service.submit(config), service.submit(config)])
    runs.append(service.submit(config))
    require(len(set(runs)) == 1, f"one configuration gave different runs: {runs}.")
    _require_books(service, runs[:1])


def another_client_picks_up_a_run_for_free(accounts: Accounts) -> None:
    config = _small_runs(service := accounts.open())[0]
    service.submit(config)
    later = accounts.reopen(service)
    (run,) = accounts.finish(later, [later.submit(config)])
    require(run.status is Status.COMPLETED, f"the run did not complete: {run}.")
    _require_books(later, [run])
    _require_books(accounts.reopen(service), [run])


def a_run_not_on_sale_costs_nothing(accounts: Accounts) -> None:
    config = replace(_small_runs(service := accounts.open())[0], d_model=63, parameters=0.5)
    try:
        service.submit(config)
    except InvalidConfigError:
        return _require_books(service, [])
    raise AssertionError(f"`submit` must raise InvalidConfigError for {config}.")


def a_study_buys_a_round_once(accounts: Accounts) -> None:
    service = accounts.open()
    proposal, states = Proposal(tuple(_small_runs(service)), "A check."), []
    # A study waits without limit, so first see that runs finish at all.
    accounts.finish(service, [service.submit(proposal.configs[0])])
    with tempfile.TemporaryDirectory() as folder:
        for new in len(proposal.configs) - 1, 0:
            with Study(accounts.reopen(service), folder) as study:
                bought = study.buy_round(proposal, "check")
                require(bought == new, f"the study bought {bought} runs, where {new} were new.")
                states.append(study.state())
    require(states[0] == states[1], "the study's runs or spending changed when it was reopened.")


def the_budget_holds(accounts: Accounts) -> None:
    service, runs = accounts.open(), []
    try:
        for config in _too_many_runs(service):
            runs.append(service.submit(config))
    except BudgetError:
        runs = accounts.finish(service, runs)
    else:
        raise AssertionError("`submit` must raise BudgetError for a run that crosses the budget.")
    used, budget = service.used(), service.terms.budget
    require(0 < used <= budget, f"{used:g} is used of a budget of {budget:g}.")
    _require_books(service, runs)
    require(service.submit(runs[-1].config) == runs[-1], "a run once bought must stay available.")
    for run in runs:
        completed = run.status is Status.COMPLETED
        require(completed == (run.loss is not None), f"only a completed run has a loss: {run}.")


def _require_books(service: Service, runs: list[Run]) -> None:
    history, used, cost = service.history(), service.used(), sum(run.cost for run in runs)
    listed = len(history) == len(runs) and set(history) == set(runs)
    require(listed, f"`history()` gives {history}, after buying {runs}.")
    require(math.isclose(used, cost, rel_tol=1e-6), f"`used()` is {used:g}; runs cost {cost:g}.")


def _small_runs(service: Service) -> list[Config]:
    """Up to three cheap runs, whatever the scale of the space."""
    space, budget = service.terms.space, service.terms.budget
    if space.pool:
        return sorted(space.pool, key=space.reservation)[:3]
    sizes = _sizes(service, 3)
    if space.unit == "seconds":
        limit = min(300.5, budget / 10)
        configs = [replace(space.build(size, 1e15), max_seconds=limit) for size in sizes]
    else:
        configs = [space.build(size, budget / 2000) for size in sizes]
    return list(dict.fromkeys(configs))


def _too_many_runs(service: Service) -> list[Config]:
    """Runs that cost more than the budget together, even after refunds."""
    space, budget, sizes = service.terms.space, service.terms.budget, _sizes(service, 12)
    if space.unit == "seconds":
        return [replace(space.build(size, 1e20), max_seconds=0.3 * budget) for size in sizes]
    return list(space.pool) or [space.build(size, 0.3 * budget) for size in sizes]


def _sizes(service: Service, count: int) -> list[float]:
    """Different sizes, from about 20 tokens a parameter on a small share of the budget."""
    space = service.terms.space
    first = 2e6 if space.unit == "seconds" else math.sqrt(service.terms.budget / 2000 / 120)
    low, high = space.size_range
    first = max(min(first, high / 1.5**count), low)
    step = min(1.5, (high / first) ** (1 / count))
    return [first * step**index for index in range(count)]
