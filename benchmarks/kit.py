"""The test kit on sound and faulty fitters, and on another package's.

`--peer` needs Python 3.12 and `pip install simple-scaling-laws`.
"""

import argparse
import time
import warnings
from collections import Counter

from threadpoolctl import threadpool_limits

import simulator
from benchmarks import SIXTEEN
from benchmarks.fitters import FAULTY, SOUND
from benchmarks.markdown import print_markdown
from simulator.evaluation.fitters import OURS
from simulator.evaluation.tables import backtest_table
from simulator.testing import fit_checks


def failures(fitter, seed):
    """The message of each check that fails, by its name."""
    found = {}
    for check in fit_checks(fitter, seed=seed):
        try:
            check()
        except AssertionError as error:
            found[check.name] = str(error)
    return found


def tally(title, fitters, seeds, verbose):
    rows = []
    for name, fitter in fitters.items():
        start, failed = time.process_time(), [failures(fitter, seed) for seed in range(seeds)]
        seconds = (time.process_time() - start) / seeds
        first = Counter(next(iter(each)) for each in failed if each)
        named = ", ".join(f"`{check}`" for check, _ in first.most_common())
        rows.append([name, f"{first.total()}/{seeds}", named, f"{seconds:.2f}"])
        for seed, each in enumerate(failed if verbose else ()):
            for message in each.values():
                print(f"{name}, seed {seed}: {message.splitlines()[0]}")
    if rows:
        print_markdown(title, ("Fitter", "Failed", "First check to fail", "CPU s a seed"), rows)


def simple_scaling_laws(parameters, tokens, loss):
    """Through its public calls, with its defaults."""
    import polars
    import simple_scaling_laws as peer

    def frame(parameters, tokens):
        return polars.DataFrame({"model_size__n": parameters, "dataset_size__d": tokens})

    names = polars.Series("training_run_id", [str(row) for row in range(len(loss))])
    table = frame(parameters, tokens).with_columns(names, test_loss__loss=loss)
    model = peer.fit(table, seed=0)

    def predict(parameters, tokens):
        found = model.predict(frame(parameters, tokens), quantiles=(0.05, 0.5, 0.95))
        return [found[f"test_loss__loss__{end}"].to_numpy() for end in ("median", "q050", "q950")]

    return predict


def peer(seeds):
    found = [failures(simple_scaling_laws, seed) for seed in range(seeds)]
    rows = []
    for check in fit_checks(simple_scaling_laws):
        lines = [each[check.name].splitlines()[0] for each in found if check.name in each]
        first = lines[0].partition(": ")[2] if lines else ""
        rows.append([f"`{check}`", f"{len(lines)}/{seeds}", first])
    print_markdown("`simple-scaling-laws`", ("Check", "Failed", "First message"), rows)
    scores = simulator.evaluate(fitters=simple_scaling_laws, tables=SIXTEEN, workers=1)
    header, rows = backtest_table(scores)
    print_markdown("Its rolling backtest", header[1:], [row[1:] for row in rows if row[0] == "all"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only fitters with one of these in their names")
    parser.add_argument("--seeds", type=int, default=50)
    parser.add_argument("--verbose", action="store_true", help="print each failure")
    parser.add_argument("--peer", action="store_true", help="try simple-scaling-laws alone")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    groups = {
        "Sound fitters": {f"our `{law}`": law for law in OURS} | SOUND,
        "Faulty fitters": FAULTY,
    }
    with threadpool_limits(1):
        if arguments.peer:
            peer(arguments.seeds)
        for title, fitters in () if arguments.peer else groups.items():
            wanted = {
                k: v for k, v in fitters.items() if any(n in k for n in arguments.names or [""])
            }
            tally(title, wanted, arguments.seeds, arguments.verbose)
