"""The first short runs on a service that charges by the second, which measure its speed."""

import math
from dataclasses import replace

from scaling.model.inputs import usual_size
from scaling.runs.record import Status
from scaling.strategies.base import Proposal, State
from scaling.units import training_flops

REASON = "Short runs to measure the service's speed before any time limit depends on it."
MOST_ROUNDS = 8
FIRST_STEPS = 16
LENGTH = 1 / 1500
"""Timing ends once a run has taken about this share of the budget."""
LIMIT = 0.02
"""The time limit of these runs as a share of the budget. What they do not use comes back."""


def main_rounds(state: State) -> list[Proposal]:
    """The strategy's own rounds so far."""
    return [proposal for proposal in state.proposals if proposal.kind != "timing"]


def timing_round(state: State) -> Proposal | None:
    """Begin with the least that can be trained, and grow only as the measured speed allows."""
    space = state.space
    if space.unit != "seconds" or main_rounds(state) or state.round >= MOST_ROUNDS:
        return None
    timed = [
        (r.config, r.seconds) for r in state.runs if r.status is Status.COMPLETED and r.seconds
    ]
    limit = LIMIT * state.budget
    if timed:
        # The shortest run is mostly start-up, so a useful one must be well longer.
        wanted = min(max(LENGTH * state.budget, 3 * min(s for _, s in timed)), limit / 2)
        # The first run may have been slowed by warming up, so it never ends the timing.
        largest, seconds = max(timed, key=lambda pair: pair[0].flops)
        if len(timed) > 1 and seconds >= 0.6 * wanted:
            return None
        flops = max(wanted * max(config.flops / s for config, s in timed), 2 * largest.flops)
        configs = [space.build(usual_size(flops) * k, flops, batch_size=32) for k in (1, 4)]
    else:
        size, batch = space.size_range[0], min(space.batch_sizes, default=1)
        flops = training_flops(size, FIRST_STEPS * batch * space.seq_len)
        configs = [space.build(size, flops, batch_size=batch)]
        limit *= 1.5**state.round
    limit = min(max(math.ceil(limit), space.max_seconds[0]), space.max_seconds[1])
    limited = (replace(config, max_seconds=float(limit)) for config in configs)
    return Proposal(tuple(dict.fromkeys(limited)), REASON, "timing")
