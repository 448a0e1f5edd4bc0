"""Every feature through every interface, each time in a fresh process, beside an older checkout.

Jobs that grow with their input are also run on ten times as much. WORDS choose jobs by label.
"""

import compileall
import os
import shlex
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import NamedTuple

import click
import numpy as np

from benchmarks.markdown import print_markdown

ROOT = Path(__file__).resolve().parents[1]
REPEAT_UNDER = 0.6
"""A job is run again until it has had this many seconds, and its best time counts."""
WATCH = """
import os, sys, time
began, quiet = time.perf_counter(), [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
child = os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet)
_, status, used = os.wait4(child, 0)
print(time.perf_counter() - began, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024)
sys.exit(status != 0)
"""
"""A small parent for each job, since a child's peak memory starts at its parent's."""


@dataclass(frozen=True)
class Job:
    """In `line`, {n} is the size, {url} a server of `world`, and other names are inputs."""

    label: str
    line: str
    """Python if it starts with a package's name and a dot, and otherwise words for `scaling`."""
    size: int = 0
    world: str = ""
    new: bool = False
    """Whether release 0.1 lacks it."""

    @property
    def python(self) -> bool:
        return self.line.startswith(("scaling.", "simulator."))

    @property
    def name(self) -> str:
        return f"{self.label} ({'HTTP' if self.world else 'Python' if self.python else 'CLI'})"


RUN, PLAN = "run --study study --seed 30000 --yes", "--budget 1e22 --target 1e23"
FORMULA = "--law 'E + (A / parameters**alpha + B / tokens**beta)**k'"
SWEEP = "sweep coarse --flops 1e13 --heads 4 --widths {widths} --study study --yes"
JOBS = (
    Job("--help", "--help"),
    Job("run with its report", RUN),
    Job("run --dry-run", f"{RUN} --dry-run"),
    Job("run grid", f"{RUN} --strategy grid --no-report"),
    Job("run on service", f"{RUN} --no-report"),
    Job("run on service", "scaling.run(study='study', seed=30000)"),
    Job("run on service", RUN + " --no-report --service {url}", world="service"),
    Job("run on queue", f"{RUN} --no-report --service sim:queue"),
    Job("run on queue", RUN + " --no-report --service {url}", world="queue"),
    Job("run on own settings", f"{RUN} --no-report --service sim:settings", new=True),
    Job("run on the toy trainer", f"{RUN} --no-report --service {ROOT}/examples/toy_trainer.toml"),
    Job("evaluate at its defaults", "evaluate"),
    Job("evaluate all worlds, 2 seeds", "evaluate --world all --seeds 2"),
    Job("evaluate a fitter", "evaluate --fitter auto --world coupled", new=True),
    Job("check_fit", "simulator.testing.check_fit('auto')", new=True),
    Job("fit, rows", "fit {rows}", 300),
    Job("fit, rows", "scaling.fit('{rows}').optimum(1e23).loss_interval", 300),
    Job("fit, many rows", "fit {rows}", 30_000),
    Job("fit chinchilla, rows", "fit {rows} --law chinchilla", 300),
    Job("fit chinchilla, resamples", "fit {table} --law chinchilla --resamples {n}", 500),
    Job("fit a formula, rows", "fit {rows} " + FORMULA, 300, new=True),
    Job("fit with plots, rows", "fit {rows} --out out", 300),
    Job("fit --forecast, rows", "fit {table} --forecast {rows} --json", 3000),
    Job("fit --for-loss, rows", "fit {rows} --for-loss 2 --inference-tokens 1T", 300, new=True),
    Job("fit --score, rows", "fit {scores} --score accuracy", 300, new=True),
    Job("fit, settings", "fit {settings} {inputs}", 2, new=True),
    Job("fit --by, groups", "fit {groups} --by recipe", 3, new=True),
    Job("compare, groups", "compare {groups} --by recipe", 3, new=True),
    Job("compare, groups", "scaling.compare('{groups}', 'recipe').comparisons", 3, new=True),
    Job("load_runs, rows", "scaling.load_runs('{rows}')", 30_000),
    Job("predict, rows", "predict {rows}", 300),
    Job("predict, rows", "scaling.predict('{rows}')", 300),
    Job("suggest, rows", "suggest {rows} " + PLAN, 300),
    Job("suggest, rows", "scaling.suggest('{rows}', 1e22, 1e23)", 300),
    Job("suggest, candidates", "suggest {table} --candidates {rows} " + PLAN, 3000),
    Job("suggest, settings", "suggest {table} --space {space} " + PLAN, 2, new=True),
    Job("report, rows", "report {rows} --out out", 300),
    Job("report, rows", "scaling.write_report('{rows}', 'out')", 300),
    Job("calibrate, rows", "calibrate {rows} --out world.toml", 100),
    Job("calibrate, rows", "simulator.calibrate('{rows}')", 100),
    Job("sweep, queries", SWEEP, 90),
    Job("sweep, queries", SWEEP + " --service {url}", 90, world="service"),
    Job("export, runs", "export {study}", 90),
    Job("query history, runs", "query history --study {study}", 90),
    Job("evaluate isoflop, seeds", "simulator.evaluate('isoflop', 'coupled', {n}, workers=1)", 4),
)


def runs(count: int, seed: int = 30_000) -> dict[str, np.ndarray]:
    """From a surface that nothing was tuned on."""
    rng = np.random.default_rng(seed + count)
    size = 10 ** rng.uniform(7, 9.5, count)
    tokens = size * 10 ** rng.uniform(0.3, 2.3, count)
    loss = 1.6 + ((300 / size**0.31) ** 1.4 + (900 / tokens**0.33) ** 1.4) ** (1 / 1.4)
    return {"N": size.round(), "D": tokens.round(), "loss": loss * rng.lognormal(0, 0.004, count)}


def csv(columns: dict[str, np.ndarray]) -> str:
    cells = [column.round(5) if name == "loss" else column for name, column in columns.items()]
    rows = [columns, *zip(*(column.tolist() for column in cells), strict=True)]
    return "".join(",".join(map(str, row)) + "\n" for row in rows)


def scores(count: int) -> str:
    table = runs(count)
    return csv(table | {"accuracy": 0.25 + 0.7 / (1 + (table["loss"] / 2.6) ** 8)})


def groups(count: int) -> str:
    table, group = runs(30 * count), np.arange(30 * count) % count
    loss = table["loss"] * (1 - 0.05 * group / count)
    return csv(table | {"loss": loss, "recipe": np.char.add("r", group.astype(str))})


def settings(count: int) -> str:
    table, knobs = runs(300), np.random.default_rng(count).uniform(-1, 1, (count, 300))
    table["loss"] *= 1 + 0.05 * (knobs**2).mean(axis=0)
    return csv(table | {f"knob{i}": 10**knob for i, knob in enumerate(knobs)})


def space(count: int) -> str:
    return "[space]\n" + "".join(f"knob{i} = {{ min = 0.1, max = 10.0 }}\n" for i in range(count))


FILES: dict[str, Callable[[int], str]] = {
    "table.csv": lambda count: csv(runs(100)),
    "rows.csv": lambda count: csv(runs(count)),
    "scores.csv": scores,
    "groups.csv": groups,
    "settings.csv": settings,
    "space.toml": space,
}


class Usage(NamedTuple):
    seconds: float
    cpu: float
    megabytes: float


class Checkout:
    """One copy of the source, compiled as an installation would be, under this interpreter."""

    def __init__(self, source: Path, folder: Path) -> None:
        self.folder, self.env = folder, os.environ | {"PYTHONPATH": str(source.resolve())}
        for package in "scaling", "simulator":
            compileall.compile_dir(source / package, quiet=1)

    def best(self, job: Job, size: int) -> Usage:
        usages = [self._once(job, size)]
        while sum(usage.seconds for usage in usages) + usages[0].seconds < REPEAT_UNDER:
            usages.append(self._once(job, size))
        return Usage(*np.min(usages, axis=0))

    def _once(self, job: Job, size: int, place: str | None = None) -> Usage:
        with ExitStack() as stack:
            values = dict(self._values(job, size))
            if job.world:
                words = ["-m", "scaling", "serve", "--port", "0", "--world", job.world]
                server = stack.enter_context(self._start(words, self.folder))
                stack.callback(server.terminate)
                values["url"] = server.stdout.readline().strip() if server.stdout else ""
            line = job.line.format(**values)
            words = ["-m", "scaling", *shlex.split(line)]
            if job.python:
                module = line.partition("(")[0].rpartition(".")[0]
                words = ["-c", f"import {module}; {line}"]
            words = ["-S", "-c", WATCH, sys.executable, *words]
            process = self._start(words, place or mkdtemp(dir=self.folder))
            usage, errors = process.communicate()
        if process.returncode:
            raise click.ClickException(f"{job.name} failed:\n{errors}")
        return Usage(*map(float, usage.split()))

    def _start(self, words: list[str], place: Path | str) -> subprocess.Popen[str]:
        line, pipe = [sys.executable, *words], subprocess.PIPE
        return subprocess.Popen(line, cwd=place, env=self.env, stdout=pipe, stderr=pipe, text=True)

    def _values(self, job: Job, size: int) -> Iterator[tuple[str, object]]:
        yield "n", size
        yield "widths", ",".join(str(64 + 4 * step) for step in range(size // 18))
        yield "inputs", " ".join(f"--input {name}" for name in ("N", "D", *knobs(job, size)))
        for name, make in FILES.items():
            path = self.folder / f"{size}-{name}"
            if f"{{{Path(name).stem}}}" in job.line and not path.exists():
                path.write_text(make(size))
            yield Path(name).stem, path
        if "{study}" in job.line:
            place = mkdtemp(dir=self.folder)
            self._once(Job("a study to read", SWEEP), size, place)
            yield "study", Path(place, "study")


def knobs(job: Job, size: int) -> list[str]:
    return [f"knob{i}" for i in range(size)] if "{inputs}" in job.line else []


@click.command(help=__doc__)
@click.argument("words", nargs=-1)
@click.option("--beside", type=click.Path(exists=True, path_type=Path), help="A checkout of 0.1.")
@click.option("--cpu", is_flag=True, help="Show CPU time, which suits a busy machine.")
def main(words: tuple[str, ...], beside: Path | None, cpu: bool) -> None:
    jobs = [job for job in JOBS if not words or any(word in job.name for word in words)]
    whole, growing = [], []
    with TemporaryDirectory() as folder:
        ours, old = Checkout(ROOT, Path(folder)), beside and Checkout(beside, Path(folder))

        def cells(job: Job, size: int) -> tuple[Usage, list[str]]:
            usage = ours.best(job, size)
            now = usage[cpu]
            if not old or job.new:
                return usage, [f"{now:.2f}", "", ""]
            before = old.best(job, size)[cpu]
            return usage, [f"{now:.2f}", f"{before:.2f}", f"{before / now:.1f}×"]

        for job in jobs:
            usage, row = cells(job, job.size)
            if job.size:
                tenfold, more = cells(job, 10 * job.size)
                memory = f"{usage.megabytes:.0f}, {tenfold.megabytes:.0f}"
                growing.append([job.name, f"{job.size:,}", *row, *more, memory])
            else:
                whole.append([job.name, *row, f"{usage.megabytes:.0f}"])
    times = "CPU seconds" if cpu else "Seconds", "Release 0.1", "Speed-up"
    print_markdown("Whole jobs", ("Job", *times, "MB"), whole)
    header = "Job", "Size", *times, "At 10×", *times[1:], "MB at 1×, 10×"
    print_markdown("Jobs that grow with their input", header, growing)


if __name__ == "__main__":
    main()
