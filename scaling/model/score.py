"""A bounded score, such as an accuracy, as a sigmoid in the loss between chance and a ceiling."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from math import log
from statistics import NormalDist
from typing import Any

import numpy as np

from scaling.errors import InputError, NotIdentifiedError
from scaling.laws.law import Law, Prior
from scaling.model.held_out import Forecast
from scaling.model.mixture import Mixture
from scaling.model.model import MOST_ROWS, Band
from scaling.model.optimiser import Optimum
from scaling.model.posterior import Columns, Member, Misfit, Posterior, robust_fit
from scaling.model.threads import one_thread
from scaling.runs.places import listed
from scaling.runs.roles import words
from scaling.runs.table import Array, Runs, is_label
from scaling.units import Z, parse_number

FEWEST_RUNS = 5
LEAST = -0.2
"""Scores from which chance has been subtracted may fall a little below 0."""
SHOWN = 3.0, 0.02
"""A score has begun to move if its trend is this many standard errors, and it has gone this share
of the way that was left."""
UNBOUNDED = re.compile(r"\b(loss|ppl|perplexity|bpb|bpc|nll|entropy)\b")
FALLING = re.compile(r"\b(err|errors?|wer|cer)\b")
PERCENT = re.compile(r"%|pct|percent", re.IGNORECASE)
NODES = np.array([NormalDist().inv_cdf((node + 0.5) / 12) for node in range(12)])
"""Equally likely losses, in standard deviations."""


def _sigmoid(
    x: Any, chance: Any, ceiling: Any, progress: Any, log_slope: Any, log_power: Any
) -> Any:
    """`x` is log loss above the best run's, where `progress` is the log odds of the way gone."""
    power = np.exp(log_power)
    odds = progress - np.exp(log_slope) * np.expm1(power * x) / power
    return chance + (ceiling - chance) * (1 + np.tanh(odds / 2)) / 2


SIGMOID = Law.of(
    _sigmoid,
    chance=Prior(0.25, 0.15, LEAST, 1.0),
    ceiling=Prior(0.95, 0.05, 0.0, 1.0),
    progress=Prior(-0.5, 2.5),
    log_slope=Prior(log(7), 0.7),
    log_power=Prior(0.0, 0.5),
)
"""Of forms in a power of the loss, that in the loss itself best forecast OLMo's 7B from its ladder
(Bhagia et al. 2024). The ceiling's prior was chosen in the same way."""
AMPLITUDES = {"noise": (log(0.005), 1.2), "trend": (log(0.003), 1.0), "drift": (log(0.2), 0.0)}
MEMBERS = [
    Member("choices", {}, AMPLITUDES),
    Member("open answers", {"chance": (0.0, 0.005)}, AMPLITUDES, -1.0),
    Member("low ceiling", {"ceiling": (0.7, 0.2)}, AMPLITUDES, -2.5),
]


@dataclass(frozen=True, eq=False)
class ScoreFit:
    """A score as a function of the loss. Its values are in the table's own unit."""

    name: str
    runs: Runs = field(repr=False)
    """Those that have the score."""
    unit: float
    """1 for fractions, 100 for percent."""
    rising: bool
    """False for a score that falls with the loss, as an error rate does."""
    moves: bool
    """Whether the runs show it to follow the loss at all."""
    posterior: Posterior = field(repr=False)

    def at(self, loss: Optimum | Band | Array | float) -> Band:
        """The score of a run with each loss. The doubt in a forecast is carried through."""
        if isinstance(loss, Optimum):
            loss = Band(*np.array([[loss.loss, *loss.loss_interval]]).T)
        value, low, high = loss if isinstance(loss, Band) else [np.atleast_1d(loss)] * 3
        x, down, up = np.log(np.maximum([value, low, high], 1e-9) / self.runs.loss.min())
        nodes = NODES / NODES.std() / Z
        places = x[:, None] + nodes * np.where(nodes < 0, (x - down)[:, None], (up - x)[:, None])
        # On a grid, so that a million forecasts need no larger matrices than one.
        grid = np.linspace(places.min(initial=0.0), places.max(initial=0.01), 400)
        belief = self.posterior.at({"x": grid})
        parts = belief.mean, belief.variance + belief.noise
        weights = np.full(len(NODES), 1 / len(NODES))
        found = Mixture(weights, *(np.interp(places, grid, part) for part in parts)).quantiles()
        chance, ceiling = self._ends
        noise = Z * np.sqrt(belief.noise[0])
        least = min(0.0, self._share(self.values(self.runs)).min())
        found[0] = found[0].clip(chance, ceiling)
        found[1] = np.minimum(found[1].clip(chance - noise), found[0])
        found[2] = np.maximum(found[2] if self.moves else np.where(x < 0, 1.0, found[2]), found[0])
        middle, *ends = self._own(found.clip(least, 1))
        return Band(middle, np.minimum(*ends), np.maximum(*ends))

    def entries(self, rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """Entries of JSON that have a loss and its interval, with the score and its interval."""
        losses = np.reshape([(row["loss"], *row["loss_interval"]) for row in rows], (-1, 3))
        scores = np.transpose(self.at(Band(*losses.T))).tolist()
        return [
            row | {"score": score, "score_interval": ends}
            for row, (score, *ends) in zip(rows, scores, strict=True)
        ]

    def values(self, runs: Runs) -> Array:
        """The score that each run reports, or NaN."""
        return _numbers(runs, self.name) if self.name in runs else np.full(len(runs), np.nan)

    @property
    def chance(self) -> float:
        """The fitted score of a model that has learnt nothing."""
        return float(self._own(self._ends)[0])

    @property
    def ceiling(self) -> float:
        """The fitted best score, which for an error rate is its lowest."""
        return float(self._own(self._ends)[1])

    @property
    def warnings(self) -> list[str]:
        text = (
            f"{self.name!r} does not yet follow the loss in these runs, so they cannot say when "
            "it will improve: add larger runs, or choose an easier task."
        )
        return [] if self.moves else [text]

    def to_json(self, unseen: Iterable[Forecast] = ()) -> dict[str, Any]:
        """With forecasts of the loss of runs that it never saw, also its record on those."""
        parts = ([self.values(runs), *self.at(Band(*loss))] for runs, loss in unseen)
        rows, held_out = np.hstack([np.empty((4, 0)), *parts]), None
        actual, score, low, high = rows[:, np.isfinite(rows[0])]
        if len(actual):
            held_out = {
                "runs": len(actual),
                "error": float(np.abs(score - actual).mean()),
                "coverage": float(np.mean((low <= actual) & (actual <= high))),
            }
        ends = {"chance": self.chance, "ceiling": self.ceiling, "rising": self.rising}
        return {"name": self.name, "runs": len(self.runs), **ends, "held_out": held_out}

    @property
    def _ends(self) -> Array:
        return np.sort(self.posterior.weights @ self.posterior.constants[:, :2])

    def _share(self, values: Array) -> Array:
        return values / self.unit if self.rising else 1 - values / self.unit

    def _own(self, shares: Array) -> Array:
        return self.unit * (shares if self.rising else 1 - shares)


@one_thread
def fit_score(table: Runs, name: str) -> ScoreFit:
    """Fit the column `name` against the loss, on the runs that have it."""
    if name not in table:
        known = listed([repr(n) for n, c in table.extra.items() if not is_label(c)] or ["none"], 12)
        raise InputError(f"There is no column {name!r} to score by; the other numbers are {known}.")
    values = _numbers(table, name)
    if UNBOUNDED.search(words(name)) or np.array_equal(values, table.loss):
        raise InputError(
            f"{name!r} is a loss, not a bounded score: fit it with --column loss=NAME."
        )
    if not (table.loss > 0).all():
        raise InputError("A score is forecast from a positive loss: choose one with --column.")
    rows = np.flatnonzero(np.isfinite(values))
    rows = rows[np.lexsort((values[rows], table.loss[rows]))]
    runs, values = table.take(rows), values[rows]
    if (count := len(np.unique(runs.loss))) < FEWEST_RUNS:
        raise NotIdentifiedError(
            f"{count} runs of different loss have a number for {name!r}, and a score needs "
            f"{FEWEST_RUNS}: evaluate more of them."
        )
    unit, x = _unit(runs, name, values), np.log(runs.loss / runs.loss[0])
    # In ranks of the loss, so that a diverged run counts as one run.
    link = np.corrcoef(np.arange(len(x)), values)[0, 1] if np.ptp(values) else 0.0
    first, last = (np.median(part) / unit for part in np.array_split(values, 4)[::-3])
    gone = abs(last - first) > SHOWN[1] * (1 - first if link < 0 else first)
    moves = bool(gone and link**2 * (len(x) - 2) > SHOWN[0] ** 2 * (1 - link**2))
    rising = bool(link < 0) if moves else not FALLING.search(words(name))
    y = values / unit if rising else 1 - values / unit
    rows = np.unique((np.linspace(0, 1, MOST_ROWS) ** 2 * (len(x) - 1)).round().astype(int))
    rows = rows if len(x) > MOST_ROWS else np.arange(len(x))
    columns, y = {"x": x[rows]}, y[rows]
    rough = robust_fit(SIGMOID, MEMBERS, columns, y, np.full(len(y), 0.01))

    def misfits(at: Columns) -> list[Misfit]:
        above, level = at["x"].clip(0), SIGMOID(rough.best[None], at)[0]
        best = SIGMOID(rough.best[None], {"x": np.zeros(1)})[0]
        return [
            Misfit("noise", 1 + above),
            Misfit("trend", 1 + 5 * above, [at["x"] / 0.15]),
            # Beyond the runs, the gain that the curve promises is wrong by a share of itself.
            Misfit("drift", (level - best).clip(0), []),
        ]

    posterior = Posterior(SIGMOID, MEMBERS, misfits, columns, y, start=rough.theta)
    return ScoreFit(name, runs, unit, rising, moves, posterior)


def _numbers(runs: Runs, name: str) -> Array:
    """A column's numbers, with or without a percent sign. Any other text is a blank."""
    if not is_label(column := runs[name]):
        return column
    cells = {cell: cell.rstrip("% ").replace(",", ".") for cell in set(column.tolist())}
    numbers = {cell: parse_number(text) for cell, text in cells.items()}
    return np.array([numbers[cell] for cell in column.tolist()], dtype=float)


def _unit(runs: Runs, name: str, values: Array) -> float:
    signed = is_label(runs[name]) and any("%" in cell for cell in runs[name].tolist())
    unit = 100.0 if values.max() > 1 or signed or PERCENT.search(name) else 1.0
    if (outside := (values < LEAST * unit) | (values > unit)).any():
        raise InputError(
            f"A score lies between 0 and 1, or 0 and 100, and {name!r} is {values[outside][0]:g} "
            f"at {runs.locate(outside)}."
        )
    ordered = np.sort(values)
    small, large = ordered[ordered <= 1], ordered[ordered > 1]
    if len(small) and len(large) and small[-1] > 0.2 and large[0] > 20 * small[-1]:
        odd = values > 1 if len(large) < len(small) else values <= 1
        raise InputError(f"{name!r} mixes fractions and percent: see {runs.locate(odd)}.")
    return unit
