"""One fitter on a world's sweep or on a real table, and its score."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from scaling.errors import InputError
from scaling.model.backtest import Backtest, score
from scaling.model.model import Band
from scaling.runs.table import Runs
from scaling.units import tokens_for
from simulator.evaluation.fitters import Fitter, forecast, load_fitter
from simulator.evaluation.rolling import rolling_splits
from simulator.evaluation.trial import Score, described, holds
from simulator.worlds import WorldSource, load_world

LEVELS, SIZES, SPAN = np.array([1, 3, 10, 30, 100]), 7, 30
"""A world's budget buys IsoFLOP profiles at these relative computes, of so many sizes each."""
USUAL_RATIO = 20
"""Tokens per parameter at the middle of each profile, so that no sweep gives the optimum away."""
CHOICES = np.geomspace(1e-3, 1e3, 691)
"""The sizes to choose from, 2% apart, as multiples of that middle."""


@dataclass(frozen=True)
class TableScore:
    """A fitter's rolling backtest of one table."""

    table: str
    fitter: str
    splits: tuple[Backtest, ...]
    failures: tuple[str, ...]


def play_world(
    fitters: Mapping[str, str | Fitter],
    shares: Sequence[float],
    source: WorldSource,
    name: str,
    seed: int,
) -> list[Score]:
    """Every fitter on the same sweeps. Settings other than size and tokens are at their best."""
    world = load_world(source, seed)
    best = world.optimum(world.target)[0]
    target = world.target if world.space.unit == "flops" else best.flops
    sweeps = {
        share: _sweep(world, share * target * world.budget / world.target) for share in shares
    }
    judge = _Judge(world, target)
    scores = []
    for label, choice in fitters.items():
        fitter = load_fitter(choice)
        for share, runs in sweeps.items():
            blank, start = Score(name, label, share, seed, spend=1.0), time.thread_time()
            try:
                found = judge.score(_fit(fitter, runs), blank)
            except (Exception, SystemExit) as error:
                found = replace(blank, failure=described(error))
            scores.append(replace(found, cpu_seconds=time.thread_time() - start))
    return scores


def play_table(fitters: Mapping[str, str | Fitter], name: str, runs: Runs) -> list[TableScore]:
    scores, splits = [], list(rolling_splits(runs))
    for label, choice in fitters.items():
        fitter, tests, failures = load_fitter(choice), [], []
        for small, large in splits:
            try:
                band = _checked(_fit(fitter, small), large)
                test = score(small, large, band)
                tests.append(replace(test, half_width=math.nan) if np.isnan(band).any() else test)
            except (Exception, SystemExit) as error:
                failures.append(described(error))
        scores.append(TableScore(name, label, tuple(tests), tuple(failures)))
    return scores


class _Judge:
    """The true loss of each size at the target, and the least true loss at less compute."""

    def __init__(self, world: Any, target: float) -> None:
        self.choices = _profile(world, target, CHOICES)
        self.loss = world.loss(self.choices)
        self.shares = np.geomspace(1, 1e-3, 31)
        self.least = [world.loss(_profile(world, target * s, CHOICES)).min() for s in self.shares]

    def score(self, predict: Any, blank: Score) -> Score:
        loss, low, high = _checked(predict, self.choices)
        chosen, best, sizes = loss.argmin(), self.loss.argmin(), self.choices.parameters
        truth = float(self.loss[chosen])
        return replace(
            blank,
            waste=1 - math.exp(np.interp(truth, self.least, np.log(self.shares))),
            excess_loss=float(truth / self.loss[best] - 1),
            forecast_error=float(abs(loss[chosen] - truth)),
            size_error=abs(math.log(sizes[chosen] / sizes[best])),
            coverage=None if np.isnan(low[chosen]) else holds((low[chosen], high[chosen]), truth),
            size_coverage=None,
            fits=True,
        )


def _sweep(world: Any, budget: float) -> Runs:
    steps, profiles = np.geomspace(SPAN**-0.5, SPAN**0.5, SIZES), []
    for flops in budget / SIZES * LEVELS / LEVELS.sum():
        sizes = _profile(world, flops, steps).parameters
        profiles.append(world.sample(flops=flops, parameters=sizes))
    return Runs.join(profiles)


def _profile(world: Any, flops: float, steps: Any) -> Runs:
    """Only sizes that can be trained: a fitter is told nothing of ranges or memory."""
    sizes = np.clip(math.sqrt(tokens_for(flops, USUAL_RATIO)) * steps, *world.space.size_range)
    runs = Runs.of_sizes(np.unique(sizes.round()), flops)
    return runs.take(np.isfinite(world.loss(runs)))


def _fit(fitter: Fitter, runs: Runs) -> Any:
    return fitter(runs.parameters.copy(), runs.tokens.copy(), runs.loss.copy())


def _checked(predict: Any, runs: Runs) -> Band:
    band = forecast(predict, runs.parameters, runs.tokens)
    if not (np.isfinite(band.value) & (band.value > 0)).all():
        raise InputError("A predicted loss is not a positive, finite number.")
    return band
