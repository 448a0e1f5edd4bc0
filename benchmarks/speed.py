"""Every feature through every interface, at its usual size and ten times that."""

import itertools
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import numpy as np

import scaling
import simulator
from benchmarks.markdown import print_markdown
from scaling.services.base import Service
from scaling.services.remote import open_url
from scaling.strategies.sweeps import Sweep
from simulator.server import serving

Job = Callable[[int], object]
"""From a size to one execution."""


class Bench:
    """Inputs from a surface and seeds that nothing was tuned on."""

    def __init__(self, folder: Path, seed: int) -> None:
        self.folder, self.seed, self._numbers = folder, seed, itertools.count()

    def fresh(self) -> Path:
        return self.folder / str(next(self._numbers))

    def table(self, rows: int) -> Path:
        path = self.folder / f"table{rows}.csv"
        if not path.exists():
            rng = np.random.default_rng(self.seed)
            size = 10 ** rng.uniform(7, 9.5, rows)
            tokens = size * 10 ** rng.uniform(0.3, 2.3, rows)
            loss = 1.6 + ((300 / size**0.31) ** 1.4 + (900 / tokens**0.33) ** 1.4) ** (1 / 1.4)
            columns = np.column_stack([size, tokens, loss * rng.lognormal(0, 0.004, rows)])
            np.savetxt(path, columns, "%.7g", ",", header="N,D,loss", comments="")
        return path

    def command(self, *words: object) -> None:
        line = [sys.executable, "-m", "scaling", *map(str, words)]
        subprocess.run(line, check=True, capture_output=True, cwd=self.folder)

    def sweep(self, count: int, service: Service) -> Path:
        grid = Sweep([1e13, 1e14], widths=range(64, 1025, 16), layers=range(2, 25), heads=[4])
        with scaling.Study(service, folder := self.fresh()) as study:
            study.buy_round(scaling.Proposal(grid.configs()[:count], "A grid."), "bench")
        return folder

    def over_http(self, world: str, job: Callable[[str], object]) -> None:
        with serving(simulator.load_world(world, self.seed)) as server:
            job(server.url)

    def sweep_command(self, count: int, *more: str) -> None:
        widths = ",".join(str(64 + 4 * step) for step in range(count // 18))
        lists = "--flops", 1e13, "--widths", widths, "--heads", 4
        self.command("sweep", "coarse", *lists, "--study", self.fresh(), "--yes", *more)

    def scalable(self) -> Iterator[tuple[str, str, int, Job]]:
        """Feature, interface, usual size, job."""
        table, cli, at = self.table, self.command, 1e23
        for law in "auto", "chinchilla":
            yield (
                f"fit {law}, rows",
                "CLI",
                300,
                lambda n, law=law: cli("fit", table(n), "--law", law, "--json"),
            )
            yield (
                f"fit {law}, rows",
                "Python",
                300,
                lambda n, law=law: scaling.fit(table(n), law=law).optimum(at),
            )
        yield "fit auto, rows", "CLI", 30_000, lambda n: cli("fit", table(n), "--json")
        yield (
            "fit with plots, rows",
            "CLI",
            300,
            lambda n: cli("fit", table(n), "--out", self.fresh()),
        )
        yield (
            "forecast, rows",
            "CLI",
            3000,
            lambda n: cli("fit", table(300), "--forecast", table(n), "--json"),
        )
        for rows in 300, 30_000:
            yield "predict, rows", "CLI", rows, lambda n: cli("predict", table(n))
        yield "predict, rows", "Python", 300, lambda n: scaling.predict(table(n))
        plan = "--budget", 1e22, "--target", at
        yield "suggest, rows", "CLI", 300, lambda n: cli("suggest", table(n), *plan)
        yield "suggest, rows", "Python", 300, lambda n: scaling.suggest(table(n), 1e22, at)
        yield (
            "suggest, candidates",
            "CLI",
            3000,
            lambda n: cli("suggest", *plan, "--candidates", table(n)),
        )
        yield "report, rows", "CLI", 300, lambda n: cli("report", table(n), "--out", self.fresh())
        yield "report, rows", "Python", 300, lambda n: scaling.write_report(table(n), self.fresh())
        yield (
            "calibrate, rows",
            "CLI",
            100,
            lambda n: cli("calibrate", table(n), "--out", f"{self.fresh()}.toml"),
        )
        yield "calibrate, rows", "Python", 100, lambda n: simulator.calibrate(table(n))
        yield "sweep, queries", "CLI", 180, self.sweep_command
        yield "sweep, queries", "Python", 180, lambda n: self.sweep(n, scaling.open_service("sim"))
        yield (
            "sweep, queries",
            "HTTP",
            180,
            lambda n: self.over_http("service", lambda url: self.sweep(n, open_url(url))),
        )
        studies = {n: self.sweep(n, scaling.open_service("sim")) for n in (180, 1800)}
        yield "export, runs", "CLI", 180, lambda n: cli("export", studies[n])
        yield (
            "query history, runs",
            "CLI",
            180,
            lambda n: cli("query", "history", "--study", studies[n]),
        )
        pair = "--strategy", "adaptive", "--strategy", "isoflop", "--world", "coupled"
        yield "evaluate, seeds", "CLI", 4, lambda n: cli("evaluate", *pair, "--seeds", n)
        yield (
            "evaluate, seeds",
            "Python",
            4,
            lambda n: simulator.evaluate("isoflop", "coupled", n, workers=1),
        )

    def fixed(self) -> Iterator[tuple[str, str, Callable[[], object]]]:
        """Jobs whose size the budget sets."""
        bare = [sys.executable, "-c", "import numpy, scipy.optimize"]
        yield "import numpy, scipy.optimize", "", lambda: subprocess.run(bare, check=True)
        yield "--help", "CLI", lambda: self.command("--help")

        def run(*words: object) -> None:
            self.command("run", "--study", self.fresh(), "--seed", self.seed, "--yes", *words)

        yield "run, with its report", "CLI", run
        yield "run --dry-run", "CLI", lambda: run("--dry-run")
        yield "run --strategy grid, with its report", "CLI", lambda: run("--strategy", "grid")
        for world in "service", "queue":
            yield (
                f"run on {world}",
                "CLI",
                lambda w=world: run("--service", f"sim:{w}", "--no-report"),
            )
            yield (
                f"run on {world}",
                "Python",
                lambda w=world: scaling.run(f"sim:{w}", study=self.fresh(), seed=self.seed),
            )
            yield (
                f"run on {world}",
                "HTTP",
                lambda w=world: self.over_http(w, lambda url: run("--service", url, "--no-report")),
            )
        trainer = Path(__file__).parents[1] / "examples" / "toy_trainer.toml"
        yield "run on the toy trainer", "CLI", lambda: run("--service", trainer, "--no-report")


def best_time(job: Callable[..., object], repeats: int, *arguments: int) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        job(*arguments)
        times.append(time.perf_counter() - start)
    return min(times)


@click.command(help=__doc__)
@click.option("--seed", default=30_000)
@click.option("--repeats", default=2, help="The best of this many is shown.")
def main(seed: int, repeats: int) -> None:
    with TemporaryDirectory() as folder:
        bench = Bench(Path(folder), seed)
        rows = [(name, way, f"{best_time(job, repeats):.2f}") for name, way, job in bench.fixed()]
        print_markdown("Whole jobs", ("Job", "Through", "Seconds"), rows)
        scaled = []
        for name, way, size, job in bench.scalable():
            usual, tenfold = (best_time(job, repeats, count) for count in (size, 10 * size))
            scaled.append((name, way, f"{size:,}", f"{usual:.3f}", f"{tenfold:.3f}"))
        header = "Job", "Through", "Size", "Seconds", "Seconds at 10×"
        print_markdown("Jobs that grow with their input", header, scaled)


if __name__ == "__main__":
    main()
