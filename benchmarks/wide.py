"""`auto` on tables with other inputs than size and tokens, with no choice made for any of them.

With --validate, the real tasks forecast their largest training rows, and no test row is used.
"""

import sys
import time

import numpy as np

from benchmarks import DATA
from benchmarks.markdown import print_markdown
from benchmarks.surfaces import SURFACES, drawn
from scaling import load_runs
from scaling.model.groups import split_by
from scaling.model.model import Model

TASKS = {
    "wide/repeated_data": ("flops", 0.911),
    "wide/experts": ("parameters", 0.703),
    "wide/fine_tuning": ("examples", 0.957),
    "tables/steplaw_extended": ("flops", -0.076),
    "wide/vocabulary": ("parameters", 0.966),
}
"""The column that orders each task's rows, and the R² of its paper's law. The last is untuned."""
SEEDS = range(100, 120)


def splits(name, validate):
    table = load_runs(DATA / f"{name}.csv", need_sizes=False)
    groups = split_by(table, "model").values() if "model" in table else [slice(None)]
    for runs in map(table.take, groups):
        held = runs.held_out > 0
        if validate:
            runs = runs.take(~held)
            order = runs[TASKS[name][0]]
            held = order >= np.quantile(order, 0.92, method="higher")
        yield runs.take(~held), runs.take(held), ()


def score(cases):
    """R², coverage and seconds of CPU, over the test rows of all the cases."""
    cases, start = list(cases), time.process_time()
    bands = [[test.loss, *Model.of(runs, inputs).forecast(test)] for runs, test, inputs in cases]
    actual, loss, low, high = np.hstack(bands)
    r2 = 1 - np.mean((loss - actual) ** 2) / actual.var()
    return r2, np.mean((low <= actual) & (actual <= high)), time.process_time() - start


def main(validate):
    names = list(TASKS)[:4] if validate else TASKS
    scores = {name: score(splits(name, validate)) for name in names}
    rows = [
        [name, f"{r2:.3f}", "" if validate else str(TASKS[name][1]), f"{held:.0%}", f"{spent:.2f}"]
        for name, (r2, held, spent) in scores.items()
    ]
    mean = np.mean([each[0] for each in scores.values()][:4])
    rows.insert(4, ["Mean of those four", f"{mean:.3f}", "", "", ""])
    print_markdown("Real tasks", ["Table", "R²", "Paper's law", "Coverage", "Seconds"], rows)

    rows = []
    for surface in SURFACES:
        r2, held, _ = np.transpose([score([drawn(surface, seed)]) for seed in SEEDS])
        figures = f"{np.median(r2):.3f}", f"{r2.min():.3f}", f"{held.mean():.0%}"
        rows.append([surface.__name__, *figures])
    print_markdown("Invented tables", ["Surface", "Median R²", "Worst R²", "Coverage"], rows)


if __name__ == "__main__":
    main("--validate" in sys.argv)
