"""Choosing a round: the runs that most improve the final decision for what they cost."""

import math
from dataclasses import dataclass

import numpy as np

from scaling.model.optimiser import SIZE
from scaling.model.posterior import Belief, Posterior
from scaling.runs.record import Config
from scaling.runs.table import Array, Runs
from scaling.strategies.adaptive.candidates import candidates, pairs
from scaling.strategies.adaptive.decision import Decision
from scaling.strategies.base import State
from scaling.strategies.notes import WORDS

MOST_RUNS = 30
"""In one round."""
OVERHEAD = 1 / 60
"""Each run is charged this share of its round besides its cost, or a round would be all crumbs."""
LARGEST_SHARE = 0.5
"""Of the budget, for any one run."""
GROWTH = 12.0
"""No run costs more than this many times the dearest so far."""
FORECAST_WEIGHT = 0.05
"""What a nat of forecast error counts for, against a nat lost by choosing the wrong run."""
COSTLY, COSTLY_RISK = 0.04, 0.05
"""A run of more than this share of the budget must have less than this chance of failing."""
CHECK_AFTER, CHECK_SHARE = 0.4, 0.12
"""A round with this share of the budget may open with a pair of runs, each this share of it."""
MATTERS = 4e-4
"""In log loss: about 1% of the big run's compute."""
TOPICS = {"parameters": "size", "aspect": "shape", "head_size": "shape"}


@dataclass(frozen=True)
class Design:
    configs: tuple[Config, ...]
    aim: str
    """The part of the decision that the round does most to settle."""


def design_round(state: State, decision: Decision, allowance: float) -> Design:
    """Greedy Bayesian design on the linearised model, whose doubt includes its forms' quarrels."""
    model, space = decision.model, state.space
    dearest = max((run.cost for run in state.runs if run.loss is not None), default=0.0)
    if state.given is not None:
        dearest = max(dearest, state.given.flops.max(initial=0.0))
    cap = min(max(GROWTH * dearest, allowance / 6), allowance)
    cap = min(cap, LARGEST_SHARE * state.budget)
    offered = candidates(state, decision, OVERHEAD / 2 * allowance, cap, allowance)
    if not len(offered.runs):
        return Design((), "")
    rivals, topics = decision.rivals()
    first = len(offered.runs)
    if allowance > CHECK_AFTER * state.budget and not space.pool:
        offered = offered.plus(pairs(state, decision, min(CHECK_SHARE * allowance, cap)))
    runs, cost = offered.runs, offered.cost
    pending = Runs.from_configs([run.config for run in state.runs if run.status.pending][-200:])
    belief = model.belief(Runs.join([runs, pending]) if len(pending) else runs)
    risk = decision.hazards.chance(runs, caution=0.3)  # Running out of memory ends a run early.
    worth = (1 - risk) / (cost + OVERHEAD * allowance)
    poor = model.saturated(belief.mean[: len(runs)])
    poor |= (cost > COSTLY * state.budget) & (risk > COSTLY_RISK)
    if not poor.all():
        worth[poor] = 0

    knowledge = Knowledge(model.posterior, model.belief(rivals), belief, bool(space.finals))
    for row in range(len(runs), len(belief.mean)):
        knowledge.observe(row)
    before = knowledge.doubt()
    taken = {run.config for run in state.runs}
    chosen: list[tuple[float, Config]] = []
    left = allowance
    check = len(runs) > first and worth[first] > 0 and knowledge.is_open(topics)
    while len(chosen) < MOST_RUNS:
        score = knowledge.gain()[: len(runs)] * worth * (cost <= left)
        # A check is the best guess, then the twin of it that settles most.
        start = first if check and len(chosen) == 1 else 0
        row = (
            first if check and not chosen and worth[first] else start + int(score[start:].argmax())
        )
        if score[row] <= 0:
            if not start:
                break
            check = False
            continue
        worth[row] = 0
        config = decision.costs.limited(offered.config(row, space))
        price = config.flops if space.unit == "flops" else cost[row]
        if config not in taken and price <= left:
            taken.add(config)
            chosen.append((price, config))
            left -= price
            knowledge.observe(row)
    chosen.sort(key=lambda pair: -pair[0])
    return Design(tuple(config for _, config in chosen), _aim(before - knowledge.doubt(), topics))


class Knowledge:
    """Covariances between the questions that matter and the candidates, as runs are chosen.

    Question 0 is the best run's loss. Question j is how much worse rival j is than the best.
    """

    def __init__(
        self, posterior: Posterior, rivals: Belief, candidates: Belief, listed: bool = False
    ) -> None:
        self._posterior, self._candidates = posterior, candidates
        count = len(rivals.mean)
        contrast = np.eye(count)
        contrast[1:, 0] = -1
        gaps = contrast @ rivals.mean
        if listed:  # Any listed run may be asked about, so forecast them all.
            contrast = np.vstack([contrast, np.eye(count)[1:]])
        among = self._posterior.covariance(rivals, rivals)
        self.questions = (contrast @ among * contrast).sum(1)
        self._cross = contrast @ self._posterior.covariance(rivals, candidates)
        self._variance = candidates.variance + candidates.noise
        self._updates = np.empty((0, len(candidates.mean)))
        self._gaps = np.abs(gaps[1:])
        self._weights = self._sensitivity()

    def doubt(self) -> Array:
        return np.asarray(self._weights * self.questions)

    def is_open(self, topics: list[str]) -> bool:
        """Whether some other setting could well be better by enough to matter."""
        deviation = np.sqrt(np.maximum(self.questions[1 : len(topics) + 1], 0))
        return bool(((deviation - self._gaps > MATTERS) & (np.array(topics) != SIZE)).any())

    def gain(self) -> Array:
        return np.asarray(self._sensitivity() @ self._cross**2 / self._variance)

    def observe(self, row: int) -> None:
        shared = self._posterior.covariance(self._candidates.take([row]), self._candidates)[0]
        scale = math.sqrt(self._variance[row])
        update = (shared - self._updates[:, row] @ self._updates) / scale
        learned = self._cross[:, row] / scale
        self._cross -= np.outer(learned, update)
        self.questions = self.questions - learned**2
        self._variance = np.maximum(self._variance - update**2, self._candidates.noise)
        self._updates = np.vstack([self._updates, update])

    def _sensitivity(self) -> Array:
        """The slope, in each question's variance, of expected regret plus forecast error."""
        deviation, rivals = np.sqrt(np.maximum(self.questions, 1e-10)), len(self._gaps)
        weights = np.full(len(deviation), 2 * FORECAST_WEIGHT / (len(deviation) - rivals))
        # A heavy-tailed stand-in for the normal density keeps distant rivals slightly alive.
        closeness = 1 / (1 + (self._gaps / deviation[1 : rivals + 1]) ** 2 / 2) ** 2
        weights[1 : rivals + 1] = closeness * 6 / max(rivals, 6)
        return np.asarray(weights / deviation)


def _aim(settled: Array, topics: list[str]) -> str:
    totals = {"loss": settled[0] + settled[len(topics) + 1 :].sum()}
    for topic, amount in zip(topics, settled[1:], strict=False):
        word = (WORDS | TOPICS).get(topic, topic)
        totals[word] = totals.get(word, 0.0) + amount
    first, *rest = sorted(totals, key=lambda topic: -totals[topic])
    return f"{first} and {rest[0]}" if rest else first
