"""`scaling fit --score` on the held-out models of OLMo and of three corpora, by way of C4 loss."""

import numpy as np

import scaling
from benchmarks import DATA
from benchmarks.markdown import print_markdown

C4 = {"loss": "c4_loss"}


def points(path, name, where=()):
    """For each held-out run: its forecast, the interval's ends and its real score."""
    fit = scaling.fit(path, score=name, columns=C4, where=where)
    return 100 * np.transpose([*fit.score.at(fit.forecast(fit.test)), fit.test[name]])


def cell(value, low, high, real):
    return f"{value:.1f} ({low:.1f} to {high:.1f}), real {real:.1f}"


def total(rows):
    value, low, high, real = np.transpose(rows)
    inside = np.sum((low <= real) & (real <= high))
    return f"{np.abs(value - real).mean():.2f} points, {inside} of {len(rows)} inside"


if __name__ == "__main__":
    path = DATA / "wide" / "olmo_downstream.csv"
    tasks = [name for name in scaling.load_runs(path, C4).extra if name.endswith("_acc")]
    found = np.array([points(path, task) for task in tasks])
    lines = [[task, *(cell(*row) for row in rows)] for task, rows in zip(tasks, found, strict=True)]
    lines.append(["Mean miss", *map(total, found.swapaxes(0, 1))])
    print_markdown("OLMo", ["Accuracy, %", "7B", "13B"], lines)

    path = DATA / "wide" / "three_corpora.csv"
    corpora = sorted(set(scaling.load_runs(path, C4)["corpus"]))
    rows = [points(path, "accuracy", [f"corpus={corpus}"])[0] for corpus in corpora]
    lines = [[corpus, cell(*row)] for corpus, row in zip(corpora, rows, strict=True)]
    print_markdown("Three corpora", ["Accuracy, %", "1e21"], [*lines, ["Mean miss", total(rows)]])
