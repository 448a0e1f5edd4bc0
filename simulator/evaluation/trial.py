"""One study in one world, through the real loop, and its score."""

import copy
import math
import time
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from scaling.errors import ScalingError
from scaling.laws.power import r_squared
from scaling.runs.record import Status
from scaling.strategies.base import Recommendation, Strategy
from scaling.strategies.registry import load_strategy
from scaling.study.loop import Study
from scaling.units import Interval
from simulator.service import simulate
from simulator.worlds import World, WorldSource, load_world
from simulator.worlds.replay import ReplayWorld

Choice: TypeAlias = str | Strategy | type[Strategy]


@dataclass(frozen=True, slots=True)
class Score:
    """The defaults are those of a failure: all waste, nothing covered, and no forecast."""

    world: str
    strategy: str
    budget_share: float
    seed: int
    waste: float = 1.0
    excess_loss: float | None = None
    """True loss over the best possible, less one."""
    forecast_error: float | None = None
    """In nats."""
    size_error: float | None = None
    """|log(recommended / best size)|."""
    coverage: bool | None = False
    """Whether the loss interval holds the true loss; None if there is no interval."""
    size_coverage: bool | None = False
    fits: bool = False
    r_squared: float | None = None
    """Of the strategy's model on the held-out runs of a replay."""
    spend: float = 0.0
    """As a share of this study's budget, like `timeouts`."""
    timeouts: float = 0.0
    cpu_seconds: float = 0.0
    failure: str | None = None


def play(
    strategies: Mapping[str, Choice],
    shares: Sequence[float],
    source: WorldSource,
    name: str,
    seed: int,
) -> list[Score]:
    """Every strategy at every budget, in one truth."""
    world = load_world(source, seed)
    return [
        # A copy, so that a strategy that keeps state scores alike with any number of workers.
        _study(load_strategy(copy.deepcopy(choice)), world, Score(name, label, share, seed))
        for label, choice in strategies.items()
        for share in shares
    ]


def described(error: BaseException) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    place = "" if isinstance(error, ScalingError) else f" (in {frame.name}, line {frame.lineno})"
    return f"{type(error).__name__}: {error}{place}"


def _study(strategy: Strategy, world: World, score: Score) -> Score:
    budget, start = world.budget * score.budget_share, time.thread_time()
    with Study(simulate(world), None, budget=budget, target=world.target, seed=score.seed) as study:
        try:
            recommendation = study.run(strategy)
            end = time.thread_time()
            score = _judge(recommendation, world, score)
        except (Exception, SystemExit) as error:
            end = time.thread_time()
            score = replace(score, failure=described(error))
        state = study.state()
    lost = sum(run.cost for run in state.runs if run.status is Status.TIMEOUT)
    return replace(
        score, spend=state.spent / budget, timeouts=lost / budget, cpu_seconds=end - start
    )


def holds(interval: Interval | None, value: float) -> bool | None:
    return None if interval is None else bool(interval[0] <= value <= interval[1])


def _judge(recommendation: Recommendation, world: World, score: Score) -> Score:
    truth = world.truth(recommendation.config, world.target)
    if not math.isfinite(error := abs(recommendation.loss - truth.loss)):
        raise ValueError("the predicted or the true loss is not a finite number")
    explained = None
    if isinstance(world, ReplayWorld) and recommendation.model and np.ptp(world.held_out.loss):
        actual = world.held_out.loss
        forecast = recommendation.model.forecast(world.space.final_table)[0]
        explained = r_squared(actual, forecast - actual)
        if not math.isfinite(explained):
            raise ValueError("a forecast of a held-out run is not a finite number")
    return replace(
        score,
        waste=float(truth.waste),
        excess_loss=float(truth.loss / truth.best_loss - 1),
        forecast_error=float(error),
        size_error=abs(math.log(recommendation.config.parameters / truth.best.parameters)),
        coverage=holds(recommendation.loss_interval, truth.loss),
        size_coverage=holds(recommendation.parameters_interval, truth.best.parameters),
        fits=bool(truth.fits),
        r_squared=explained,
    )
