"""Forecasts of the largest runs of real tables. Run `benchmarks.priors` first."""

import math
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile

import numpy as np

from benchmarks import DATA, SIXTEEN
from benchmarks.markdown import print_markdown
from benchmarks.priors import priors_from, with_short, without, write
from scaling import fit, load_runs
from scaling.errors import NotIdentifiedError
from scaling.laws.isoflop import profiles
from scaling.model.backtest import score
from scaling.model.priors import read_priors
from simulator.evaluation.rolling import mean_by_source, rolling_splits, source_of

FEWEST_SIZES, NEAR = 5, math.log(4)
"""A real profile needs this many sizes within this log ratio of its best, on both sides of it."""


def backtests(law, reach, left_out):
    tests = defaultdict(list)
    for path in SIXTEEN:
        with without(source_of(path.name) if left_out else None):
            for small, large in rolling_splits(load_runs(path, {"split": ""}), reach):
                with suppress(NotIdentifiedError):
                    fitted = fit(small, law=law, checkpoints="all")
                    tests[path.name].append(score(small, large, fitted.forecast(large)))
    return tests


def rolling():
    cases = {
        "`auto`": ("auto", False),
        "`auto`, left out": ("auto", True),
        "`chinchilla`": ("chinchilla", False),
    }
    found = {
        (name, reach): backtests(law, reach, out)
        for reach in (10, 100)
        for name, (law, out) in cases.items()
    }
    rows = [
        [
            name,
            f"{reach}×",
            sum(map(len, tests.values())),
            *(f"{v:.2%}" for v in mean_by_source(tests).values()),
        ]
        for (name, reach), tests in found.items()
    ]
    measures = "Error", "Coverage", "Half-width"
    print_markdown(
        "Rolling backtests",
        ("Law", "Reach", "Splits", *measures),
        [list(map(str, row)) for row in rows],
    )
    tests = found["`auto`, left out", 10]
    rows = [
        [
            source,
            *(
                f"{v:.1%}"
                for v in mean_by_source(
                    {n: t for n, t in tests.items() if source_of(n) == source}
                ).values()
            ),
        ]
        for source in dict.fromkeys(map(source_of, tests))
    ]
    print_markdown("Each source, left out", ("Source", *measures), rows)


def parabola(profile):
    """Log loss in log size, about the bottom of a real profile; None if it has no bottom."""
    sizes, losses = np.log([profile.parameters, profile.loss])
    near = abs(sizes - sizes[losses.argmin()]) < NEAR
    if near.sum() < FEWEST_SIZES or not sizes.min() < sizes[losses.argmin()] < sizes.max():
        return None
    curve = np.polynomial.Polynomial.fit(sizes[near], losses[near], 2)
    return curve if curve.coef[2] > 0 else None


def sizes():
    """The waste of the size chosen from runs ten times smaller, on each table's top profile."""
    rows = []
    for path in SIXTEEN:
        table = load_runs(path, {"split": ""})
        if table.budget is None:
            continue
        curves = [
            (level, c) for level, runs in profiles(table) if (c := parabola(runs)) is not None
        ]
        levels, bottoms = np.array([(level, c(c.deriv().roots()[0])) for level, c in curves[-4:]]).T
        slope, (top, curve) = -np.polyfit(np.log(levels), bottoms, 1)[0], curves[-1]
        small, row = table.take(table.flops <= 1.05 * top / 10), []
        for law in "auto", "chinchilla":
            with without(source_of(path.name)):
                size = math.log(fit(small, law=law, checkpoints="all").optimum(top).parameters)
            row.append(-math.expm1((bottoms[-1] - curve(size)) / slope))
        rows.append((path.stem, *row))
    rows.append(("**Mean**", *np.mean([row[1:] for row in rows], axis=0)))
    cells = [[name, *(f"{v:.1%}" for v in row)] for name, *row in rows]
    print_markdown("Waste on the top profile", ("Table", "`auto`, left out", "`chinchilla`"), cells)


def replies():
    """The priors on short runs come from this table, so also learn them from its small runs."""
    path = DATA / "flops_api_runs.csv"
    rows = [["As shipped", fit(path).backtest]]
    with NamedTemporaryFile() as file:
        write(with_short(read_priors(), top=1e16), Path(file.name))
        with priors_from(file.name):
            rows.append(["From the runs up to 1e16 FLOPs", fit(path).backtest])
    cells = [
        [name, f"{t.error:.1%}", f"{t.coverage:.0%}", f"{t.half_width:.1%}"] for name, t in rows
    ]
    print_markdown("The FLOPs API's replies", ("Priors", "Error", "Coverage", "Half-width"), cells)


if __name__ == "__main__":
    rolling()
    sizes()
    replies()
