"""`isoflop`: what a careful person does by hand. Tune the rate, then run five IsoFLOP profiles."""

import math
from dataclasses import replace

import numpy as np

from scaling.errors import NotIdentifiedError
from scaling.laws.isoflop import Minimum, profile_minima
from scaling.runs.record import Status
from scaling.runs.table import Runs
from scaling.strategies.base import Proposal, Recommendation, State, require_completed
from scaling.strategies.costs import Costs, learn_costs
from scaling.strategies.textbook import Tuning, extrapolate
from scaling.strategies.timing import main_rounds, timing_round
from scaling.units import format_cost, format_count

STAGES = ((0.015, 5), (0.0015, 7), (0.005, 7), (0.015, 7), (0.05, 6), (0.15, 3))
"""Each run's share of the budget, and the number of runs: the rate sweep, then the profiles."""
BATCH_SIZE = 128
TRIAL_SHARES, MOST_TRIALS = (0.005, 0.004, 0.003), 4
TIME_SHARE = 0.93
"""A budget of time keeps the rest for timing, the margins of limits, and trials of the answer."""
DIVERGED = 1.5
"""A loss this many times a profile's best is left out of its parabola."""


class IsoFlop:
    """Each profile is centred on the last one's minimum, scaled by √(ratio of compute)."""

    def propose(self, state: State) -> Proposal | None:
        if timing := timing_round(state):
            return timing
        stage, space = len(main_rounds(state)), state.space
        if stage >= len(STAGES):
            return self._trial(state)
        costs, level, count = learn_costs(state), _levels(state)[stage], STAGES[stage][1]
        if stage == 0:
            size = costs.usual_size(level)
            rates = np.geomspace(*space.learning_rates, count) if space.learning_rates else ()
            wishes = [(size, float(f"{rate:.3g}")) for rate in rates]
            reason = "A sweep of the learning rate on a mid-sized model."
        else:
            centre, rate = _centre(state, costs, level), _tuned_rate(state)
            wishes = [(size, rate) for size in _sizes(centre, count, state)]
            reason = (
                f"An IsoFLOP profile at {format_cost(level, space.unit)}, "
                f"around {format_count(centre)} parameters."
            )
        configs = (
            costs.order(size, level, learning_rate=rate, batch_size=BATCH_SIZE)
            for size, rate in wishes
        )
        return Proposal(tuple(dict.fromkeys(configs)), reason)

    def recommend(self, state: State) -> Recommendation:
        require_completed(state)
        minima = _minima(state)
        if not minima:
            raise NotIdentifiedError(
                "These runs hold no finished profile of `isoflop`: give it more budget, or use "
                "the strategy `adaptive`, which takes any runs."
            )
        tuning = Tuning(_tuned_rate(state), _batch_size(state))
        return extrapolate(minima, state, learn_costs(state), tuning)

    def _trial(self, state: State) -> Proposal | None:
        """Where time is the budget, try the answer briefly. If it crashes, halve the batch."""
        trials = main_rounds(state)[len(STAGES) :]
        finished = len(trials) >= MOST_TRIALS or (trials and len(_results(state, trials[-1])))
        if state.space.unit != "seconds" or finished or not _minima(state):
            return None
        answer, costs = self.recommend(state), learn_costs(state)
        settings = {
            name: getattr(answer.config, name) or 1 for name in ("learning_rate", "batch_size")
        }
        configs = (
            costs.order(answer.unconstrained_parameters, share * state.budget, **settings)
            for share in TRIAL_SHARES
        )
        return Proposal(tuple(dict.fromkeys(configs)), "Short runs of the answer, to time it.")


def _batch_size(state: State) -> int:
    trials = main_rounds(state)[len(STAGES) :]
    crashed = {run.config for run in state.runs if run.status is Status.CRASHED}
    return BATCH_SIZE >> sum(bool(crashed.intersection(trial.configs)) for trial in trials)


def _levels(state: State) -> list[float]:
    """The cost of a run at each stage, scaled to the part of the budget that is ours."""
    available = state.remaining + state.own_cost
    shares, counts = np.array(STAGES).T
    wanted = shares * max(available, 1e-6 * state.budget)
    if not state.space.flops_levels:
        return list(wanted * (TIME_SHARE if state.space.unit == "seconds" else 1))
    on_sale = np.array(state.space.flops_levels)
    while True:
        levels = on_sale[np.abs(np.log(wanted[:, None] / on_sale)).argmin(axis=1)]
        if levels @ counts <= available or levels.max() == on_sale[0]:
            return list(levels)
        wanted *= 0.97


def _results(state: State, proposal: Proposal) -> Runs:
    asked = set(proposal.configs)
    return Runs.from_records(run for run in state.runs if run.config in asked)


def _tuned_rate(state: State) -> float:
    """The vertex of a parabola through the best rate and its neighbours."""
    runs = _results(state, main_rounds(state)[0])
    if runs.learning_rate is None:
        return math.sqrt(math.prod(state.space.learning_rates or (1e-3, 1e-3)))
    order = np.argsort(runs.learning_rate)
    rates, losses = np.log(runs.learning_rate[order]), runs.loss[order]
    best = int(losses.argmin())
    near = slice(best - 1, best + 2)
    if not 0 < best < len(rates) - 1 or len(set(rates[near])) < 3:
        return float(runs.learning_rate[order][best])
    curvature, slope, _ = np.polyfit(rates[near], losses[near], 2)
    return float(f"{math.exp(-slope / (2 * curvature)):.3g}")


def _minima(state: State) -> list[Minimum]:
    minima = []
    for proposal, level in zip(main_rounds(state)[1:], _levels(state)[1:], strict=False):
        runs = _results(state, proposal)
        if len(runs):
            runs = runs.take(runs.loss < DIVERGED * runs.loss.min())
            levels = np.full(len(runs), level)
            minima += profile_minima(replace(runs, budget=levels, flops=levels), "parabola")
    return minima


def _centre(state: State, costs: Costs, level: float) -> float:
    if minima := _minima(state):
        return minima[-1].parameters * math.sqrt(level / minima[-1].flops)
    return costs.usual_size(level)


def _sizes(centre: float, count: int, state: State) -> list[float]:
    """Sizes a factor of two apart, moved as a whole to stay inside the allowed range."""
    smallest, largest = state.space.size_range
    reach = 2 ** ((count - 1) / 2)
    centre = max(min(centre, largest / reach), smallest * reach)
    return [centre / reach * 2**step for step in range(count)]
