"""A question put to a fitted surface: the best run for a budget, or the cheapest for a loss."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from scaling.errors import InputError
from scaling.model.checks import LEFT_TO_PRIORS, check_budget, check_target, is_determined
from scaling.model.estimates import LawSurface, ProfileSurface
from scaling.model.inputs import PROPORTIONS, setting
from scaling.model.inverse import against_free, cheapest, for_loss
from scaling.model.model import Band, Model
from scaling.model.optimiser import Optimiser, Optimum
from scaling.model.question import Question
from scaling.model.threads import one_thread
from scaling.runs.places import listed
from scaling.runs.table import SIZES, Array, Runs, is_label
from scaling.space import Space
from scaling.space.space import SHAPE, TUNING
from scaling.units import tokens_for

EXPONENT_SPAN = 10.0, 1000.0
"""The exponent is taken between these multiples of the largest run, clear of any local misfit."""
MOST_TUNED = 24
"""Of more planned runs than this, each takes its corrections from the nearest of a sample."""


@dataclass(frozen=True, eq=False)
class Optima:
    """The optima at many budgets."""

    flops: Array
    parameters: Band
    tokens: Band
    loss: Band


class Answers:
    """`inputs` are the surface's columns. A `guessed` space stretches to meet a constraint."""

    def __init__(
        self,
        table: Runs,
        surface: Model | LawSurface | ProfileSurface,
        inputs: Sequence[str],
        space: Space,
        guessed: bool,
        question: Question,
        seed: int,
        buildable: bool,
    ) -> None:
        self.table, self.surface, self.question, self.seed = table, surface, question, seed
        self.sized = len({*SIZES} & {*inputs}) > 1 and bool((table.flops > 0).all())
        """Whether a budget has a best split between size and tokens."""
        self.budgeted = self.sized or "flops" in inputs
        """Whether a budget says anything about the loss."""
        self._check(inputs, space)
        self.whole, self.space = space, question.within(space, guessed)
        """What can be built, without the constraints and with them."""
        self.cost = question.cost(table, space)
        self.free = Optimiser(surface, space, self.cost, final=False)
        if not (buildable or SHAPE.keys() & {*inputs, *question.columns}):
            self.free = self.free.unshaped()
        self.optimiser = replace(self.free, space=question.within(self.free.space, guessed))
        self._found: dict[float, Optimum] = {}

    @one_thread
    def optima(self, amounts: Sequence[float], priced: bool = True) -> list[Optimum]:
        """With constraints, each is `priced` against the free optimum."""
        at = self._amounts(amounts).tolist()
        for amount in at if self.question.unit == "flops" else ():
            check_target(self.table, amount)
        if new := [amount for amount in at if amount not in self._found]:
            self._found |= zip(new, self._optima(np.array(new)), strict=True)
        for amount in at:
            if priced and self.question.columns and self.sized and not self._found[amount].free:
                free = against_free(self.free, self.optimiser.best(amount), amount, self.seed)
                self._found[amount] = replace(self._found[amount], free=free)
        return [self._found[amount] for amount in at]

    @one_thread
    def for_loss(self, loss: float, priced: bool = True) -> Optimum:
        self._amounts([1.0])
        amount, ends = cheapest(self._losses, loss, self.top)
        # Where a constraint sets the cost, nothing cheaper can be built.
        low = ends[0] if np.isfinite(self._losses(np.array(ends[:1])).value[0]) else amount
        best, lowest, highest = self._optima(np.array([amount, low, ends[1]]))
        best = for_loss(best, lowest, highest, self.optimiser.space)
        if priced and self.question.columns and self.sized:
            run = self.optimiser.best(amount)
            best = replace(best, free=against_free(self.free, run, amount, self.seed))
        return best

    @one_thread
    def frontier(self, amounts: ArrayLike) -> Optima:
        points = self._optima(at := self._amounts(amounts))
        bands = (
            np.array([(getattr(p, name), *getattr(p, f"{name}_interval")) for p in points]).T
            for name in ("parameters", "tokens", "loss")
        )
        return Optima(at, *(Band(*band) for band in bands))

    @one_thread
    def tune(self, runs: Runs) -> dict[str, Band]:
        """The best settings for planned runs. A label's band is its best choice three times."""
        if not (self.sized and self.surface.axes and len(runs)):
            return {}
        cells = np.log(runs.parameters) + 1j * np.log(runs.tokens)
        places = np.unique(cells, return_index=True)[1]
        places = places[np.unique(np.linspace(0, len(places) - 1, MOST_TUNED).astype(int))]
        near = np.abs(cells[:, None] - cells[places]).argmin(1)
        return self.optimiser.tune(runs, places, near, self.seed)

    def completed(self, runs: Runs) -> Runs:
        """Planned runs, with each setting that they do not state as it was set, or at its best."""
        filled = {n: value for n, value in self.question.set.items() if n not in SIZES}
        if isinstance(self.surface, LawSurface):
            filled = self.surface.tuned(runs) | filled
            if any(np.isnan(setting(runs, name)).any() for name in self.surface.axes):
                filled |= {name: band.value for name, band in self.tune(runs).items()}
        for name in filled.keys() & runs.columns().keys():
            blank = runs[name] == "" if is_label(runs[name]) else np.isnan(runs[name])
            filled[name] = np.where(blank, filled[name], runs[name])
        return runs.with_columns(**filled)

    @cached_property
    def top(self) -> float:
        """What the table's largest run costs."""
        largest = self.table.take(self.table.flops.argmax(0, keepdims=True))
        own = self.cost.of(largest) if self.sized else largest.flops / self.cost.flops_per_unit
        return float(own[0])

    @cached_property
    @one_thread
    def exponent(self) -> float:
        if isinstance(self.surface, ProfileSurface):
            return self.surface.sizes.exponent
        if not self.sized:
            return math.nan
        plain = Optimiser(self.surface, self.whole).unshaped()
        at = self.table.flops.max() * np.array(EXPONENT_SPAN)
        sizes = plain.polished(plain.search(at), at)["parameters"]
        return float((np.diff(sizes) / np.diff(np.log(at)))[0])

    def determines(self, best: Optimum) -> bool:
        """Whether the runs, and not the priors or chance, have placed this optimum's size."""
        if best.flops_interval:  # Its size also moves with the doubt in its cost.
            best = self.optima([best.cost], priced=False)[0]
        low, high = best.parameters_interval
        if not is_determined((low, high)):
            return False
        if not isinstance(self.surface, Model) or high < LEFT_TO_PRIORS[0] * low:
            return True
        posterior = self.surface.posterior
        place = list(posterior.law.priors).index("best_size")
        spread = posterior.constants_covariance[:, place, place] ** 0.5
        return bool(posterior.weights @ spread < LEFT_TO_PRIORS[1])

    def _check(self, inputs: Sequence[str], space: Space) -> None:
        question = self.question
        known = {*inputs, *TUNING, *(space.limits if self.sized else ())} - {*PROPORTIONS, "flops"}
        for name in question.columns:
            if name not in known:
                raise InputError(
                    f"The law does not use {name!r}, so it cannot be constrained. Choose from "
                    f"{listed(sorted(known), 12)}, or another --law or --input."
                )
        timed = question.unit != "flops" and not question.throughput
        if not self.sized and (question.inference_tokens or timed):
            raise InputError("That cost needs a law in both parameters and tokens.")

    def _amounts(self, amounts: ArrayLike) -> Array:
        if not self.budgeted:
            raise InputError(
                "This law has no compute among its inputs, so it has no best run for a budget. "
                "Use --forecast for the runs that you have in mind."
            )
        at = np.atleast_1d(np.asarray(amounts, dtype=float))
        for amount in at.tolist():
            check_budget(amount)
        return at

    @property
    def _curves(self) -> bool:
        """Whether the answer is a curve in compute, with nothing to search."""
        published = isinstance(self.surface, ProfileSurface) and self.question == Question()
        return published or not self.sized

    def _losses(self, amounts: Array) -> Band:
        if not self._curves:
            return self.optimiser.losses(amounts)
        if isinstance(self.surface, ProfileSurface):
            return Band(self.surface.losses(amounts), *self.surface.losses.interval(amounts))
        runs = Runs.of({"flops": amounts * self.cost.flops_per_unit})
        return self.surface.forecast(self.completed(runs))

    def _optima(self, amounts: Array) -> list[Optimum]:
        if not self._curves:
            found = self.optimiser.optima(amounts, self.seed)
            if self.question.unit == "flops":
                return [replace(b, flops=at) for b, at in zip(found, amounts.tolist(), strict=True)]
            return found
        flops, sizes = amounts * self.cost.flops_per_unit, np.full((3, len(amounts)), np.nan)
        if isinstance(self.surface, ProfileSurface):
            sizes = np.array([self.surface.sizes(flops), *self.surface.sizes.interval(flops)])
        tokens = Band(*tokens_for(flops, sizes[[0, 2, 1]]))
        return Optimum.each(flops, Band(*sizes), tokens, self._losses(amounts), amounts, flops)
