"""The tables that a world is asked about: any that a user holds, and the usual sweeps."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from scaling.errors import InputError
from scaling.runs.record import Config
from scaling.runs.table import SIZES, Array, Runs
from scaling.units import (
    tokens_for,
    training_flops,
    transformer_parameters,
)

MOST_RUNS = 1_000_000


def as_runs(table: Any) -> Runs:
    """Runs from a configuration, a dict of columns, a list of rows, a data frame or a file.

    Every row is kept, in order. Any two of parameters, tokens and flops give the third.
    """
    if isinstance(table, Runs):
        return table
    rows = [table] if isinstance(table, Config) else table
    if isinstance(rows, list | tuple):
        if all(isinstance(row, Config) for row in rows):
            return Runs.from_configs(rows)
        table = {name: [row.get(name) for row in rows] for row in rows for name in row}
    elif not isinstance(table, Mapping) and hasattr(table, "columns"):
        table = {name: np.asarray(table[name]) for name in table.columns}
    if isinstance(table, Mapping) and (runs := _under_own_names(dict(table))) is not None:
        return runs
    from scaling.runs.load import load_runs

    return load_runs(table, need_loss=False)


def _under_own_names(columns: dict[str, Any]) -> Runs | None:
    try:
        shapes = {np.shape(column) for column in columns.values()} - {(), (1,)}
        if len(shapes) > 1 or any(len(shape) > 1 for shape in shapes):
            raise ValueError("each must be one value, or a flat list as long as the others")
        if "parameters" not in columns and columns.keys() >= {"d_model", "num_layers"}:
            shape = (np.asarray(columns[name], dtype=float) for name in ("d_model", "num_layers"))
            columns["parameters"] = transformer_parameters(*shape)
        given = {name: np.asarray(columns[name], dtype=float) for name in SIZES if name in columns}
        if len(given) < 2:
            return None
        for name, column in given.items():
            if not np.all((column > 0) & (column < np.inf)):
                raise ValueError(f"{name} must be above 0 and finite")
        if "flops" not in given:
            given["flops"] = training_flops(given["parameters"], given["tokens"])
        for name, other in ("parameters", "tokens"), ("tokens", "parameters"):
            if name not in given:
                given[name] = tokens_for(given["flops"], given[other])
        return Runs.of(columns | given)
    except ValueError as error:
        raise InputError(f"Those columns do not make a table of runs: {error}.") from None


def sweep(
    axes: Mapping[str, ArrayLike], sizes: int, span: float, best_size: Callable[[float], float]
) -> Runs:
    """Every combination of the axes' values. With `flops` alone, sizes go around the best."""
    values = {name: np.ravel(axis) for name, axis in axes.items()}
    scales = values.keys() & {*SIZES, "tokens_per_parameter"}
    if values.keys() >= {"d_model", "num_layers"}:
        scales.add("parameters")
    if scales == {"flops"}:
        if sizes < 1 or not span >= 1:
            raise InputError("A profile needs a size or more, and a span of at least 1.")
        values["parameters"] = span ** (np.linspace(-0.5, 0.5, sizes) * (sizes > 1))
    elif len(scales) != 2 or ("tokens_per_parameter" in scales and "parameters" not in scales):
        raise InputError(
            "Give parameters and tokens for a grid, flops (with or without parameters) for "
            "IsoFLOP profiles, or parameters and tokens_per_parameter for a ladder."
        )
    if not 0 < (count := np.prod([float(len(v)) for v in values.values()])) <= MOST_RUNS:
        raise InputError(f"That is {count:,.0f} runs, and a sample holds 1 to {MOST_RUNS:,}.")
    order = sorted(values, key=lambda name: (name != "flops", name != "parameters"))
    grids = np.meshgrid(*(values[name] for name in order), indexing="ij")
    columns: dict[str, Array] = {n: grid.ravel() for n, grid in zip(order, grids, strict=True)}
    if "flops" in columns:
        columns["budget"] = columns["flops"] = columns["flops"].astype(float)
    if scales == {"flops"}:
        best = [best_size(flops) for flops in as_runs(columns).flops.tolist()]
        columns["parameters"] = np.round(columns["parameters"] * best)
    if "tokens_per_parameter" in columns:
        size = as_runs(columns | {"tokens": 1.0}).parameters
        columns["tokens"] = size * columns.pop("tokens_per_parameter")
    return as_runs(columns)
