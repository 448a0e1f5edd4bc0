"""The default law: coupled forms with weak priors, plus a learned correction for their misfit."""

import math
from functools import cached_property
from types import SimpleNamespace

import numpy as np

from scaling.laws.coupled import COUPLED_PRIORS, coupled_constants, log_reducible
from scaling.laws.law import Optimum, logs, optimum_at, reach, with_interval
from scaling.laws.mixture import Guide, Mixture
from scaling.laws.regression import Discrepancy, Form
from scaling.runs.table import Array, Runs
from scaling.units import FLOPS_PER_PARAMETER_TOKEN

SIZE, TOKENS, LEVEL = range(3)
DISCREPANCIES = (
    Discrepancy(0.002, {}),
    Discrepancy(0.0005, {}, growth=1.5),
    Discrepancy(0.005, {SIZE: 2.5, TOKENS: 2.5}),
    Discrepancy(0.001, {SIZE: 1.5, TOKENS: 1.5}, growth=2.0),
    Discrepancy(0.001, {LEVEL: 0.2}, growth=1.0),
)
FLOOR_SHARE, FLOOR_DOUBT = 0.6, 0.3
"""The prior for E, as a share of the best losses, and its log deviation."""
DOUBT = 2.0
"""One form has its priors widened by this factor."""
DRIFT = 0.003
"""Error in log loss, per factor e of reach, that no fit to the table itself can reveal."""
MOST_ROWS = 256
"""The correction is cubic in the rows, so more than this are pooled into cells."""
GUIDE_ROWS = 1500
FORMS = ("coupled", "coupled with wide priors", "additive")


class Averaged:
    """All priors are relative to the table's own best runs, so units change nothing."""

    def __init__(self, runs: Runs) -> None:
        self._seen, y = logs(runs), np.log(runs.loss)
        best = np.argsort(y, kind="stable")[: max(3, len(y) // 10)]
        self._centre, level = np.median(self._seen[best], axis=0), float(np.median(y[best]))
        x = self._seen - self._centre
        rows = np.unique(np.linspace(0, len(y) - 1, min(len(y), GUIDE_ROWS)).astype(int))
        guide = Guide(_forms(level), x[rows], y[rows], np.zeros(len(rows)))
        self.wild = guide.wild(x, y)
        """The runs that lie too far from a robust fit to be used."""
        x, y = _pooled(x[~self.wild], y[~self.wild], guide)
        self._mixture = Mixture(guide, DISCREPANCIES, x, y, np.zeros(len(y)), level - 0.1)
        self.objective = -self._mixture.likeliest.evidence
        shares = zip(self._mixture.weights, FORMS, strict=True)
        self.description = (
            "E + ((A/N^α)^(1/k) + (B/D^β)^(1/k))^k with a learned correction, averaged by evidence: "
            + ", ".join(f"{weight:.0%} {name}" for weight, name in shares if weight)
            + "."
        )

    @property
    def constants(self) -> dict[str, float]:
        return coupled_constants(self._mixture.likeliest.constants)

    @cached_property
    def exponent(self) -> float:
        """Over the two decades of compute beyond the largest run."""
        top = float(self._seen.sum(1).max())
        return (self._best_size(top + math.log(100)) - self._best_size(top)) / math.log(100)

    def loss(self, runs: Runs) -> Array:
        return np.exp(self._mixture.mean(logs(runs) - self._centre))

    def forecast(self, runs: Runs) -> tuple[Array, Array, Array]:
        x = logs(runs)
        deviation = np.hypot(
            self._mixture.deviation(x - self._centre), DRIFT * reach(x, self._seen)
        )
        return with_interval(self._mixture.mean(x - self._centre), deviation)

    def optimum(self, flops: float) -> Optimum:
        product = math.log(flops / FLOPS_PER_PARAMETER_TOKEN)
        best = self._best_size(product)
        places = best + np.linspace(-3, 3, 61)
        low, high = self._mixture.lowest(self._line(places, product), places)
        half = max(best - low, high - best)
        return optimum_at(
            self, flops, math.exp(best), (math.exp(best - half), math.exp(best + half))
        )

    def _best_size(self, product: float) -> float:
        best = float(self._centre[SIZE] + (product - self._centre.sum()) / 2)
        for span in 8, 0.3, 0.01:
            places = best + np.linspace(-span, span, 65)
            best = float(places[self._mixture.mean(self._line(places, product)).argmin()])
        return best

    def _line(self, sizes: Array, product: float) -> Array:
        return np.asarray(np.column_stack([sizes, product - sizes]) - self._centre)


def _forms(level: float) -> list[Form]:
    coupled = COUPLED_PRIORS | {
        "log_floor": (level + math.log(FLOOR_SHARE), FLOOR_DOUBT),
        "log_reducible": (level + math.log(1 - FLOOR_SHARE), 0.7),
    }
    wide = {name: (mean, DOUBT * spread) for name, (mean, spread) in coupled.items()}
    additive = coupled | dict.fromkeys(("log_coupling", "alpha_drift", "beta_drift"), (0.0, 0.0))
    return [Form(priors, _log_loss) for priors in (coupled, wide, additive)]


def _log_loss(c: SimpleNamespace, x: Array) -> Array:
    reducible = c.log_reducible + log_reducible(c, x[:, SIZE], x[:, TOKENS])
    return np.asarray(np.log(np.exp(c.log_floor) + np.exp(reducible)))


def _pooled(x: Array, y: Array, guide: Guide) -> tuple[Array, Array]:
    """One point for each occupied cell of a grid: the guide there, plus the median residual."""
    if len(y) <= MOST_ROWS:
        return x, y
    scaled = (x - x.min(0)) / np.ptp(x, axis=0) * (1 - 1e-9)
    for side in 64, 45, 32, 23, math.isqrt(MOST_ROWS):
        cells = (scaled * side + 1e-7).astype(int) @ np.array([side + 1, 1])
        counts = np.bincount(cells)
        if np.count_nonzero(counts) <= MOST_ROWS:
            break
    residuals, used = y - guide(x), counts > 0
    ordered = residuals[np.lexsort((residuals, cells))]
    ends, sizes = np.cumsum(counts)[used], counts[used]
    medians = (ordered[ends - 1 - sizes // 2] + ordered[ends - 1 - (sizes - 1) // 2]) / 2
    centres = np.column_stack([np.bincount(cells, column)[used] / sizes for column in x.T])
    return centres, guide(centres) + medians
