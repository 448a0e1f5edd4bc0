"""Forecasts of the largest runs of real tables, and of the optima of known surfaces."""

import itertools
from contextlib import suppress
from dataclasses import astuple, replace

import numpy as np
from scaling.model.auto import Recipe

from benchmarks import DATA
from benchmarks.markdown import print_markdown
from scaling import fit
from scaling.errors import NotIdentifiedError
from scaling.model.backtest import score, split
from scaling.runs.load import load_runs

NINE = (
    *("chinchilla_epoch", "llama3_isoflop", "farseer", "gadre_c4", "gadre_rpj"),
    *("gemstones_cooldown", "steplaw_extended", "porian_rw_cosine", "porian_rw_tuned"),
)
OTHERS = ("marin_dclm", "steplaw_dense", "porian_rw_warmup", "porian_rw_headflops")
OTHERS += ("porian_rw_kaplan",)
RECIPES = list(itertools.product((0.5, 1, 1.5, 2), (10, 30), (0.4, 0.5), (0.28, 0.35), (0.5, 0.8)))
SURFACES = {
    "additive": lambda n, d: 1.7 + 406 / n**0.34 + 411 / d**0.28,
    "Kaplan": lambda n, d: ((8.8e13 / n) ** 0.8 + 5.4e13 / d) ** 0.095,
    "with a cross term": lambda n, d: 1.5 + 300 / n**0.32 + 900 / d**0.33 + 150 / (n * d) ** 0.15,
}


def table(name):
    return load_runs(DATA / "tables" / f"{name}.csv")


def backtests(title, names, reach):
    rows = {}
    for name in names:
        small, large = split(table(name), reach)
        if len(small):
            with suppress(NotIdentifiedError):
                plain, auto = (
                    score(small, large, fit(small, law=law).forecast(large))
                    for law in ("chinchilla", "auto")
                )
                rows[name] = plain.error, *astuple(auto)[2:]
    rows["**Mean**"] = np.mean(list(rows.values()), 0)
    header = "Table", "Plain error", "`auto` error", "Coverage", "Half-width"
    print_markdown(
        title, header, [[name, *(f"{v:.2%}" for v in row)] for name, row in rows.items()]
    )


def leave_one_out():
    errors = np.empty((len(NINE), len(RECIPES)))
    for row, name in zip(errors, NINE, strict=True):
        small, large = split(table(name))
        fitted = fit(small)
        for column, recipe in enumerate(RECIPES):
            law = replace(fitted, recipe=Recipe(*recipe)).estimate
            row[column] = np.abs(
                np.log(law.loss(large.parameters, large.tokens) / large.loss)
            ).mean()
    chosen = (errors.sum(0) - errors).argmin(1)
    held_out = errors[np.arange(len(NINE)), chosen].mean()
    print(f"Leaving one table out, among {len(RECIPES)} recipes: {held_out:.2%}.")
    print(f"Median recipe: {np.median(errors.mean(0)):.2%}. Worst: {errors.mean(0).max():.2%}.\n")


def known_optima(seeds=20, target=1e22):
    flops = np.repeat(np.geomspace(1e18, 1e20, 5), 7)
    sizes = np.sqrt(flops / 180) * np.tile(np.geomspace(1 / 6, 6, 7), 5)
    tokens, fine, rows = flops / 6 / sizes, np.geomspace(1e8, 1e12, 4000), []
    for (name, surface), noise in itertools.product(SURFACES.items(), (0.001, 0.01)):
        truth, scores = surface(fine, target / 6 / fine), []
        size, loss = fine[truth.argmin()], truth.min()
        for seed in range(seeds):
            losses = surface(sizes, tokens) * np.random.default_rng(seed).lognormal(0, noise, 35)
            auto = fit({"parameters": sizes, "tokens": tokens, "loss": losses})
            best, plain = auto.optimum(target), auto.others["chinchilla"].estimate
            at = np.array([target])
            ratios = plain.size(at)[0] / size, best.parameters / size
            ratios += plain.best_loss(at)[0] / loss, best.loss / loss
            held = (best.parameters_interval, size), (best.loss_interval, loss)
            scores.append([*np.abs(np.log(ratios)), *(a <= v <= b for (a, b), v in held)])
        rows.append([name, f"{noise:.1%}", *(f"{v:.1%}" for v in np.mean(scores, 0))])
    header = "Surface", "Noise", "Size error, plain", "`auto`", "Loss error, plain", "`auto`"
    print_markdown("Simulated optima at 100× reach", (*header, "Size held", "Loss held"), rows)


if __name__ == "__main__":
    backtests("The nine tables", NINE, 10)
    backtests("The nine tables at 100× reach", NINE, 100)
    backtests("Other tables", OTHERS, 10)
    known_optima()
    leave_one_out()
