"""The two stages of the textbook sweep, as lists of settings to cross."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from scaling.errors import InputError
from scaling.runs.record import Config
from scaling.services.space import flops_config
from scaling.space import Space


@dataclass(frozen=True)
class Sweep:
    """Lists to cross, outermost loop first. The defaults are the coarse stage."""

    flops: Sequence[float] = (1e13, 1e14, 1e15, 1e16, 1e17, 1e18)
    batch_sizes: Sequence[int] = (128,)
    widths: Sequence[int] = (128, 256, 512, 768, 1024)
    layers: Sequence[int] = (2, 4, 8, 12, 16, 24)
    heads: Sequence[int] = (2, 4, 8, 16)
    learning_rates: Sequence[float] = (1e-4, 3e-4, 1e-3)

    def configs(self) -> tuple[Config, ...]:
        """Every combination whose heads divide its width, without repeats."""
        return tuple(dict.fromkeys(self._cross()))

    def _cross(self) -> Iterator[Config]:
        for flops, batch, width, layers, heads, rate in itertools.product(*vars(self).values()):
            if width % heads == 0:
                yield flops_config(width, layers, heads, batch, rate, flops)


@dataclass(frozen=True)
class Refinement:
    """The second stage, relative to a centre."""

    flops: Sequence[float] = (1e16, 3e16, 1e17, 3e17, 1e18)
    batch_sizes: Sequence[int] = (128, 256)
    width_factors: Sequence[float] = (0.75, 1.0, 1.25)
    layer_offsets: Sequence[int] = (-2, 0, 2)
    heads: Sequence[int] = (2, 4, 8, 16)
    rate_factors: Sequence[float] = (0.5, 1.0, 2.0)

    def around(self, centre: Config, space: Space) -> Sweep:
        """The sweep about a centre, with each setting clamped to its range."""
        d_model, num_layers, learning_rate = centre.d_model, centre.num_layers, centre.learning_rate
        if not (d_model and num_layers and learning_rate and space.widths and space.learning_rates):
            raise InputError("This service has no width, depth and rate to refine.")

        def clamped(values: list[float], allowed: Sequence[float]) -> list[float]:
            return [float(value) for value in np.clip(values, allowed[0], allowed[-1])]

        widths = clamped([d_model * factor for factor in self.width_factors], space.widths)
        layers = clamped([num_layers + offset for offset in self.layer_offsets], space.layers)
        return Sweep(
            self.flops,
            self.batch_sizes,
            [round(width) for width in widths],
            [round(depth) for depth in layers],
            self.heads,
            clamped([learning_rate * factor for factor in self.rate_factors], space.learning_rates),
        )
