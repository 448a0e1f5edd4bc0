"""How the law sees runs: which terms it gets, and each column as a centred logarithm."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from scaling.errors import InputError
from scaling.laws.modifiers import fresh_tokens
from scaling.laws.terms import BOWLS, Bowl, Layout, coordinate
from scaling.model.columns import BOTH, MODIFIED, choose, own_names
from scaling.model.free import Unknowns
from scaling.runs.table import Array, Runs, as_labels, is_label
from scaling.space import USUAL_ASPECT, USUAL_HEAD_DIM, Choices, Dimension, Range, Space
from scaling.space.infer import infer_space
from scaling.units import Number, tokens_for, training_flops, transformer_width

USUAL_TOKENS_PER_PARAMETER = 20.0
"""The rule of thumb of Hoffmann et al. 2022."""
PROPORTIONS = {"aspect": ("num_layers", USUAL_ASPECT), "head_size": ("num_heads", USUAL_HEAD_DIM)}
"""A shape's two settings: the count that divides the width, and the usual result."""
USUAL_STEPS, USUAL_SIZE = 5000.0, 25e6
"""The run at which the short-run term is stated. Any would do, but its priors depend on it."""
PLATEAU = 0.66
"""Short runs linger near the loss of word frequencies, about this share of an untrained model's."""
APART = math.log(1.5)
"""Rounding to powers of two moves a setting less than this from a rule; a sweep moves it more."""
HEADROOM = 3.0
"""Signed losses are raised to this many times their range, and then span what real ones do."""
MOST_EPOCHS = 100.0
"""Runs with more than about this many are alike, to the misfit as to the law."""


def usual_size(flops: Number) -> Number:
    size: Number = (flops / training_flops(1.0, USUAL_TOKENS_PER_PARAMETER)) ** 0.5
    return size


def setting(runs: Runs, name: str) -> Any:
    """A setting's column, with NaN where the runs do not say."""
    if name in runs:
        return runs[name]
    if name in PROPORTIONS and runs.d_model is not None and PROPORTIONS[name][0] in runs:
        return runs.d_model / runs[PROPORTIONS[name][0]]
    return np.full(len(runs), np.nan)


def width(runs: Runs) -> Array:
    """As given, or else that of a Transformer of this size and these proportions."""
    aspect = np.nan_to_num(setting(runs, "aspect"), nan=USUAL_ASPECT)
    given, implied = setting(runs, "d_model"), transformer_width(runs.parameters, aspect)
    return np.where(np.isnan(given), implied, given)


def is_swept(runs: Runs, name: str) -> bool:
    """Whether a setting varies apart from scale. One that follows a rule is part of the recipe."""
    values = setting(runs, name)
    if is_label(values) or not (known := values > 0).any():
        return len(np.unique(values[values == values])) > 1
    logs = np.log(values[known])
    size, tokens = np.nan_to_num(np.log([runs.parameters[known], runs.tokens[known]]))
    if not np.ptp(logs):
        return False
    order = np.lexsort((tokens, size))
    same_size, changed = np.diff(size[order]) == 0, np.abs(np.diff(logs[order]))
    if (same_size & (np.diff(tokens[order]) < 0.02) & (changed > 0.1)).sum() > 1:
        return True
    if same_size.mean() > 1 / 3 and not changed[same_size].any():
        return False
    basis = np.column_stack([np.ones(len(logs)), size - size.mean(), tokens - tokens.mean()])
    apart = np.abs(logs - basis @ np.linalg.lstsq(basis, logs)[0]) > APART
    return bool(apart.sum() >= max(3, 0.1 * len(logs)))


def open_settings(space: Space) -> dict[str, Dimension]:
    """What a space leaves to choose besides the size, with a shape as its two proportions."""
    found = dict(space.dimensions)
    listed = space.pool_table if space.pool else None
    if space.widths:
        listed = Runs.of(
            dict(zip(("d_model", "num_layers", "num_heads"), space.shapes, strict=True))
        )
    if listed is not None:
        found |= _proportions(listed)
    if space.widths and not space.head_dim and len(space.heads) > 1:
        found["head_size"] = Range(
            min(space.widths) / max(space.heads), max(space.widths) / min(space.heads)
        )
    return {name: allowed for name, allowed in found.items() if allowed.varies}


def swept_settings(table: Runs, space: Space) -> dict[str, Dimension]:
    """The settings about which a table can speak."""
    found = dict(space.dimensions) | _proportions(table)
    tried = infer_space(table).dimensions  # Fixing the big run's rate does not undo a sweep.
    found |= {name: tried[name] for name in tried if name in found and not found[name].varies}
    return {
        name: allowed for name, allowed in found.items() if allowed.varies and is_swept(table, name)
    }


def table_terms(
    table: Runs, inputs: Sequence[str], space: Space | None
) -> tuple[Space, dict[str, Dimension], list[str]]:
    """A table's space, the settings to model, and the table's own names for `inputs`."""
    shape = [name for name in inputs if name in PROPORTIONS and name not in table]
    named = own_names(table.with_columns(**{name: setting(table, name) for name in shape}), inputs)
    labels = [name for name in named if is_label(setting(table, name))]
    own = infer_space(table, settings=[*labels, *choose(table, named, [*labels, *BOWLS]).free])
    space = replace(space, settings={**own.settings, **space.settings}) if space else own
    known = dict(own.dimensions) | _proportions(table)
    if named:
        settings = {name: known[name] for name in named if name in known and known[name].varies}
    else:
        settings = swept_settings(table, space)
    settings = {name: each for name, each in settings.items() if name in BOWLS or each.labelled}
    return space, settings, named


def _proportions(runs: Runs) -> dict[str, Dimension]:
    columns = {name: values[values > 0] for name in PROPORTIONS for values in [setting(runs, name)]}
    return {name: Range(float(v.min()), float(v.max())) for name, v in columns.items() if len(v)}


@dataclass(frozen=True)
class Axis:
    """A setting as a coordinate: natural logs if the field knows it, else its range as −1 to 1."""

    allowed: Dimension
    centre: float = 0.0
    unit: float = 1.0

    @classmethod
    def of(cls, name: str, allowed: Dimension) -> Axis:
        if _is_label(allowed):
            return cls(allowed)
        low, high = (
            np.log([allowed.low, allowed.high]) if allowed.log else (allowed.low, allowed.high)
        )
        centre = math.log(PROPORTIONS[name][1]) if name in PROPORTIONS else (low + high) / 2
        return cls(allowed, centre, 1.0 if name in BOWLS else (high - low) / 2)

    @cached_property
    def choices(self) -> Any:
        """Of a label; empty for a number."""
        return (
            self.allowed.column
            if isinstance(self.allowed, Choices) and _is_label(self.allowed)
            else ()
        )

    @property
    def stride(self) -> float:
        """How far from the best guess a setting is worth trying: about 0.5% in loss."""
        return 0.8 if self.unit == 1 else 0.55

    @cached_property
    def ends(self) -> Array:
        return self.place(np.array([self.allowed.low, self.allowed.high]))

    def place(self, values: Array) -> Array:
        with np.errstate(all="ignore"):
            return ((np.log(values) if self.allowed.log else values) - self.centre) / self.unit

    def value(self, places: Array) -> Array:
        values = self.centre + self.unit * places
        return np.exp(values) if self.allowed.log else values


@dataclass(frozen=True)
class Inputs:
    """The law's view of any runs, fixed by the table that it is fitted to."""

    scales: Mapping[str, str]
    """The column behind each of the law's scales."""
    origin: Mapping[str, float]
    """The logarithm from which each scale, and the loss, is measured."""
    axes: Mapping[str, Axis]
    extras: frozenset[str]
    ceiling: float
    """The log loss, less the origin's, above which a run has barely begun to learn."""
    seq_len: int
    vocab_size: int
    free: Unknowns
    shift: float
    """Added to losses that are not all positive, so that they have a logarithm."""
    fixed: Mapping[str, float]
    """The law's inputs that describe the table, and the log of the fewest experts in it."""
    rows: int

    @classmethod
    def of(
        cls,
        table: Runs,
        space: Space,
        settings: Mapping[str, Dimension],
        top: Runs,
        named: Sequence[str] = (),
    ) -> Inputs:
        """`top` is the run from which all is measured. `named` replaces the usual columns."""
        chosen = choose(table, named, settings)
        scales, extras = chosen.scales, {MODIFIED[name] for name in chosen.modified}
        origin = {
            name: math.log(top[held][0] or table[held].max()) for name, held in scales.items()
        }
        lowest = float(top.loss[0])
        shift = 0.0 if lowest > 0 else HEADROOM * (float(np.ptp(table.loss)) or 1.0) - lowest
        origin["loss"] = math.log(lowest + shift)
        logs = np.log(table.loss + shift)
        fixed = {"spread": max(float(logs.std()), 1e-3)} if len(table) else {}
        if scales == BOTH:
            flops = float(training_flops(top.parameters, top.tokens)[0])
            size = usual_size(flops)
            origin |= {"size": math.log(size), "tokens": math.log(tokens_for(flops, size))}
            if space.vocab_size and not shift:
                extras |= {"embedding", "ceiling"}
            if {"learning_rate", "batch_size"} & settings.keys():
                extras |= {"steps", "ceiling"}
            if "unique_tokens" in space.settings:
                extras.add("epochs")
        elif list(scales) == ["tokens"]:
            extras.add("start")
            amounts = table[scales["tokens"]]
            fixed["start"] = math.log(amounts[amounts > 0].min()) - origin["tokens"]
        if "unique_tokens" in chosen.modified:
            extras.add("brief")
        if len(scales) == 1:
            extras.add("rise")
        if "experts" in chosen.modified:
            fixed["experts"] = math.log(np.nan_to_num(table["experts"], nan=1).clip(1).min())
        elif "experts" in space.settings and "experts" not in settings and "size" in scales:
            extras.add("experts")
        highest = logs.max() if len(table) else math.log(7 * top.loss[0])
        if space.vocab_size and not shift:
            highest = math.log(PLATEAU * math.log(space.vocab_size))
        ceiling = max(float(highest) - origin["loss"], 0.35)
        # A setting whose best value follows others comes after them.
        order = sorted(settings, key=lambda name: len(BOWLS.get(name, Bowl()).follows))
        axes = {name: Axis.of(name, settings[name]) for name in order}
        rest = (
            space.seq_len,
            space.vocab_size or 0,
            Unknowns.of(table, chosen.free, space),
            shift,
        )
        return cls(scales, origin, axes, frozenset(extras), ceiling, *rest, fixed, len(table))

    @property
    def columns(self) -> tuple[str, ...]:
        """The table's columns that the law uses, its scales first. A shape is its proportions."""
        modified = (name for name, term in MODIFIED.items() if term in self.extras)
        return tuple(
            dict.fromkeys((*self.scales.values(), *modified, *self.free.warps, *self.axes))
        )

    @property
    def sized(self) -> bool:
        """Whether the scales are parameters and tokens, so that compute has a best split."""
        return self.scales == BOTH

    @property
    def usual(self) -> bool:
        """Whether the table is of the kind that the shipped priors were learned from."""
        return self.sized and not self.shift and not self.free.warps

    def along(self, x: Mapping[str, Array]) -> list[Array]:
        """Where placed runs lie on each scale. With no scale, all lie in one place."""
        if "epochs" in self.extras:
            return [x["size"], fresh_tokens(x["tokens"], x["epochs"], MOST_EPOCHS)]
        return [x[name] for name in self.scales] or [0 * next(iter(x.values()))]

    def level(self, loss: Array) -> Array:
        """Losses as the law gives them."""
        return np.log(loss + self.shift) - self.origin["loss"]

    def loss(self, log_loss: Array) -> Array:
        """What a model's `log_loss`, `belief` or `draws` gives, on the table's own scale."""
        return np.exp(log_loss) - self.shift

    @cached_property
    def layout(self) -> Layout:
        counts = {name: len(axis.choices) for name, axis in self.axes.items()}
        numbers = tuple(name for name, count in counts.items() if not count)
        labels = tuple(pair for pair in counts.items() if pair[1])
        return Layout(tuple(self.scales), numbers, labels, self.extras, tuple(self.free.warps))

    def __call__(self, runs: Runs) -> dict[str, Array]:
        """A number that a run does not state is NaN."""
        ones = np.ones(len(runs))
        x = {name: value * ones for name, value in self.fixed.items()}
        for name, held in self.scales.items():
            values = setting(runs, held)
            if "start" in self.extras and not is_label(values):  # The curve is flat before it.
                least = math.exp(self.origin[name] + self.fixed["start"]) / 100
                values = np.where(values == 0, least, values)
            if not self.sized and (is_label(values) or not (values > 0).all()):
                raise InputError(f"The law needs a positive {held!r} for every run.")
            x[name] = np.log(values) - self.origin[name]
        for name, warp in self.free.warps.items():
            if is_label(values := setting(runs, name)):
                raise InputError(f"{name!r} must be a number, as it is in the fitted runs.")
            x[coordinate(name)] = warp.place(values)
        for name, axis in self.axes.items():
            values = setting(runs, name)
            values = as_labels(values) if axis.allowed.labelled else values
            for index, choice in enumerate(axis.choices):
                x[coordinate(name, index)] = 1.0 * (values == choice)
            if not len(axis.choices):
                x[coordinate(name)] = axis.place(values)
        if "rise" in self.extras:
            (x["rise"],) = self.along(x)
        if "embedding" in self.extras:
            x["embedding"] = self.vocab_size * width(runs) / runs.parameters
        if "ceiling" in self.extras:
            x["ceiling"] = self.ceiling * ones
        if "steps" in self.extras:
            x["steps"] = np.log(
                runs.tokens / setting(runs, "batch_size") / self.seq_len / USUAL_STEPS
            )
            x["absolute_size"] = np.log(runs.parameters / USUAL_SIZE)
            x["best_loss"] = self.origin["loss"] * ones
        if "epochs" in self.extras:
            x["epochs"] = np.nan_to_num(np.log(runs.tokens / setting(runs, "unique_tokens"))).clip(
                0
            )
        if "experts" in self.extras:
            x["experts"] = np.nan_to_num(
                np.log(setting(runs, "experts").clip(1)), nan=self.fixed.get("experts", 0.0)
            )
        return x


def _is_label(allowed: Dimension) -> bool:
    return (
        isinstance(allowed, Choices) and isinstance(allowed.values[0], str | bool)
    ) or allowed.labelled
