"""The reducible loss (a^(1/k) + b^(1/k))^k, shared by `auto` and the planner. At k = 1 it adds."""

import math
from types import SimpleNamespace

import numpy as np

from scaling.laws.regression import Priors
from scaling.runs.table import Array

COUPLED_PRIORS: Priors = {
    "balance": (0.0, 1.0),
    "log_alpha": (math.log(0.33), 0.25),
    "log_beta": (math.log(0.33), 0.25),
    "log_coupling": (math.log(0.85), 0.3),
    "alpha_drift": (0.0, 0.006),
    "beta_drift": (0.0, 0.006),
}
"""Wide enough for the published fits. A drift lets an exponent change with scale."""


def log_reducible(c: SimpleNamespace, size: Array, tokens: Array) -> Array:
    """Size and tokens are logs relative to a reference run, at which the result is 0."""
    k, share = np.exp(c.log_coupling), 1 / (1 + np.exp(-c.balance))
    small = share * np.exp((c.alpha_drift * np.clip(size, -8, 8) - np.exp(c.log_alpha)) * size / k)
    short = (1 - share) * np.exp(
        (c.beta_drift * np.clip(tokens, -8, 8) - np.exp(c.log_beta)) * tokens / k
    )
    return np.asarray(k * np.log(small + short))


def coupled_constants(c: SimpleNamespace) -> dict[str, float]:
    """The constants that mean something on their own. The exponents hold at the reference run."""
    logs = {"E": c.log_floor, "alpha": c.log_alpha, "beta": c.log_beta, "k": c.log_coupling}
    return {name: math.exp(value.item()) for name, value in logs.items()}
