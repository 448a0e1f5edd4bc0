"""The one loop that spends: reserve, submit, record."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from scaling.errors import (
    AuthenticationError,
    BudgetError,
    InputError,
    InvalidConfigError,
    LedgerError,
    ScalingError,
)
from scaling.runs.record import Config, Run, Status
from scaling.services.base import Service, left_out, own_trainer
from scaling.services.budget import over_budget
from scaling.strategies.base import Proposal, Recommendation, State, Strategy
from scaling.strategies.registry import strategy_name
from scaling.study.ledger import Ledger, NoLedger, Record, Round, Settings
from scaling.units import format_cost

IDLE_ROUNDS = 10
"""After this many rounds in a row that buy nothing, a strategy is taken to have finished."""
ROUNDING = 1 + 1e-9
"""Two sums of the same costs differ by less than this factor."""


class Study:
    """A ledger bound to one service. Opening it takes in the service's history and spends nothing.

    With no folder nothing is written down. Settings left as None keep the values that the
    study already has, or else take the service's. `watch` is called after every change.
    `same_trainer` says that a trainer which has changed since the study's runs still trains alike.
    """

    def __init__(
        self,
        service: Service,
        folder: Path | str | None = None,
        *,
        budget: float | None = None,
        target: float | None = None,
        seed: int | None = None,
        same_trainer: bool = False,
        watch: Callable[[Study], None] = lambda study: None,
    ) -> None:
        self.service, self.terms, self.watch = service, service.terms, watch
        self.folder = None if folder is None else Path(folder)
        self.settings: Settings
        self._trainer = own_trainer(service)
        if budget is not None and not 0 < budget <= self.terms.budget:
            limit = format_cost(self.terms.budget, self.terms.space.unit)
            raise InputError(f"The budget must be above 0 and at most the service's {limit}.")
        if target is not None and not 0 < target < math.inf:
            raise InputError(f"The target must be a positive number, got {target}.")
        with ExitStack() as stack:
            if self.folder is not None:
                stack.enter_context(_lock(self.folder))
            paid = not self.terms.simulated
            self._ledger = NoLedger() if self.folder is None else Ledger(self.folder, paid=paid)
            stack.callback(self._ledger.close)
            self._load(budget, target, seed, same_trainer)
            self._used = self._used_on_disk = service.used()
            self._ledger.write_facts(terms=self.terms, settings=self.settings, used=self._used)
            self._take_in_history()
            self._resources = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._resources.close()

    @property
    def spent(self) -> float:
        return max(self._used, self._recorded)

    @property
    def pending(self) -> list[Run]:
        return list(self._pending.values())

    def record(self) -> Record:
        runs = tuple(self._runs.values())
        return Record(
            self.terms, self.settings, tuple(self.rounds), runs, self._used, self._left_out
        )

    def state(self) -> State:
        return self.record().state()

    def next_round(self, strategy: Strategy) -> Proposal | None:
        """What `run` would buy first: an interrupted round, or else a new proposal."""
        name = strategy_name(strategy)
        interrupted = self._interrupted(name)
        return interrupted.proposal if interrupted else strategy.propose(self.record().state(name))

    def run(self, strategy: Strategy) -> Recommendation:
        """Buy what the strategy proposes until it has finished, and return its answer."""
        name = strategy_name(strategy)
        self.settings = replace(self.settings, strategy=name)
        self._ledger.write_facts(settings=self.settings)
        self._resume()
        if interrupted := self._interrupted(name):
            self._play(interrupted)
        self.wait()
        idle = 0
        while idle < IDLE_ROUNDS and (proposal := strategy.propose(self.state())):
            if not isinstance(proposal, Proposal):
                raise InputError(f"{name}.propose must return a Proposal or None.")
            idle = 0 if self.buy_round(proposal, name) else idle + 1
        answer = strategy.recommend(self.state())
        if not isinstance(answer, Recommendation):
            raise InputError(f"{name}.recommend must return a Recommendation.")
        if (
            answer.config.flops in self.terms.space.flops_levels[-1:]
            and answer.config.flops < self.settings.target
        ):
            raise InputError(f"{name} recommends less than the target: build it with final=True.")
        return answer

    def buy_round(
        self, proposal: Proposal, strategy: str, pause: Callable[[], None] | None = None
    ) -> int:
        """Buy runs in order, up to the first that would cross the budget; return how many."""
        for config in proposal.configs:
            if config not in self._runs:
                self.terms.space.check(config)
        self._resume()
        planned = Round(len(self.rounds) + 1, strategy, proposal)
        self._ledger.write_round(planned)
        self.rounds.append(planned)
        return self._play(planned, pause)

    def buy(self, config: Config) -> Run:
        """One finished run: from the ledger if it is there, else bought."""
        self._resume()
        if config not in self._runs:
            self.terms.space.check(config)
            self._submit_when_affordable(config, 0)
        self.wait()
        return self._runs[config]

    def wait(self) -> None:
        """Return when no run is pending, whoever bought it."""
        self._resume()
        while True:
            while self._pending:
                try:
                    self._store(self.service.collect(self.pending))
                except ScalingError:
                    self._drop_false_starts()
                    raise
            self._refresh()
            if not self._pending:
                return

    def _load(
        self, budget: float | None, target: float | None, seed: int | None, alike: bool
    ) -> None:
        terms, stored = self.terms, self._ledger.read()
        if stored:
            stored.require_service(terms, self.folder)
        old = stored.settings if stored else Settings(terms.budget, terms.target, 0)
        if self._trainer:
            before = stored.terms if stored else terms
            self._trainer.join(self.folder, before.name, stored.runs if stored else (), alike)
            # What was taken from the trainer's file follows the file.
            old = replace(
                old,
                budget=terms.budget if old.budget == before.budget else old.budget,
                target=terms.target if old.target == before.target else old.target,
            )
        self.settings = Settings(
            min(old.budget, terms.budget) if budget is None else budget,
            old.target if target is None else target,
            old.seed if seed is None else seed,
            old.strategy,
        )
        self.rounds = list(stored.rounds) if stored else []
        self._left_out = stored.left_out if stored else {}
        self._runs = {run.config: run for run in stored.runs} if stored else {}
        self._pending = {c: run for c, run in self._runs.items() if run.status.pending}
        self._recorded = math.fsum(run.cost for run in self._runs.values())

    def _take_in_history(self) -> None:
        history = self.service.history()
        self._store(history)
        self._unconfirmed = self._pending.keys() - {run.config for run in history}
        if (reasons := Counter(why for _, why in left_out(self.service))) != self._left_out:
            self._left_out = dict(reasons)
            self._ledger.write_facts(left_out=self._left_out)

    def _refresh(self) -> None:
        self._used = self.service.used()
        if self._used != self._used_on_disk:
            self._ledger.write_facts(used=self._used)
            self._used_on_disk = self._used
        self._recorded = math.fsum(run.cost for run in self._runs.values())
        # Someone else has bought runs on this key, or a run that was given up has been refunded.
        if not self._recorded / ROUNDING <= self._used <= self._recorded * ROUNDING:
            self._take_in_history()
        self.watch(self)

    def _drop_false_starts(self) -> None:
        """Forget the runs that a trainer has taken off its account. Their round buys them again."""
        if self._trainer:
            with suppress(ScalingError):
                self._take_in_history()
                for config in list(self._unconfirmed):
                    self._withdraw(config)
                self._refresh()

    def _is_ruled_out(self, config: Config) -> bool:
        """Whether the space has been narrowed since this run was planned."""
        try:
            if self._trainer:
                self.terms.space.check(config)
        except InvalidConfigError:
            return True
        return False

    def _resume(self) -> None:
        """Cancel what no longer fits, and send intents that the service has no record of."""
        for run in reversed(self.pending):
            unwanted = self.spent > self.settings.budget or self._is_ruled_out(run.config)
            if self._trainer and unwanted and self._trainer.cancel(run):
                self._withdraw(run.config)
                self._refresh()
        while unsettled := self._unconfirmed & self._pending.keys():
            config = min(unsettled, key=lambda config: config.sort_key)
            try:
                self._submit(config, self._runs[config].round)
            except BudgetError:
                # It may not fit only because its first request has been charged after all.
                self._take_in_history()
                if config in self._unconfirmed:
                    self._withdraw(config)

    def _interrupted(self, strategy: str) -> Round | None:
        unfinished = (r for r in self.rounds if r.strategy == strategy and not r.finished)
        return next(unfinished, None)

    def _play(self, planned: Round, pause: Callable[[], None] | None = None) -> int:
        bought = 0
        for config in planned.proposal.configs:
            if config in self._runs or self._is_ruled_out(config):
                continue
            if pause and bought:
                pause()
            try:
                self._submit_when_affordable(config, planned.number)
            except BudgetError:
                break
            bought += 1
        self.wait()
        self.rounds[planned.number - 1] = replace(planned, finished=True)
        self._ledger.write_round(self.rounds[planned.number - 1])
        return bought

    def _submit_when_affordable(self, config: Config, number: int) -> None:
        try:
            self._submit(config, number)
        except BudgetError:
            if not self._pending:
                raise
            self.wait()  # Runs that finish early refund part of their reservation.
            if config not in self._runs:
                self._submit(config, number)

    def _submit(self, config: Config, number: int) -> None:
        cost = self.terms.space.reservation(config)
        self._used = self.service.used()  # Someone else may be spending on the same key.
        held = self._runs[config].cost if config in self._runs else 0.0
        spent = max(self._used, self._recorded - held)
        if spent + cost > self.settings.budget:
            raise over_budget(cost, self.settings.budget - spent, self.terms.space.unit)
        self._unconfirmed.add(config)
        self._store([Run(config, Status.QUEUED, cost, round=number)])
        try:
            if cleared := getattr(type(self.service), "cleared", None):
                cleared(self.service, config)
            run = self.service.submit(config)
        except (InvalidConfigError, BudgetError, AuthenticationError) as error:
            # A refused key says nothing about an earlier request for the same run.
            if not (held and isinstance(error, AuthenticationError)):
                self._withdraw(config)
            raise
        self._store([run])
        self._unconfirmed.discard(config)

    def _store(self, runs: Iterable[Run]) -> None:
        """Record what is new. A finished run never changes, unless it was given up too soon."""
        news = {}
        for run in runs:
            known = self._runs.get(run.config)
            if known is None:
                news[run.config] = run
                continue
            revived = known.status is Status.CRASHED and not run.status.pending
            if (known.status.pending or revived) and (update := run.of(known.round)) != known:
                news[run.config] = update
        if news:
            self._ledger.write_runs(news.values())
        for config, run in news.items():
            self._forget(config)
            self._runs[config] = run
            self._recorded += run.cost
            if run.status.pending:
                self._pending[config] = run
        self.watch(self)

    def _withdraw(self, config: Config) -> None:
        self._ledger.withdraw(config)
        self._forget(config)
        self._unconfirmed.discard(config)

    def _forget(self, config: Config) -> None:
        self._pending.pop(config, None)
        if run := self._runs.pop(config, None):
            self._recorded -= run.cost


def _lock(folder: Path) -> ExitStack:
    """Hold the folder for this process; the system lets go if the process dies."""
    stack = ExitStack()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = folder / ".lock"
        if lock.exists() and lock.stat().st_size:  # Locking would empty it.
            raise LedgerError(f"{lock} is another program's: choose another folder with --study.")
        stack.enter_context(FileLock(lock, timeout=0))
    except Timeout:
        raise LedgerError(
            f"Another process is working on the study in {folder}. This one spent nothing."
        ) from None
    except OSError as error:
        raise LedgerError(
            f"Cannot write to {folder} ({error.strerror}), so nothing was spent."
        ) from None
    return stack
