"""Published results on the reference tables, beside ours."""

import numpy as np

from benchmarks import DATA
from benchmarks.markdown import print_markdown
from scaling import fit

PORIAN = {"kaplan": 0.835, "headflops": 0.706, "warmup": 0.602, "cosine": 0.571, "tuned": 0.497}


def wide_table(name):
    path = DATA / "wide" / f"{name}.csv"
    rows = np.genfromtxt(path, delimiter=",", names=True, dtype=None, encoding="utf-8")
    return {column: rows[column] for column in rows.dtype.names}


def repeated_data():
    """Muennighoff et al. 2023: R_D and R_N with the rest held, and the best run on 25B tokens."""
    pins = dict(zip("ABE", np.exp([6.255414, 7.3049974, 0.6254804]), strict=True))
    pins |= {"alpha": 0.3526596, "beta": 0.3526596}
    path = DATA / "wide" / "repeated_data.csv"
    found = fit(path, law="repeated", pins=pins, columns={"split": ""}, resamples=20)
    for name, value in {"R_D": 15.39, "R_N": 5.31}.items():
        yield f"Repeated data, {name}", value, found.constants[name], value * 0.005
    best = found.optimum(1e22, set={"unique_tokens": 25e9})
    yield "Repeated data, best size", 7.02e9, best.parameters, 7.02e7
    yield "Repeated data, epochs", 9.49, best.tokens / 25e9, 0.0949


def inference():
    """Sardana et al. 2024: the cheapest way to a loss, if 2T tokens will be served."""
    pins = {"E": 1.69, "A": 406.4, "B": 410.7, "alpha": 0.336, "beta": 0.283}
    found = fit(DATA / "tables" / "sardana.csv", law="chinchilla", pins=pins)
    best = found.for_loss(1.947, inference_tokens=2e12)
    yield "With inference, best size", 24.18e9, best.parameters, 24.18e7
    yield "With inference, tokens", 2.657e12, best.tokens, 2.657e10


def comparisons():
    """Each result's name, its published value, ours, and the difference that we allow."""

    def table(name, **options):
        return fit(DATA / "tables" / f"{name}.csv", **options)

    course = DATA / "isoflops_curves.json"
    found = fit(course, law="chinchilla").constants
    for name, value in {"E": 2.69, "A": 1606.4, "B": 3210.7, "alpha": 0.34, "beta": 0.36}.items():
        yield f"Course, {name}", value, found[name], value * 1e-5
    for flops, size in (1e23, 9.189e10), (1e24, 3.003e11):
        yield f"Course, `auto` at {flops}", size, fit(course).optimum(flops).parameters, size * 1e-3
    found = fit(course, law="isoflop", minimum="argmin").constants
    for name, value in {
        "parameters_coefficient": 1.16341,
        "parameters_exponent": 0.46868,
        "tokens_coefficient": 0.14326,
        "tokens_exponent": 0.53132,
    }.items():
        yield f"Course, lowest runs, {name}", value, found[name], 5e-6

    epoch = table("chinchilla_epoch", law="chinchilla", resamples=1000)
    yield "Chinchilla, objective", 1.018274e-3, epoch.objective, 1e-9
    for name, value in {
        "E": 1.8172,
        "A": 477.8,
        "B": 2143,
        "alpha": 0.3473,
        "beta": 0.3672,
    }.items():
        yield f"Chinchilla, {name}", value, epoch.constants[name], value * 5e-4
    for name, value in {"E": 0.026, "alpha": 0.015, "beta": 0.021}.items():
        yield f"Chinchilla, standard error of {name}", value, epoch.standard_errors[name], 0.002
    saved = fit(DATA / "as_saved" / "chinchilla_epoch.csv", law="chinchilla")
    yield "Chinchilla with its outliers, beta", 0.45, saved.constants["beta"], 0.005

    llama = table("llama3_isoflop", law="isoflop", minimum="parabola")
    yield "Llama 3, exponent", 0.4632, llama.exponent, 5e-5
    yield "Llama 3, tokens at 3.8e25", 16.1e12, llama.optimum(3.8e25).tokens, 0.05e12
    gems = table("gemstones_cooldown", law="chinchilla")
    yield "Gemstones, objective", 1.9640865e-3, gems.objective, 1e-9
    for name, value in {"alpha": 0.300, "beta": 0.580}.items():
        yield f"Gemstones, {name}", value, gems.constants[name], 1e-3
    rate, batch = table("steplaw_extended", columns={"split": ""}).settings.values()
    yield "Step Law refit, rate in N", -0.710, rate.parameters_exponent, 1e-3
    yield "Step Law refit, rate in D", 0.308, rate.tokens_exponent, 1e-3
    yield "Step Law refit, batch in D", 0.570, batch.tokens_exponent, 1e-3
    yield "Step Law, diverged runs", 181, table("steplaw_dense").runs.set_aside["diverged"], 0
    for name, value in PORIAN.items():
        yield f"Porian, {name}", value, table(f"porian_rw_{name}", law="isoflop").exponent, 0.01
    yield from repeated_data()
    yield from inference()


if __name__ == "__main__":
    rows = ([name, f"{theirs:.8g}", f"{ours:.7g}"] for name, theirs, ours, _ in comparisons())
    print_markdown("Published values", ("Result", "Published", "Ours"), rows)
