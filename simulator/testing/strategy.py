"""What the study loop relies on, asked of any strategy."""

import copy
import zlib
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from scaling.errors import InvalidConfigError
from scaling.runs.record import Config, Status
from scaling.strategies.base import Proposal, Recommendation, State, Strategy
from scaling.strategies.registry import load_strategy
from scaling.study.loop import IDLE_ROUNDS, Study
from simulator.evaluation.trial import Choice
from simulator.service import simulate
from simulator.testing.checks import Check, bind, require, run_all
from simulator.worlds import World, WorldSource, load_world
from simulator.worlds.base import Outcome

FAILING = 6
"""One run in so many fails, when failures are checked."""


def check_strategy(strategy: Choice, world: WorldSource = "chinchilla", *, seed: int = 0) -> None:
    """Raise AssertionError unless a study can rely on the strategy: a name, class or object."""
    __tracebackhide__ = True
    run_all(strategy_checks(strategy, world, seed=seed))


def strategy_checks(
    strategy: Choice, world: WorldSource = "chinchilla", *, seed: int = 0
) -> list[Check]:
    """The checks of `check_strategy`, one by one."""
    load_strategy(strategy)
    properties = (
        stays_in_the_space,
        stays_in_the_budget,
        is_deterministic,
        resumes,
        survives_failed_runs,
    )
    return bind(properties, Studies(strategy, load_world(world, seed), seed))


@dataclass
class Recording:
    """A strategy, with all that it was shown and all that it answered."""

    strategy: Strategy
    rounds: list[tuple[State, Proposal | None]] = field(default_factory=list)

    def propose(self, state: State) -> Proposal | None:
        self.rounds.append((state, self.strategy.propose(state)))
        return self.rounds[-1][1]

    def recommend(self, state: State) -> Recommendation:
        self.state, self.answer = state, self.strategy.recommend(state)
        return self.answer


@dataclass(frozen=True)
class Studies:
    choice: Choice
    world: World
    seed: int

    def fresh(self) -> Strategy:
        return load_strategy(copy.deepcopy(self.choice))

    def play(self, world: Any, share: float = 1.0) -> Recording:
        with Study(simulate(world), budget=share * world.budget, seed=self.seed) as study:
            study.run(recording := Recording(self.fresh()))
        return recording

    @cached_property
    def usual(self) -> Recording:
        return self.play(self.world)


class Failing:
    """A world in which the first run and some others crash or diverge."""

    def __init__(self, world: World) -> None:
        self._world, self._trained = world, 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._world, name)

    def train(self, config: Config) -> Outcome:
        outcome, draw = self._world.train(config), zlib.crc32(repr(config).encode())
        self._trained += 1
        if self._trained > 1 and draw % FAILING:
            return outcome
        status = Status.CRASHED if self._trained % 2 else Status.DIVERGED
        return replace(outcome, status=status, loss=None)


def stays_in_the_space(studies: Studies) -> None:
    config, world = studies.usual.answer.config, studies.world  # The study checks each proposal.
    advice = "Make it with `state.space.build(size, state.target, final=True)`."
    free: dict[str, Any] = {"unit": "flops", "flops_levels": (), "tokens": (1.0, 1e30)}
    try:
        replace(world.space, pool=world.space.finals, **free).check(config)
    except InvalidConfigError as error:
        raise AssertionError(f"the big run is not allowed: {error}. {advice}") from None
    if world.space.unit == "seconds":
        advice = "It would run out of time or memory: leave a margin, or try its shape first."
    fits = world.truth(config, world.target).fits
    require(fits, f"the big run exceeds the target: {config}. {advice}")


def stays_in_the_budget(studies: Studies) -> None:
    for study in studies.usual, studies.play(studies.world, 0.5):
        bought = {run.config for run in study.state.runs}
        for number, (state, proposal) in enumerate(study.rounds, 1):
            asked = set(proposal.configs if proposal else ())
            left = asked - bought
            require(
                # A cost in seconds is known only afterwards, so such a round may be cut short.
                not left or (state.space.unit == "seconds" and left < asked),
                f"round {number} has {len(left)} runs that the {state.remaining:.3g} "
                f"{state.space.unit} left could not buy. Size each round by `state.remaining`.",
            )
        require(
            study.rounds[-1][1] is None,
            f"it proposed nothing new {IDLE_ROUNDS} times in a row. Return None when finished.",
        )


def is_deterministic(studies: Studies) -> None:
    first, second = studies.usual, studies.play(studies.world)
    require(
        (first.state.proposals, first.answer) == (second.state.proposals, second.answer),
        "two studies with one seed differ. Draw random numbers from `state.seed` alone.",
    )


def resumes(studies: Studies) -> None:
    study, advice = studies.usual, "Keep nothing on the object: read it from the state."
    for number, (state, proposal) in enumerate(study.rounds, 1):
        same = studies.fresh().propose(state) == proposal
        require(same, f"restarted before round {number}, it proposes other runs. {advice}")
    same = studies.fresh().recommend(study.state) == study.answer
    require(same, f"restarted after the last round, it gives another answer. {advice}")


def survives_failed_runs(studies: Studies) -> None:
    _ = studies.usual  # A fault that shows without failures is not this one.
    try:
        study = studies.play(Failing(studies.world))
    except Exception as error:
        raise AssertionError(
            f"with one run in {FAILING} failing, it raised {type(error).__name__}: {error}. "
            "A failed run's loss is None; `state.table` holds only the completed ones."
        ) from error
    require(study.rounds[-1][1] is None, "it proposes failed runs for ever; they are not retried.")
