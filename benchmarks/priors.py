"""Learn the model's priors from real tables, and write the file that ships.

With --leave-out, it writes one file for each source, learned from the other sources alone.
"""

import json
import math
from dataclasses import asdict, replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import ndtr

from benchmarks import DATA, SIXTEEN
from scaling import load_runs
from scaling.laws.terms import BOWLS
from scaling.model.inputs import swept_settings
from scaling.model.model import Model
from scaling.model.priors import QUIET, Priors
from scaling.services.space import FLOPS_SPACE
from scaling.space import infer_space
from scaling.units import Z
from simulator.evaluation.rolling import rolling_splits, source_of

log = math.log
START = {
    # Each first guess, and how far from it the tables may plausibly move it.
    ("real", "log_slope", 0): (log(0.045), 0.3),
    ("real", "log_bend", 0): (log(0.08), 0.4),
    ("real", "log_bend", 1): (log(0.3), 0.5),
    ("real", "bend_tie", 0): (0.0, 1.0),
    ("real", "share", 0): (0.0, 0.2),
    ("real", "share", 1): (log(0.25), 0.5),
    ("real", "best_size", 0): (0.0, 0.4),
    ("real", "best_size", 1): (log(0.7), 0.4),
    ("real", "log_coupling", 0): (log(0.55), 0.4),
    ("real", "log_coupling", 1): (log(0.35), 0.5),
    ("amplitudes", "noise", 0): (log(0.0015), 0.5),
    ("amplitudes", "rough", 0): (log(0.001), 0.7),
    ("amplitudes", "trend", 0): (log(0.007), 0.7),
    ("amplitudes", "trend", 1): (log(0.7), 0.5),
    ("amplitudes", "patch", 0): (log(0.001), 0.7),
    ("amplitudes", "size", 0): (log(0.0007), 0.7),
    ("amplitudes", "drift", 0): (log(0.0025), 0.5),
    ("numbers", "rough_growth", None): (4.0, 1.5),
    ("numbers", "trend_growth", None): (3.0, 1.5),
    ("numbers", "patch_growth", None): (5.0, 1.5),
    ("numbers", "log_compute_length", None): (log(6), 0.4),
    ("numbers", "log_ratio_length", None): (log(2.5), 0.4),
    ("numbers", "log_patch_length", None): (log(1.4), 0.4),
}
REACHES = {10: 1.0, 100: 0.25}
"""The weight of the backtests at each reach."""
SHAPE = 1.0
"""The weight of errors in the differences between a split's large runs, which choose the size."""
RIDGE = 4e-5
"""The score that a move of one deviation from a first guess must gain."""
KEPT = 0.4
ROUNDS, STEP = 5, 0.25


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


def splits_of(sources):
    """Each split, with a weight that makes every source count alike at each reach."""
    found = []
    for reach, weight in REACHES.items():
        own = {source: [] for source in sources}
        for path in SIXTEEN:
            if source_of(path.name) in own:
                own[source_of(path.name)] += rolling_splits(load_runs(path), reach)
        found += [
            (*split, weight / len(splits) / len(own)) for splits in own.values() for split in splits
        ]
    return found


def errors(priors, splits):
    """Each large run's log error, and the log of its forecast's standard deviation."""
    bands = [(Model(small, priors=priors).forecast(large), large) for small, large, _ in splits]
    return np.concatenate(
        [np.log([b.value / large.loss, np.log(b.high / b.value) / Z]) for b, large in bands], axis=1
    )


def learn(sources, base):
    """Minimise the continuous ranked probability score, linearising the forecasts each round."""
    splits = splits_of(sources)
    counts = np.array([len(large) for _, large, _ in splits])
    group = np.repeat(np.arange(len(splits)), counts)
    weights = np.array([weight for *_, weight in splits])[group] / counts[group]

    def score(found, offsets):
        miss, deviation = found[0], np.exp(found[1])
        z = miss / deviation
        density = np.exp(-(z**2) / 2) / math.sqrt(math.tau)
        crps = deviation * (z * (2 * ndtr(z) - 1) + 2 * density - 1 / math.sqrt(math.pi))
        shape = np.hypot(miss - (np.bincount(group, miss) / counts)[group], 1e-3)
        return weights @ (crps + SHAPE * shape) + RIDGE * offsets @ offsets

    offsets, damping = np.zeros(len(START)), 1e-4
    found = errors(priors_at(offsets, base), splits)
    for number in range(ROUNDS):
        steps = STEP * (-1) ** number * np.eye(len(START))
        moved = [errors(priors_at(offsets + step, base), splits) for step in steps]
        slopes = np.moveaxis(np.array(moved) - found, 0, -1) / steps[0, 0]
        for _ in range(4):
            step = minimize(
                lambda s, f=found, j=slopes, o=offsets, d=damping: (
                    1e3 * (score(f + j @ s, o + s) + d * s @ s)
                ),
                0 * offsets,
            ).x
            tried = errors(priors_at(offsets + step, base), splits)
            if score(tried, offsets + step) < score(found, offsets):
                offsets, found, damping = offsets + step, tried, damping / 2
                break
            damping *= 4
        print(number, score(found, offsets), weights @ abs(found[0]), flush=True)
    return priors_at(offsets, base)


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
