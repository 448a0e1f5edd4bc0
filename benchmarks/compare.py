"""`scaling compare` on simulated pairs of recipes, and on three real corpora.

Both recipes of a pair share one simulated surface, so they share its misfit. `--worlds tune` are
the surfaces on which the label's priors were chosen, and `report` the others.
"""

import argparse
import itertools
import time

import numpy as np

import scaling
from benchmarks import DATA, SIXTEEN
from benchmarks.markdown import print_markdown
from scaling.laws.screen import well_tuned
from simulator import load_world

TABLES = {
    "tune": ["chinchilla_epoch", "gadre_rpj", "porian_rw_tuned"],
    "report": ["farseer", "llama3_isoflop", "gemstones_cooldown", "openeurollm"],
}
KINDS = {
    "equal": "Equal",
    "compute": "1.3× in size and tokens alike",
    "tokens": "1.3× in tokens alone",
    "offset": "Lower by a constant",
    "slope": "Another slope in compute",
    "exponent": "Another exponent of size",
}
DESIGNS = "profiles", "grid", "ladder", "few", "unmatched"
NOISES, REACHES, GAIN = (0.001, 0.002, 0.004), (10, 30, 100), 1.3


def surface(worlds, seed):
    """A true loss in size and tokens, and the compute of the largest runs."""
    tables = [f"table:{DATA / 'tables' / name}.csv" for name in TABLES[worlds]]
    name = tables[seed // 2 % len(tables)] if seed % 2 else f"random:{worlds}"
    world = load_world(name, seed, space="open")
    top = scaling.load_runs(name[6:]).flops.max() / 30 if seed % 2 else 1e19
    return lambda n, d: world.loss({"parameters": n, "tokens": d}), top


def varied(base, kind, top, rng):
    """The second recipe's true loss."""
    if kind == "offset":
        change = rng.uniform(0.004, 0.015) * frontier(base, top)[1][0]
        return lambda n, d: base(n, d) - change
    if kind == "exponent":
        pivot, power = frontier(base, top)[0][0] * np.exp(rng.normal(-1, 1)), rng.normal(0, 0.08)
        return lambda n, d: base(n * (n / pivot) ** power, d)
    if kind == "slope":
        gain, power = rng.normal(0, 0.2), rng.normal(0, 0.05)
        return lambda n, d: base(
            *(v * np.exp(gain / 2) * (6 * n * d / top) ** (power / 2) for v in (n, d))
        )
    size, tokens = {"equal": (1, 1), "compute": (GAIN**0.5,) * 2, "tokens": (1, GAIN)}[kind]
    return lambda n, d: base(size * n, tokens * d)


def frontier(loss, flops, ratio=None):
    """The best size and its loss at each compute, or those of a ladder."""
    flops = np.atleast_1d(flops)[:, None]
    sizes = np.sqrt(flops / 6 / (np.geomspace(0.1, 3000, 120) if ratio is None else ratio))
    losses = loss(sizes.ravel(), (flops / 6 / sizes).ravel()).reshape(sizes.shape)
    return sizes[np.arange(len(flops)), losses.argmin(1)], losses.min(1)


def designs(design, base, top, rng):
    """Each recipe's sizes and computes, and a ladder's tokens for each parameter."""
    levels = np.geomspace(top / 100, top, rng.integers(4, 7))
    best = frontier(base, levels)[0] * np.exp(rng.normal(0, 0.2))
    if design == "ladder":
        flops, ratio = np.geomspace(top / 300, top, 8), top / 6 / best[-1] ** 2
        return [(np.sqrt(flops / 6 / ratio), flops)] * 2, ratio
    if design == "grid":
        sizes, shares = np.meshgrid(best[-1] * np.geomspace(0.1, 1, 5), np.geomspace(0.05, 1, 5))
        return [(sizes.ravel(), (top * shares * sizes / best[-1]).ravel())] * 2, None
    spread = np.geomspace(1 / 3, 3, rng.integers(5, 8))
    sizes, flops = np.outer(best, spread).ravel(), np.repeat(levels, len(spread))
    others = {
        "profiles": (sizes, flops),
        "few": (best[-4:], levels[-4:]),
        "unmatched": (sizes * np.exp(rng.normal(0, 0.2, len(sizes))), flops * 0.7),
    }
    return [(sizes, flops), others[design]], None


def trial(worlds, seed):
    """For each kind of pair: whether each interval held, what was found, and the width."""
    base, top = surface(worlds, seed)
    rng = np.random.default_rng(seed)
    design, noise = DESIGNS[seed % len(DESIGNS)], NOISES[seed % len(NOISES)]
    (plans, ratio), target = designs(design, base, top, rng), top * rng.choice(REACHES)
    logs = np.linspace(-4, 4, 33)
    curve = frontier(base, target * np.exp(logs), ratio)[1]
    for kind in KINDS:
        other = varied(base, kind, top, rng)
        parts = [
            {"recipe": [name] * len(n), "parameters": n, "tokens": c / 6 / n}
            | {"loss": loss(n, c / 6 / n) * np.exp(rng.normal(0, noise, len(n)))}
            for name, loss, (n, c) in zip("AB", (base, other), plans, strict=True)
        ]
        table = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        (found,) = scaling.compare(table, "recipe", at=target).comparisons
        reached = frontier(other, target, ratio)[1][0]
        multiplier = np.exp(np.interp(-reached, -curve, logs))
        (low, high), (least, most) = found.multiplier_interval, found.difference_interval
        held = low <= multiplier <= high, least <= reached - curve[16] <= most
        yield kind, design, noise, (*held, low > 1, high < 1, np.sqrt(high / max(low, 1e-9)))


def simulated(worlds, seeds):
    found = [row for seed in range(seeds) for row in trial(worlds, seed)]

    def line(name, rows):
        *shares, widths = np.array([row[3] for row in rows], dtype=float).T
        cells = [f"{share.mean():.0%}" for share in shares]
        return [name, str(len(rows)), *cells, f"×{np.median(widths):.2f}"]

    header = ["Pairs", "Multiplier held", "Difference held", "Called better", "Called worse", "±"]
    lines = [line(text, [row for row in found if row[0] == kind]) for kind, text in KINDS.items()]
    print_markdown("Simulated pairs", ["Truth", *header], [*lines, line("All", found)])
    gains = [row for row in found if row[0] in ("compute", "tokens")]
    lines = [line(design, [row for row in gains if row[1] == design]) for design in DESIGNS]
    lines += [line(f"noise {v:.1%}", [row for row in gains if row[2] == v]) for v in NOISES]
    print_markdown("A true 1.3×", ["Design", *header], lines)


def halves(splits=5):
    """Real noise and misfit: half of each table's runs, said to have needed less of everything."""
    lines = []
    for gain in 1, GAIN:
        found = []
        for path, seed in itertools.product(SIXTEEN, range(splits)):
            runs = well_tuned(scaling.load_runs(path, {"split": ""}))
            other = np.random.default_rng(seed).permutation(len(runs)) % 2
            table = {name: runs[name] / gain ** (other / 2) for name in ("parameters", "tokens")}
            table |= {"loss": runs.loss, "recipe": other}
            (each,) = scaling.compare(
                table, "recipe", baseline=0, at=10 * runs.flops.max()
            ).comparisons
            low, high = each.multiplier_interval
            found.append((low <= gain <= high, low > 1, high < 1, np.sqrt(high / max(low, 1e-9))))
        *shares, widths = np.transpose(found)
        cells = [f"{share.mean():.0%}" for share in shares]
        lines.append([f"{gain}×", str(len(found)), *cells, f"×{np.median(widths):.2f}"])
    header = ["Truth", "Pairs", "Multiplier held", "Called better", "Called worse", "±"]
    print_markdown("Halves of real tables", header, lines)


def corpora():
    path, lines = DATA / "wide" / "three_corpora.csv", []
    for loss in "c4_loss", "task_loss", "val_loss":
        big = scaling.load_runs(path, {"loss": loss}, where=["split=test"])
        real = dict(zip(big["corpus"], big.loss, strict=True))
        for first, second in itertools.combinations(sorted(real), 2):
            options = {"baseline": first, "at": 1e21, "columns": {"loss": loss}}
            (found,) = scaling.compare(path, "corpus", **options).pairs[second].at(1e21)
            (low, high), gap = found.difference_interval, real[second] - real[first]
            cells = f"{found.difference:+.3f}", f"{low:+.3f} to {high:+.3f}", f"{gap:+.3f}"
            lines.append(
                [loss, f"{second} − {first}", *cells, "yes" if low <= gap <= high else "no"]
            )
    header = ["Loss", "Corpora", "Forecast", "90% interval", "Real", "Held"]
    print_markdown("Three corpora at 1e21 FLOPs", header, lines)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--worlds", choices=list(TABLES), default="report")
    parser.add_argument("--seeds", type=int, default=120)
    arguments, start = parser.parse_args(), time.process_time()
    simulated(arguments.worlds, arguments.seeds)
    halves()
    corpora()
    print(f"{time.process_time() - start:.0f} s of CPU")
