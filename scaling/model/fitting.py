"""Fit a table of runs: the one call, and its one result."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from scaling.errors import InputError, NotIdentifiedError
from scaling.laws.chinchilla import BOUNDS, PENALTIES, Additive, Objective, fit_additive
from scaling.laws.isoflop import Method, Minimum, measured_minima
from scaling.laws.power import r_squared
from scaling.laws.screen import DIVERGED, require_surface, well_tuned
from scaling.laws.surface import Points, Surfaces, scatter
from scaling.model.auto import Blend, Recipe, fit_blend
from scaling.model.backtest import Backtest, score, split
from scaling.model.checks import check_target, doubts
from scaling.model.estimates import Band, ProfileEstimate, SurfaceEstimate, tokens_for
from scaling.model.held_out import Forecast, HeldOut, score_held_out, unseen
from scaling.model.intake import explaining, read_table
from scaling.model.optimiser import Optimum
from scaling.model.tuning import SettingLaw, fit_setting_laws
from scaling.runs.load import load_runs
from scaling.runs.table import Array, Runs
from scaling.runs.where import Conditions

LawName = Literal["auto", "chinchilla", "isoflop"]

RESAMPLES, MOST_RESAMPLES = 200, 100_000
FLOPS_RANGE = 1.0, 1e60


@dataclass(frozen=True, eq=False)
class Optima:
    """The optima at many computes."""

    flops: Array
    parameters: Band
    tokens: Band
    loss: Band


@dataclass(frozen=True, eq=False)
class Fit:
    """A fitted law. Intervals and diagnostics are worked out when first asked for."""

    law: LawName
    runs: Runs = field(repr=False)
    """The runs that were fitted. Their `set_aside` counts the rest."""
    table: Runs = field(repr=False)
    """Every run that was read, badly tuned ones included."""
    additive: Additive | None = field(repr=False)
    """The plain fit, where the runs identify a surface."""
    minimum: Method
    penalty: Objective
    resamples: int
    seed: int
    test: Runs = field(repr=False)
    """The rows that were held out."""
    recipe: Recipe = field(default=Recipe(), repr=False)
    origin: Fit | None = field(default=None, repr=False)
    """A fit of the same runs by another law, whose work this one shares."""

    def optimum(self, flops: float) -> Optimum:
        found = self.frontier([flops])
        check_target(self.table, flops)
        bands = found.parameters, found.tokens, found.loss
        size, tokens, loss = (float(band.value[0]) for band in bands)
        intervals = ((float(band.low[0]), float(band.high[0])) for band in bands)
        return Optimum(float(flops), size, tokens, loss, *intervals)

    def frontier(self, flops: ArrayLike) -> Optima:
        at = np.atleast_1d(np.asarray(flops, dtype=float))
        if not ((at >= FLOPS_RANGE[0]) & (at <= FLOPS_RANGE[1])).all():
            raise InputError("Compute must lie between 1 and 1e60 FLOPs.")
        size = self.estimate.size_band(at)
        tokens = Band(*(tokens_for(at, end) for end in (size.value, size.high, size.low)))
        return Optima(at, size, tokens, self.estimate.best_loss_band(at))

    def forecast(self, runs: Any) -> Band:
        """The loss of each run, and the low and high ends of its interval."""
        wanted = load_runs(runs, need_loss=False)
        return self.estimate.loss_band(wanted.parameters, wanted.tokens)

    @cached_property
    def estimate(self) -> SurfaceEstimate | ProfileEstimate:
        if self.law == "isoflop":
            return ProfileEstimate.through(self.minima, lambda: self._auto)
        return self._auto if self.law == "auto" else self._chinchilla

    @cached_property
    def minima(self) -> list[Minimum]:
        return measured_minima(self.runs, self.minimum)

    @cached_property
    def blend(self) -> Blend:
        """What `auto` averages."""
        return fit_blend(self._plain, self.recipe)

    @property
    def constants(self) -> dict[str, float]:
        """For `auto`, those of the leading surface in its average."""
        law = self.estimate
        if isinstance(law, ProfileEstimate):
            curves = {"parameters": law.sizes, "tokens": law.tokens, "loss": law.losses}
            return {
                f"{name}_{part}": getattr(curve, part)
                for name, curve in curves.items()
                for part in ("coefficient", "exponent", "floor")
                if hasattr(curve, part)
            }
        lead = -1 if law.shares[-1] > 0.5 else 1
        return {name: float(values[lead]) for name, values in law.members.constants().items()}

    @property
    def standard_errors(self) -> dict[str, float]:
        """Of a surface's constants, over the resamples."""
        if isinstance(self.estimate, ProfileEstimate):
            return {}
        return {name: float(v.std()) for name, v in self.estimate.draws.constants().items()}

    @property
    def at_bounds(self) -> list[str]:
        """The constants of `chinchilla` that stopped at a limit rather than at a minimum."""
        if self.law != "chinchilla":
            return []
        stuck = (self._plain.theta <= BOUNDS[0]) | (self._plain.theta >= BOUNDS[1])
        return [name for name, is_stuck in zip(self.constants, stuck, strict=True) if is_stuck]

    @property
    def exponent(self) -> float:
        """Of the best size in compute."""
        low, high = self.estimate.size(self.runs.flops.max() * np.array([1, math.e]))
        return math.log(high / low)

    @cached_property
    def fitted(self) -> tuple[Array, Array, Array]:
        """The compute, loss and fitted loss of each run or, for `isoflop`, of each minimum."""
        law, runs = self.estimate, self.runs
        if isinstance(law, ProfileEstimate):
            return law.losses.flops, law.losses.values, law.best_loss(law.losses.flops)
        return runs.flops, runs.loss, law.loss(runs.parameters, runs.tokens)

    @property
    def residuals(self) -> Array:
        return self.fitted[1] - self.fitted[2]

    @property
    def objective(self) -> float:
        """The summed penalty of the log residuals. Only `chinchilla` minimises it."""
        return float(PENALTIES[self.penalty](np.log(self.fitted[1] / self.fitted[2]))[0].sum())

    @property
    def mse(self) -> float:
        return float(np.mean(self.residuals**2))

    @property
    def r2(self) -> float:
        return r_squared(self.fitted[1], self.residuals)

    @cached_property
    def others(self) -> dict[LawName, Fit]:
        """The other laws that these runs identify."""
        found: dict[LawName, Fit] = {}
        for law in get_args(LawName):
            with suppress(NotIdentifiedError):
                if law != self.law and (other := self._with_law(law)).estimate:
                    found[law] = other
        return found

    @cached_property
    def backtest(self) -> Backtest | None:
        """This law's record on the table's largest runs. None if too few are far below them."""
        with suppress(NotIdentifiedError):
            if self._earlier:
                earlier, large = self._earlier
                return score(earlier.table, large, earlier._with_law(self.law).forecast(large))
        return None

    @cached_property
    def held_out(self) -> HeldOut | None:
        """This law's record on the rows with `split=test`."""
        return score_held_out(self.unseen())

    def unseen(self, *forecasts: Forecast) -> list[Forecast]:
        """The forecast of the test rows, and those rows of other forecasts that can be scored."""
        own = [(self.test, self.forecast(self.test))] if len(self.test) else []
        return [*own, *(unseen(each, self.table, self.test) for each in forecasts)]

    def warnings(self, *flops: float) -> list[str]:
        """What is doubtful in the table, and in the optima at these computes."""
        sizes = ((at, self.optimum(at).parameters_interval) for at in flops)
        return [*self.table.warnings, *doubts(self.runs, sizes, self.backtest)]

    @cached_property
    def settings(self) -> dict[str, SettingLaw]:
        """Laws for the best `learning_rate` and `batch_size`, where the table sweeps them."""
        return fit_setting_laws(self.table)

    def _with_law(self, law: LawName) -> Fit:
        return replace(self, law=law, origin=self, resamples=min(self.resamples, RESAMPLES))

    @cached_property
    def _earlier(self) -> tuple[Fit, Runs] | None:
        """A fit of the backtest's small runs, and the large runs that it is to forecast."""
        if self.origin:
            return self.origin._earlier
        small, large = split(self.runs)
        if not len(small):
            return None
        runs, additive = _screen(small, self.penalty)
        resamples = min(self.resamples, RESAMPLES)
        return replace(self, runs=runs, table=small, additive=additive, resamples=resamples), large

    @property
    def _plain(self) -> Additive:
        return self.additive or _fit_plain(self.runs, self.penalty)  # The second says why not.

    @cached_property
    def _auto(self) -> SurfaceEstimate:
        if self.origin:
            return self.origin._auto
        blend = self.blend
        count = self.resamples if self.law == "auto" else min(self.resamples, RESAMPLES)
        return SurfaceEstimate(
            self.runs,
            Surfaces(blend.theta, blend.additive.points.centre),
            blend.shares,
            blend.local_noise,
            lambda: blend.draws(count, np.random.default_rng(self.seed)),
        )

    @cached_property
    def _chinchilla(self) -> SurfaceEstimate:
        plain = self._plain
        return SurfaceEstimate(
            self.runs,
            Surfaces(plain.theta[None], plain.points.centre),
            np.ones(1),
            max(scatter(plain.residuals, len(plain.theta)), 1e-8),
            lambda: plain.refits(self.resamples, np.random.default_rng(self.seed))[0],
            rival=lambda: self._auto,
        )


def fit(
    data: Any,
    *,
    law: LawName = "auto",
    minimum: Method = "akima",
    objective: Objective = "huber",
    resamples: int = RESAMPLES,
    seed: int = 0,
    columns: Mapping[str, str] | None = None,
    where: Conditions = (),
    checkpoints: str = "last",
    pool: Collection[str] = (),
) -> Fit:
    """Fit a law to files, a study's folder, a Runs, a data frame or a dict of arrays.

    Raises NotIdentifiedError, saying which runs to add, if the runs cannot determine it.
    """
    for value, kind in (law, LawName), (minimum, Method), (objective, Objective):
        if value not in get_args(kind):
            raise InputError(f"{value!r} is not one of {', '.join(get_args(kind))}.")
    if not 0 <= resamples <= MOST_RESAMPLES:
        raise InputError(f"Resamples must lie between 0 and {MOST_RESAMPLES:,}.")
    table, test, _ = read_table(data, columns, where, checkpoints, pool)
    runs, additive = _screen(table, objective)
    # Without any resample, an interval would leave out the doubt in the constants.
    result = Fit(law, runs, table, additive, minimum, objective, max(resamples, 20), seed, test)
    with explaining(table):
        _ = result.estimate  # Refuse now, and not at the first question.
    return result


def _fit_plain(runs: Runs, objective: Objective) -> Additive:
    require_surface(runs)
    return fit_additive(Points.of(runs), objective)


def _screen(table: Runs, objective: Objective) -> tuple[Runs, Additive | None]:
    """The well-tuned runs that did not diverge, and the plain fit of them if there is one."""
    runs = well_tuned(table)
    try:
        plain = _fit_plain(runs, "huber")
        limit = max(math.log(DIVERGED), 4 * scatter(plain.residuals, len(plain.theta)))
        diverged = -plain.residuals > limit
        runs = runs.without(diverged, "diverged")
        unchanged = objective == "huber" and not diverged.any()
        return runs, plain if unchanged else _fit_plain(runs, objective)
    except NotIdentifiedError:
        return runs, None
