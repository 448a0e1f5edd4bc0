"""Learn the model's priors from real tables, and write the file that ships.

It also writes, under build/priors, the priors learned without each source in turn. They set the
width of the intervals, and the other benchmarks use them to leave a source out.
"""

import json
import math
import os
import re
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import cache
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

import click
import loky
import numpy as np
from scipy.optimize import minimize
from scipy.special import ndtr

from benchmarks import DATA, SIXTEEN
from scaling import load_runs
from scaling.laws.terms import BOWLS
from scaling.model.inputs import swept_settings, table_terms
from scaling.model.model import Model
from scaling.model.priors import QUIET, SHIPPED, Priors
from scaling.services.space import FLOPS_SPACE
from scaling.space import infer_space
from scaling.units import Z
from simulator.evaluation.rolling import rolling_splits, source_of

log = math.log
BASE = Priors(
    real={"log_slope": [0, 0.5], "bend_tie": [0, 0], "coupling_tie": [0.5, 0]}
    | {name: [0, 0] for name in ("log_bend", "share", "best_size", "log_coupling")},
    settings={},
    short={},
    amplitudes={name: [0, 1.0] for name in ("noise", "rough", "trend", "patch", "size")}
    | {"drift": [0, 0], "tilt": [0, 0], "setting": [-6.5, 0.7], "level": [-7.5, 1.2]},
    numbers={"setting_growth": 2.0, "log_temper": 0.9, "log_width": 0.0, "stalled_odds": -5.0}
    | {"coupled_odds": -1.5, "additive_odds": -1.5, "floorless_odds": -1.2},
)
"""What backtests of well-tuned runs cannot teach. It was chosen on the simulator's tuning worlds.

Each 0 that START names is a place for a learned value.
"""
START = {
    # Each first guess, and how far from it the tables may plausibly move it. Index 1 is a spread.
    ("real", "log_slope", 0): (log(0.045), 0.3),
    ("real", "log_bend", 0): (log(0.065), 0.4),
    ("real", "log_bend", 1): (log(0.25), 0.35),
    ("real", "bend_tie", 0): (1.0, 0.5),
    ("real", "share", 0): (0.0, 0.2),
    ("real", "share", 1): (log(0.2), 0.35),
    ("real", "best_size", 0): (0.0, 0.4),
    ("real", "best_size", 1): (log(0.7), 0.3),
    ("real", "log_coupling", 0): (log(0.55), 0.4),
    ("real", "log_coupling", 1): (log(0.35), 0.35),
    ("amplitudes", "noise", 0): (log(0.0015), 0.5),
    ("amplitudes", "rough", 0): (log(0.001), 0.7),
    ("amplitudes", "trend", 0): (log(0.007), 0.5),
    ("amplitudes", "patch", 0): (log(0.002), 0.7),
    ("amplitudes", "size", 0): (log(0.001), 0.7),
    ("amplitudes", "drift", 0): (log(0.0025), 0.3),
    ("amplitudes", "tilt", 0): (log(0.001), 0.3),
    ("numbers", "rough_growth", None): (4.0, 1.5),
    ("numbers", "trend_growth", None): (4.0, 1.5),
    ("numbers", "patch_growth", None): (6.0, 1.5),
    ("numbers", "log_compute_length", None): (log(6), 0.4),
    ("numbers", "log_ratio_length", None): (log(2.5), 0.4),
    ("numbers", "log_patch_length", None): (log(1.8), 0.4),
}
REACHES = {10: 1.0, 100: 0.25}
"""The weight of the backtests at each reach."""
SHAPE = 1.0
"""The weight of errors in the differences between a split's large runs, which choose the size."""
RIDGE = 6e-5
"""The score that a move of one deviation from a first guess must gain."""
KEPT = 0.4
"""The share of a constant's first spread that stays, whatever one source says of it."""
COVERED = np.linspace(0.91, 0.96, 11)
"""A little over 90%, since the model's form was chosen with even the sources left out in view.
With so few splits one quantile jumps about, so these are averaged."""
ROUNDS, STEP = 5, 0.25
SOURCES = sorted({source_of(path.name) for path in SIXTEEN})
LEFT_OUT = Path("build/priors")


def priors_at(offsets, base):
    content = json.loads(json.dumps(asdict(base)))
    for ((section, name, index), (guess, leeway)), offset in zip(
        START.items(), offsets, strict=True
    ):
        value = round(float(guess + leeway * offset), 4)
        if index is None:
            content[section][name] = value
        else:
            content[section][name][index] = round(math.exp(value), 4) if index else value
    return Priors(**content)


@cache
def splits_of(source):
    """Each split, with its reach and a weight that makes every source count alike."""
    tables = [load_runs(path) for path in SIXTEEN if source_of(path.name) == source]
    found = []
    for reach, weight in REACHES.items():
        splits = [split for table in tables for split in rolling_splits(table, reach)]
        found += [(*split, reach, weight / len(splits)) for split in splits]
    return found


def errors(priors, splits):
    """Each large run's log error, and the log of its forecast's standard deviation."""
    found = []
    for small, large, *_ in splits:
        space, settings, _ = table_terms(small, (), None)
        loss, _, high = Model(small, space, settings, priors=priors).forecast(large)
        found.append(np.log([loss / large.loss, np.log(high / loss) / Z]))
    return np.concatenate(found, axis=1)


@cache
def source_errors(offsets, source):
    return errors(priors_at(offsets, BASE), splits_of(source))


def row_weights(splits):
    return np.concatenate([np.full(len(large), w / len(large)) for _, large, _, w in splits])


def learn(sources):
    """Minimise the continuous ranked probability score, linearising the forecasts each round."""
    splits = [split for source in sources for split in splits_of(source)]
    counts = np.array([len(large) for _, large, *_ in splits])
    group, weights = np.repeat(np.arange(len(splits)), counts), row_weights(splits) / len(sources)

    def measure(offsets):
        return np.concatenate([source_errors(tuple(offsets), s) for s in sources], axis=1)

    def score(found, offsets):
        miss, deviation = found[0], np.exp(found[1])
        z = miss / deviation
        density = np.exp(-(z**2) / 2) / math.sqrt(math.tau)
        crps = deviation * (z * (2 * ndtr(z) - 1) + 2 * density - 1 / math.sqrt(math.pi))
        shape = np.hypot(miss - (np.bincount(group, miss) / counts)[group], 1e-3)
        return weights @ (crps + SHAPE * shape) + RIDGE * offsets @ offsets

    def foreseen(step, offsets, slopes, damping):
        return 1e3 * (
            score(measure(offsets) + slopes @ step, offsets + step) + damping * step @ step
        )

    offsets, damping = np.zeros(len(START)), 1e-4
    for number in range(ROUNDS):
        steps = STEP * (-1) ** number * np.eye(len(START))
        moved = np.array([measure(offsets + step) for step in steps])
        slopes = np.moveaxis(moved - measure(offsets), 0, -1) / steps[0, 0]
        for _ in range(3):
            tried = offsets + minimize(foreseen, 0 * offsets, (offsets, slopes, damping)).x
            if score(measure(tried), tried) < score(measure(offsets), offsets):
                offsets, damping = tried, damping / 2
                break
            damping *= 4
    priors = priors_at(offsets, BASE)
    return with_short(with_settings(priors) if "steplaw" in sources else priors)


def with_width(priors, left_out):
    """Intervals as wide as holds COVERED of the runs of each source that its priors never saw."""
    scores, weights = [], []
    for source, own in left_out.items():
        splits = [split for split in splits_of(source) if split[2] == min(REACHES)]
        miss, log_deviation = errors(own, splits)
        scores += list(abs(miss) / np.exp(log_deviation))
        weights += list(row_weights(splits))
    width = np.quantile(scores, COVERED, weights=weights, method="inverted_cdf").mean() / Z
    return replace(priors, numbers=priors.numbers | {"log_width": round(log(width), 3)})


def write(priors, path):
    text = json.dumps(asdict(priors), indent=1)
    path.write_text(re.sub(r"\[\s+(\S+)\s+(\S+)\s+\]", r"[\1 \2]", text) + "\n", "utf-8")


@contextmanager
def priors_from(path):
    """Within this, every model takes its priors from a file, in new workers too."""
    with patch.dict(os.environ, SCALING_PRIORS=str(Path(path).resolve())):
        yield


def without(source):
    """The priors to which a source has given nothing."""
    return priors_from(LEFT_OUT / f"{source}.json" if source in SOURCES else SHIPPED)


class Only(Priors):
    """One member, whose constants are `real`."""

    def members(self, inputs, misfits, wary=False):
        return [replace(super().members(inputs, misfits)[0], constants=self.real)]


def fit_one(table, space, base, constants):
    """One member's model, and each constant's mean, deviation and deviation before the table."""
    only = Only(**asdict(base) | {"real": constants})
    model = Model(table, space, swept_settings(table, space), priors=only)
    fitted = model.posterior
    deviations = np.sqrt(fitted.constants_covariance[0].diagonal()).tolist()
    rows = zip(fitted.law.priors.items(), fitted.constants[0].tolist(), deviations, strict=True)
    return model, {name: (mean, deviation, prior) for (name, prior), mean, deviation in rows}


def with_short(base, top=math.inf):
    """From the FLOPs API's recorded replies, up to `top` FLOPs.

    Another such service may differ, so each constant also keeps a share of its earlier doubt.
    """
    table = load_runs(DATA / "flops_api_runs.csv")
    short = {}
    for member, constants in ("short", {}), ("stalled", {"short.stall": (0.2, 0.2)}):
        model, found = fit_one(
            table.take(table.flops <= top), FLOPS_SPACE, base, base.real | constants
        )
        short[member] = {
            name: [round(mean, 3), round(min(math.hypot(deviation, KEPT * before), before), 3)]
            for name, (mean, deviation, prior) in found.items()
            for before in [constants.get(name, prior)[1]]
        }
    origin = model.inputs.origin
    place = {"short_scale": origin["size"] + origin["tokens"], "short_loss": origin["loss"]}
    return replace(
        base, short=short, numbers=base.numbers | {n: round(v, 3) for n, v in place.items()}
    )


def with_settings(base):
    """From Step Law's training rows. They are one source, so they move each guess half way."""
    table = load_runs(DATA / "tables" / "steplaw_extended.csv", where=["split=train"])
    found = fit_one(table, infer_space(table), replace(base, settings={}), QUIET | base.real)[1]
    settings = {
        name: [round((mean + prior.mean) / 2, 3), prior.spread]
        for name, (mean, _, prior) in found.items()
        if name.split(".")[0] in BOWLS and not name.endswith(".best")
    }
    return replace(base, settings=settings)


@click.command(help=__doc__)
def main():
    trainings = [SOURCES, *([s for s in SOURCES if s != source] for source in SOURCES)]
    with loky.ProcessPoolExecutor(env={"OMP_NUM_THREADS": "1"}) as pool:
        whole, *others = pool.map(import_module("benchmarks.priors").learn, trainings)
    left_out = dict(zip(SOURCES, others, strict=True))
    write(with_width(whole, left_out), SHIPPED)
    LEFT_OUT.mkdir(parents=True, exist_ok=True)
    for source, priors in left_out.items():
        rest = {name: each for name, each in left_out.items() if name != source}
        write(with_width(priors, rest), LEFT_OUT / f"{source}.json")


if __name__ == "__main__":
    main()
