"""Fit a table of runs: the one call, and its one result."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from scaling.errors import InputError, NotIdentifiedError
from scaling.laws.fitter import PENALTIES, LawFit, Objective
from scaling.laws.formula import LawSpec
from scaling.laws.isoflop import Method as MinimumMethod
from scaling.laws.isoflop import Minimum, measured_minima
from scaling.laws.law import Law
from scaling.laws.power import r_squared
from scaling.laws.screen import well_tuned
from scaling.model.answers import Answers, Optima
from scaling.model.backtest import Backtest, sample, score, split
from scaling.model.checks import doubts, require_runs
from scaling.model.columns import MODIFIED, own_name
from scaling.model.core import Core, core_of
from scaling.model.estimates import LawSurface, ProfileSurface
from scaling.model.held_out import Forecast, HeldOut, score_held_out, unseen
from scaling.model.inputs import setting, swept_settings
from scaling.model.intake import explaining, is_study, read_planned, read_table
from scaling.model.inverse import NEVER
from scaling.model.method import RESAMPLES, USUAL, Method
from scaling.model.model import Band, Model
from scaling.model.optimiser import Optimum
from scaling.model.question import SUPPLY, Question
from scaling.model.threads import one_thread
from scaling.model.tuning import SettingLaw, fit_setting_laws
from scaling.plugins import Shown
from scaling.runs.table import SIZES, Array, Runs
from scaling.runs.where import Conditions
from scaling.space import Space
from scaling.space.infer import table_space, with_table

if TYPE_CHECKING:
    from scaling.model.score import ScoreFit


@dataclass(frozen=True, eq=False)
class Fit(Shown):
    """A law fitted to a table, and what is asked of it. All is worked out when first wanted."""

    table: Runs = field(repr=False)
    """Every run that was read, but for the test rows."""
    method: Method = field(default_factory=Method)
    question: Question = field(default_factory=Question)
    declared: Space | None = field(default=None, repr=False)
    """What may be trained, if the user or a study said."""
    test: Runs = field(default_factory=lambda: Runs.from_configs([]), repr=False)
    """The rows that were held out."""
    buildable: bool = False
    """Whether optima keep to the shapes that can be built."""
    origin: Fit | None = field(default=None, repr=False)
    """A fit of the same runs, whose work this one shares."""
    score: ScoreFit | None = field(default=None, repr=False)
    """A bounded score as a function of the loss, if one was named."""

    @classmethod
    def around(cls, model: Model, table: Runs, space: Space) -> Fit:
        """The fit whose model is one that has been fitted already."""
        vars(found := cls(table, declared=space)).update(model=model, surface=model)
        return found

    def optimum(self, flops: float, **question: Any) -> Optimum:
        """The best run for a budget. The keywords are those of `asking`."""
        return self.asking(**question).answers.optima([flops])[0]

    def for_loss(self, loss: float, **question: Any) -> Optimum:
        """The cheapest run that reaches a loss."""
        return self.asking(**question).answers.for_loss(loss)

    def frontier(self, flops: ArrayLike, **question: Any) -> Optima:
        return self.asking(**question).answers.frontier(flops)

    def asking(self, **question: Any) -> Fit:
        """The same fit, with some fields of its `Question` replaced."""
        if not question:
            return self
        asked = replace(self.question, **question).about(self.table, self.space.dimensions)
        same = MODIFIED.keys() & asked.set.keys() == MODIFIED.keys() & self.question.set.keys()
        return replace(self, question=asked, origin=self if same else None)

    @one_thread
    def forecast(self, runs: Any) -> Band:
        """The loss of each run, and the low and high ends of its interval."""
        return self.surface.forecast(self.answers.completed(read_planned(runs, self.needs)))

    def tune(self, runs: Any) -> dict[str, Band]:
        """The best value of each setting, for each run's size and tokens."""
        return self.answers.tune(read_planned(runs, self.needs))

    @property
    def law(self) -> str:
        return self.method.name

    @property
    def runs(self) -> Runs:
        """The runs that were fitted. Their `set_aside` counts the rest."""
        return self.surface.runs

    @cached_property
    def formula(self) -> Law | None:
        return self.method.formula(self.table)

    @cached_property
    @one_thread
    def model(self) -> Model:
        """What `auto` is, and what any other law's intervals are measured against."""
        if self.origin:
            return self.origin.model
        table, inputs = self.table, self.method.inputs
        if self.law == "custom" and self.formula and not {*self.formula.inputs} <= {*SIZES[:2]}:
            inputs = self.formula.inputs
        fixed = {name: value for name, value in self.question.set.items() if name in MODIFIED}
        space = self.declared or table_space(table, shaped=True)
        if self.declared and space.settings and not inputs:
            space = replace(space, settings={**fixed, **space.settings})
            return Model(table, space, swept_settings(table, space))
        return Model.of(table, inputs, replace(space, settings={**fixed, **space.settings}))

    @cached_property
    @one_thread
    def surface(self) -> Model | LawSurface | ProfileSurface:
        if self.origin and self.origin.method is self.method:
            return self.origin.surface
        if self.law == "auto":
            usual = self._has_sizes and not self.method.inputs
            require_runs(self.table, SIZES[:2] if usual else [*self.model.inputs.scales.values()])
            return self.model
        if not (law := self.formula):
            return ProfileSurface.of(
                self._tuned, self.minima, self._usual_settings, lambda: self.model
            )
        plain = {*law.inputs} <= {*SIZES} and self._has_sizes
        runs = self._tuned if plain else self.table
        if self.law != "custom" and not self.method.pins:
            require_runs(runs, SIZES[:2])
        return LawSurface.of(law, runs, self.space, self.method, self._usual_settings, self._rival)

    @cached_property
    def space(self) -> Space:
        """What the big run may be, before the question's constraints."""
        own = self.formula.inputs if self.formula else ()
        space = table_space(self.table, shaped=True, settings=own)
        if self.law == "auto":
            space = self.model.space
        elif self.declared:
            space = replace(self.declared, settings={**space.settings, **self.declared.settings})
        declared = self.declared.settings if self.declared else {}
        kept = {n: each for n, each in space.settings.items() if n != SUPPLY or n in declared}
        return replace(space, settings=kept)

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        """The columns that the law uses."""
        if self.law == "auto":
            return self.model.inputs.columns
        return self.formula.inputs if self.formula else SIZES[:2]

    @property
    def needs(self) -> Sequence[str]:
        """Those that a run to forecast must state."""
        if self.law == "auto":
            return [*self.model.inputs.scales.values()]
        return [name for name in self.inputs if name not in (SUPPLY, *self.space.dimensions)]

    @cached_property
    def answers(self) -> Answers:
        guessed = not (self.declared or self.space.flops_levels)
        parts = self.surface, self.inputs, self.space, guessed, self.question, self.method.seed
        return Answers(self.table, *parts, self.buildable)

    @cached_property
    def own(self) -> LawFit | None:
        """The formula as fitted, for the planner. None until there are runs enough to trust it."""
        if self.law in ("auto", "isoflop") or not len(self.table):
            return None
        with suppress(NotIdentifiedError):
            require_runs(self.table, SIZES[:2])
            if isinstance(self.surface, LawSurface) and self.surface.has_spare_runs:
                return self.surface.fit
        return None

    @cached_property
    def minima(self) -> list[Minimum]:
        return measured_minima(self._tuned, self.method.minimum)

    @cached_property
    def core(self) -> Core:
        return core_of(self.surface)

    @property
    def constants(self) -> dict[str, float]:
        """For `auto`, those of the leading member's core."""
        return self.surface.constants

    @property
    def standard_errors(self) -> dict[str, float]:
        return self.core.errors()

    @property
    def at_bounds(self) -> list[str]:
        """The constants of a formula that stopped at a limit rather than at a minimum."""
        return self.surface.fit.at_bounds if isinstance(self.surface, LawSurface) else []

    @property
    def exponent(self) -> float:
        """Of the best size in compute, beyond the table. NaN if the law has no best size."""
        return self.answers.exponent

    @cached_property
    @one_thread
    def fitted(self) -> tuple[Array, Array, Array]:
        """The scale, loss and fitted loss of the runs (for `auto`, of a sample) or the minima."""
        law, runs = self.surface, self.runs
        if isinstance(law, ProfileSurface):
            return law.losses.flops, law.losses.values, law.losses(law.losses.flops)
        if isinstance(law, LawSurface):
            return self._along(runs), runs.loss, law.fit.predict(runs)
        runs = sample(runs, 0.25)
        return self._along(runs), runs.loss, law.inputs.loss(law.log_loss(runs))

    @property
    def residuals(self) -> Array:
        return self.fitted[1] - self.fitted[2]

    @property
    def objective(self) -> float:
        """The summed penalty of the residuals, in logs if it can be. A formula minimises it."""
        _, actual, fitted = self.fitted
        misses = np.log(actual / fitted) if min(*actual[:1], fitted.min()) > 0 else self.residuals
        total = float(PENALTIES[self.method.objective](misses)[0].sum())
        return total * (len(self.runs) / len(actual) if self.law == "auto" else 1)

    @property
    def mse(self) -> float:
        return float(np.mean(self.residuals**2))

    @property
    def r2(self) -> float:
        return r_squared(self.fitted[1], self.residuals)

    @cached_property
    def others(self) -> dict[str, Fit]:
        """The usual laws, where these runs identify them and they can take the question."""
        found = {}
        for law in USUAL if self._has_sizes and (self.table.loss > 0).all() else USUAL[:1]:
            with suppress(NotIdentifiedError, InputError):
                if law != self.law and (other := self._with(self._usual(law))).answers:
                    found[law] = other
        return found

    @cached_property
    def backtest(self) -> Backtest | None:
        """This law's record on the table's largest runs. None if too few are far below them."""
        with suppress(NotIdentifiedError):
            if self._earlier:
                earlier, large = self._earlier
                method = replace(self.method, resamples=min(self.method.resamples, RESAMPLES))
                fitted = earlier._with(method)
                return score(fitted.runs, large, fitted.surface.forecast(large))
        return None

    @cached_property
    def held_out(self) -> HeldOut | None:
        """This law's record on the rows with `split=test`."""
        return score_held_out(self.unseen())

    def unseen(self, *forecasts: Forecast) -> list[Forecast]:
        """The forecast of the test rows, and those rows of other forecasts that can be scored."""
        own = [(self.test, self.surface.forecast(self.test))] if len(self.test) else []
        return [*own, *(unseen(each, self.table, self.test) for each in forecasts)]

    def warnings(self, *flops: float | Optimum) -> list[str]:
        """What is doubtful in the table, and in the optima at these budgets."""
        optima = [at if isinstance(at, Optimum) else self.optimum(at) for at in flops]
        vague = [b.flops for b in optima if self.answers.sized and not self.answers.determines(b)]
        own = [*(self.score.warnings if self.score else ())] + [
            f"A loss of {best.loss:.4g} may be out of reach, so its cost has no real upper limit."
            for best in optima
            if best.cost_interval and best.cost_interval[1] >= NEVER * self.answers.top
        ]
        return [*self.table.warnings, *doubts(self.runs, vague, self.backtest), *own]

    @cached_property
    def settings(self) -> dict[str, SettingLaw]:
        """Step Law's rules for the best `learning_rate` and `batch_size`, if they were swept."""
        if self.origin:
            return self.origin.settings
        swept = self.table.learning_rate is not None or self.table.batch_size is not None
        return fit_setting_laws(self.table) if swept and self._has_sizes else {}

    @cached_property
    def scale(self) -> str:
        """The column in which the runs grow: compute if they have it."""
        own = (name for name in ("flops", *self.needs, *self.inputs) if name in self.table)
        return next((name for name in own if (setting(self.table, name) > 0).all()), "")

    def _along(self, runs: Runs) -> Array:
        return runs[self.scale] if self.scale else np.ones(len(runs))

    @cached_property
    def _has_sizes(self) -> bool:
        return bool((self.table.parameters * self.table.tokens > 0).all())

    @cached_property
    def _tuned(self) -> Runs:
        """For the estimators that see no settings."""
        if not self._has_sizes:
            raise InputError(f"`{self.law}` needs two of parameters, tokens and FLOPs.")
        return self.origin._tuned if self.origin else well_tuned(self.table)

    def _usual_settings(self, runs: Runs) -> dict[str, Any]:
        """By Step Law's rules where there are any, and otherwise as in the best run."""
        best = self.table.take(self.table.loss.argmin(0, keepdims=True))
        found = {name: setting(best, name).item() for name in self.space.dimensions}
        return found | {n: rule(runs.parameters, runs.tokens) for n, rule in self.settings.items()}

    def _rival(self) -> Model | None:
        with suppress(NotIdentifiedError, InputError):
            return self.model
        return None

    def _usual(self, law: str) -> Method:
        own, resamples = self.method, min(self.method.resamples, RESAMPLES)
        return replace(own, law=law, inputs=(), pins={}, bounds={}, resamples=resamples)

    def _with(self, method: Method) -> Fit:
        """The published laws share this one's model, unless it may lack a size or tokens."""
        named = [own_name(self.table, name) for name in self.method.inputs]
        own = self.formula.inputs if self.formula else named or SIZES
        apart = method.name not in ("auto", self.law) and not {*SIZES[:2]} <= {*own}
        return replace(self, method=method, origin=None if apart else self)

    @cached_property
    def _earlier(self) -> tuple[Fit, Runs] | None:
        """A fit of the backtest's small runs, and the large runs that it is to forecast."""
        if self.origin:
            return self.origin._earlier
        if not self.scale:
            return None
        small, large = split(self.runs, scale=self.scale, every=True)
        earlier = replace(self, table=sample(small, 5), question=Question())
        return (earlier, sample(large, 0.25)) if len(small) else None


def fit(
    data: Any,
    *,
    law: LawSpec = "auto",
    inputs: Sequence[str] = (),
    pins: Mapping[str, float] | None = None,
    bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
    minimum: MinimumMethod = "akima",
    objective: Objective = "huber",
    resamples: int = RESAMPLES,
    seed: int = 0,
    columns: Mapping[str, str] | None = None,
    where: Conditions = (),
    checkpoints: str = "last",
    pool: Collection[str] = (),
    space: Space | None = None,
    score: str | None = None,
    **question: Any,
) -> Fit:
    """Fit a law to files, a study's folder, a Runs, a data frame or a dict of arrays.

    Further keywords are the fields of `Question`. Raises NotIdentifiedError, saying which runs to
    add, if the runs cannot determine the law.
    """
    method = Method(law, inputs, pins or {}, bounds or {}, minimum, objective, resamples, seed)
    table, test, _ = read_table(
        data, columns, where, checkpoints, pool, method=method, space=space, need_sizes=False
    )
    if table.extra and not space and is_study(data):  # Its further columns are its settings.
        space = table_space(table, shaped=True, settings=table.extra)
    asked = Question(**question).about(table, space.dimensions if space else ())
    with explaining(table):
        scored = None
        if score is not None:
            from scaling.model.score import fit_score

            scored = fit_score(table, score)
        if score and score in table.extra and score not in method.words:  # It is no input.
            table = table.with_columns(**{score: None})
        result = Fit(table, method, asked, space and with_table(space, table), test, score=scored)
        _ = result.answers  # Refuse now, and not at the first question.
    return result
