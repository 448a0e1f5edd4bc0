"""One model of loss over size, tokens, shape, learning rate and batch size."""

import math
from functools import partial

import numpy as np

from scaling.laws.solver import Penalty, Solution, solve
from scaling.runs.record import Status
from scaling.runs.table import Array, Mask, Runs
from scaling.services.space import Space
from scaling.strategies.adaptive.form import Anchor, best_rate, loss_forms
from scaling.strategies.adaptive.hazards import Cliff, Memory, outdone
from scaling.strategies.base import State
from scaling.strategies.costs import Costs
from scaling.strategies.features import Feature, features
from scaling.strategies.regression import Belief, Discrepancy, Form, Points, Posterior
from scaling.units import Z

SIZE, TOKENS, RATE, BATCH, WIDTH, ASPECT, HEAD = Feature
STEPS, LEVEL = len(Feature), len(Feature) + 1

DISCREPANCIES = (
    Discrepancy(0.002, {}),
    Discrepancy(0.0005, {}, growth=1.5),
    Discrepancy(0.005, {SIZE: 2.5, TOKENS: 2.5}),
    Discrepancy(0.001, {SIZE: 1.5, TOKENS: 1.5}, growth=2.0),
    Discrepancy(0.001, {SIZE: 4.0, TOKENS: 4.0, RATE: 0.8, BATCH: 1.5}, growth=1.0),
    Discrepancy(0.001, {SIZE: 4.0, TOKENS: 4.0, ASPECT: 1.0, HEAD: 1.2}, growth=1.0),
    Discrepancy(0.001, {LEVEL: 0.2}, growth=1.0),
    Discrepancy(0.0004, {STEPS: 3.0, RATE: 0.2}, growth=1.0),
)
"""Amplitudes are in log loss and only first guesses. Lengths are in natural logs."""
REMOTE = 0.2
"""A run whose log loss is this far above the target's has a remoteness of 2."""
ANCHOR_SHARE = 1 / 20
"""The formula measures from a run of this share of the budget."""
MOST_ROWS = 400
"""The regression is cubic in the rows, so larger tables are thinned."""
WILD = 0.2
"""A log loss this far above a robust fit is a failure, not noise."""
PLATEAU = 0.66
TYPICAL_LOSS = 4.0
STARTS = 1
TEMPER = 2.0
BLOCK = 2000


class JointModel:
    """The posterior given a state, averaged over several priors. It is a Forecaster."""

    def __init__(self, state: State, costs: Costs) -> None:
        self.space, table = state.space, _thin(state.table)
        self.anchor = anchor = _anchor(state, costs, table)
        forms, x, y = loss_forms(anchor), self._features(table), np.log(table.loss)
        diverged = outdone(x, y)
        doubt = np.maximum(y - anchor.ceiling, 0)
        fits = [_robust_fit(form, x[~diverged], y[~diverged], doubt[~diverged]) for form in forms]
        guide = min(range(len(forms)), key=lambda i: fits[i].objective.min())
        rough = partial(forms[guide], fits[guide].best[None])
        if len(y):
            fitted = rough(x)[0]
            wild = y - fitted > max(WILD, 8 * float(np.median(np.abs(y - fitted))))
            diverged |= wild & (fitted < anchor.ceiling - 0.1)
        self.used = table.take(~diverged)
        """The runs that the loss is fitted to."""
        at_target = anchor.centre.copy()
        at_target[[SIZE, TOKENS, WIDTH]] += anchor.reach / np.array([2, 2, 6])
        goal = min(float(rough(at_target[None])[0, 0]), y.min(initial=np.inf))

        def locate(x: Array) -> Points:
            level = rough(x)[0] - goal
            derived = np.column_stack([x, x[:, TOKENS] - x[:, BATCH], level])
            return Points(derived, 1 + np.clip(level / REMOTE, 0, 8))

        members = [
            Posterior(
                form,
                DISCREPANCIES,
                x[~diverged],
                y[~diverged],
                locate=locate,
                extra_noise=doubt[~diverged] ** 2,
                starts=fit.best[None],
            )
            for form, fit in zip(forms, fits, strict=True)
        ]
        evidence = np.array([member.evidence for member in members]) / TEMPER
        weights = np.exp(evidence - evidence.max())
        self._members = [member for member, w in zip(members, weights, strict=True) if w > 0.02]
        self._weights = weights[weights > 0.02] / weights[weights > 0.02].sum()
        self.posterior = members[int(evidence.argmax())]
        """The likeliest member, which plans the rounds."""
        self.memory = Memory(state.runs)
        self._cliff = None
        if RATE in anchor.tuned:
            failed = [run.config for run in state.runs if run.status is Status.DIVERGED]
            rows = np.vstack([x, self._features(Runs.from_configs(failed))])
            labels = np.append(diverged, np.ones(len(failed), dtype=bool))
            self._cliff = Cliff(self._cliff_rows(rows), labels)

    def log_loss(self, runs: Runs) -> Array:
        x = self._features(runs)
        return self._weights @ np.array([member.mean(x) for member in self._members])

    def belief(self, runs: Runs) -> Belief:
        return self.posterior.at(self._features(runs))

    def forecast(self, runs: Runs) -> tuple[Array, Array, Array]:
        """The loss that each run would report, and its interval."""
        x, (mean, variance) = self._features(runs), np.empty((2, len(runs)))
        for start in range(0, len(runs), BLOCK):
            rows = slice(start, start + BLOCK)
            beliefs = [member.at(x[rows]) for member in self._members]
            mean[rows] = self._weights @ np.array([belief.mean for belief in beliefs])
            spreads = [b.variance + b.noise + (b.mean - mean[rows]) ** 2 for b in beliefs]
            variance[rows] = self._weights @ np.array(spreads)
        reach = Z * np.sqrt(variance)
        return np.exp(mean), np.exp(mean - reach), np.exp(mean + reach)

    def risk(self, runs: Runs) -> Array:
        """The chance that each run diverges or runs out of memory."""
        survives = 1 - self.memory.chance(runs)
        if self._cliff:
            survives *= 1 - self._cliff.chance(self._cliff_rows(self._features(runs)))
        return np.asarray(1 - survives)

    def best_rate(self, runs: Runs) -> Array:
        """The formula's best learning rate for each run, whatever the allowed range."""
        if RATE not in self.anchor.tuned:
            return np.full(len(runs), math.exp(self.anchor.centre[RATE]))
        return np.exp(best_rate(self.posterior.constants, self._features(runs), self.anchor)[0])

    def saturated(self, log_loss: Array) -> Mask:
        """Whether a loss is so near an untrained model's that it says little."""
        return np.asarray(
            log_loss > self.anchor.ceiling
            if self.space.vocab_size and len(self.used)
            else log_loss > np.inf
        )

    def _features(self, runs: Runs) -> Array:
        x = features(runs)
        fixed = [f for f in (RATE, BATCH, ASPECT, HEAD) if f not in self.anchor.tuned]
        x[:, fixed] = np.nan
        return np.where(np.isnan(x), self.anchor.centre, x)

    def _cliff_rows(self, x: Array) -> Array:
        past = x[:, RATE] - best_rate(self.posterior.constants, x, self.anchor)[0]
        return np.column_stack([past, (x - self.anchor.centre)[:, [SIZE, TOKENS]]])


def _robust_fit(form: Form, x: Array, y: Array, doubt: Array) -> Solution:
    """The formula alone, from a few starts, with a penalty that wild runs cannot bend."""
    starts = np.random.default_rng(0).normal(0, 0.5, (STARTS, len(form.priors)))
    starts[0] = 0
    scale = np.hypot(0.01, doubt)

    def residuals(z: Array) -> tuple[Array, Array]:
        values, jacobians = form.linearise(z, x)
        return (values - y) / scale, jacobians / scale

    robust = Penalty("soft_l1")
    return solve(residuals, starts, penalty=robust, prior=(0.0, 1.0), steps=25, tolerance=2e-3)


def _anchor(state: State, costs: Costs, table: Runs) -> Anchor:
    space, cost = state.space, ANCHOR_SHARE * state.budget
    size = costs.usual_size(cost)
    tokens = 20 * size
    usual = Runs(*np.array([[size], [tokens], [6 * size * tokens], [np.nan]]))
    centre, tuned = features(usual)[0], set()
    known = features(space.pool_table if space.pool else table)
    for feature, allowed in (RATE, space.learning_rates), (BATCH, space.batch_sizes):
        seen = known[:, feature][np.isfinite(known[:, feature])]
        values = np.log(allowed) if allowed else seen
        centre[feature] = (values.min() + values.max()) / 2 if len(values) else 0.0
        if len(set(values) | set(seen)) > 1:
            tuned.add(feature)
    if space.widths or (len(known) and np.ptp(known[:, ASPECT]) > 0):
        tuned |= {ASPECT, HEAD}
    level, highest = math.log(TYPICAL_LOSS), math.log(math.log(space.vocab_size or 3))
    if len(table):
        best = int(table.loss.argmin())
        # Loss falls by about 5% for each factor e of compute.
        level = math.log(table.loss[best]) + 0.05 * math.log(table.flops[best] / usual.flops[0])
        lowest, worst = np.log([table.loss.min(), table.loss.max()])
        highest = max(highest + math.log(PLATEAU), lowest + 0.35) if space.vocab_size else worst
    elif not space.vocab_size:
        highest = level + 2
    reach = math.log(state.target / cost)
    return Anchor(centre, reach, level, highest, space.vocab_size or 0, frozenset(tuned))


def _thin(table: Runs) -> Runs:
    """At most MOST_ROWS runs, favouring those near the best loss for their compute."""
    table = table.take(np.lexsort((table.loss, table.parameters, table.flops)))
    if len(table) <= MOST_ROWS:
        return table
    log_loss = np.log(table.loss)
    remote = (log_loss - log_loss.min()) + 3 * (log_loss - np.minimum.accumulate(log_loss))
    priority = np.random.default_rng(0).gumbel(size=len(table)) - remote / REMOTE
    return table.take(np.sort(np.argpartition(-priority, MOST_ROWS)[:MOST_ROWS]))
