"""What a service lets a caller ask for, and the nearest such configuration to a wish."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

import numpy as np

from scaling.errors import InvalidConfigError
from scaling.runs.record import Config
from scaling.runs.table import Array, Runs
from scaling.units import (
    FLOPS_PER_PARAMETER_TOKEN,
    Interval,
    Unit,
    format_flops,
    transformer_parameters,
)

USUAL_ASPECT = 56.0
"""Width over depth of a conventional Transformer."""
USUAL_HEAD_DIM = 64.0
# Weights of squared log errors when choosing a shape. Size matters most: a 10% miss in it
# counts as much as a factor of 1.6 in aspect, or of 2 in head size.
ASPECT_WEIGHT, HEAD_WEIGHT = 0.04, 0.02
TUNING_WEIGHT = 0.001
"""In a list of runs, rate and batch only break ties between runs of one size."""


@dataclass(frozen=True)
class Space:
    """The allowed settings. An empty tuple or None means that there is no such setting."""

    unit: Unit = "flops"
    widths: tuple[int, ...] = field(default=(), repr=False)
    layers: tuple[int, ...] = ()
    heads: tuple[int, ...] = ()
    head_dim: int | None = None
    """If set, the width must equal heads × head_dim."""
    parameters: Interval = (1e3, 1e15)
    """The range of sizes, where the shape is not a setting."""
    batch_sizes: tuple[int, ...] = ()
    learning_rates: Interval | None = None
    flops_levels: tuple[float, ...] = ()
    """The only amounts of compute on sale; the final run is not bound to them."""
    tokens: Interval = (1.0, 1e18)
    seq_len: int = 512
    step_multiple: int | None = None
    """If set, a run takes a whole number of steps, and a multiple of this."""
    vocab_size: int | None = None
    max_seconds: Interval = (1.0, 1e9)
    """The range of time limits, where the unit is seconds."""
    pool: tuple[Config, ...] = field(default=(), repr=False)
    """If not empty, the only runs on sale."""
    finals: tuple[Config, ...] = ()
    """If not empty, the only choices for the final run."""

    def reservation(self, config: Config) -> float:
        """The most that a run can cost."""
        return config.flops if self.unit == "flops" else config.max_seconds or math.inf

    @property
    def shapes(self) -> tuple[Array, Array, Array]:
        """Width, layers and heads of each buildable model, with head size nearest the usual."""
        return _shapes(self.widths, self.layers, self.heads, self.head_dim)

    @cached_property
    def pool_table(self) -> Runs:
        return Runs.from_configs(self.pool)

    @cached_property
    def final_table(self) -> Runs:
        return Runs.from_configs(self.finals)

    @cached_property
    def size_range(self) -> Interval:
        """The smallest and largest parameter counts that can be built."""
        if self.finals:
            sizes = [config.parameters for config in self.pool + self.finals]
            return min(sizes), max(sizes)
        if not self.widths:
            return self.parameters
        built = transformer_parameters(*self.shapes[:2])
        return float(built.min()), float(built.max())

    def pinned(self, learning_rate: float | None, batch_size: int | None) -> Space:
        """The same space with the rate, the batch size or both fixed."""
        rates = (learning_rate, learning_rate) if learning_rate else self.learning_rates
        batches = (batch_size,) if batch_size else self.batch_sizes
        return replace(self, learning_rates=rates, batch_sizes=batches)

    def check_tuning(self, learning_rate: float | None, batch_size: int | None) -> None:
        """Raise InvalidConfigError if either is given and not allowed."""
        if batch_size is not None:
            _check_choice("batch_size", batch_size, self.batch_sizes)
        if learning_rate is not None and self.learning_rates:
            _check_range("learning_rate", learning_rate, self.learning_rates)

    def check(self, config: Config) -> None:
        """Raise InvalidConfigError, naming the field and its range, unless the run is on sale."""
        if self.pool:
            if config not in self._pool:
                raise InvalidConfigError("That configuration is not among the runs on sale.")
            return
        _check_choice("d_model", config.d_model, self.widths)
        _check_choice("num_layers", config.num_layers, self.layers)
        _check_choice("num_heads", config.num_heads, self.heads)
        if self.head_dim and config.d_model != (config.num_heads or 0) * self.head_dim:
            raise InvalidConfigError(f"d_model must equal num_heads × {self.head_dim}")
        if not self.widths:
            _check_range("parameters", config.parameters, self.parameters)
        self.check_tuning(config.learning_rate or 0, config.batch_size or 0)
        _check_choice("train_flops", config.flops, self.flops_levels)
        _check_range("tokens", config.tokens, self.tokens)
        if self.step_multiple and config.tokens % (step := self._token_step(config.batch_size)):
            raise InvalidConfigError(f"tokens must be a multiple of {step}, got {config.tokens:g}")
        if self.unit == "seconds":
            _check_range("max_seconds", config.max_seconds, self.max_seconds)

    def build(
        self,
        parameters: float,
        flops: float,
        *,
        learning_rate: float = 1e-3,
        batch_size: float = 128,
        aspect: float = USUAL_ASPECT,
        final: bool = False,
    ) -> Config:
        """The allowed, buildable configuration nearest to a wish; `final` for the big run."""
        if choices := (self.finals if final else self.pool):
            table = self.final_table if final else self.pool_table
            miss = np.log(table.flops / flops) ** 2 + np.log(table.parameters / parameters) ** 2
            for column, wish in (
                (table.learning_rate, learning_rate),
                (table.batch_size, batch_size),
            ):
                if column is not None:
                    miss += TUNING_WEIGHT * np.nan_to_num(np.log(column / wish)) ** 2
            return choices[int(miss.argmin())]
        shape = None
        if self.widths:
            width, depth, heads = self.shapes
            miss = (
                np.log(transformer_parameters(width, depth) / parameters) ** 2
                + ASPECT_WEIGHT * np.log(width / depth / aspect) ** 2
                + HEAD_WEIGHT * np.log(width / heads / USUAL_HEAD_DIM) ** 2
            )
            best = int(miss.argmin())
            shape = int(width[best]), int(depth[best]), int(heads[best])
        return self.configure(shape or parameters, flops, learning_rate, batch_size, final=final)

    def configure(
        self,
        model: tuple[int, int, int] | float,
        flops: float,
        learning_rate: float,
        batch_size: float,
        *,
        final: bool = False,
    ) -> Config:
        """A run of a given shape (width, layers, heads) or size, other settings made allowed."""
        shape: tuple[int | None, int | None, int | None] = (None, None, None)
        if isinstance(model, tuple):
            shape, size = model, transformer_parameters(float(model[0]), float(model[1]))
        else:
            size = _clamp(float(round(model)), self.parameters)
        batch = int(_nearest(batch_size, self.batch_sizes)) if self.batch_sizes else None
        rate = _clamp(learning_rate, self.learning_rates) if self.learning_rates else None
        if self.flops_levels and not final:
            flops = _nearest(flops, self.flops_levels)
        tokens = flops / (FLOPS_PER_PARAMETER_TOKEN * size)
        if not self.flops_levels:
            step = self._token_step(batch)
            fewest, most = math.ceil(self.tokens[0] / step), self.tokens[1] // step
            tokens = float(step * _clamp(tokens // step, (fewest, most)))
            flops = FLOPS_PER_PARAMETER_TOKEN * size * tokens
        return Config(size, tokens, float(flops), *shape, batch, rate)

    def _token_step(self, batch_size: int | None) -> int:
        return self.seq_len * (batch_size or 1) * self.step_multiple if self.step_multiple else 1

    @cached_property
    def _pool(self) -> frozenset[Config]:
        return frozenset(self.pool)


@lru_cache(maxsize=16)
def _shapes(
    widths: tuple[int, ...], layers: tuple[int, ...], heads: tuple[int, ...], head_dim: int | None
) -> tuple[Array, Array, Array]:
    width, head = np.array(widths, dtype=float), np.array(heads, dtype=float)
    size = width[:, None] / head
    fits = size == head_dim if head_dim else size % 1 == 0
    choice = np.where(fits, np.abs(np.log(size / USUAL_HEAD_DIM)), np.inf).argmin(axis=1)
    buildable = fits.any(axis=1)
    return (
        np.repeat(width[buildable], len(layers)),
        np.tile(np.array(layers, dtype=float), int(buildable.sum())),
        np.repeat(head[choice][buildable], len(layers)),
    )


def _nearest(value: float, choices: tuple[float, ...]) -> float:
    return min(choices, key=lambda choice: abs(math.log(choice / value)))


def _clamp(value: float, bounds: Interval) -> float:
    return min(max(float(value), bounds[0]), bounds[1])


def _check_range(name: str, value: float | None, bounds: Interval) -> None:
    if value is None or not bounds[0] <= value <= bounds[1]:
        raise InvalidConfigError(
            f"{name} must be in range [{bounds[0]:g}, {bounds[1]:g}], got {value}"
        )


def _check_choice(name: str, value: float | None, choices: tuple[float, ...]) -> None:
    if not choices or value in choices:
        return
    if len(choices) > 2 and choices[-1] - choices[0] == len(choices) - 1:
        _check_range(name, value, (choices[0], choices[-1]))
        raise InvalidConfigError(f"{name} must be a whole number, got {value}")
    listed = ", ".join(format_flops(c) if c > 1e6 else str(c) for c in choices)
    raise InvalidConfigError(f"{name} must be one of {listed}, got {value or 0:g}")
