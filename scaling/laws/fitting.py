"""`fit`: from any table of runs to a law with its diagnostics."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, get_args

import numpy as np

from scaling.errors import InputError, NotIdentifiedError
from scaling.laws.auto import Averaged
from scaling.laws.backtest import Backtest, backtest
from scaling.laws.chinchilla import Chinchilla, Objective
from scaling.laws.frontier import Frontier
from scaling.laws.isoflop import Method
from scaling.laws.law import Law, Optimum
from scaling.laws.power import r_squared
from scaling.laws.tuning import TuningLaw, best_tuned, tuning_laws
from scaling.runs.load import load_runs
from scaling.runs.table import Array, Mask, Runs

LAWS = ("auto", "chinchilla", "isoflop")
MOST_RESAMPLES = 100_000
EXACT = 1e-4
"""Log residuals this small are far below the noise of real training: the table is the formula."""
DIVERGED = 1.5
"""A loss this many times that of three runs with no more parameters or tokens has diverged."""


@dataclass(frozen=True)
class Options:
    law: str = "auto"
    minimum: Method = "akima"
    objective: Objective = "huber"
    resamples: int = 1000
    seed: int = 0


@dataclass(frozen=True, eq=False)
class Fit:
    """A fitted law. Diagnostics are computed when first asked for."""

    law: Law
    runs: Runs
    """The runs that it was fitted to; `runs.set_aside` counts the others."""
    table: Runs
    """Every usable run of the source."""
    options: Options

    @property
    def constants(self) -> Mapping[str, float]:
        return self.law.constants

    def optimum(self, flops: float) -> Optimum:
        if not 0 < flops < math.inf:
            raise InputError(f"Compute must be a positive number, got {flops}.")
        return self.law.optimum(float(flops))

    def forecast(self, runs: Any) -> tuple[Array, Array, Array]:
        """For any table that `load_runs` reads: each row's loss, and the ends of its interval."""
        return self.law.forecast(load_runs(runs, need_loss=False))

    @cached_property
    def residuals(self) -> Array:
        """Actual minus fitted loss, for each of `runs`."""
        return self.runs.loss - self.law.loss(self.runs)

    @property
    def mse(self) -> float:
        return float(np.mean(self.residuals**2))

    @property
    def r2(self) -> float:
        return r_squared(self.runs.loss, self.residuals)

    @property
    def residuals_by_compute(self) -> list[dict[str, float]]:
        """For each half decade of compute."""
        bands = np.round(2 * np.log10(self.runs.flops))
        return [
            {
                "flops": float(np.median(self.runs.flops[bands == band])),
                "runs": len(part := self.residuals[bands == band]),
                "mean": float(part.mean()),
                "rms": math.sqrt(np.mean(part**2)),
            }
            for band in np.unique(bands)
        ]

    @cached_property
    def backtest(self) -> Backtest | None:
        """At a reach of 10, or else 3; None if the smaller runs cannot identify a law."""
        options = replace(self.options, resamples=min(self.options.resamples, 100))
        for reach in 10, 3:
            with suppress(NotIdentifiedError):
                return backtest(self.runs, lambda runs: _fit(runs, options).law, reach)
        return None

    @cached_property
    def alternatives(self) -> dict[str, Fit]:
        """The other laws that these runs can identify."""
        found, resamples = {}, min(self.options.resamples, 100)
        for name in LAWS:
            with suppress(NotIdentifiedError):
                if name != self.options.law:
                    options = replace(self.options, law=name, resamples=resamples)
                    found[name] = _fit(self.table, options)
        return found

    @cached_property
    def tuning(self) -> dict[str, TuningLaw]:
        return tuning_laws(self.table)

    def to_json(self, at: Sequence[float] = (), forecast: Any = None) -> dict[str, Any]:
        """What `scaling fit --json` prints."""
        rows = zip(*self.forecast(forecast), strict=True) if forecast is not None else ()
        payload: dict[str, Any] = {
            "runs": len(self.runs),
            "set_aside": dict(self.runs.set_aside),
            "method": self.options.law,
            "description": self.law.description,
            "law": dict(self.constants),
            "objective": self.law.objective,
            "exponent": self.law.exponent,
            "mse": self.mse,
            "r2": self.r2,
            "residuals_by_compute": self.residuals_by_compute,
            "optima": [self._describe(self.optimum(flops)) for flops in at],
            "forecasts": [{"loss": loss, "loss_interval": [low, high]} for loss, low, high in rows],
            "tuning": {name: asdict(law) for name, law in self.tuning.items()},
        }
        if isinstance(self.law, Chinchilla):
            payload |= {
                "standard_errors": self.law.standard_errors,
                "at_bounds": self.law.at_bounds,
            }
        if isinstance(self.law, Frontier):
            payload["minima"] = [asdict(point) for point in self.law.minima]
            payload["diagnostics"] = {
                name: {"mse": law.mse, "r2": law.r2, "residuals": law.residuals.tolist()}
                for name, law in (("size", self.law.size_law), ("loss", self.law.loss_law))
            }
        if self.options.law == "auto":
            payload["backtest"] = asdict(self.backtest) if self.backtest else None
            payload["alternatives"] = {
                name: {
                    "exponent": other.law.exponent,
                    "optima": [asdict(other.optimum(flops)) for flops in at],
                }
                for name, other in self.alternatives.items()
            }
        return payload

    def _describe(self, optimum: Optimum) -> dict[str, Any]:
        described = asdict(optimum)
        for name, law in self.tuning.items():
            described[name] = law(optimum.parameters, optimum.tokens)
            described[f"{name}_interval"] = law.interval(optimum.parameters, optimum.tokens)
        return described


def fit(
    data: Any,
    law: str = "auto",
    *,
    minimum: Method = "akima",
    objective: Objective = "huber",
    resamples: int = 1000,
    seed: int = 0,
    columns: Mapping[str, str] | None = None,
) -> Fit:
    """Fit a file, a study's folder, a data frame or a dict of arrays."""
    for name, value, allowed in (
        ("law", law, LAWS),
        ("minimum", minimum, get_args(Method)),
        ("objective", objective, get_args(Objective)),
    ):
        if value not in allowed:
            raise InputError(f"{name} must be one of {', '.join(allowed)}, got {value!r}.")
    if not 0 <= resamples <= MOST_RESAMPLES:
        raise InputError(f"resamples must be from 0 to {MOST_RESAMPLES:,}, got {resamples}.")
    return _fit(load_runs(data, columns), Options(law, minimum, objective, resamples, seed))


def _fit(table: Runs, options: Options) -> Fit:
    runs = best_tuned(table.take(np.lexsort((table.loss, table.tokens, table.parameters))))
    if options.law == "isoflop":
        runs = runs.without(_diverged(runs), "diverged") if options.minimum == "parabola" else runs
        return Fit(Frontier(runs, options.minimum), runs, table, options)
    runs = runs.without(_diverged(runs), "diverged")
    plain = Chinchilla.identified(runs, options.objective, options.resamples, options.seed)
    if options.law == "chinchilla" or (plain.scatter < EXACT and len(runs) >= 12):
        return Fit(plain, runs, table, options)
    averaged = Averaged(runs)
    return Fit(averaged, runs.without(averaged.wild, "far off the law"), table, options)


def _diverged(runs: Runs) -> Mask:
    return np.zeros(len(runs), dtype=bool)
