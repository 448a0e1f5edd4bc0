"""Fitted laws behind one interface: the best size and the loss, each with its interval."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from scaling.errors import NotIdentifiedError
from scaling.laws.isoflop import Minimum
from scaling.laws.power import (
    EXPONENT_DOUBT,
    SIZE_SCATTER,
    SLOPE_DOUBT,
    FloorLaw,
    PowerLaw,
    fit_floor_law,
    fit_power_law,
)
from scaling.laws.surface import Surfaces
from scaling.model.auto import CLEAN_SCATTER
from scaling.model.model import Band
from scaling.runs.table import Array, Runs
from scaling.units import FLOPS_PER_PARAMETER_TOKEN, LEVEL, Z

BLOCK = 200_000
"""Surfaces times runs evaluated at once, which bounds memory."""


def tokens_for(flops: Array, parameters: Array) -> Array:
    return flops / (FLOPS_PER_PARAMETER_TOKEN * parameters)


@dataclass(frozen=True, eq=False)
class SurfaceEstimate:
    """An average of surfaces. Its intervals add resampling, scatter and drift beyond the runs."""

    runs: Runs
    members: Surfaces
    shares: Array
    noise: float
    resample: Callable[[], Array]
    rival: Callable[[], SurfaceEstimate] | None = None
    """A better forecaster. The distance from its answer measures this law's misfit."""

    @cached_property
    def draws(self) -> Surfaces:
        return Surfaces(self.resample(), self.members.centre)

    def size(self, flops: Array) -> Array:
        return np.asarray(np.exp(self.shares @ self.members.log_size(flops)))

    def loss(self, parameters: Array, tokens: Array) -> Array:
        return np.asarray(np.exp(self.shares @ self.members.log_loss(parameters, tokens)))

    def best_loss(self, flops: Array) -> Array:
        size = self.size(flops)
        return self.loss(size, tokens_for(flops, size))

    def size_band(self, flops: Array) -> Band:
        misfit = SIZE_SCATTER**2 + (EXPONENT_DOUBT * self._reach(flops)) ** 2
        return self._band(Surfaces.log_size, (flops,), self._doubt * misfit)

    def loss_band(self, parameters: Array, tokens: Array) -> Band:
        flops = FLOPS_PER_PARAMETER_TOKEN * parameters * tokens
        reach = self._reach(flops) ** 2 + np.log(parameters / self.size(flops)) ** 2
        misfit = self.noise**2 + self._doubt * SLOPE_DOUBT**2 * reach
        return self._band(Surfaces.log_loss, (parameters, tokens), misfit)

    def best_loss_band(self, flops: Array) -> Band:
        size = self.size(flops)
        return self.loss_band(size, tokens_for(flops, size))

    @property
    def _doubt(self) -> float:
        return min(1.0, self.noise / CLEAN_SCATTER)

    def _reach(self, flops: Array) -> Array:
        seen = FLOPS_PER_PARAMETER_TOKEN * self.runs.parameters * self.runs.tokens
        return np.asarray(
            np.maximum(np.log(flops / seen.max()), np.log(seen.min() / flops)).clip(0)
        )

    def _band(self, read: Callable[..., Array], where: tuple[Array, ...], misfit: Array) -> Band:
        members = read(self.members, *where)
        middle = self.shares @ members
        variance = misfit + self.shares @ (members - middle) ** 2
        step = max(BLOCK // len(self.draws.theta), 1)
        for start in range(0, len(middle), step):
            rows = slice(start, start + step)
            drawn = read(self.draws, *(column[rows] for column in where))
            # Quantiles, since a few refits of a short table land far away.
            low, high = np.quantile(drawn, [(1 - LEVEL) / 2, (1 + LEVEL) / 2], axis=0)
            variance[rows] += ((high - low) / (2 * Z)) ** 2
        if self.rival:
            rival = self.rival()
            variance += (rival.shares @ read(rival.members, *where) - middle) ** 2
        half = np.minimum(Z * np.sqrt(variance), 30)
        return Band(np.exp(middle), np.exp(middle - half), np.exp(middle + half))


@dataclass(frozen=True, eq=False)
class ProfileEstimate:
    """Laws in compute through the minima of IsoFLOP profiles."""

    sizes: PowerLaw
    tokens: PowerLaw
    losses: FloorLaw | PowerLaw
    """Two profiles cannot place a floor."""
    surface: Callable[[], SurfaceEstimate]
    """Profiles say nothing of other sizes, so a surface gives the price of leaving the frontier."""

    @classmethod
    def through(
        cls, minima: list[Minimum], surface: Callable[[], SurfaceEstimate]
    ) -> ProfileEstimate:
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
        return cls(along(sizes), along(tokens), floor, surface)

    def size(self, flops: Array) -> Array:
        return np.asarray(self.sizes(flops))

    def loss(self, parameters: Array, tokens: Array) -> Array:
        flops, surface = FLOPS_PER_PARAMETER_TOKEN * parameters * tokens, self.surface()
        best = self.size(flops)
        price = surface.loss(parameters, tokens) / surface.loss(best, tokens_for(flops, best))
        return np.asarray(self.losses(flops) * price)

    def best_loss(self, flops: Array) -> Array:
        return np.asarray(self.losses(flops))

    def size_band(self, flops: Array) -> Band:
        return Band(self.size(flops), *self.sizes.interval(flops))

    def loss_band(self, parameters: Array, tokens: Array) -> Band:
        best = self.best_loss_band(FLOPS_PER_PARAMETER_TOKEN * parameters * tokens)
        loss = self.loss(parameters, tokens)
        # The price of leaving the frontier is taken to be right within a half.
        half = np.hypot(np.log(best.high / best.value), np.log(loss / best.value) / 2)
        return Band(loss, loss * np.exp(-half), loss * np.exp(half))

    def best_loss_band(self, flops: Array) -> Band:
        return Band(self.best_loss(flops), *self.losses.interval(flops))
