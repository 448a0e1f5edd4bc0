"""The one model of loss: a law with priors, its learned misfit, and robust noise."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from scaling.laws.fitter import LawFit
from scaling.laws.terms import TYPICAL_SLOPE, best_size, compose, coordinate, textbook
from scaling.model.inputs import USUAL_STEPS, Inputs, setting, table_terms, usual_size
from scaling.model.labels import as_the_best, kinds, label_misfits, with_labels, worth
from scaling.model.own import Own
from scaling.model.posterior import Belief, Columns, Misfit, Posterior, robust_fit
from scaling.model.priors import Priors, read_priors
from scaling.model.unusual import NUMBERS, further_misfits, growth, sampling, widened
from scaling.runs.table import Array, Mask, Runs
from scaling.space import Dimension, Space
from scaling.units import Z, tokens_for

DIVERGED, FAR_OFF = "diverged", "far off the law"
MOST_ROWS = 200
"""The regression is cubic in its rows, so a longer table is thinned to this many."""
DRAWS = 600
BLOCK = 1000
"""Rows forecast at a time, which stay in the processor's cache."""
SCATTER = 0.006
"""An ordinary residual in log loss near the best run, for the first, robust fit."""
WILD = 0.2, 8.0
"""A log loss this far from that fit, and this many typical misses, is a failure and not noise."""
OUTDONE = 1.3
"""A loss this many times that of two runs with no advantage but a lower rate means divergence."""
TOO_GOOD = 0.6
"""A loss under this share of the next few lowest is a slip."""
REMOTE = -0.15, 0.9
"""Misfit grows with a run's log loss above the best run's, between these bounds."""
TYPICAL_LOSS = 4.0
"""Before any run, of which nothing depends on the level."""


class Band(NamedTuple):
    """Values, and the ends of their 90% intervals."""

    value: Array
    low: Array
    high: Array


class Model:
    """The posterior given a table. `settings` are those whose effect is to be modelled.

    `space` gives the context length and the vocabulary. With no runs, `flops` places the priors.
    A setting that a run does not state is taken to be at its best. A user's `own` law takes the
    place of the one in size and tokens. A `wary` model, for plans, has fewer strict forms.
    """

    def __init__(
        self,
        table: Runs,
        space: Space = Space(),
        settings: Mapping[str, Dimension] = {},
        *,
        flops: float = 1e18,
        priors: Priors | None = None,
        named: Sequence[str] = (),
        own: LawFit | None = None,
        wary: bool = False,
    ) -> None:
        self.space = space
        priors = priors or read_priors()
        table = _plausible(table)
        top, self._width = _top(table, flops), math.exp(priors.numbers["log_width"])
        self.inputs = inputs = Inputs.of(table, space, settings, top, named)
        self.axes = inputs.axes
        self._numbers = {**priors.numbers, **({} if inputs.usual else NUMBERS)}
        self._as_it_was = _habits(table, [*space.dimensions, "aspect"])
        self._own = Own.of(own, inputs) if own else None
        self._composed = compose(inputs.layout, self._own and self._own.law)
        law, y = self._composed.law, inputs.level(table.loss)
        self._guide = np.array([[prior.mean for prior in law.priors.values()]])
        self._largest, self._alike = math.inf, as_the_best(law.priors, inputs, top)
        misfits = self._misfits(self._place(table.take(slice(0))))
        members = priors.members(inputs, [misfit.name for misfit in misfits], wary)
        members = with_labels(widened(members, inputs), inputs.layout.labels, wary)

        # A first fit without misfit finds the wild runs, and tells how remote each run is.
        rows = _thin(inputs, table, y)
        outdone = _outdone(table, table.take(rows))
        rows = rows[~outdone[rows]]
        scale = np.hypot(SCATTER * np.exp(3 * y[rows].clip(*REMOTE)), self._error(y[rows]))
        first = robust_fit(law, members, self._place(table.take(rows)), y[rows], scale)
        self._guide = first.best[None]
        levels = self._in_blocks(lambda x: law(self._guide, x), table)[0]
        misses = y - levels
        typical = float(np.median(np.abs(misses[rows]))) if len(y) else 0.0
        wild = np.abs(misses) > np.maximum(max(WILD[0], WILD[1] * typical), levels / 2)
        wild |= outdone
        self.table, self.diverged = table, outdone | (wild & (misses > 0))
        """All the runs, and those of them that ended far above the law."""
        self.runs = table.without(self.diverged, DIVERGED).without(wild[~self.diverged], FAR_OFF)
        """The runs that the loss is fitted to."""

        levels, y = levels[~wild], y[~wild]
        rows = _thin(inputs, self.runs, levels)
        x = self._place(self.runs.take(rows))
        self._largest = float(self._scale(x).max(initial=0.0))
        self.posterior = Posterior(
            law,
            members,
            self._misfits,
            x,
            y[rows],
            start=first.theta,
            error=self._error(y[rows]),
            temper=math.exp(self._numbers["log_temper"]),
        )

    @classmethod
    def of(cls, table: Runs, inputs: Sequence[str] = (), space: Space | None = None) -> Model:
        """The model of a user's table. `inputs` names columns to use in place of the usual."""
        space, settings, named = table_terms(table, inputs, space)
        return cls(table, space, settings, named=named)

    def log_loss(self, runs: Runs) -> Array:
        found = self._in_blocks(lambda x: self.posterior.mean(x)[None], runs)[0]
        return np.asarray(found + self.inputs.origin["loss"])

    def belief(self, runs: Runs) -> Belief:
        """Of log loss."""
        belief = self.posterior.at(self._place(runs))
        return replace(belief, mean=belief.mean + self.inputs.origin["loss"])

    def covariance(self, a: Belief, b: Belief) -> Array:
        return self.posterior.covariance(a, b)

    def forecast(self, runs: Runs) -> Band:
        """The loss that each run would report, and its interval."""

        def moments(x: Columns) -> Array:
            belief = self.posterior.at(x)
            return np.array([belief.mean, belief.variance + belief.noise])

        mean, variance = self._in_blocks(moments, runs)
        half = Z * self._width * np.sqrt(variance)
        logs = mean + self.inputs.origin["loss"] + np.outer([0, -1, 1], half)
        return Band(*self.inputs.loss(logs))

    def draws(self, runs: Runs, rng: np.random.Generator) -> Array:
        """Surfaces that the table allows, as rows of log loss at a few runs."""
        belief = self.belief(runs)
        values, vectors = np.linalg.eigh(self.covariance(belief, belief))
        root = vectors * np.sqrt(np.maximum(values, 0)) @ vectors.T
        moves = self._width * rng.normal(size=(DRAWS // 2, len(runs))) @ root
        return np.asarray(belief.mean + np.vstack([moves, -moves]))

    def tuned(self, runs: Runs, offsets: Mapping[str, Array] = {}) -> dict[str, Any]:
        """Settings for these sizes and tokens: each at its bowl's bottom, plus any offset.

        A label's offset is the index of its choice. What is not modelled stays as it was.
        """
        x, found = self._place(runs), dict(self._as_it_was)
        found |= self.inputs.free.values(x)
        for name, axis in self.axes.items():
            offset = offsets.get(name, np.zeros(len(runs)))
            if len(axis.choices):
                found[name] = axis.choices[offset.astype(int)]
                continue
            bottom = self._bottom(x, name).clip(*axis.ends)
            found[name] = axis.allowed.snap(axis.value(bottom + offset))
            x[coordinate(name)] = axis.place(found[name])
        return found

    def miss(self, runs: Runs, name: str) -> Array:
        """How far each run's setting lies above its bowl's bottom, along its axis."""
        x = self._place(runs)
        return x[coordinate(name)] - self._bottom(x, name)

    @property
    def constants(self) -> dict[str, float]:
        """Of the textbook core of the likeliest member."""
        found: dict[str, float] = self.members[self.posterior.likeliest]["law"]
        return found

    @property
    def members(self) -> list[dict[str, Any]]:
        posterior = self.posterior
        return [
            {
                "name": member.name,
                "share": float(weight),
                "law": textbook(
                    dict(zip(posterior.law.priors, row, strict=True)), self.inputs.origin
                ),
            }
            for member, weight, row in zip(
                posterior.members, posterior.weights, posterior.constants, strict=True
            )
        ]

    def saturated(self, log_loss: Array) -> Mask:
        """Whether a loss is so near an untrained model's that it says little."""
        known = self.inputs.vocab_size and len(self.runs)
        return log_loss > (self.inputs.ceiling + self.inputs.origin["loss"] if known else np.inf)

    def _bottom(self, x: Columns, name: str) -> Array:
        """Of a setting's bowl, averaged over the members."""
        posterior = self.posterior
        return np.asarray(posterior.weights @ self._composed.bests[name](posterior.constants, x))

    def _error(self, y: Array) -> Array:
        return np.maximum(y - self.inputs.ceiling, 0)

    def _in_blocks(self, function: Callable[[Columns], Array], runs: Runs) -> Array:
        starts = range(0, len(runs) or 1, BLOCK)
        blocks = [runs.take(slice(i, i + BLOCK)) for i in starts] if len(starts) > 1 else [runs]
        return np.concatenate([function(self._place(block)) for block in blocks], axis=1)

    def _place(self, runs: Runs) -> dict[str, Array]:
        """The law's inputs, with each setting that a run does not state at its best."""
        x = self.inputs(runs) | (self._own(runs) if self._own else {})
        self.inputs.free.fill(x, self._level)
        blanks = {name: np.isnan(x[coordinate(name)]) for name in self._composed.bests}
        if blanks := {name: blank for name, blank in blanks.items() if blank.any()}:
            x |= {coordinate(name): np.nan_to_num(x[coordinate(name)]) for name in blanks}
            for name in blanks:
                best = self._composed.bests[name](self._guide, x)[0]
                best = best.clip(*self.inputs.axes[name].ends)
                x[coordinate(name)] = np.where(blanks[name], best, x[coordinate(name)])
        if "steps" in x and (blank := np.isnan(x["steps"])).any():
            steps = np.zeros(len(runs)) + x["tokens"]
            if axis := self.inputs.axes.get("batch_size"):
                batch = axis.value(x[coordinate("batch_size")])
                steps = np.log(runs.tokens / batch / self.inputs.seq_len / USUAL_STEPS)
            x["steps"] = np.where(blank, steps, x["steps"])
        return x

    def _level(self, x: Columns) -> Array:
        """The best guess so far, which is the first fit's until there is a posterior."""
        if hasattr(self, "posterior"):
            return self.posterior.mean(x)
        return np.asarray(self._composed.law(self._guide, x)[0])

    def _scale(self, x: Columns) -> Array:
        return np.asarray(sum(self.inputs.along(x)))

    def _misfits(self, x: Columns) -> list[Misfit]:
        number, scales = self._numbers, self.inputs.along(x)
        level, scale = self._composed.law(self._guide[:, self._alike], x)[0], self._scale(x)
        rough, trend, patch, tuning = (
            np.exp(number[f"{name}_growth"] * growth(self.inputs) * level.clip(*REMOTE))
            for name in ("rough", "trend", "patch", "setting")
        )
        along, across, near = (
            math.exp(number[f"log_{name}_length"]) for name in ("compute", "ratio", "patch")
        )
        far = [scale / along, (scales[-1] - scales[0]) / along]
        reach = np.maximum(scale - self._largest, 0)
        guide = dict(zip(self._composed.law.priors, self._guide[0], strict=True))
        # A steep curve has further to drift. Other inputs' slopes are on no common scale.
        steep = max(math.exp(guide["log_slope"]) / TYPICAL_SLOPE, 1) if self.inputs.sized else 1
        found = [
            Misfit("noise", np.ones(len(level))),
            Misfit("rough", rough),
            Misfit("trend", trend, [scale / along, (scales[-1] - scales[0]) / across]),
            Misfit("patch", patch, [each / near for each in scales]),
            Misfit("size", trend, [scales[0] / 0.25]),
            Misfit("drift", steep * reach, []),
        ]
        if len(scales) == 2 and not self._own:  # The best size drifts too.
            found.append(Misfit("tilt", reach * (scales[0] - best_size(guide, scale)), []))
        for name, best in self._composed.bests.items():
            miss = x[coordinate(name)] - best(self._guide, x)[0]
            found.append(Misfit(coordinate(name), tuning * miss, [*far, miss]))
        if labels := self.inputs.layout.labels:
            parting = (self._composed.law(self._guide, x)[0] - level) * reach
            moved = worth(labels, guide, x) / along
            found += label_misfits(self.inputs, x, tuning, far, parting, moved)
        found += further_misfits(self.inputs, x, trend, far)
        if "ceiling" in x:
            found.append(Misfit("level", patch, [level / 0.2]))
        return found


def _plausible(table: Runs) -> Runs:
    """In a fixed order, and without losses so far below all others that they must be slips."""
    table = table.take(np.lexsort((table.loss, table.parameters, table.flops)))
    if len(table) < 10 or not ((table.loss > 0) & (table.flops > 0)).all():
        return table
    good = np.partition(table.loss, rank := max(2, len(table) // 100))[rank]
    return table.without(table.loss < TOO_GOOD * good, FAR_OFF)


def _outdone(table: Runs, others: Runs) -> Mask:
    """Runs that diverged to a finite loss. They look like a ceiling, so no fit can find them."""
    found = np.zeros(len(table), dtype=bool)
    if table.learning_rate is None or not len(table) or not table.loss.min() > 0:
        return found

    def logs(runs: Runs) -> Array:
        steps = runs.tokens / np.nan_to_num(setting(runs, "batch_size"), nan=1)
        return np.log([runs["learning_rate"], runs.parameters, steps, runs.loss])

    own, theirs = logs(table), logs(others)[:, None]
    high = np.flatnonzero(table.loss > OUTDONE * table.loss.min())
    for rows in np.array_split(high, 1 + len(high) // BLOCK):
        rate, size, steps, loss = own[:, rows, None] - theirs
        found[rows] = (
            (rate > 0) & (size > -0.7) & (steps > -0.4) & (loss > math.log(OUTDONE))
        ).sum(1) > 1
    return found


def _habits(table: Runs, names: Sequence[str]) -> dict[str, Any]:
    """The middle value of each setting among the few best runs, of which one may be odd."""
    best = table.take(np.argsort(table.loss, kind="stable")[:5])
    columns = {name: np.sort(v[v == v]) for name in names for v in [setting(best, name)]}
    return {name: values[len(values) // 2] for name, values in columns.items() if len(values)}


def _top(table: Runs, flops: float) -> Runs:
    """The run from which priors are measured. Of a ladder, no lone large run should move it."""
    if len(table):
        rank = min(2, len(table) // 5) if (table.parameters * table.tokens > 0).all() else 0
        return table.take(np.argsort(table.loss, kind="stable")[[rank]])
    size = usual_size(flops)
    return Runs.of({"parameters": size, "tokens": tokens_for(flops, size), "loss": TYPICAL_LOSS})


def _thin(inputs: Inputs, table: Runs, levels: Array) -> NDArray[np.intp]:
    """At most MOST_ROWS rows, favouring low losses, and those near the best for their compute."""
    times, focus = sampling(inputs)
    most, levels = int(times * MOST_ROWS), focus * levels
    if len(table) <= most:
        return np.arange(len(table))
    priority = np.random.default_rng(0).gumbel(size=len(table))
    for rows in kinds(inputs, table):  # Each choice of a label gets an equal share.
        remote = (4 * levels[rows] - 3 * np.minimum.accumulate(levels[rows])) / 0.15
        priority[rows] -= remote + np.logaddexp.reduce(-remote)
    return np.sort(np.argpartition(priority, -most)[-most:])
