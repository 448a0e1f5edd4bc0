"""What a service lets a caller ask for, and the nearest such configuration to a wish."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from scaling.errors import InputError, InvalidConfigError
from scaling.runs.record import FIELDS, Config, Frozen
from scaling.runs.table import Array, Mask, Runs, is_label
from scaling.space.constraints import narrow
from scaling.space.dimensions import Choices, Dimension, Range, dimension, nearest
from scaling.space.shapes import USUAL_ASPECT, USUAL_HEAD_DIM, Shapes, shapes_of
from scaling.units import Interval, Unit, tokens_for, training_flops, transformer_parameters

SHAPE = {"d_model": "widths", "num_layers": "layers", "num_heads": "heads"}
TUNING = {"learning_rate": "learning_rates", "batch_size": "batch_sizes"}
"""The settings that are fields of `Config`, and the fields of `Space` that hold their values."""
SIZES = ("parameters", "tokens")
RESERVED = frozenset(
    {*FIELDS, "aspect", "head_size", "final", "seq_len", "steps", "folder", "result", "budget"}
    | {"held_out", "loss", "status", "cost", "seconds", "progress", "round", "ticket", "note"}
    | {"notes", "loss_interval", "parameters_interval", "unconstrained_parameters", "size_error"}
)
"""Names that stand beside own settings in a wish, a trainer's JSON, an export or an answer."""
ANY_SIZE = (1e3, 1e15)
TUNING_WEIGHT = 0.001
"""In a list of runs, settings only break ties between runs of one size."""


@dataclass(frozen=True, repr=False)
class Space:
    """The allowed settings. An empty tuple or None means that there is no such setting."""

    unit: Unit = "flops"
    widths: tuple[int, ...] = field(default=(), repr=False)
    layers: tuple[int, ...] = ()
    heads: tuple[int, ...] = ()
    head_dim: int | None = None
    """If set, the width must equal heads × head_dim."""
    parameters: Interval = ANY_SIZE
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
    settings: Mapping[str, Any] = Frozen({})
    """The user's own settings: for each name, anything that `dimension` reads."""

    def __post_init__(self) -> None:
        own = {}
        for name, spec in self.settings.items():
            if name in RESERVED or not name:
                raise InputError(f"{name!r} already has a meaning, and cannot name an own setting.")
            try:
                own[name] = dimension(spec)
            except InputError as error:
                raise InputError(f"{name}: {error}") from None
        object.__setattr__(self, "settings", Frozen(own))

    def __repr__(self) -> str:
        # Stored studies of simulated worlds are known by a hash of this text.
        names = [f.name for f in fields(self) if f.repr and (self.settings or f.name != "settings")]
        return f"Space({', '.join(f'{name}={getattr(self, name)!r}' for name in names)})"

    @cached_property
    def dimensions(self) -> Mapping[str, Dimension]:
        """Every setting but the size and the shape, by name."""
        found: dict[str, Dimension] = {}
        if self.batch_sizes:
            found["batch_size"] = Choices(self.batch_sizes)
        if self.learning_rates:
            found["learning_rate"] = Range(*self.learning_rates)
        return found | dict(self.settings)

    @cached_property
    def limits(self) -> Mapping[str, Dimension]:
        """What each column of a run may hold: its shape, size and tokens, and the dimensions."""
        shape = {name: getattr(self, held) for name, held in SHAPE.items()}
        found: dict[str, Dimension] = {name: Choices(v) for name, v in shape.items() if v}
        found["parameters"] = Range(*self._sizes, log=False)
        return found | dict(self.dimensions) | {"tokens": Range(*self.tokens, log=False)}

    @property
    def shapes(self) -> tuple[Array, Array, Array]:
        """Width, layers and heads of each buildable model, with head size nearest the usual."""
        return self._shapes.all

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
        if self.widths and not len(self.shapes[0]):
            raise InputError(
                "This space has no shape: it needs layers, and heads that divide a width."
            )
        return self._shapes.size_range if self.widths else self.parameters

    def reservation(self, config: Config) -> float:
        """The most that a run can cost."""
        return config.flops if self.unit == "flops" else config.max_seconds or math.inf

    def allows(self, runs: Runs) -> Mask:
        """Which runs keep to the limits, in the columns that they have."""
        allowed = np.ones(len(runs), dtype=bool)
        for name, limit in self.limits.items():
            if name in runs:
                allowed &= limit.allows(runs[name])
        return allowed

    def check(self, config: Config) -> None:
        """Raise InvalidConfigError, naming the field and its range, unless the run is on sale."""
        if self.pool:
            if config not in self._pool:
                raise InvalidConfigError("That configuration is not among the runs on sale.")
            return
        values = config.values()
        for name, limit in self.limits.items():
            if name == "tokens" and self.flops_levels:  # Tokens follow from these.
                self._levels.check("train_flops", config.flops)
            limit.check(name, values.get(name))
        if self.head_dim and config.d_model != (config.num_heads or 0) * self.head_dim:
            raise InvalidConfigError(f"d_model must equal num_heads × {self.head_dim}")
        if unknown := sorted(config.settings.keys() - self.settings.keys()):
            raise InvalidConfigError(f"{unknown[0]} is not a setting of this space")
        if self.step_multiple and config.tokens % (step := self._token_step(config.batch_size)):
            raise InvalidConfigError(f"tokens must be a multiple of {step}, got {config.tokens:g}")
        if self.unit == "seconds":
            Range(*self.max_seconds, log=False).check("max_seconds", config.max_seconds)

    def snap(self, wishes: Mapping[str, Any]) -> Runs:
        """The allowed model nearest to each wish, with NaN for its tokens and FLOPs.

        `wishes` has a column `parameters`, and may have `aspect` (width over depth), `head_size`
        and any dimension. What it lacks is the usual or the middle, and other names are ignored.
        """
        size = np.asarray(wishes["parameters"], dtype=float)
        columns: dict[str, Any] = {"parameters": size.clip(*self.size_range)}
        if self.widths:
            aspect, head = (
                np.nan_to_num(wishes.get(name, usual), nan=usual)
                for name, usual in (("aspect", USUAL_ASPECT), ("head_size", USUAL_HEAD_DIM))
            )
            shape = self._shapes.snap(size, aspect, head)
            columns = dict(zip(SHAPE, shape, strict=True))
            columns["parameters"] = transformer_parameters(*shape[:2])
        for name, each in self.dimensions.items():
            columns[name] = each.snap(wishes.get(name, each.middle))
        return Runs.of(columns)

    def config(self, runs: Runs, row: int, final: bool = False) -> Config:
        """One snapped row with its `flops`, exactly as the service takes it."""
        cells = {name: column.item(row) for name, column in runs.columns().items()}
        if self.finals if final else self.pool:
            return self._listed(cells, final)
        settings = {n: each.rounded(cells[n]) for n, each in self.dimensions.items() if n in cells}
        return self.configure(self._model(runs, row), cells["flops"], final=final, **settings)

    def build(
        self,
        parameters: float,
        flops: float,
        *,
        aspect: float = USUAL_ASPECT,
        head_size: float = USUAL_HEAD_DIM,
        final: bool = False,
        **settings: Any,
    ) -> Config:
        """The allowed, buildable configuration nearest to a wish; `final` for the big run.

        Any dimension is a keyword, and is at its middle unless given.
        """
        if self.finals if final else self.pool:
            middles = {name: each.middle for name, each in self.dimensions.items()}
            wish = middles | settings | {"parameters": parameters, "flops": flops}
            return self._listed(wish, final)
        model = self._nearest_model(float(parameters), float(aspect), float(head_size))
        return self.configure(model, flops, final=final, **settings)

    def configure(
        self,
        model: tuple[int, ...] | float,
        flops: float,
        learning_rate: float | None = None,
        batch_size: float | None = None,
        *,
        final: bool = False,
        **settings: Any,
    ) -> Config:
        """A run of a given shape (width, layers, heads) or size, other settings made allowed.

        A rate or batch is ignored where there is no such setting, so one strategy suits any space.
        """
        if unknown := sorted(settings.keys() - self.settings.keys()):
            raise InputError(f"{unknown[0]} is not among this space's {list(self.dimensions)}.")
        settings |= {"learning_rate": learning_rate, "batch_size": batch_size}
        values: dict[str, Any] = {}
        for name, each in self.dimensions.items():
            wish = settings.get(name)
            if isinstance(wish, str):
                each.check(name, wish)
            values[name] = each.middle if wish is None else each.value(wish)
        if isinstance(model, tuple):
            values |= zip(SHAPE, model, strict=True)
            size = transformer_parameters(float(model[0]), float(model[1]))
        else:
            size = float(min(max(round(model), self.parameters[0]), self.parameters[1]))
        if self.flops_levels and not final:
            flops = float(nearest(flops, self.flops_levels))
        tokens, (fewest, most) = tokens_for(flops, size), self.tokens
        if not self.flops_levels or (final and not fewest <= tokens <= most):
            step = self._token_step(values.get("batch_size"))
            tokens = float(
                step * max(min(max(tokens // step, -(-fewest // step)), most // step), 1)
            )
            flops = training_flops(size, tokens)
        sizes = {"parameters": size, "tokens": float(tokens), "flops": float(flops)}
        return Config.from_values(values | sizes)

    def constrained(
        self,
        max: Mapping[str, float] | None = None,
        min: Mapping[str, float] | None = None,
        set: Mapping[str, Any] | None = None,
        *,
        widen: bool = False,
    ) -> Space:
        """The part of the space that keeps to bounds and fixed values, by column.

        Setting an unknown name adds a fixed dimension, and setting `parameters` takes the nearest
        size that can be built. `widen` suits a space whose ranges are guesses: it meets a demand
        that lies beyond them. A `pool` stays whole, since constraints are on the big run.
        """
        highest, lowest = max or {}, min or {}
        fixed = {name: value for name, value in (set or {}).items() if value is not None}
        changes: dict[str, Any] = {"settings": dict(self.settings)}
        for name in {**highest, **lowest, **fixed}:
            if name not in self.limits and (name not in fixed or name in SHAPE):
                raise InputError(f"{name} cannot be constrained: choose from {list(self.limits)}.")
            left = narrow(name, self.limits.get(name), highest, lowest, fixed, widen)
            counted = name in (*SHAPE, "batch_size", "seq_len")
            if not counted and name not in (*SIZES, "learning_rate"):
                changes["settings"][name] = left
            elif not left.high > 0 or (counted and left.low % 1):
                raise InputError(f"{name} must be a positive {'integer' if counted else 'number'}.")
            elif counted:
                counts = tuple(map(int, left.values if isinstance(left, Choices) else [left.low]))
                changes[(SHAPE | TUNING).get(name, name)] = (
                    counts[0] if name == "seq_len" else counts
                )
            else:
                changes[TUNING.get(name, name)] = left.low, left.high
        size = changes.pop("parameters")[0] if "parameters" in fixed else None
        space = replace(self, **changes)
        if self.finals:
            kept = space.allows(self.final_table)
            if size and kept.any():
                sizes = self.final_table.parameters
                kept &= sizes == nearest(size, sizes[kept])
            if not kept.any():
                raise InputError("None of the choices for the big run keeps to these constraints.")
            return replace(space, finals=tuple(self.finals[row] for row in np.flatnonzero(kept)))
        if space.widths and not len(space.shapes[0]):
            raise InputError("No shape that this space can build keeps to these constraints.")
        if size is None:
            return space
        built = space.snap({"parameters": [size]}).parameters.item()
        if not 1 / 1.25 < built / size < 1.25:
            raise InputError(f"The buildable size nearest to {size:g} parameters is {built:g}.")
        return replace(space, parameters=(built, built))

    def _nearest_model(self, size: float, aspect: float, head: float) -> tuple[int, ...] | float:
        if (wish := (size, aspect, head)) not in self._built:
            if len(self._built) > 4096:
                self._built.clear()
            runs = self.snap({"parameters": [size], "aspect": aspect, "head_size": head})
            self._built[wish] = self._model(runs, 0)
        return self._built[wish]

    @cached_property
    def _built(self) -> dict[tuple[float, ...], tuple[int, ...] | float]:
        """A grid asks for each model many times."""
        return {}

    def _model(self, runs: Runs, row: int) -> tuple[int, ...] | float:
        if self.widths:
            return tuple(round(runs[name][row]) for name in SHAPE)
        return float(runs.parameters[row])

    def _listed(self, wish: Mapping[str, Any], final: bool) -> Config:
        table = self.final_table if final else self.pool_table
        miss = np.zeros(len(table))
        for name, column in table.columns().items():
            if (value := wish.get(name)) is None:
                continue
            if is_label(column):
                distance = column != str(value)
            elif value > 0 and not (column <= 0).any():
                distance = np.nan_to_num(np.log(column / value)) ** 2
            else:
                distance = np.nan_to_num(column - value) ** 2
            miss += distance * (1 if name in ("parameters", "flops") else TUNING_WEIGHT)
        return (self.finals if final else self.pool)[int(miss.argmin())]

    def _token_step(self, batch_size: int | None) -> int:
        return self.seq_len * (batch_size or 1) * self.step_multiple if self.step_multiple else 1

    @property
    def _sizes(self) -> Interval:
        """Shapes are bounded in size only if the user said so."""
        return (1.0, 1e30) if self.widths and self.parameters == ANY_SIZE else self.parameters

    @cached_property
    def _shapes(self) -> Shapes:
        lists = tuple(self.widths), tuple(self.layers), tuple(self.heads)
        return shapes_of(*lists, self.head_dim, tuple(self._sizes))

    @cached_property
    def _levels(self) -> Choices:
        return Choices(self.flops_levels)

    @cached_property
    def _pool(self) -> frozenset[Config]:
        return frozenset(self.pool)
