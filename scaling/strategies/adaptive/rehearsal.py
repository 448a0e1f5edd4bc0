"""Short runs of the very model to be recommended, to time it and see that it fits in memory."""

from collections.abc import Sequence
from dataclasses import replace

from scaling.runs.record import Config
from scaling.strategies.adaptive.decision import Decision
from scaling.strategies.base import Proposal, State

REASON = "Short runs of the likely answer, to time it and to see that it fits in memory."
RESERVE = 0.04
"""The share of a budget of time that is kept for these rounds."""
ROUNDS = 4
CAUTIONS = (0.03, 0.15, 1.0)
"""Each round tries the best answer under these weights on the risk of running out of memory."""
LENGTH = RESERVE / ROUNDS / len(CAUTIONS) / 1.2
"""Of one run, as a share of the budget, with room for its time limit."""


def rehearse(state: State, decisions: Sequence[Decision]) -> tuple[Config, ...]:
    """A new run of each decision's model. Rates differ, or the service might see repeats."""
    configs, taken = list[Config](), {run.config for run in state.runs}
    for decision in decisions:
        model, costs = decision.best, decision.costs
        model = costs.cost.fill(model, LENGTH * state.budget)
        if model.learning_rate is not None:
            model = replace(model, learning_rate=model.learning_rate * 0.7 ** len(configs))
        configs.append(costs.limited(state.space.config(model, 0)))
    return tuple(config for config in dict.fromkeys(configs) if config not in taken)


def rehearsal_round(state: State) -> Proposal | None:
    done = sum(proposal.kind == "rehearsal" for proposal in state.proposals)
    if state.space.unit != "seconds" or done >= ROUNDS or state.remaining < LENGTH * state.budget:
        return None
    decision = Decision.of(state, final=True)
    configs = rehearse(state, [decision.with_caution(caution) for caution in CAUTIONS])
    configs = tuple(c for c in configs if state.space.reservation(c) <= state.remaining)
    return Proposal(configs, REASON, "rehearsal") if configs else None
