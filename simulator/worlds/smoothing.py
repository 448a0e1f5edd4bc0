"""A smooth loss through a table's best runs, which goes on sensibly beyond them."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from scaling.laws.solver import Penalty, solve
from scaling.runs.table import Array
from scaling.units import MAD_TO_SD
from simulator.worlds.point import Values
from simulator.worlds.solving import differenced

GRID = 64
"""The misfit is kept at so many places along each of compute and tokens per parameter."""
MOST_FREEDOM = 40.0
"""The misfit has no more degrees of freedom than this, nor than half of the runs."""
WILD = 6.0
"""A run so many deviations from what its neighbours say, and over 2%, is left out."""
VALLEY = 1.5
"""Runs within this log factor of the best tokens per parameter are the ones that compete."""
DEEPEST_DIP = 0.003
"""In log loss. A deeper second valley comes of the shapes that a table's sizes happened to have."""
OUTSIDE_PRICE = 0.3
"""Far beyond the table's tokens per parameter, each factor of e wastes at least this much."""


@dataclass(frozen=True, eq=False)
class Smoothed:
    """A trend of power laws, times a thin-plate spline through what the trend misses.

    `reach` is the logarithm of N·D and `length` that of D/N. Beyond the table's range of either,
    the spline keeps its last value and the trend alone goes on.
    """

    trend: Array
    middle: tuple[float, float]
    reaches: tuple[float, float]
    lengths: tuple[float, float]
    misfit: Array
    noise: float = 0.0
    """The scatter of the better runs around the surface, each left out in turn."""

    def log_loss(self, size: Values, tokens: Values) -> Values:
        reach, length = size + tokens, tokens - size
        edge = np.minimum(np.maximum(length, self.lengths[0]), self.lengths[1])
        inside, out = self._at(reach, length), np.abs(length - edge)
        if not np.any(out):
            return inside
        # Where the table has no runs, none beats the nearest shape of run that it does have.
        return np.maximum(inside, self._at(reach - OUTSIDE_PRICE * out**2 / (1 + out), edge))

    def _at(self, reach: Values, length: Values) -> Values:
        (i, s), (j, t) = _cell(reach, self.reaches), _cell(length, self.lengths)
        m = self.misfit
        below, above = (
            m[i, j] * (1 - t) + m[i, j + 1] * t,
            m[i + 1, j] * (1 - t) + m[i + 1, j + 1] * t,
        )
        size, tokens = (reach - length) / 2 - self.middle[0], (reach + length) / 2 - self.middle[1]
        return _trend(self.trend, size, tokens) + below * (1 - s) + above * s

    @classmethod
    def through(cls, size: Array, tokens: Array, log_loss: Array, screen: bool = True) -> Self:
        """As closely as cross-validation allows, while each profile keeps one valley."""
        middle = float(size.mean()), float(tokens.mean())
        weights = np.exp(4 * (log_loss.min() - log_loss)).clip(0.01)  # Poor runs scatter more.
        trend = _fit_trend(size - middle[0], tokens - middle[1], log_loss, weights)
        misses = log_loss - _trend(trend, size - middle[0], tokens - middle[1])
        places = np.column_stack([size + tokens, tokens - size])
        reaches, lengths = ((float(axis.min()), float(axis.max())) for axis in places.T)
        plain = cls(trend, middle, reaches, lengths, np.zeros((GRID, GRID)))
        axes = np.meshgrid(np.linspace(*reaches, GRID), np.linspace(*lengths, GRID), indexing="ij")
        on_grid = _basis(np.column_stack([axis.ravel() for axis in axes]), places)
        found, errors = plain, misses
        for coefficients, left_out in _splines(places, misses, weights):
            curved = replace(plain, misfit=(on_grid @ coefficients).reshape(GRID, GRID))
            if curved._is_regular(axes[0], axes[1]):
                found, errors = curved, left_out
                break
        scaled = np.abs(errors) * np.sqrt(weights)
        wild = (scaled > WILD * MAD_TO_SD * np.median(scaled)) & (scaled > 0.02)
        if screen and wild.any():
            return cls.through(size[~wild], tokens[~wild], log_loss[~wild], screen=False)
        better = log_loss <= np.median(log_loss)
        return replace(found, noise=MAD_TO_SD * float(np.median(np.abs(errors[better]))))

    def _is_regular(self, reach: Array, length: Array) -> bool:
        """Whether, on a grid, each profile has one valley, in which more compute helps."""
        size, tokens = (reach - length) / 2, (reach + length) / 2
        here = self.log_loss(size, tokens)
        best = length[0, here.argmin(axis=1)][:, None]
        near = np.abs(length - best) < VALLEY
        further = np.maximum(
            self.log_loss(size, tokens + 0.02), self.log_loss(size + 0.02, tokens + 0.02)
        )
        climbs = np.diff(here, axis=1) * np.sign(length[:, :-1] - best + 1e-9)
        dip = (
            (np.minimum(climbs, 0) * (np.abs(length - best) < 2 * VALLEY)[:, 1:]).sum(axis=1).min()
        )
        return bool(np.all(further[near] < here[near]) and dip > -DEEPEST_DIP)


def _cell(values: Values, ends: tuple[float, float]) -> tuple[Values, Values]:
    place = (values - ends[0]) * ((GRID - 1) / (ends[1] - ends[0]))
    place = np.minimum(np.maximum(place, 0.0), GRID - 1 - 1e-9)
    index = place.astype(int)
    return index, place - index


def _trend(constants: Values, size: Values, tokens: Values) -> Values:
    """log(E + (A/N^α + B/D^β)^k), from the logarithms of the constants; α and β are over k."""
    floor, a, b, alpha, beta, k = constants
    k = np.exp(k)
    terms = np.exp((a - np.exp(alpha) * size) / k) + np.exp((b - np.exp(beta) * tokens) / k)
    return np.log(np.exp(floor) + terms**k)


def _fit_trend(size: Array, tokens: Array, log_loss: Array, weights: Array) -> Array:
    typical, exponent, scale = float(np.median(log_loss)), math.log(0.3), 0.005
    usual = np.array([log_loss.min() - 0.5, typical - 1.5, typical - 1.5, exponent, exponent, 0])
    return solve(
        differenced(lambda constants: (_trend(constants, size, tokens) - log_loss) / scale),
        usual[None],
        penalty=Penalty("soft_l1"),
        weights=weights * min(len(weights), 50) / weights.sum(),
        prior=(usual, np.array([0.5, 3, 3, 0.5, 0.5, 0.5])),
        steps=1000,
        tolerance=1e-12,
    ).best


def _basis(at: Array, places: Array) -> Array:
    squared = (at[:, :1] - places[:, 0]) ** 2 + (at[:, 1:] - places[:, 1]) ** 2
    return np.column_stack([squared * np.log(squared + 1e-300), np.ones(len(at)), at])


def _splines(places: Array, misses: Array, weights: Array) -> list[tuple[Array, Array]]:
    """Coefficients and left-out errors: for the best smoothing, then for each stiffer one."""
    count, root = len(misses), np.sqrt(weights)
    basis = _basis(places, places)
    kernel, plane = basis[:, :count], basis[:, count:]
    free = np.linalg.qr(plane * root[:, None], mode="complete")[0][:, 3:] * root[:, None]
    bends, turn = np.linalg.eigh(free.T @ kernel @ free)
    modes, bends = free @ turn, bends.clip(0)
    fits, scores = [], []
    for stiffness in np.geomspace(1e-2, 1e5, 22):
        if 3 + np.sum(bends / (bends + stiffness)) > min(MOST_FREEDOM, count / 2):
            continue
        shrunk = modes / (bends + stiffness)
        pulls = shrunk @ (modes.T @ misses)
        rest = misses - kernel @ pulls - stiffness * pulls / weights
        left_out = pulls / np.maximum((shrunk * modes).sum(axis=1), 1e-300)
        fits.append((np.append(pulls, np.linalg.lstsq(plane, rest, rcond=None)[0]), left_out))
        scores.append(np.mean(np.abs(left_out) * root))
    return fits[int(np.argmin(scores)) :] if fits else []
