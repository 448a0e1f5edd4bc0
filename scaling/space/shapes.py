"""The buildable Transformer nearest to a size, a width over depth and a head size."""

from functools import lru_cache

import numpy as np

from scaling.runs.table import Array
from scaling.space.dimensions import nearest
from scaling.units import Interval, transformer_parameters, transformer_width

USUAL_ASPECT = 56.0
"""Width over depth of a conventional Transformer."""
USUAL_HEAD_DIM = 64.0
ASPECT_WEIGHT, HEAD_WEIGHT = 0.04, 0.02
"""Weights of squared log misses. Size matters most: a 10% miss in it counts as much as a factor
of 1.6 in aspect, or of 2 in head size."""
KERNEL_MULTIPLE, LARGEST_HEAD = 8, 256
"""The customary head sizes, which attention kernels take."""
STAND_IN = 0.1
"""A width without a customary head size is dropped if one with it is this near, in logarithms."""
HEAD_STEP = np.log(2) / 4
HEAD_GRID = HEAD_STEP * np.arange(49)
"""The log head sizes, 1 to 4096, for which each width's best number of heads is tabulated."""
DEPTHS, WIDTHS = np.arange(-2, 3)[:, None], np.arange(-2, 2)[:, None, None]
"""The neighbours that are compared, as offsets from the ideal depth and from each one's width."""


class Shapes:
    """Widths crossed with depths, within bounds on the size."""

    def __init__(
        self,
        widths: tuple[int, ...],
        layers: tuple[int, ...],
        heads: tuple[int, ...],
        head_dim: int | None,
        sizes: Interval,
    ) -> None:
        width, count = np.unique(widths).astype(float), np.unique(heads).astype(float)
        depth, head = np.unique(layers).astype(float), width[:, None] / count
        fits = head == head_dim if head_dim else head % 1 == 0
        width, head, fits = (each[fits.any(axis=1)] for each in (width, head, fits))
        size = transformer_parameters(width[:, None], depth)
        inside = (sizes[0] <= size) & (size <= sizes[1])
        row, column = np.nonzero(inside)
        self.all: tuple[Array, Array, Array] = np.empty(0), np.empty(0), np.empty(0)
        """Width, layers and heads of each buildable model, with head size nearest the usual."""
        if not len(row):
            return
        usual = np.where(fits, np.abs(np.log(head / USUAL_HEAD_DIM)), np.inf).argmin(axis=1)
        self.all = width[row], depth[column], count[usual][row]

        customary = fits & (head % KERNEL_MULTIPLE == 0) & (head <= LARGEST_HEAD)
        good, kept = customary.any(axis=1), inside.any(axis=1)
        if (good & kept).any():
            kept &= good | (np.abs(np.log(nearest(width, width[good & kept]) / width)) > STAND_IN)
        fits = np.where(good[:, None], customary, fits)[kept]
        inside, head, self._widths = inside[kept], head[kept], width[kept]
        self.size_range = float(size[kept][inside].min()), float(size[kept][inside].max())
        self._depths, inside = depth[inside.any(axis=0)], inside[:, inside.any(axis=0)]
        self._first = inside.argmax(axis=0)
        self._last = self._first + inside.sum(axis=0) - 1
        # Each width's head sizes get a stretch of one axis, so that one search serves them all.
        offsets = 100.0 * np.arange(len(head))[:, None]
        keys = (offsets + np.log(head))[fits] - 1
        self._heads = nearest(offsets + HEAD_GRID - 1, np.append(keys, -100.0)) + 1 - offsets
        self._log_widths, self._log_depths = np.log(self._widths), np.log(self._depths)

    def snap(self, size: Array, aspect: Array, head_size: Array) -> tuple[Array, Array, Array]:
        """Width, layers and heads for each wish."""
        size = np.clip(size, *self.size_range)
        ideal = np.clip(transformer_width(size, aspect), self._widths[0], self._widths[-1])
        volume, head = np.log(size / transformer_parameters(1.0, 1.0)), np.log(head_size)
        depths = self._log_depths.searchsorted(volume - 2 * np.log(ideal)) + DEPTHS
        depths = depths.clip(0, len(self._depths) - 1)
        log_depth = self._log_depths[depths]
        exact = (volume - log_depth) / 2
        widths = self._log_widths.searchsorted(exact) + WIDTHS
        widths = np.minimum(np.maximum(widths, self._first[depths]), self._last[depths])
        log_width = self._log_widths[widths]
        grid = (head / HEAD_STEP).round().clip(0, len(HEAD_GRID) - 1).astype(int)
        log_head = self._heads.take(widths * len(HEAD_GRID) + grid)
        miss = (
            4 * (log_width - exact) ** 2
            + ASPECT_WEIGHT * (log_width - (log_depth + np.log(aspect))) ** 2
            + HEAD_WEIGHT * (log_head - head) ** 2
        )
        i, j = np.divmod(miss.reshape(WIDTHS.size * DEPTHS.size, -1).argmin(axis=0), DEPTHS.size)
        rows = np.arange(len(size))
        width = self._widths[widths[i, j, rows]]
        return width, self._depths[depths[j, rows]], (width / np.exp(log_head[i, j, rows])).round()


shapes_of = lru_cache(maxsize=32)(Shapes)
