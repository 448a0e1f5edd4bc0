"""The strategy itself: how the budget is divided into rounds, and what the answer says."""

from dataclasses import replace
from itertools import accumulate

import numpy as np

from scaling.laws.screen import cells, require_surface
from scaling.model.model import DIVERGED, FAR_OFF
from scaling.runs.table import Runs
from scaling.strategies.adaptive.decision import Decision
from scaling.strategies.adaptive.design import design_round
from scaling.strategies.adaptive.rehearsal import CAUTIONS, RESERVE, rehearsal_round, rehearse
from scaling.strategies.base import Proposal, Recommendation, State, require_completed
from scaling.strategies.notes import edge_notes, size_notes
from scaling.strategies.timing import main_rounds, timing_round
from scaling.units import format_count

MILESTONES = (0.015, 0.06, 0.2, 0.48, 1.0)
"""The share of the budget that is spent by the end of each round."""
LEFTOVER = 0.02
"""Less than this share of the budget is not worth another round."""
HOPELESS_ROUNDS = 2
"""If no run has completed after this many rounds, the rest of the budget is kept."""


class Adaptive:
    """The default strategy."""

    def propose(self, state: State) -> Proposal | None:
        if timing := timing_round(state):
            return timing
        if len(main_rounds(state)) >= HOPELESS_ROUNDS and not len(state.table):
            return None
        rounds = self.schedule(state)
        if not rounds:
            return rehearsal_round(state)
        decision = Decision.of(state).with_caution(CAUTIONS[0])
        # A round whose share buys nothing takes the next one's too.
        designs = (design_round(state, decision, allowance) for allowance in accumulate(rounds))
        design = next((design for design in designs if design.configs), None)
        if design is None:
            return rehearsal_round(state)
        configs = design.configs
        if state.space.unit == "seconds" and len(rounds) < len(MILESTONES):
            configs += rehearse(state, [decision])
        return Proposal(configs, _reason(decision, design.aim))

    def schedule(self, state: State) -> list[float]:
        """What each remaining round may spend."""
        budget = state.budget * (1 - RESERVE if state.space.unit == "seconds" else 1)
        if budget - state.spent <= (LEFTOVER * budget if main_rounds(state) else 0):
            return []
        # Others' runs count as early rounds, but only so far: they may say little about the target.
        others = 0.0 if state.given is not None else state.spent - state.own_cost
        ours = budget - others
        done = max(state.spent - others, min(others, MILESTONES[1] * ours))
        ends = [others + m * ours for m in MILESTONES if m == 1 or m * ours > 1.5 * done]
        return [float(step) for step in np.diff([state.spent, *ends])]

    def recommend(self, state: State) -> Recommendation:
        require_completed(state)
        # A finished sweep of our own gets its answer, even where the space has only a few sizes.
        if not state.fit and (self.schedule(state) or len(main_rounds(state)) < HOPELESS_ROUNDS):
            require_surface(cells(state.table)[0])
        decision, space = Decision.of(state, final=True), state.space
        model, costs = state.fit.surface if state.fit else decision.model, decision.costs
        optimiser, own = decision.optimiser, model is decision.model
        optimiser = optimiser if own else replace(optimiser, surface=model, penalty=None)
        config = space.config(decision.best if own else optimiser.best(state.target), 0, final=True)
        loss, low, high = (float(v[0]) for v in model.forecast(Runs.from_configs([config])))
        ideal = replace(optimiser.unshaped(), penalty=None).size_band(state.target)[1]
        size, *ends = np.concatenate(ideal).tolist()
        allowed = np.clip(ends, *space.size_range).tolist()
        sizes = min(allowed[0], config.parameters), max(allowed[1], config.parameters)
        notes = (
            *size_notes(size, state.space),
            *edge_notes(config, state.space),
            *_left_out(model.runs),
        )
        return Recommendation(
            config,
            loss,
            (low, high),
            sizes,
            size,
            notes,
            costs.seconds(config),
            model.constants,
            model,
        )


def _left_out(runs: Runs) -> list[str]:
    count = sum(runs.set_aside.get(reason, 0) for reason in (FAR_OFF, DIVERGED))
    return [f"Runs left out as diverged or too far off the law: {count}."] if count else []


def _reason(decision: Decision, aim: str) -> str:
    if not len(decision.model.runs):
        return "Cheap runs spread over the settings, to find which matter before more is risked."
    loss, low, high = (float(value[0]) for value in decision.model.forecast(decision.best))
    return (
        f"The best guess was {format_count(decision.best.parameters[0])} parameters at loss "
        f"{loss:.3f} ± {(high - low) / 2:.3f}, so these runs aim to settle the {aim}."
    )
