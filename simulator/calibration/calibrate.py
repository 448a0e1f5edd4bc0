"""From a table of runs to a world, with its cross-validated error."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator, default_rng
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from scaling.files import write_file
from scaling.runs.load import load_runs
from scaling.runs.table import SETTINGS, Array, Runs
from scaling.services.space import QUEUE_SPACE
from scaling.units import MAD_TO_SD
from simulator.calibration.fit import Problem
from simulator.calibration.offer import open_terms, prepare
from simulator.calibration.priors import MACHINE, centres, priors_for
from simulator.worlds.base import OFFERS
from simulator.worlds.families import Constants
from simulator.worlds.machine import Machine
from simulator.worlds.parametric import Parametric, record
from simulator.worlds.point import Point, Values
from simulator.worlds.replay import sequence_length
from simulator.worlds.replies import Steps, recorded_steps
from simulator.worlds.spec import WorldSpec

FOLDS = 5
VARIANTS = 48
RUNS_PER_LEVEL = 130
"""At most this many runs of each third of a decade of compute are fitted, so that a mass of
cheap runs neither outvotes the large ones nor slows the fit."""
COMPUTE_WEIGHT = 0.1
"""A run's weight grows as this power of its compute: a decade more counts a quarter more."""
INDEPENDENT_RUNS = 100
"""Misfit is shared between similar runs, so a table counts as no more than this many."""
FIRST_SCALE, LEAST_SCALE = 0.02, 1e-4
BEST_RUNS, KNEE_REACH = 5, 2.0
"""The exponents may drift from this multiple of the size and length of the best few runs."""
UNSEEN_SHIFT = 0.08
"""How far they may drift: published values of β for the Chinchilla runs are this far apart."""
CLIFF, CLIFF_STEPS = 7.0, 1000.0
"""Runs diverge at 6 to 8 times the best rate (Li et al. 2025), unless they are very short."""
OUTLIER = 0.2
"""A run this much worse than expected has diverged; one this much slower had a busy machine."""
ACTIVATION_BYTES = (82.0, 110.0)
"""The range that crashes the one recorded queue run that ran out of memory, and no other."""


class LargeRunError(NamedTuple):
    """The error over all runs of some compute or more."""

    least_flops: float
    runs: int
    loss_error: float


@dataclass(frozen=True)
class Calibration:
    """A fitted world. Each prediction comes from a fit that saw no run of that shape or size."""

    spec: WorldSpec
    runs: Runs
    predicted: Array
    predicted_seconds: Array | None

    def loss_error(self, least_flops: float = 0.0) -> float:
        """The mean absolute error in nats, over the runs of at least that compute."""
        return float(np.abs(self.predicted - self.runs.loss)[self.runs.flops >= least_flops].mean())

    def bands(self) -> list[LargeRunError]:
        """For all runs, and from each 1 or 3 times a power of ten within the table."""
        flops = self.runs.flops
        least, most = float(flops.min()), float(flops.max())
        decades = range(math.floor(math.log10(least)), math.ceil(math.log10(most)) + 1)
        edges = [edge for e in decades for k in "13" if least < (edge := float(f"{k}e{e}")) <= most]
        return [
            LargeRunError(x, int(np.sum(flops >= x)), self.loss_error(x)) for x in (least, *edges)
        ]

    @property
    def runtime_error(self) -> float | None:
        """The median relative error."""
        if self.predicted_seconds is None or self.runs.seconds is None:
            return None
        return float(np.median(np.abs(self.predicted_seconds / self.runs.seconds - 1)))

    def save(self, path: Path | str) -> None:
        """Write the file that `--world` and `load_world` take."""
        comment = f"Fitted to {len(self.runs)} runs by `scaling calibrate`."
        write_file(path, self.spec.to_toml(comment))


def calibrate(
    source: Any,
    columns: Mapping[str, str] | None = None,
    *,
    variants: int = VARIANTS,
    seed: int = 0,
) -> Calibration:
    """Fit a world to a file, a data frame or Runs.

    Runs that the FLOPs API or the queue API could have trained give a world of that API. Any
    other table gives one that sells any size, and rate and batch if it sweeps them.
    """
    runs, space = prepare(load_runs(source, columns))
    seq_len = sequence_length(runs) if space == "open" else OFFERS[space].space.seq_len
    point = Point.of(runs, seq_len)
    fixed = _knees(runs, point) | ({"rate_pull": 1.0} if space == "flops" else {})
    surface = partial(_reply, seq_len=seq_len)
    inputs = ("parameters", "tokens", *(name for name in SETTINGS if name in runs))
    table = runs
    if space == "flops":
        steps = dict(zip(("step_width", "step_rate"), recorded_steps(runs), strict=True))
        table, inputs = runs.with_columns(**steps), (*inputs, *steps)
    problems = [Problem(surface, inputs, "loss", priors_for(runs, space), fixed, centres(point))]
    if space == "queue":
        problems.append(Problem(_seconds, inputs, "seconds", MACHINE, {}, {}))
    with threadpool_limits(1):
        fits = [_fit(p, table, variants, default_rng([seed, n])) for n, p in enumerate(problems)]
    constants = {name: value for fit in fits for name, value in fit.constants.items()}
    drawn = {name: values for fit in fits for name, values in fit.variants.items()}
    constants["noise"] = _noise(point, fits[0].misses)
    ranges = {name: [-UNSEEN_SHIFT, UNSEEN_SHIFT] for name in ("alpha_shift", "beta_shift")}
    if runs.learning_rate is not None:
        misses = point.rate - Parametric.of(constants).best_rate(point)
        survived = misses[(np.exp(point.steps) >= CLIFF_STEPS) & (fits[0].misses > -OUTLIER)]
        # Half as much again, so that no variant's best rate turns a recorded run into a failure.
        cliff = max(CLIFF, 1.5 * math.exp(survived.max(initial=0)))
        constants |= {"cliff": cliff, "cliff_steps": CLIFF_STEPS}
    if space == "queue":
        constants["time_noise"] = _noise(point, fits[1].misses)
        constants["slow_share"] = float(np.mean(fits[1].misses < -OUTLIER))
        ranges["activation_bytes"] = list(ACTIVATION_BYTES)
    terms = open_terms(runs) if space == "open" else {}
    spec = WorldSpec(constants, space, terms, drawn, ranges)
    return Calibration(spec, runs, fits[0].held_out, fits[1].held_out if fits[1:] else None)


@dataclass(frozen=True)
class _Fit:
    constants: Constants
    variants: dict[str, list[float]]
    misses: Array
    held_out: Array


def _fit(problem: Problem, runs: Runs, variants: int, rng: Generator) -> _Fit:
    rows = _thin(runs, rng)
    kept, shapes = runs.take(rows), _shapes(runs)
    weights = (kept.flops / kept.flops.max()) ** COMPUTE_WEIGHT
    weights *= min(len(kept), INDEPENDENT_RUNS) / weights.sum()

    folds = rng.permutation(shapes.max() + 1)[shapes] % FOLDS
    present = np.unique(folds)
    # One fit without each fold, and last one of all the runs.
    parts = weights * (folds[rows] != np.append(present, -1)[:, None])
    rough = problem.solve(kept, parts, FIRST_SCALE, np.zeros((len(parts), len(problem.priors))))
    held_out = np.empty(len(runs))
    for fold, part, start in zip([*present, -1], parts, rough, strict=True):
        some = kept.take(part > 0)
        scale = max(float(np.median(np.abs(problem.misses(start, some)))), LEAST_SCALE)
        z = problem.solve(some, part[part > 0], scale, start[None])[0]
        held_out[folds == fold] = problem.predict(z, runs.take(folds == fold))
    # Refitting with the priors moved at random varies a constant as far as the data leave it open.
    shifts = rng.normal(size=(variants, len(z)))
    others = problem.solve(kept, weights, scale, z + 0 * shifts, shifts) if variants else shifts
    drawn = {n: v.tolist() for n, v in problem.constants(others.T).items() if n in problem.priors}
    constants = {name: float(value) for name, value in problem.constants(z).items()}
    return _Fit(constants, drawn if variants else {}, problem.misses(z, runs), held_out)


def _knees(runs: Runs, point: Point) -> Constants:
    best = np.argsort(runs.loss)[:BEST_RUNS]
    logs = {"size_knee": point.size, "data_knee": point.tokens, "steps_knee": point.steps}
    return {name: KNEE_REACH * math.exp(np.median(values[best])) for name, values in logs.items()}


def _point(columns: dict[str, Values], seq_len: int) -> Point:
    runs: Any = SimpleNamespace(**{**dict.fromkeys(SETTINGS), **columns}, extra={})
    return Point.of(runs, seq_len)


def _reply(constants: Constants, runs: Any, seq_len: int) -> Values:
    columns = vars(runs)
    if "width_pull" in constants:
        columns = columns | record(Steps, constants).pulled(runs, runs.step_width, runs.step_rate)
    return Parametric.of(constants).loss(_point(columns, seq_len))


def _seconds(constants: Constants, runs: Any) -> Values:
    return record(Machine, constants).seconds(_point(vars(runs), QUEUE_SPACE.seq_len))


def _shapes(runs: Runs) -> NDArray[np.intp]:
    """A number for each distinct shape, or each distinct size where shapes are unknown."""
    depth = np.zeros(len(runs)) if runs.num_layers is None else runs.num_layers
    return np.unique(np.column_stack([runs.parameters, depth]), axis=0, return_inverse=True)[
        1
    ].ravel()


def _thin(runs: Runs, rng: Generator) -> NDArray[np.intp]:
    levels = np.round(3 * np.log10(runs.flops))
    order = rng.permutation(len(runs))
    return np.concatenate([order[levels[order] == x][:RUNS_PER_LEVEL] for x in np.unique(levels)])


def _noise(point: Point, misses: Array) -> float:
    """The scatter between close neighbours, which share most of their misfit."""
    # The largest runs are those that a study leans on.
    large = np.argsort(point.size + point.tokens)[-min(len(misses) // 2, 2 * INDEPENDENT_RUNS) :]
    places = np.column_stack([part[large] for part in point if isinstance(part, np.ndarray)])
    distances = np.linalg.norm(places[:, None] - places, axis=2)
    np.fill_diagonal(distances, np.inf)
    close = distances.min(axis=1) <= np.median(distances.min(axis=1))
    gaps = (misses[large] - misses[large][distances.argmin(axis=1)])[close]
    return MAD_TO_SD * float(
        min(np.median(np.abs(gaps)) / math.sqrt(2), np.median(np.abs(misses[large])))
    )
