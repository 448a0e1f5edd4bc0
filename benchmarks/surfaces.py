"""Invented tables with unusual inputs. None shares a formula with the model.

Each function draws its constants, and gives columns, true losses, the test rows and the noise.
"""

import numpy as np

from scaling.runs.table import Runs

SIZES = np.geomspace(2e7, 1.3e9, 7)


def grid(**axes):
    return dict(zip(axes, (each.ravel() for each in np.meshgrid(*axes.values())), strict=True))


def core(rng, size, tokens=2e10):
    alpha, beta = rng.uniform(0.22, 0.4, 2)
    return rng.uniform(1.2, 2) + 0.7 * (size / 1e8) ** -alpha + 0.6 * (tokens / 2e9) ** -beta


def mixture(rng):
    shares = rng.multinomial(16, rng.dirichlet(np.full(5, 0.8), 100)) / 16
    help_ = shares[:, 0] + shares[:, 1:] @ rng.uniform(0, 0.15, 4)
    loss = 1.5 + (help_ + 0.02) ** -rng.uniform(0.1, 0.3) + shares @ rng.normal(0, 0.05, 5)
    return {f"share_{i}": shares[:, i] for i in range(5)}, loss, np.arange(100) >= 75, 0.003


def mixture_and_size(rng):
    shares, size = rng.dirichlet(np.ones(4), 90), np.repeat(SIZES[:6], 15)
    loss = core(rng, size) * (1 + 0.2 * np.exp(shares @ rng.normal(0, 1, 4)))
    columns = {"parameters": size, **{f"share_{i}": shares[:, i] for i in range(4)}}
    return columns, loss, size == size.max(), 0.003


def streams(rng):
    x = grid(parameters=np.geomspace(5e8, 4e9, 6), streams=[1, 2, 4, 8])
    worth = 1 + rng.uniform(0.25, 0.5) * np.log(x["streams"])
    return x, core(rng, x["parameters"] * worth), x["streams"] == 8, 0.001


def sparsity(rng):
    x = grid(parameters=SIZES[:5], tokens=[2e9, 6e9, 2e10], sparsity=[0, 0.5, 0.75, 0.875])
    worth = (0.3 * (1 - x["sparsity"]) ** rng.uniform(0.5, 1.2) + 0.7) ** -3
    return x, core(rng, x["parameters"] * worth, x["tokens"]), x["parameters"] == SIZES[4], 0.002


def precision(rng):
    x = grid(parameters=SIZES[:5], tokens=[1.5e9, 6e9, 2.6e10], bits=[3, 4, 5, 6, 8, 12, 16])
    decay = np.exp(-x["bits"] / rng.uniform(1.5, 3))
    loss = core(rng, x["parameters"] * (1 - decay) ** 3, x["tokens"])
    loss += 0.03 * decay * (x["tokens"] / x["parameters"]) ** 0.5
    return x, loss, x["parameters"] == SIZES[4], 0.002


def context(rng):
    x = grid(parameters=SIZES[:4], tokens=np.geomspace(5e8, 3e10, 4), window=2.0 ** np.r_[7:15])
    loss = core(rng, x["parameters"], x["tokens"]) + rng.uniform(2, 6) * x["window"] ** -0.5
    return x, loss + 20 * (x["window"] / x["tokens"]) ** 0.5, x["tokens"] > 2e10, 0.002


def hump(rng):
    """A negative score that worsens with compute before it improves."""
    x = np.sort(rng.uniform(-1, 2.8, 55))
    loss = -0.3 + rng.uniform(0.05, 0.15) * np.exp(-(((x - rng.uniform(0.6, 1.4)) / 0.6) ** 2))
    loss -= 0.04 * x + 0.15 / (1 + np.exp(-3 * (x - 2.2)))
    return {"log_flops": x}, loss + rng.normal(0, 0.015, len(x)), x > 2.1, 0


def dip(rng):
    """A loss that falls with compute, then rises."""
    x = np.geomspace(1e16, 1e23, 30)
    loss = 1 + (x / 1e16) ** -rng.uniform(0.15, 0.4) + 0.3 * (x / 1e20) ** rng.uniform(0.15, 0.3)
    return {"flops": x}, loss, x > 1e22, 0.004


def signed(rng):
    """Long curves of a loss that is measured from a baseline."""
    x = grid(parameters=SIZES[:6], images=np.geomspace(1e5, 1e8, 30), patch=[4, 8, 16, 32])
    loss = core(rng, x["parameters"] / (1 + 2 / x["patch"]), 200 * x["images"])
    return x, loss + 0.02 * np.log(x["patch"] / 8) ** 2 - 4, x["parameters"] == SIZES[5], 0.002


def decay(rng):
    """A bowl whose bottom moves, beside a column that does nothing."""
    x = grid(parameters=SIZES[:5], tokens=[2e9, 8e9, 3e10], decay=np.geomspace(0.003, 1, 6))
    miss = np.log(x["decay"] / rng.uniform(0.02, 0.2)) + 0.4 * np.log(x["tokens"] / 8e9)
    loss = core(rng, x["parameters"], x["tokens"]) * (1 + 0.015 * np.hypot(1, miss))
    return x | {"offset": rng.normal(size=90).round(1)}, loss, x["parameters"] == SIZES[4], 0.002


SURFACES = [mixture, mixture_and_size, streams, sparsity, precision, context, hump, dip, signed]
SURFACES += [decay]


def drawn(surface, seed):
    """Runs to fit, runs to forecast, and the inputs' names."""
    rng = np.random.default_rng(seed)
    columns, loss, test, noise = surface(rng)
    if {"parameters", "tokens"} <= columns.keys():
        sizes = {"flops": 6 * columns["parameters"] * columns["tokens"]}
    else:
        sizes = {}
    runs = Runs.of(columns | sizes | {"loss": loss * np.exp(rng.normal(0, noise, len(loss)))})
    return runs.take(~test), runs.take(test), list(columns)
