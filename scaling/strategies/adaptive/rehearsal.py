"""Short runs of the very model to be recommended, to time it and see that it fits in memory."""

from dataclasses import replace

import numpy as np

from scaling.runs.record import Config
from scaling.strategies.adaptive.decision import Decision, decide
from scaling.strategies.adaptive.joint import JointModel
from scaling.strategies.adaptive.options import configure
from scaling.strategies.base import Proposal, State
from scaling.strategies.costs import learn_costs

REASON = "Short runs of the likely answer, to time it and to see that it fits in memory."
RESERVE = 0.04
"""The share of a budget of time that is kept for these rounds."""
ROUNDS, RUNS = 3, 4
LENGTH = RESERVE / ROUNDS / RUNS / 1.3
"""Of one run, as a share of the budget, with room for its time limit."""


def rehearse(state: State, decision: Decision, count: int) -> tuple[Config, ...]:
    """New runs of the best model. They differ in rate, or the service would see repeats."""
    costs, model = decision.costs, decision.best.take(np.zeros(count, dtype=int))
    lengths = LENGTH * state.budget * np.linspace(1, 0.7, count)
    model = replace(model, flops=costs.flops(model, lengths))
    if model.learning_rate is not None:
        model = replace(model, learning_rate=model.learning_rate * 0.9 ** np.arange(count))
    configs = (costs.limited(configure(model, row, state.space)) for row in range(count))
    taken = {run.config for run in state.runs}
    return tuple(config for config in dict.fromkeys(configs) if config not in taken)


def rehearsal_round(state: State) -> Proposal | None:
    done = sum(proposal.reason == REASON for proposal in state.proposals)
    if state.space.unit != "seconds" or done >= ROUNDS or state.remaining < LENGTH * state.budget:
        return None
    costs = learn_costs(state)
    last = done == ROUNDS - 1
    decision = decide(JointModel(state, costs), costs, state.target, proven=last)
    configs = rehearse(state, decision, RUNS)
    return Proposal(configs, REASON) if configs else None
