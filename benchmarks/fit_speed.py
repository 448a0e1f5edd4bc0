"""Fitting speed, in CPU time, by table size and beside the peers.

`--peers` needs Python 3.12 and `pip install simple-scaling-laws`; `--chinchilla` also needs
`pip install chinchilla`, and takes minutes.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks import DATA
from benchmarks.markdown import print_markdown
from scaling import fit
from scaling.laws.fitter import PENALTIES, fit_law
from scaling.laws.published import LAWS
from scaling.runs.load import load_runs

TABLE, RESAMPLES = DATA / "tables" / "chinchilla_epoch.csv", 20_000


def timed(job, repeats):
    times = []
    for _ in range(repeats):
        start = time.process_time()
        result = job()
        times.append(time.process_time() - start)
    return min(times), result


def command(*words):
    """The CPU time of `scaling` in a fresh process, start-up and all its threads included."""

    def spent():
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    before = spent()
    program = [sys.executable, "-c", "from scaling.cli import main; main()"]
    subprocess.run([*program, *map(str, words)], check=True, capture_output=True)
    return spent() - before


def by_size():
    rng, rows = np.random.default_rng(0), []
    for count in 20, 240, 10_000, 100_000:
        sizes, tokens = 10 ** rng.uniform(7, 10, count), 10 ** rng.uniform(9, 12, count)
        loss = 1.5 + ((400 / sizes**0.3) ** 1.6 + (900 / tokens**0.3) ** 1.6) ** (1 / 1.6)
        table = {"N": sizes, "D": tokens, "loss": loss * rng.lognormal(0, 0.005, count)}
        bare, _ = timed(lambda table=table: fit(table), 3)
        whole, _ = timed(lambda table=table: fit(table).optimum(1e24), 3)
        tracemalloc.start()
        fit(table).optimum(1e24)
        peak = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        rows.append(
            [f"{count:,}", f"{bare * 1e3:.0f} ms", f"{whole * 1e3:.0f} ms", f"{peak:.0f} MB"]
        )
    print_markdown(
        "`auto` by table size", ("Rows", "Fit", "With intervals", "Peak allocated"), rows
    )


def huber(runs, law):
    loss = (
        law["E"]
        + law["A"] / runs.parameters ** law["alpha"]
        + law["B"] / runs.tokens ** law["beta"]
    )
    return PENALTIES["huber"](np.log(loss / runs.loss))[0].sum()


def simple_scaling_laws(runs):
    """Its bare solver for one fit, and its public call for the refits."""
    import polars
    import simple_scaling_laws as peer
    from simple_scaling_laws.fitting import fit_curve, parameter_bounds
    from simple_scaling_laws.laws import build_law

    law = build_law("separable-power", ["model_size__n"], ["dataset_size__d"])
    logs = np.log([runs.parameters, runs.tokens]).T
    logs -= logs.mean(0)
    bounds = parameter_bounds(law, runs.loss, signed_amplitude=False, log_x=logs)
    bare, curve = timed(lambda: fit_curve(law, logs, runs.loss, np.ones(len(runs)), bounds), 20)
    objective = PENALTIES["huber"](np.log(law.evaluate(curve.params, logs) / runs.loss))[0].sum()
    frame = polars.DataFrame(
        {
            "training_run_id": [str(row) for row in range(len(runs))],
            "model_size__n": runs.parameters,
            "dataset_size__d": runs.tokens,
            "test_loss__loss": runs.loss,
        }
    )
    one, _ = timed(lambda: peer.fit(frame, n_draws=1, seed=0), 10)
    many, _ = timed(lambda: peer.fit(frame, n_draws=1000, seed=0), 3)
    return bare, one, many, objective


def chinchilla(runs):
    from chinchilla import Chinchilla
    from chinchilla._metrics import log_huber

    grid = {"e": np.linspace(-1, 1, 5), "a": np.linspace(0, 20, 5), "b": np.linspace(0, 20, 5)}
    grid |= {"alpha": np.linspace(0, 2, 5), "beta": np.linspace(0, 2, 5)}
    with tempfile.TemporaryDirectory() as folder:
        table = np.transpose([runs.flops, runs.parameters, runs.tokens, runs.loss])
        np.savetxt(Path(folder, "df.csv"), table, delimiter=",", header="C,N,D,loss", comments="")
        peer = Chinchilla(folder, grid, loss_fn=lambda y, p: log_huber(y, p, 1e-3), log_level=40)
        seconds, _ = timed(lambda: peer.fit(parallel=False), 1)
        return seconds, huber(runs, peer.params)


def beside_peers(slow):
    runs = load_runs(TABLE)
    solver, _ = timed(lambda: fit_law(LAWS["chinchilla"], runs, runs.loss), 50)
    one, ours = timed(lambda: fit(runs, law="chinchilla"), 50)
    words = "fit", TABLE, "--law", "chinchilla", "--resamples", RESAMPLES, "--json"
    many = min(command(*words) for _ in range(3)) * 1000 / RESAMPLES
    bare, single, refits, objective = simple_scaling_laws(runs)
    races = [
        ("One fit: `fit`, and the `simple-scaling-laws` call", one, single, objective),
        ("One fit: `fit_law`, and its inner solver", solver, bare, objective),
        ("1,000 refits: our command, and its call", many, refits, objective),
    ]
    if slow:
        races.append(("One fit, `chinchilla`, 3,125 starts", one, *chinchilla(runs)))
    print_markdown(
        f"The 240 Chinchilla rows. Our Huber objective is {ours.objective:.6e}",
        ("Job", "Ours", "Peer", "Ratio", "Peer's Huber objective"),
        (
            [
                name,
                f"{us * 1e3:,.1f} ms",
                f"{them * 1e3:,.0f} ms",
                f"{them / us:,.1f}×",
                f"{value:.6e}",
            ]
            for name, us, them, value in races
        ),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", action="store_true")
    parser.add_argument("--chinchilla", action="store_true")
    arguments = parser.parse_args()
    with threadpool_limits(1):
        by_size()
        if arguments.peers or arguments.chinchilla:
            beside_peers(arguments.chinchilla)
