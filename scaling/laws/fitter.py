"""Fit any law, with no starting values."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Literal

import numpy as np

from scaling.errors import InputError, NotIdentifiedError
from scaling.laws.expression import (
    Expression,
    depends,
    derivatives,
    factors,
    names,
    nodes,
    quickened,
    substitute,
)
from scaling.laws.law import Law
from scaling.laws.solver import Penalty, Solution, solve
from scaling.laws.starts import draw_starts
from scaling.runs.table import Array, Runs

Objective = Literal["huber", "squares"]
Columns = Mapping[str, Any] | Runs

PENALTIES = {"huber": Penalty("huber", 1e-3), "squares": Penalty()}
"""Huber's δ is that of Hoffmann et al. 2022."""
SAMPLE = 1000
"""Resamples of a longer table use this many rows. Final fits use them all."""
SEARCH = 300
"""The same for the search among starts."""
BLOCK = 100_000
"""Jacobians are worked out about this many entries at a time, which stay in cache."""
DRAWS = 8
"""Each start is the best of this many draws."""
ROUNDS, MOST_STARTS = (1e-10, 1e-5, 1e-5, 1e-5), 64
"""Each round's tolerance. The first is often the last, so it goes all the way."""
AGREE = 1e-4
"""Starts whose objectives differ by less than this share have found the same minimum."""
TIE = 0.01
"""Runs cannot choose between minima whose objectives differ by less than this share."""
_LOSS = "the loss"


@dataclass(frozen=True, eq=False)
class LawFit:
    """A law's best constants for some runs. `theta` has them in the order of the law's priors."""

    law: Law
    columns: Mapping[str, Array]
    loss: Array
    penalty: Penalty
    in_logs: bool
    """Whether residuals are log ratios, or differences."""
    theta: Array

    @property
    def constants(self) -> dict[str, float]:
        return dict(zip(self.law.priors, self.theta.tolist(), strict=True))

    @cached_property
    def residuals(self) -> Array:
        """Fitted less actual, on the scale that was fitted."""
        fitted = self.predict(self.columns)
        return np.log(fitted / self.loss) if self.in_logs else fitted - self.loss

    @property
    def objective(self) -> float:
        return float(self.penalty(self.residuals)[0].sum())

    @property
    def at_bounds(self) -> list[str]:
        """The constants that stopped at a limit rather than at a minimum. Pins are not listed."""
        ends = zip(self.law.priors.items(), self.theta, strict=True)
        return [name for (name, p), at in ends if p.low < p.high and not p.low < at < p.high]

    def predict(self, columns: Columns, draws: Array | None = None) -> Array:
        """The loss of each row [n] or, given rows of constants such as refits, [K, n]."""
        inputs = _inputs(self.law, columns)
        return self.law(self.theta[None], inputs)[0] if draws is None else self.law(draws, inputs)

    def refits(self, count: int, rng: np.random.Generator) -> Array:
        """The constants [count, P] of fits to bootstrap resamples of the runs."""
        form, theta = _form(self.law, self.in_logs), np.tile(self.theta, (count, 1))
        if not form.free.any():
            return theta
        problem = _Problem(form, {**self.columns, _LOSS: self.loss}, self.penalty).thinned(SAMPLE)
        rows, start = problem.rows, self.theta[form.free]
        for part in np.array_split(theta, 1 + count * rows // 300_000):
            size = len(part)
            picks = rng.integers(rows, size=(size, rows)) + rows * np.arange(size)[:, None]
            weights = np.bincount(picks.ravel(), minlength=picks.size).reshape(size, rows) * 1.0
            starts = np.tile(start, (size, 1))
            found = problem.solve(starts, weights=weights, tolerance=1e-6, bend=False)
            part[:, form.free] = found.theta
        if count and rows < len(self.loss):  # A sample scatters more than the table.
            drawn, shrink = theta[:, form.free], np.sqrt(rows / len(self.loss))
            with np.errstate(all="ignore"):
                logs = np.log(drawn / start)
                scaled = start * np.exp((logs - logs.mean(0)) * shrink)
            moved = start + (drawn - drawn.mean(0)) * shrink
            moved = np.where(form.geometric & np.isfinite(scaled), scaled, moved)
            theta[:, form.free] = moved.clip(*form.bounds)
        return theta


def fit_law(
    law: Law,
    columns: Columns,
    loss: Any,
    objective: Objective = "huber",
    *,
    in_logs: bool | None = None,
) -> LawFit:
    """Minimise the summed penalty of the residuals, within the bounds of the law's constants.

    Residuals are log ratios if every loss is positive, and otherwise differences.
    """
    inputs, loss = _inputs(law, columns), np.asarray(loss, dtype=float)
    for name, values in (*inputs.items(), (_LOSS, loss)):
        if blank := np.count_nonzero(~np.isfinite(values)):
            raise InputError(f"The law needs {name}, and {blank} of {len(loss)} runs lack it.")
    in_logs = bool((loss > 0).all()) if in_logs is None else in_logs
    form, penalty = _form(law, in_logs), PENALTIES[objective]
    if (needed := max(len(form.law.priors), 1)) > len(loss):
        raise NotIdentifiedError(
            f"There are {len(loss)} runs and this law needs {needed}, one for each constant: "
            "add runs, or pin some constants."
        )
    theta = law.bounds[0].copy()  # Right for the pins.
    if form.free.any():
        problem = _Problem(form, {**inputs, _LOSS: loss}, penalty)
        theta[form.free] = _break_tie(problem, _search(problem))
    found = LawFit(law, inputs, loss, penalty, in_logs, theta)
    with np.errstate(all="ignore"):
        if bad := np.count_nonzero(~np.isfinite(found.residuals)):
            raise InputError(
                f"No constants were found that give the law a {'positive' if in_logs else 'finite'}"
                f" value on every run ({bad} of {len(loss)} lack one). Look for a division by zero,"
                " or a log or a power of a negative number, and check any pins and bounds."
            )
    return found


def _inputs(law: Law, columns: Columns) -> dict[str, Array]:
    for name in law.inputs:
        if name not in columns:
            raise InputError(f"The law needs a column {name}, which these runs lack.")
    given = (np.atleast_1d(np.asarray(columns[name], dtype=float)) for name in law.inputs)
    return dict(zip(law.inputs, np.broadcast_arrays(*given), strict=True))


class _Form:
    """What the fitter works out about a law before it sees any run."""

    def __init__(self, law: Law, in_logs: bool) -> None:
        pins = {name: prior.low for name, prior in law.priors.items() if prior.low == prior.high}
        priors = {name: prior for name, prior in law.priors.items() if name not in pins}
        formula: Any = substitute(law.formula, pins)
        loss: Any = Expression(_LOSS)
        self.law = Law(formula, priors)
        self.free = np.array([name in priors for name in law.priors], dtype=bool)
        self.bounds = self.law.bounds
        residual: Any = np.log(formula) - np.log(loss) if in_logs else formula - loss
        self.residual = Law(quickened(residual, priors), priors)

        # Least squares gives at once the constants in which the law, or else its log, is linear.
        relative = Law(quickened(formula / loss - 1, priors), priors) if in_logs else self.residual
        options = [(_linear(each), each) for each in (relative, self.residual)]
        linear, self.straight = max(options, key=lambda option: len(option[0]))
        self.linear = np.array([name in linear for name in priors], dtype=bool)
        geometric = _geometric(self.law)
        self.geometric = np.array([name in geometric for name in priors], dtype=bool)


_form = lru_cache(maxsize=32)(_Form)


def _linear(law: Law) -> list[str]:
    """Constants in which the formula is jointly linear."""
    found: list[str] = []
    for name, slope in zip(law.priors, derivatives(law.formula, tuple(law.priors)), strict=True):
        if not depends(slope, [name, *found]):
            found.append(name)
    return found


def _geometric(law: Law) -> set[str]:
    """The constants whose size hangs on an exponent, as A's does in A / N**alpha.

    Along their logs the valley of good fits is straight, and the solver crosses it in a few steps.
    """
    powered: set[Expression] = set()
    exponents: set[str] = set()
    for node in nodes([law.formula]):
        if node.head is np.power and depends(node.arguments[1], law.priors):
            exponents.update(names(node.arguments[1]))
            powered.add(node)
        elif powered.intersection(node.arguments):
            powered.add(node)
    return set[str]().union(*map(factors, powered)) - exponents


@dataclass(frozen=True, eq=False)
class _Problem:
    """A law's free constants against some rows. The loss is among the columns."""

    form: _Form
    columns: Mapping[str, Array]
    penalty: Penalty

    @property
    def rows(self) -> int:
        return len(self.columns[_LOSS])

    def thinned(self, most: int) -> _Problem:
        """Rows spread evenly through the losses."""
        if self.rows <= most:
            return self
        marks = ((np.arange(most) + 0.5) * self.rows / most).astype(int)
        rows = np.argsort(self.columns[_LOSS])[marks]
        return _Problem(self.form, {k: v[rows] for k, v in self.columns.items()}, self.penalty)

    def solve(self, starts: Array, **options: Any) -> Solution:
        form = self.form
        np.empty(1_500_000)  # Once it has freed a large block, glibc stops paging out small ones.
        options["block"] = 1 + BLOCK // (self.rows * starts.shape[1])
        options = {"penalty": self.penalty, "bend": True, **options}
        return solve(self._model, starts, bounds=form.bounds, geometric=form.geometric, **options)

    def starts(self, count: int, rng: np.random.Generator) -> Array:
        """The best of many draws, each with its linear constants solved where that helps."""
        form, few = self.form, self.thinned(8 * len(self.form.linear))
        drawn = draw_starts(form.law, self.columns, self.columns[_LOSS], DRAWS * count, rng)
        with np.errstate(all="ignore"):
            if form.linear.any():
                misses, slopes = form.straight.linearised(few.columns)(drawn)
                basis = slopes[:, form.linear]
                size = np.sqrt(np.vecdot(basis, basis))
                basis = np.nan_to_num(basis / size[:, :, None], posinf=0, neginf=0)
                gram = basis @ basis.transpose(0, 2, 1) + 1e-10 * np.eye(basis.shape[1])
                solved = drawn.copy()
                step = np.linalg.solve(gram, basis @ misses[:, :, None])[:, :, 0] / size
                solved[:, form.linear] -= step
                inside = (form.bounds[0] < solved) & (solved < form.bounds[1])
                solved = np.where(inside, solved, (0.05 * drawn).clip(*form.bounds))
                drawn = np.concatenate([drawn, solved])
            misses = np.abs(form.residual(drawn, few.columns)).sum(1)
        misses = np.where(np.isfinite(misses), misses, np.inf)
        return np.asarray(drawn[misses.reshape(-1, count).argmin(0) * count + np.arange(count)])

    @cached_property
    def _model(self) -> Any:
        return self.form.residual.linearised(self.columns)


def _break_tie(problem: _Problem, best: Array) -> Array:
    """The minimum next to what the law's priors expect, if it is as good as the best."""
    mean, spread, _, _ = np.array(list(problem.form.law.priors.values())).T
    if np.isinf(spread).all():
        return best
    found = problem.solve(np.array([best, np.where(np.isinf(spread), best, mean)]), steps=300)
    return np.asarray(found.theta[int(found.objective[1] <= found.objective[0] * (1 + TIE))])


def _search(whole: _Problem) -> Array:
    """Ever more starts, until enough of them agree on the lowest minimum."""
    problem, rng = whole.thinned(SEARCH), np.random.default_rng(0)
    hard = int(np.count_nonzero(~problem.form.linear))
    count = max(hard * hard, 2, 200 // problem.rows)
    theta, values = np.empty((0, len(problem.form.linear))), np.empty(0)
    for tolerance in ROUNDS:
        starts = problem.starts(min(count, MOST_STARTS), rng)
        found = problem.solve(starts, steps=40, tolerance=tolerance)
        theta, values = np.concatenate([theta, found.theta]), np.append(values, found.objective)
        agreed = np.count_nonzero(values <= values.min() * (1 + AGREE) + 1e-20)
        if np.isfinite(values.min()) and agreed >= min(0.75 * len(values), 8):
            leaders = 1
            break
        count, leaders = count * 3, 6
    best = theta[np.argsort(values)[:leaders]]
    if leaders > 1:
        found = problem.solve(best, steps=150, tolerance=1e-7)
        best = found.theta[np.argsort(found.objective)[: 1 if problem is whole else 3]]
    return whole.solve(best, steps=300 if problem is whole else 100).best
