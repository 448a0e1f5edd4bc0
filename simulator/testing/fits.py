"""A fitter's fits of the test tables, each made once, and how a failed one is told."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NoReturn

import numpy as np
from numpy.random import Generator, default_rng

from scaling.model.model import Band
from scaling.report.describe import format_table
from scaling.runs.table import Array
from scaling.units import training_flops
from simulator.evaluation.fitters import Fitter, Predict, forecast
from simulator.testing import designs
from simulator.testing.checks import CheckError
from simulator.testing.designs import Sweep, additive, implied_law
from simulator.worlds import WorldSource, load_world

FAINT = 1e-4
"""Noise that hides no fault, but spares a robust fit a scale of zero."""
OTHER_FORMS = 4
"""No fit knows the form of a world that the user names, so its allowances are this much wider."""
ROWS_SHOWN = 5


@dataclass(frozen=True)
class Trials:
    fitter: Fitter
    worlds: Sequence[WorldSource] | None
    seed: int
    tolerance: float
    _made: dict[str, Fitted] = field(default_factory=dict)

    @property
    def slack(self) -> float:
        return self.tolerance * (OTHER_FORMS if self.worlds else 1)

    @property
    def reach(self) -> float:
        return 10 if self.worlds else 100

    def fit(self, sweep: Sweep, cause: str = "") -> Fitted:
        """`cause` is the likely one, should the fitter raise or predict nonsense."""
        columns = sweep.columns.values()
        given = [column.copy() for column in columns]
        try:
            predict = self.fitter(*given)
        except Exception as error:
            raise _failure(f"it raised {type(error).__name__}: {error}", cause, sweep) from error
        return Fitted(sweep, predict, not all(map(np.array_equal, given, columns)), cause)

    def known(self) -> Iterator[Fitted]:
        """Surfaces that their tables leave in no doubt."""
        for number, world in enumerate(self.worlds or ()):
            truth = load_world(world, self.seed)
            sweep = Sweep.of(truth, designs.profiles(), FAINT, self._rng(number))
            yield self._once(f"world {number}", sweep)
        for kind in () if self.worlds else range(len(designs.SURFACES)):
            yield self._once(f"surface {kind}", self._dense(kind))

    def noisy(self) -> Fitted:
        rng = self._rng(10)
        return self._once("noisy", Sweep.of(additive(rng), designs.profiles(), 0.02, rng))

    def wild(self, factor: float) -> tuple[Fitted, int]:
        """A small table in which a large run, next to the largest, is wrong; and that row."""
        rng, row = self._rng(11), 28
        sweep = Sweep.of(additive(rng), designs.grid(6, 30), 1e-3, rng)
        sweep.loss[row] = round(factor * sweep.loss[row], 5)
        return self._once(f"wild {factor}", sweep), row

    def small(self) -> list[Fitted]:
        rng, plans = self._rng(12), (designs.grid(6, 5), designs.ladder()) * 3
        noises = 0.002, 0.005, 0.01, 0.002, 0.005, 0.01
        return [
            self.fit(Sweep.of(additive(rng), design, noise, rng))
            for design, noise in zip(plans, noises, strict=True)
        ]

    @cached_property
    def usual_sweep(self) -> Sweep:
        return self._dense(0)

    @cached_property
    def rough_sweep(self) -> Sweep:
        """No law fits it, so any change in which rows count, or how much, moves the answer."""
        rng = self._rng(13)
        sweep = Sweep.of(additive(rng), designs.grid(14, 30), 0.01, rng)
        wave = np.sin(0.7 * np.log(training_flops(sweep.parameters, sweep.tokens) / 1e18))
        return replace(sweep, loss=(sweep.loss * np.exp(0.04 * wave)).round(5))

    @cached_property
    def rough(self) -> tuple[Fitted, Array]:
        """The fit, and its answers before any other fit was made."""
        fit = self.fit(self.rough_sweep)
        return fit, fit.forecast(*fit.runs).value

    def _dense(self, kind: int) -> Sweep:
        """Long, so that a mean is far from a sum. Wide where the surface is far from any start."""
        rng, design = self._rng(kind), designs.grid(20, 30) if kind else designs.grid(30, 10)
        return Sweep.of(additive(rng, kind), design, FAINT, rng)

    def _once(self, name: str, sweep: Sweep) -> Fitted:
        if name not in self._made:
            self._made[name] = self.fit(sweep)
        return self._made[name]

    def _rng(self, stream: int) -> Generator:
        return default_rng([self.seed, stream])


@dataclass(frozen=True)
class Fitted:
    sweep: Sweep
    predict: Predict
    changed_its_input: bool
    cause: str

    @property
    def runs(self) -> tuple[Array, Array]:
        return self.sweep.parameters, self.sweep.tokens

    def forecast(self, parameters: Array, tokens: Array) -> Band:
        try:
            band = forecast(self.predict, parameters, tokens)
        except Exception as error:
            what = f"predicting raised {type(error).__name__}: {error}"
            raise _failure(what, self.cause, self.sweep) from error
        if (bad := ~(np.isfinite(band.value) & (band.value > 0))).any():
            row = bad.argmax()
            self.fail(
                f"it predicts a loss of {band.value[row]:g} for {parameters[row]:g} parameters and "
                f"{tokens[row]:g} tokens",
                self.cause or "an overflow, a loss left as its logarithm, or a fit that diverged",
            )
        return band

    def errors(self, parameters: Array, tokens: Array) -> Array:
        return np.log(
            self.forecast(parameters, tokens).value / self.sweep.truth(parameters, tokens)
        )

    def diagnosis(self) -> str:
        """The likely cause of missing a known surface, read from the predictions alone."""
        parameters, tokens = self.runs

        def predicted(parameters: Array, tokens: Array) -> Array:
            return forecast(self.predict, parameters, tokens).value

        truth, errors = self.sweep.truth(*self.runs), self.errors(*self.runs)
        if np.allclose(predicted(tokens, parameters), truth, rtol=0.01):
            return "parameters and tokens are swapped between the fit and predict"
        if np.allclose(predicted(*self.runs), np.log(truth), atol=0.01):
            return "predict returns the logarithm of the loss"
        if np.abs(errors).max() < 0.002:
            return "it fits the runs, so its form or a clipping in predict fails beyond them"
        if np.ptp(errors) < abs(errors.mean()) / 2:
            return f"every prediction is {np.exp(errors.mean()):.3f} times the truth"
        found, true = implied_law(predicted), implied_law(self.sweep.truth)
        cause = (
            "the optimiser stops early or at a bound, or the law has another form. L-BFGS stops "
            "early on a mean Huber loss: sum it, or tighten ftol and gtol"
        )
        if abs(found["E"]) < 0.01:
            cause = "the law has no floor E"
        elif abs(found["alpha"] - found["beta"]) < 1e-4:
            cause = "the two exponents are tied, or never left their start"
        laws = (", ".join(f"{k} = {v:.3f}" for k, v in law.items()) for law in (found, true))
        return "{}. Its predictions imply {}; the truth has {}".format(cause, *laws)

    def fail(
        self,
        what: str,
        cause: str,
        at: tuple[Array, Array] | None = None,
        before: Array | None = None,
    ) -> NoReturn:
        """Show the worst predictions for `at`, beside the truth or else what they were `before`."""
        if at is None:
            raise _failure(what, cause, self.sweep)
        band = self.forecast(*at)
        columns = {"parameters": at[0], "tokens": at[1]}
        columns["truth" if before is None else "before"] = expected = (
            self.sweep.truth(*at) if before is None else before
        )
        columns["predicted"] = band.value
        if not np.isnan(band.low).all():
            columns |= {"low": band.low, "high": band.high}
        worst = np.argsort(-np.abs(np.log(band.value / expected)))[:ROWS_SHOWN]
        rows = ([f"{column[row]:.5g}" for column in columns.values()] for row in worst)
        raise _failure(what, cause, self.sweep, format_table(list(columns), rows))


def _failure(what: str, cause: str, sweep: Sweep, shown: str = "") -> AssertionError:
    head = f"{what}.\nLikely cause: {cause}." if cause else what
    table = f"The table, with {sweep.noise:.2%} noise:\n{sweep}"
    return CheckError("\n\n".join(filter(None, [head, shown, table])), sweep.columns)
