"""A continuous world through a real table, placed so that its largest runs are the target."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.random import Generator

from scaling.errors import InputError, NotIdentifiedError
from scaling.laws.solver import Penalty, solve
from scaling.runs.table import Array, Runs
from scaling.units import training_flops
from simulator.worlds.base import OFFERS, REACH, Offer
from simulator.worlds.point import Point, Values
from simulator.worlds.replay import sequence_length
from simulator.worlds.responses import (
    ELASTICITY,
    Bowl,
    Drift,
    Response,
    Responsive,
    big_run,
    draw_responses,
    run_of,
)
from simulator.worlds.smoothing import Smoothed
from simulator.worlds.solving import differenced
from simulator.worlds.surface import UNTRAINED, Surface, capped

FEWEST_RUNS, FEWEST_SIZES, COMPUTE_SPAN, LENGTH_SPAN = 12, 4, 30.0, 4.0
TOP_RUNS, TOP_SPAN = 3, 3.0
"""The target is the largest run with so many, of two sizes or more, within this factor of it."""
MOST_RUNS = 500
"""Beyond this many pairs of size and length, close ones count as one."""
NOISE = (0.001, 0.008)
"""What a table's scatter is kept between. Some are smoothed already, and some read off a plot."""
NOISE_TAIL = 6.0
NEAR, BLOWN = 0.1, 0.3
"""In log loss above the best of its size and length: a run that shapes a bowl, or diverged."""
CLIFF = 7.0
"""Times the best rate, for a table that sweeps the rate and has no run that diverged."""
SLOPES = {"rate": ("size", "tokens", "batch"), "batch": ("size", "tokens")}


@dataclass(frozen=True)
class Placed(Surface):
    """A table's loss, with its sizes and its token counts each multiplied by one factor."""

    smoothed: Smoothed
    size_shift: float
    tokens_shift: float
    usual_loss: float
    worst_loss: float

    def loss(self, point: Point) -> Values:
        found = self.smoothed.log_loss(
            point.size - self.size_shift, point.tokens - self.tokens_shift
        )
        return capped(np.exp(found), max(self.worst_loss, self.ceiling / 2), self.ceiling)

    @property
    def ceiling(self) -> float:
        return max(UNTRAINED, 1.2 * self.worst_loss)

    def noisiness(self, loss: float) -> float:
        return min(max(loss / self.usual_loss, 1.0) ** 2, 4.0)


class TableForm:
    """A seed draws the best size of the big run, the noise, and what the table does not sweep."""

    def __init__(self, name: str, runs: Runs) -> None:
        require_positive(runs)
        self.runs = runs = replace(runs, flops=training_flops(runs.parameters, runs.tokens))
        cells = _cells(runs)
        order = np.lexsort((runs.loss, cells))
        best = runs.take(order[np.unique(cells[order], return_index=True)[1]])
        self.target = _target(name, best)
        self.smoothed = Smoothed.through(*np.log([best.parameters, best.tokens, best.loss]))
        self._losses = float(np.quantile(best.loss, 0.25)), float(best.loss.max())
        swept = swept_terms(runs)
        space = replace(OFFERS["open"].space, **{k: _frozen(v) for k, v in swept.items()})
        self.offer = Offer(space, self.target / REACH, self.target)
        """What the world sells in the table's own units."""
        reach, lengths = math.log(self.target / training_flops(1.0, 1.0)), self.smoothed.lengths
        sizes = (reach - np.linspace(*lengths, 1000)) / 2
        size = sizes[self.smoothed.log_loss(sizes, reach - sizes).argmin()]
        self._big = run_of(math.exp(size), self.target, space)
        names = [n for n, k in (("rate", "learning_rates"), ("batch", "batch_sizes")) if k in swept]
        excess = np.log(runs.loss / best.loss[cells])
        self._responses, self._cliff = _fit_responses(runs, excess, names, self._big)

    def __repr__(self) -> str:
        return f"TableForm({len(self.runs)}, {self.runs.loss.sum():.9g})"

    def draw(self, offer: Offer, rng: Generator) -> tuple[Surface, dict[str, float]]:
        moved = (offer.space, offer.target) != (self.offer.space, self.target)
        big = big_run(offer, rng) if moved else self._big
        responses = draw_responses(rng, offer.space, big) if moved else {}
        for name, fitted in self._responses.items():
            if moved:  # The table's bowl and its drift, around a best value that is on sale.
                drift: Any = fitted.best
                fitted = replace(fitted, best=Drift(responses[name].best(big), big, drift.slopes))
            responses[name] = fitted
        shifts = big.size - self._big.size, big.tokens - self._big.tokens
        surface = Responsive(Placed(self.smoothed, *shifts, *self._losses), responses, self._cliff)
        noise = min(max(self.smoothed.noise, NOISE[0]), NOISE[1])
        return surface, {"noise": float(f"{noise:.2g}"), "tail": NOISE_TAIL}


def require_positive(runs: Runs) -> None:
    if (low := runs.loss <= 0).any():
        raise InputError(f"A world's losses lie above 0, unlike those of {runs.locate(low)}.")


def swept_terms(runs: Runs) -> dict[str, Any]:
    """The context, and the rates and batches if runs of one size and length differ in them."""
    terms: dict[str, Any] = {"seq_len": sequence_length(runs)}
    if (rates := runs.learning_rate) is not None and is_swept(runs, rates):
        terms["learning_rates"] = [float(rates.min()), float(rates.max())]
    if (batches := runs.batch_size) is not None and is_swept(runs, batches):
        terms["batch_sizes"] = np.unique(np.ceil(batches)).astype(int).tolist()
    return terms


def is_swept(runs: Runs, setting: Array) -> bool:
    """If not, its effect cannot be told from that of size and length."""
    columns = np.column_stack([runs.parameters, runs.tokens, setting])
    pairs = len(np.unique(columns[:, :2], axis=0))
    return bool(np.all(setting > 0)) and len(np.unique(columns, axis=0)) > pairs


def _frozen(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value


def _cells(runs: Runs) -> Values:
    """A number for each pair of size and length."""
    logs, width = np.log([runs.parameters, runs.tokens]), 0.005
    while True:
        row, column = np.round(logs / width)
        found, cells = np.unique(row * 1e6 + column, return_inverse=True)
        if len(found) <= MOST_RUNS:
            return cells
        width *= 2


def _target(name: str, best: Runs) -> float:
    target = least = float(best.flops.min())
    for flops in np.unique(best.flops).tolist():
        top = best.parameters[(best.flops <= flops) & (best.flops * TOP_SPAN >= flops)]
        if len(top) >= TOP_RUNS and top.max() > 1.2 * top.min():
            target = flops
    lengths, sizes = best.tokens / best.parameters, len(np.unique(best.parameters))
    span = lengths.max() / lengths.min()
    for what, has, needs in (
        ("pairs of size and length", len(best), FEWEST_RUNS),
        ("sizes", sizes, FEWEST_SIZES),
        ("times as many tokens per parameter in one run as in another", span, LENGTH_SPAN),
        ("times the compute of its smallest run in its largest few", target / least, COMPUTE_SPAN),
    ):
        if has < needs:
            raise NotIdentifiedError(
                f"{name} does not span enough to be a world: it needs {needs:g} {what}, and has "
                f"{has:.3g}. Add runs, or use replay:FILE or `scaling calibrate`."
            )
    return target


def _fit_responses(
    runs: Runs, excess: Array, names: list[str], big: Point
) -> tuple[dict[str, Response], float]:
    """A bowl for each swept setting, from what each run loses to the best of its size and length.

    Also the multiple of the best rate at which the table's runs diverge.
    """
    if not names:
        return {}, math.inf
    point, near = Point.of(runs, sequence_length(runs)), excess < NEAR
    close, usual, spreads = point.take(near), [0.0], [0.01]
    for name in names:
        best = float(np.median(getattr(point, name)[excess == 0]))
        usual += [best, math.log(0.15), math.log(0.15), math.log(2), *[0.0] * len(SLOPES[name])]
        spreads += [2.0, 1.0, 1.0, 0.5, *[0.5] * len(SLOPES[name])]

    def responses(constants: Values) -> dict[str, Response]:
        found, take = {}, iter(constants[1:]).__next__
        for name in names:
            best, bowl = take(), Bowl(*(np.exp(take()) for _ in range(3)))
            slopes = {by: take() for by in SLOPES[name]}
            if "batch" not in names:
                slopes.pop("batch")
            found[name] = Response(Drift(best, big, slopes), bowl)
        return found

    def misses(constants: Values) -> Values:
        prices = (
            r.price(getattr(close, n) - r.best(close)) for n, r in responses(constants).items()
        )
        return (constants[0] + ELASTICITY * sum(prices) - excess[near]) / NOISE[0]

    start, weight = np.array(usual), np.full(near.sum(), min(1, 200 / near.sum()))
    prior = start, np.array(spreads)
    found = solve(
        differenced(misses), start[None], penalty=Penalty("soft_l1"), weights=weight, prior=prior
    )
    fitted, cliff = responses(found.best), math.inf
    if "rate" in fitted:
        cliff = _cliff(point.rate - fitted["rate"].best(point), excess > BLOWN)
    return fitted, cliff


def _cliff(misses: Array, diverged: Values) -> float:
    """The multiple that best parts the runs that diverged from the others, if any do."""
    order = np.argsort(-misses)
    gain = np.cumsum(np.where(diverged[order], 1, -1))
    if gain.max() > 0:
        return max(math.exp(misses[order[gain.argmax()]]), 2.0)
    return max(CLIFF, math.exp(misses.max()))
