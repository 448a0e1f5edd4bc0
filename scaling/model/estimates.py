"""A formula, and the IsoFLOP estimator, as surfaces that the optimiser can search."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from scaling.errors import InputError, NotIdentifiedError
from scaling.laws.fitter import LawFit, fit_law
from scaling.laws.isoflop import Minimum
from scaling.laws.law import Law
from scaling.laws.power import FloorLaw, PowerLaw, fit_floor_law, fit_power_law
from scaling.laws.screen import DIVERGED
from scaling.model.inputs import Axis, setting
from scaling.model.method import Method
from scaling.model.model import DRAWS, Band, Model
from scaling.model.optimiser import Optimiser
from scaling.model.question import SUPPLY
from scaling.runs.table import SIZES, Array, Runs, is_label
from scaling.space import Space
from scaling.units import LEVEL, MAD_TO_SD, Z, training_flops

Usual = Callable[[Runs], dict[str, Any]]
"""The settings for some sizes and tokens, under a law that does not choose them."""

BLOCK = 200_000
"""Refits times runs evaluated at once, which bounds memory."""
CLEAN_SCATTER = 0.003
"""That of the cleanest real tables. A formula that leaves less is trusted further."""
FEWEST_RESAMPLES = 20
"""With none, an interval would leave out the doubt in the constants."""


@dataclass(frozen=True, eq=False)
class LawSurface:
    """Forecasts are the formula's own. Intervals add refits, scatter and the distance from `auto`.

    What the optimiser takes for log loss is the loss itself, if that may be negative.
    """

    fit: LawFit
    runs: Runs
    space: Space
    method: Method
    usual: Usual
    rival: Callable[[], Model | None]

    @classmethod
    def of(
        cls,
        law: Law,
        runs: Runs,
        space: Space,
        method: Method,
        usual: Usual,
        rival: Callable[[], Model | None],
    ) -> LawSurface:
        """Fitted again without any runs that diverged."""
        found = fit_law(law, runs, runs.loss, method.objective)
        diverged = -found.residuals > max(np.log(DIVERGED), 4 * _scatter(found))
        if found.in_logs and diverged.any():
            runs = runs.without(diverged, "diverged")
            found = fit_law(law, runs, runs.loss, method.objective)
        return cls(found, runs, space, method, usual, rival)

    @property
    def constants(self) -> dict[str, float]:
        return self.fit.constants

    @property
    def has_spare_runs(self) -> bool:
        """Whether the residuals say anything about the law."""
        return len(self.runs) >= 3 + _free(self.fit)

    @cached_property
    def refits(self) -> Array:
        count = max(self.method.resamples, FEWEST_RESAMPLES)
        return self.fit.refits(count, np.random.default_rng(self.method.seed))

    @cached_property
    def axes(self) -> Mapping[str, Axis]:
        own = self.space.dimensions.items()
        return {n: Axis.of(n, each) for n, each in own if n in self.fit.law.inputs and each.varies}

    def log_loss(self, runs: Runs) -> Array:
        return np.asarray(self._levels(runs, self.fit.theta[None])[0])

    def forecast(self, runs: Runs) -> Band:
        middle, step = self.log_loss(runs), max(BLOCK // len(self.refits), 1)
        variance = np.full(len(runs), max(_scatter(self.fit), 1e-8) ** 2)
        for start in range(0, len(runs), step):
            drawn = self._levels(runs.take(rows := slice(start, start + step)), self.refits)
            # Quantiles, since a few refits of a short table land far away.
            drawn = np.sort(np.where(np.isnan(drawn), middle[rows], drawn), axis=0)
            tail = round((1 - LEVEL) / 2 * (len(drawn) - 1))
            variance[rows] += ((drawn[-1 - tail] - drawn[tail]) / (2 * Z)) ** 2
        if rival := self._rival(runs):
            value, _, high = (self._level(each) for each in rival.forecast(runs))
            variance += self._doubt**2 * ((value - middle) ** 2 + ((high - value) / Z) ** 2)
        ends = middle + np.outer([0, -1, 1], np.minimum(Z * np.sqrt(variance), 30))
        return Band(*(np.exp(ends) if self.fit.in_logs else ends))

    def draws(self, runs: Runs, rng: np.random.Generator) -> Array:
        rows = np.arange(DRAWS) % len(self.refits)
        drawn = self._levels(runs, self.refits[:DRAWS])[rows]
        if (rival := self._rival(runs)) and rival.inputs.sized:  # Half are `auto`'s own.
            theirs = self._level(rival.inputs.loss(rival.draws(runs, rng)))
            drawn[::2] += self._doubt * (theirs - drawn)[::2]
        return np.asarray(np.nan_to_num(drawn, nan=1e3))

    def tuned(self, runs: Runs, offsets: Mapping[str, Array] = {}) -> dict[str, Any]:
        """The law's own settings are as in the best run, moved by their offsets."""
        found = self.usual(runs)
        for name, axis in self.axes.items():
            place = axis.place(self._best[name]) + offsets.get(name, np.zeros(len(runs)))
            found[name] = axis.allowed.snap(axis.value(place))
        return found

    @cached_property
    def _best(self) -> Runs:
        return self.runs.take(self.runs.loss.argmin(0, keepdims=True))

    @cached_property
    def _doubt(self) -> float:
        """How much of `auto`'s doubt and disagreement counts against this law."""
        fit = self.fit
        if not self.has_spare_runs:
            return 1.0
        unit = 1.0 if fit.in_logs else float(np.abs(fit.loss).mean())
        return min(1.0, _scatter(fit) / unit / CLEAN_SCATTER)

    def _rival(self, runs: Runs) -> Model | None:
        """`auto`, if it matters and these runs give it its scales."""
        rival = self.rival() if self._doubt > 1e-3 else None
        scales = rival.inputs.scales.values() if rival else ()
        return rival if all((setting(runs, name) > 0).all() for name in scales) else None

    def _level(self, loss: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.log(loss) if self.fit.in_logs else loss

    def _levels(self, runs: Runs, constants: Array) -> Array:
        columns = {}
        for name in self.fit.law.inputs:
            values = setting(runs, name)
            if name == SUPPLY:
                values = np.where(np.isnan(values), runs.tokens, values)
            if is_label(values) or (np.isnan(values).any() and name not in SIZES):
                raise InputError(f"The law needs a number {name!r} for every run.")
            columns[name] = values
        with np.errstate(all="ignore"):
            return self._level(self.fit.predict(columns, constants))


def _free(fit: LawFit) -> int:
    return int(np.count_nonzero(np.subtract(*fit.law.bounds)))


def _scatter(fit: LawFit) -> float:
    """A robust standard deviation. A robust fit passes through one run for each free constant."""
    left = np.sort(np.abs(fit.residuals))[_free(fit) :]
    return MAD_TO_SD * float(left[len(left) // 2]) if len(left) else 0.0


@dataclass(frozen=True, eq=False)
class ProfileSurface:
    """Laws in compute through the minima of IsoFLOP profiles.

    They say nothing of other sizes, so `auto` gives the price of leaving the frontier.
    """

    runs: Runs
    sizes: PowerLaw
    tokens: PowerLaw
    losses: FloorLaw | PowerLaw
    """Two profiles cannot place a floor."""
    usual: Usual
    rival: Callable[[], Model]

    @classmethod
    def of(
        cls, runs: Runs, minima: list[Minimum], usual: Usual, rival: Callable[[], Model]
    ) -> ProfileSurface:
        inside = [point for point in minima if not point.at_edge]
        needed = 2 if len(minima) <= 4 else 3  # Two among many are an accident.
        if len(inside) < needed:
            raise NotIdentifiedError(
                f"IsoFLOP laws need {needed} levels of compute whose best size lies between "
                f"others, and {len(inside)} of {len(minima)} do: add smaller and larger models "
                "at the same compute, or use --law auto."
            )
        flops, sizes, tokens, losses = np.array(
            [(point.flops, point.parameters, point.tokens, point.loss) for point in inside]
        ).T
        along = partial(fit_power_law, flops)
        floor = fit_floor_law(flops, losses) if len(inside) > 2 else along(losses)
        return cls(runs, along(sizes), along(tokens), floor, usual, rival)

    @property
    def constants(self) -> dict[str, float]:
        curves = {"parameters": self.sizes, "tokens": self.tokens, "loss": self.losses}
        return {
            f"{name}_{part}": getattr(curve, part)
            for name, curve in curves.items()
            for part in ("coefficient", "exponent", "floor")
            if hasattr(curve, part)
        }

    @property
    def axes(self) -> Mapping[str, Axis]:
        return {}

    def log_loss(self, runs: Runs) -> Array:
        flops = training_flops(runs.parameters, runs.tokens)
        miss = np.log(runs.parameters / self.sizes(flops))
        return np.asarray(np.log(self.losses(flops)) + self._price(flops, miss))

    def forecast(self, runs: Runs) -> Band:
        flops, loss = training_flops(runs.parameters, runs.tokens), np.exp(self.log_loss(runs))
        best, high = self.losses(flops), self.losses.interval(flops)[1]
        # The price of leaving the frontier is taken to be right within a half.
        half = np.hypot(np.log(high / best), np.log(loss / best) / 2)
        return Band(loss, loss * np.exp(-half), loss * np.exp(half))

    def draws(self, runs: Runs, rng: np.random.Generator) -> Array:
        flops = training_flops(runs.parameters, runs.tokens)
        best, high = self.sizes(flops), self.sizes.interval(flops)[1]
        moves = np.sort(rng.normal(size=DRAWS))[7::15, None] * np.log(high / best) / Z
        misses = np.log(runs.parameters / best) + moves
        prices = self._price(np.tile(flops, len(moves)), misses.ravel()).reshape(misses.shape)
        return np.asarray(np.log(self.losses(flops)) + prices)

    def tuned(self, runs: Runs, offsets: Mapping[str, Array] = {}) -> dict[str, Any]:
        return self.usual(runs)

    @cached_property
    def _ridge(self) -> Array:
        """Log computes, and the log of `auto`'s best size at each."""
        flops, rival = self.runs.flops.min() * np.geomspace(1e-3, 1e15, 19), self.rival()
        return np.log([flops, Optimiser(rival, rival.space).unshaped().best(flops).parameters])

    def _price(self, flops: Array, miss: Array) -> Array:
        best = np.interp(np.log(flops), *self._ridge)
        away, there = (Runs.of_sizes(np.exp(size), flops) for size in (best + miss, best))
        return np.asarray(self.rival().log_loss(away) - self.rival().log_loss(there))
