"""Inputs of which nothing is known: their coordinates, and the values worth recommending."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from scaling.laws.modifiers import coordinate
from scaling.runs.table import Array, Runs
from scaling.space import Choices, Space

MOST_OPTIONS = 8
"""The best runs' values are tried, and the points half-way between them."""
BLOCK = 30
"""Runs whose options are tried at a time."""


@dataclass(frozen=True)
class Warp:
    """Maps the values that were tried onto −1 to 1, in logarithms if that spaces them better."""

    knee: float
    """Values well above it count in ratio, and those near 0 or below it in difference."""
    centre: float
    unit: float

    @classmethod
    def of(cls, column: Array) -> Warp:
        values = np.unique(column[np.isfinite(column)])
        least, most = np.abs(values[values != 0]).min(), np.abs(values).max()
        knees = [1e3 * most]
        if values[0] >= 0:
            knees.insert(0, least / (1e3 if values[0] else 2))
            knees += [most / 30, most / 5]
        places = np.arcsinh(values / np.array(knees)[:, None])
        shares = (places - places[:, :1]) / np.ptp(places, axis=1, keepdims=True)
        uneven = ((shares - np.linspace(0, 1, len(values))) ** 2).mean(1)
        best = int(uneven.round(3).argmin())
        low, high = places[best, [0, -1]]
        return cls(knees[best], (low + high) / 2, (high - low) / 2)

    def place(self, values: Array) -> Array:
        return np.asarray((np.arcsinh(values / self.knee) - self.centre) / self.unit)

    def value(self, places: Array) -> Array:
        return np.asarray(self.knee * np.sinh(self.centre + self.unit * places))

    def evenly(self, places: Array) -> Array:
        """The same places with no logarithm taken, levelling off beyond those tried."""
        low, high = np.sinh([self.centre - self.unit, self.centre + self.unit])
        even = (2 * np.sinh(self.centre + self.unit * places) - low - high) / (high - low)
        inside = even.clip(-1, 1)
        return np.asarray(inside + np.tanh(2 * (even - inside)) / 2)


@dataclass(frozen=True, eq=False)
class Unknowns:
    warps: Mapping[str, Warp]
    options: Array
    """[inputs, options]. Mixing tried values keeps any rule among them, such as a sum of 1."""

    @classmethod
    def of(cls, table: Runs, names: Sequence[str], space: Space) -> Unknowns:
        if not names:
            return cls({}, np.empty((0, 0)))
        warps = {name: Warp.of(table[name]) for name in names}
        tried = np.array([table[name] for name in names])[:, np.argsort(table.loss, kind="stable")]
        tried = np.where(np.isfinite(tried), tried, np.nanmedian(tried, 1, keepdims=True))
        tried = tried[:, np.sort(np.unique(tried, axis=1, return_index=True)[1])[:MOST_OPTIONS]]
        options = (tried[:, :, None] + tried[:, None]).reshape(len(names), -1) / 2
        limits = {**space.dimensions, "seq_len": Choices([space.seq_len])}
        for row, name in enumerate(names):
            if allowed := limits.get(name):
                options[row] = allowed.snap(options[row])
        return cls(warps, np.unique(options, axis=1))

    def fill(self, x: dict[str, Array], level: Callable[[dict[str, Array]], Array]) -> None:
        """Give each input that a run does not state the value at which `level` is lowest."""
        keys, count = [coordinate(name) for name in self.warps], self.options.shape[1]
        blank = np.flatnonzero(np.isnan([x[key] for key in keys]).any(0))
        for start in range(0, len(blank), BLOCK):
            rows = blank[start : start + BLOCK]
            tried = {key: np.repeat(column[rows], count) for key, column in x.items()}
            for key, warp, own in zip(keys, self.warps.values(), self.options, strict=True):
                places = np.tile(warp.place(own), len(rows))
                tried[key] = np.where(np.isnan(tried[key]), places, tried[key])
            tried |= self._even(tried)
            levels = level({key: np.nan_to_num(column) for key, column in tried.items()})
            best = levels.reshape(-1, count).argmin(1) + count * np.arange(len(rows))
            for key in keys:
                x[key][rows] = tried[key][best]
        x |= self._even(x)

    def _even(self, x: Mapping[str, Array]) -> dict[str, Array]:
        return {coordinate(n, 0): w.evenly(x[coordinate(n)]) for n, w in self.warps.items()}

    def values(self, x: Mapping[str, Array]) -> dict[str, Array]:
        return {name: warp.value(x[coordinate(name)]) for name, warp in self.warps.items()}
