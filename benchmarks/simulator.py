"""Fidelity and speed, as Markdown: `python -m benchmarks.simulator [SECTION]...`."""

import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import click
import numpy as np

from benchmarks import DATA
from benchmarks.markdown import print_markdown
from scaling.runs.load import load_runs
from scaling.runs.table import Runs
from simulator import calibrate, evaluate, load_world
from simulator.calibration.plot import draw_plot
from simulator.worlds import WORLDS

PAGES = Path(__file__).resolve().parents[1] / "docs" / "benchmarks"
SEEDS = range(100)
# Linux only. getrusage would report the peak of the parent process, which a child inherits.
PEAK = """
import sys, simulator
simulator.evaluate("isoflop", "service", int(sys.argv[1]), workers=1).summaries
print(int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) / 1024)
"""


def fidelity() -> None:
    rows, spreads = [], []
    for name, table, levels in ("service", "flops", (3e14, 1e16)), ("queue", "queue", (0, 1e16)):
        fitted = calibrate(DATA / f"{table}_api_runs.csv", variants=1)
        (PAGES / f"simulator-{name}.png").write_bytes(draw_plot(fitted))
        runs, worlds = fitted.runs, [load_world(name, seed) for seed in SEEDS]
        configs = [runs.config(row) for row in range(len(runs))]
        replies = np.array([[w.train(config).loss for config in configs] for w in worlds], float)
        for level in levels:
            chosen = runs.flops >= level
            errors = np.abs(replies - runs.loss)[:, chosen].mean(axis=1)
            figures = fitted.loss_error(level), errors[0], errors.max()
            rows.append((name, f"{level:g}", str(chosen.sum()), *(f"{x:.3f}" for x in figures)))
        if fitted.runtime_error:
            print(f"Median cross-validated runtime error of {name}: {fitted.runtime_error:.1%}\n")
        best = [(world.constants["E"], *world.optimum(world.target)) for world in worlds]
        ends = np.quantile([(e, c.parameters / 1e6, loss) for e, c, loss in best], [0.05, 0.95], 0)
        spreads.append((name, *(f"{low:.4g} to {high:.4g}" for low, high in ends.T.round(2))))
    header = "World", "From FLOPs", "Runs", "Cross-validated", "Seed 0", "Worst of 100 seeds"
    print_markdown("Mean error in nats", header, rows)
    header = "World", "Floor", "Best size (millions)", "Best loss"
    print_markdown("What 90 of 100 seeds span at the target", header, spreads)


def tables() -> None:
    rows = []
    for path in sorted((DATA / "tables").glob("*.csv")):
        world, runs = load_world(f"table:{path}", space="open"), load_runs(path)
        best = world.optimum(world.target)[0]
        error = np.median(np.abs(world.loss(runs) / runs.loss - 1))
        figures = f"{best.tokens / best.parameters:.0f}", f"{error:.2%}"
        rows.append((path.stem, f"{world.target:.1e}", *figures, f"{world.constants['noise']:.2%}"))
    header = "Table", "Target (FLOPs)", "Best tokens per parameter", "Median gap", "Noise"
    print_markdown("Worlds through real tables", header, rows)


def vectorisation() -> None:
    print_markdown(
        "CPU time",
        ("World", "One by one (µs)", "Whole space (µs each)", "Ratio", "Draw and score (ms)"),
        map(_speed, (*WORLDS, "random")),
    )


def workers() -> None:
    job = partial(evaluate, ("grid", "isoflop"), "all", 25)
    one, two = (_seconds(partial(job, workers=n), 1, time.perf_counter) for n in (1, 2))
    row = f"{one:.1f}", f"{two:.1f}", f"{one / two:.2f}"
    print_markdown("Wall time of 400 studies", ("One worker (s)", "Two (s)", "Speed-up"), [row])


def memory() -> None:
    peaks = {n: subprocess.check_output([sys.executable, "-c", PEAK, n]) for n in ("100", "1000")}
    rows = [(seeds, f"{float(peak):.1f}") for seeds, peak in peaks.items()]
    print_markdown("Peak memory", ("Seeds", "MiB"), rows)


def _speed(name: str) -> tuple[str, ...]:
    world = load_world(name)
    shapes = np.column_stack(world.space.shapes).astype(int).tolist()
    configs = [world.space.configure(tuple(shape), 1e17, 2e-4, 128) for shape in shapes]
    runs = Runs.from_configs(configs)
    single = _seconds(lambda: [world.train(config) for config in configs], 3) / len(runs)
    whole = _seconds(lambda: world.loss(runs), 30) / len(runs)
    middling = world.optimum(world.target / 2)[0]
    scoring = _seconds(lambda: load_world(name).truth(middling, world.target), 5)
    times = f"{single * 1e6:.1f}", f"{whole * 1e6:.3f}"
    return name, *times, f"{single / whole:.0f}", f"{scoring * 1e3:.1f}"


def _seconds(
    job: Callable[[], object], repeats: int, clock: Callable[[], float] = time.process_time
) -> float:
    times = []
    for _ in range(repeats):
        start = clock()
        job()
        times.append(clock() - start)
    return min(times)


SECTIONS = {
    section.__name__: section for section in (fidelity, tables, vectorisation, workers, memory)
}


@click.command(help=__doc__)
@click.argument("sections", nargs=-1, type=click.Choice(list(SECTIONS)))
def main(sections: tuple[str, ...]) -> None:
    for name in sections or SECTIONS:
        SECTIONS[name]()


if __name__ == "__main__":
    main()
