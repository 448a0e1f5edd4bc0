"""Three papers' formulas, typed with no starting values, beside a search by SciPy.

SciPy gets what a careful user would give it: amplitudes as logs, and starts in sensible ranges.
Each start descends a smoothed Huber loss, and the best three finish on the Huber loss itself.
"""

import argparse
import time

import numpy as np
from scipy.optimize import least_squares
from threadpoolctl import threadpool_limits

from benchmarks.markdown import print_markdown
from benchmarks.published import wide_table
from scaling.laws.fitter import PENALTIES, fit_law
from scaling.laws.formula import parse_law


def fine_tuning(table, E, a, b, alpha):
    return E + np.exp(a) / (np.exp(b) + table["examples"] ** alpha)


def experts(table, a, b, c, d, first, most):
    offset = 1 / (np.exp(-first) - np.exp(-most))
    x, y = np.log(table["parameters"]), -np.log(1 / (table["experts"] - 1 + offset) + np.exp(-most))
    return np.exp(a * x + b * y + c * x * y + d)


def vocabulary(table, E, a, b, c, alpha, beta, gamma):
    terms = (a, alpha, "parameters"), (b, beta, "vocab_size"), (c, gamma, "characters")
    return E + sum(np.exp(log) / table[name] ** power for log, power, name in terms)


SATURATING = "-ln(1 / (experts - 1 + 1 / (1/first - 1/most)) + 1/most)"
TASKS = {
    fine_tuning: ("E + A / (B + examples^alpha)", [(0, 3), (0, 8), (0, 8), (0, 1)]),
    experts: (
        f"exp(a * ln(N) + b * {SATURATING} + c * ln(N) * {SATURATING} + d)",
        [(-0.2, 0), (-0.2, 0), (0, 0.01), (0, 4), (0, 2), (4, 8)],
    ),
    vocabulary: (
        "E + A / parameters^alpha + B / vocab_size^beta + C / characters^gamma",
        [(-8, 0), *[(0, 10)] * 3, *[(0, 1)] * 3],
    ),
}


def groups(name):
    table = wide_table(name)
    labels = table.get("model", table["split"])
    train = table["split"] == "train"
    for label in np.unique(labels[train]):
        yield {column: values[train & (labels == label)] for column, values in table.items()}


def ours(formula, table):
    return fit_law(parse_law(formula, table), table, table["loss"]).objective


def search(function, ranges, table, starts):
    loss = table["loss"]

    def residuals(theta):
        fitted = function(table, *theta)
        return np.nan_to_num(np.log(fitted / loss) if loss.min() > 0 else fitted - loss, nan=1e3)

    points = np.random.default_rng(0).uniform(*np.transpose(ranges), (starts, len(ranges)))
    options = {"loss": "soft_l1", "f_scale": PENALTIES["huber"].scale, "max_nfev": 60}
    with np.errstate(all="ignore"):
        found = [least_squares(residuals, point, **options) for point in points]
        options |= {"loss": "huber", "max_nfev": 2000, "ftol": 1e-12, "gtol": 1e-14}
        best = sorted(found, key=lambda each: each.cost)[:3]
        return min(least_squares(residuals, each.x, **options).cost for each in best)


def race(function, starts, every):
    formula, ranges = TASKS[function]
    tables = list(groups(function.__name__))[::every]
    began = time.process_time()
    found = np.array([ours(formula, table) for table in tables])
    between = time.process_time()
    theirs = np.array([search(function, ranges, table, starts) for table in tables])
    quick, slow = between - began, time.process_time() - between
    return [
        function.__name__,
        str(len(tables)),
        f"{found.sum():.6e}",
        f"{theirs.sum():.6e}",
        f"{(found / theirs).max():.5f}",
        f"{quick:.2f} s",
        f"{slow:.1f} s",
        f"{slow / quick:.0f}×",
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--starts", type=int, default=200)
    parser.add_argument("--every", type=int, default=1, help="Take one group in this many.")
    arguments = parser.parse_args()
    objectives = "Our objective", "SciPy's", "Worst ratio in a group"
    with threadpool_limits(1):
        print_markdown(
            f"Beside {arguments.starts} starts of `least_squares`",
            ("Table", "Groups", *objectives, "Our time", "SciPy's", "Speed-up"),
            [race(function, arguments.starts, arguments.every) for function in TASKS],
        )
