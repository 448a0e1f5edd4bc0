"""One model of loss over size, tokens, shape, learning rate and batch size."""

import math

import numpy as np

from scaling.model.estimates import Band
from scaling.runs.record import Status
from scaling.runs.table import Array, Mask, Runs
from scaling.strategies.adaptive.form import Anchor, best_rate, loss_forms
from scaling.strategies.adaptive.hazards import Cliff, Memory, outdone
from scaling.strategies.adaptive.mixture import REMOTE, Guide, Mixture
from scaling.strategies.base import State
from scaling.strategies.costs import USUAL_TOKENS_PER_PARAMETER, Costs
from scaling.strategies.features import Feature, features
from scaling.strategies.regression import Belief, Discrepancy
from scaling.units import FLOPS_PER_PARAMETER_TOKEN, Z

SIZE, TOKENS, RATE, BATCH, WIDTH, ASPECT, HEAD = Feature
LEVEL = len(Feature)

DISCREPANCIES = (
    Discrepancy(0.002, {}),
    Discrepancy(0.0005, {}, growth=1.5),
    Discrepancy(0.005, {SIZE: 2.5, TOKENS: 2.5}, of_law=True),
    Discrepancy(0.001, {SIZE: 1.5, TOKENS: 1.5}, growth=2.0, of_law=True),
    Discrepancy(0.001, {SIZE: 4.0, TOKENS: 4.0, RATE: 0.8, BATCH: 1.5}, growth=1.0),
    Discrepancy(0.001, {SIZE: 4.0, TOKENS: 4.0, ASPECT: 1.0, HEAD: 1.2}, growth=1.0),
    Discrepancy(0.001, {LEVEL: 0.2}, growth=1.0, of_law=True),
    Discrepancy(0.0004, {TOKENS: 3.0, BATCH: 3.0, RATE: 0.2}, growth=1.0),
)
"""Amplitudes are in log loss and only first guesses. Lengths are in natural logs."""
ANCHOR_SHARE = 1 / 20
"""The formula measures from a run of this share of the budget."""
SHOULDER, SHOULDER_DOUBT = 0.4, 0.15
"""Runs short of steps kink this far below the ceiling. Chosen on the FLOPs API's replies."""
TOO_GOOD = 0.6
"""A loss under this share of the next few lowest is a slip."""
DRIFT = 0.0025
"""Error in log loss, for each factor e beyond the runs, that no fit to them can reveal."""
MOST_SATURATED = 30
MOST_ROWS = 400
"""The regression is cubic in the rows, so larger tables are thinned."""
PLATEAU = 0.66
"""Short runs linger near the loss of word frequencies, about this share of an untrained model's."""
FAR_OFF, DIVERGED, SATURATED = "far off the law", "diverged", "near the ceiling"
TYPICAL_LOSS = 4.0


class JointModel:
    """The posterior given a state, averaged over several priors. It is a Forecaster."""

    def __init__(self, state: State, costs: Costs) -> None:
        self.space, table = state.space, _plausible(state.table)
        self.anchor = anchor = _anchor(state, costs, table)
        table = _thin(table, anchor.ceiling)
        x, y = self.features(table), np.log(table.loss)
        diverged, forms, above = outdone(x, y), loss_forms(anchor), y - anchor.ceiling
        doubt = np.maximum(above, 0)
        guide = Guide(list(forms.values()), x[~diverged], y[~diverged], doubt[~diverged])
        misfit = {name: fit.objective[0] for name, fit in zip(forms, guide.fits, strict=True)}
        if misfit.get("short", np.inf) < misfit["plain"]:
            doubt += SHOULDER_DOUBT * np.maximum(above + SHOULDER, 0)
        wild = guide.wild(x, y) & (guide(x) < anchor.ceiling - 0.1)
        diverged |= wild & (y > guide(x))
        usable = ~(diverged | wild)
        self.used = table.without(diverged, DIVERGED).without(wild[~diverged], FAR_OFF)
        """The runs that the loss is fitted to."""
        at_target = anchor.centre.copy()
        at_target[[SIZE, TOKENS, WIDTH]] += anchor.reach / np.array([2, 2, 6])
        goal = min(float(guide(at_target[None])[0]), y[usable].min(initial=np.inf))
        self.mixture = Mixture(guide, DISCREPANCIES, x[usable], y[usable], doubt[usable], goal)
        self.posterior = self.mixture.likeliest
        """The member that plans the rounds."""
        self.memory = Memory(state.runs, state.space)
        self._cliff = None
        if RATE in anchor.tuned:
            failed = [run.config for run in state.runs if run.status is Status.DIVERGED]
            rows = np.vstack([x, self.features(Runs.from_configs(failed))])
            labels = np.append(diverged, np.ones(len(failed), dtype=bool))
            self._cliff = Cliff(self._cliff_rows(rows), labels)

    @property
    def constants(self) -> dict[str, float]:
        """Of the coupled law in the likeliest member. The exponents hold at the anchor."""
        c = self.posterior.constants
        alpha, beta, k = np.exp([c.log_alpha, c.log_beta, c.log_coupling])
        size, tokens = self.anchor.centre[[SIZE, TOKENS]]
        logs = {
            "E": c.log_floor,
            "A": c.log_reducible - k * np.logaddexp(0, -c.balance) + alpha * size,
            "B": c.log_reducible - k * np.logaddexp(0, c.balance) + beta * tokens,
            "alpha": c.log_alpha,
            "beta": c.log_beta,
            "k": c.log_coupling,
        }
        return {name: math.exp(value.item()) for name, value in logs.items()}

    def log_loss(self, runs: Runs) -> Array:
        return self.mixture.mean(self.features(runs))

    def belief(self, runs: Runs) -> Belief:
        return self.posterior.at(self.features(runs))

    def forecast(self, runs: Runs) -> Band:
        """The loss that each run would report, and its interval."""
        x = self.features(runs)
        largest = (self.used.parameters * self.used.tokens).max(initial=1.0)
        reach = np.log(runs.parameters * runs.tokens / largest).clip(0)
        mean, half = self.mixture.mean(x), Z * np.hypot(self.mixture.deviation(x), DRIFT * reach)
        return Band(np.exp(mean), np.exp(mean - half), np.exp(mean + half))

    def risk(self, runs: Runs, caution: float = 1.0) -> Array:
        """The chance that each run diverges or lacks memory; `caution` scales the latter's odds."""
        crashes = self.memory.chance(runs).clip(0, 1)
        survives = (1 - crashes) / (1 - crashes + caution * crashes)
        if self._cliff:
            survives *= 1 - self._cliff.chance(self._cliff_rows(self.features(runs)))
        return np.asarray(1 - survives)

    def best_rate(self, runs: Runs) -> Array:
        """The formula's best learning rate for each run, whatever the allowed range."""
        if RATE not in self.anchor.tuned:
            return np.full(len(runs), math.exp(self.anchor.centre[RATE]))
        rates = best_rate(self.posterior.constants, self.features(runs), self.anchor)
        return np.exp(rates).ravel()

    def saturated(self, log_loss: Array) -> Mask:
        """Whether a loss is so near an untrained model's that it says little."""
        known = self.space.vocab_size and len(self.used)
        return log_loss > (self.anchor.ceiling if known else np.inf)

    def features(self, runs: Runs) -> Array:
        x = features(runs)
        fixed = [f for f in (RATE, BATCH, ASPECT, HEAD) if f not in self.anchor.tuned]
        x[:, fixed] = np.nan
        return np.where(np.isnan(x), self.anchor.centre, x)

    def _cliff_rows(self, x: Array) -> Array:
        past = x[:, RATE] - best_rate(self.posterior.constants, x, self.anchor)[0]
        return np.column_stack([past, (x - self.anchor.centre)[:, [SIZE, TOKENS]]])


def _plausible(table: Runs) -> Runs:
    """Without losses so far below all others that they must be slips."""
    if len(table) < 10:
        return table
    good = np.partition(table.loss, rank := max(2, len(table) // 100))[rank]
    return table.without(table.loss < TOO_GOOD * good, FAR_OFF)


def _anchor(state: State, costs: Costs, table: Runs) -> Anchor:
    space, cost = state.space, ANCHOR_SHARE * state.budget
    size = costs.usual_size(cost)
    tokens = USUAL_TOKENS_PER_PARAMETER * size
    flops = FLOPS_PER_PARAMETER_TOKEN * size * tokens
    usual = Runs(*np.array([[size], [tokens], [flops], [np.nan]]))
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
    if state.given is not None and len(known) and not space.flops_levels:
        centre[ASPECT] = np.median(known[:, ASPECT])  # The user's own family of shapes.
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


def _thin(table: Runs, ceiling: float) -> Runs:
    """At most MOST_ROWS runs, favouring those near the best loss for their compute."""
    table = table.take(np.lexsort((table.loss, table.parameters, table.flops)))
    # Each saturated run counts for little, but hundreds would still bend the trends.
    high = np.log(table.loss) > ceiling
    table = table.without(high & (np.cumsum(high[::-1])[::-1] > MOST_SATURATED), SATURATED)
    if len(table) <= MOST_ROWS:
        return table
    log_loss = np.log(table.loss)
    remote = (log_loss - log_loss.min()) + 3 * (log_loss - np.minimum.accumulate(log_loss))
    priority = np.random.default_rng(0).gumbel(size=len(table)) - remote / REMOTE
    return table.without(priority < np.sort(priority)[-MOST_ROWS], "not sampled")
