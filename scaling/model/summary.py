"""A fit as plain data, for JSON and reports."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np

from scaling.errors import InputError
from scaling.model.estimates import ProfileSurface
from scaling.model.fitting import Fit
from scaling.model.grouped import Fits
from scaling.model.groups import split_by
from scaling.model.held_out import Forecast, score_held_out
from scaling.model.optimiser import Optimum, settings_at
from scaling.model.threads import one_thread
from scaling.model.words import reading_json
from scaling.runs.places import listed
from scaling.runs.table import Runs

MOST_LEVELS = 24
DEFAULT_REACHES = 10, 100, 1000
"""With no budget asked for, optima are given at these multiples of the largest run's decade."""


def default_targets(largest: float) -> list[float]:
    return [10.0 ** round(math.log10(largest)) * reach for reach in DEFAULT_REACHES]


class Targets(NamedTuple):
    """Budgets to spend, and losses to reach."""

    amounts: Sequence[float] = ()
    losses: Sequence[float] = ()

    def or_usual(self, *fits: Fit) -> "Targets":
        if self.amounts or self.losses or not all(fit.answers.budgeted for fit in fits):
            return self
        return Targets(default_targets(max(fit.answers.top for fit in fits)))

    def optima(self, fit: Fit, priced: bool = True) -> list[Optimum]:
        found = fit.answers.optima(self.amounts, priced) if self.amounts else []
        return found + [fit.answers.for_loss(loss, priced) for loss in self.losses]


def summarise_groups(fits: Fits, targets: Targets, wanted: Runs | None) -> dict[str, Any]:
    """Each group's summary. A row of `wanted` goes to the group that it names, or else to all."""
    rows = split_by(wanted, fits.by) if wanted is not None and fits.by in wanted else None
    groups, scored = {}, []
    warnings = [*fits.table.warnings]
    for value, fit in fits.items():
        if wanted is None or rows is None:  # A loss is that of one group, so it scores none.
            own = wanted and wanted.with_columns(loss=np.nan)
        else:
            own = wanted.take(rows.get(value, slice(0)))
        groups[value], unseen = _summarise(fit, targets, own)
        scored += unseen
        warnings += [f"{value!r}: {text}" for text in groups[value]["warnings"]]
    warnings += [f"{value!r} has no fit. {reason}" for value, reason in fits.refused.items()]
    if strangers := [repr(value) for value in rows or () if value not in fits]:
        warnings.append(f"There is no fit to forecast the rows of {listed(strangers)} by.")
    score = score_held_out(scored)
    return {
        "by": fits.by,
        "runs": sum(len(fit.runs) for fit in fits.values()),
        **reading_json(fits.table, warnings),
        "held_out": score and asdict(score),
        "groups": groups,
    }


def summarise(fit: Fit, targets: Targets, wanted: Runs | None = None) -> dict[str, Any]:
    """The optima at `targets`, forecasts of the runs in `wanted`, and the diagnostics."""
    return _summarise(fit, targets, wanted)[0]


@one_thread
def _summarise(
    fit: Fit, targets: Targets, wanted: Runs | None
) -> tuple[dict[str, Any], list[Forecast]]:
    asked = [(wanted, fit.forecast(wanted))] if wanted else []
    score = score_held_out(unseen := fit.unseen(*asked))
    optima, others = targets.optima(fit), {}
    for law, other in fit.others.items():
        with suppress(InputError):  # It may never reach the loss.
            others[law] = answer_json(other, targets.optima(other, priced=False))
    return {
        "runs": len(fit.runs),
        **reading_json(fit.runs, fit.warnings(*optima)),
        "held_out": score and asdict(score),
        "score": fit.score and fit.score.to_json(unseen),
        "method": fit.law,
        "description": describe(fit),
        "formula": fit.core.text,
        "inputs": list(fit.inputs),
        "question": asdict(fit.question),
        **answer_json(fit, optima),
        "at_bounds": fit.at_bounds,
        "standard_errors": _strict(fit.standard_errors),
        "forecasts": _forecasts(fit, *asked[0]) if asked else [],
        "minima": [asdict(point) for point in fit.minima] if fit.law == "isoflop" else [],
        "members": fit.core.members,
        "diagnostics": _diagnostics(fit),
        "others": others,
        "settings": {name: asdict(law) for name, law in fit.settings.items()},
    }, unseen


def describe(fit: Fit) -> str:
    """What was fitted, in a sentence."""
    if fit.law == "isoflop":
        edges = sum(point.at_edge for point in fit.minima)
        left_out = f", leaving out {edges} at an edge" if edges else ""
        minima = f"{fit.method.minimum} minima of {len(fit.minima)} profiles"
        return f"Laws through the {minima}{left_out}."
    if fit.law == "auto":
        shares = [f"{one['name']} {one['share']:.0%}" for one in fit.core.members]
        return f"Averaged laws in {listed(fit.inputs, 12)}, by evidence: {', '.join(shares)}."
    whose = {
        "chinchilla": "the additive law of Hoffmann et al. 2022",
        "repeated": "the repeated-data law of Muennighoff et al. 2023",
    }
    other = "your law" if fit.law == "custom" else f"the law `{fit.law}`"
    pinned = f", with {listed(list(fit.method.pins), 12)} pinned" if fit.method.pins else ""
    return f"Fitted {whose.get(fit.law, other)}{pinned}."


def optimum_json(best: Optimum) -> dict[str, Any]:
    """Flat, without what was not asked for, and with None for a size that the law lacks."""
    found = {name: value for name, value in asdict(best).items() if value is not None}
    settings = found.pop("settings")
    return _strict(found | {name: v for name, v in settings.items() if name not in found})


def _strict(values: dict[str, Any]) -> dict[str, Any]:
    def finite(value: Any) -> bool:
        if isinstance(value, tuple):
            return all(map(finite, value))
        return not isinstance(value, float) or math.isfinite(value)

    return {name: value if finite(value) else None for name, value in values.items()}


def answer_json(fit: Fit, optima: list[Optimum]) -> dict[str, Any]:
    """A law's constants, some optima under it, and its backtest."""
    rows = [optimum_json(best) for best in optima]
    for row, best in zip(rows, optima if fit.answers.sized else (), strict=False):
        row["determined"] = fit.answers.determines(best)
    sizes = [(best.parameters, best.tokens, best.training_flops) for best in optima]
    runs = Runs.of(dict(zip(("parameters", "tokens", "flops"), np.transpose(sizes), strict=False)))
    if rows:
        rows = _completed(fit, runs, rows)
    return {
        "law": fit.constants,
        **_strict({"objective": fit.objective, "exponent": fit.exponent}),
        "optima": rows,
        "backtest": asdict(fit.backtest) if fit.backtest else None,
    }


def _forecasts(fit: Fit, runs: Runs, band: tuple[Any, Any, Any]) -> list[dict[str, Any]]:
    if (lacking := ~np.isfinite(sum(band))).any():
        raise InputError(f"The law gives no loss for {runs.locate(lacking)}.")
    tuned = fit.answers.tune(runs)
    rows = [
        {"loss": loss, "loss_interval": ends, **settings_at(tuned, row)}
        for row, (loss, *ends) in enumerate(np.transpose(band).tolist())
    ]
    return _completed(fit, runs, rows)


def _completed(fit: Fit, runs: Runs, rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """With the formula's own loss, Step Law's settings where the law has none, and any score."""
    if fit.core.law and not fit.core.whole:
        for row, loss in zip(rows, fit.core(runs).tolist(), strict=True):
            row |= _strict({"law_loss": loss, "correction": row["loss"] - loss})
    for name, rule in fit.settings.items():
        if name not in (*fit.surface.axes, *fit.question.columns) and fit.answers.sized:
            sizes = zip(rows, runs.parameters.tolist(), runs.tokens.tolist(), strict=True)
            for row, *size in sizes:
                row |= {name: rule(*size), f"{name}_interval": rule.interval(*size)}
    return fit.score.entries(rows) if fit.score else rows


def _diagnostics(fit: Fit) -> dict[str, Any]:
    """Residuals are averaged at each compute or, if there are many, in equal steps of its log."""
    flops = fit.fitted[0]
    levels, groups = np.unique(flops, return_inverse=True)
    if len(levels) > MOST_LEVELS:
        groups = np.digitize(flops, np.geomspace(levels[0], levels[-1], MOST_LEVELS + 1)[1:-1])
    residuals = fit.residuals
    found: dict[str, Any] = {"mse": fit.mse, "r2": fit.r2}
    found["residuals"] = [
        {
            fit.scale or "scale": float(np.median(flops[rows])),
            "points": int(rows.sum()),
            "mean": float(residuals[rows].mean()),
        }
        for rows in (groups == group for group in np.unique(groups))
    ]
    if isinstance(fit.surface, ProfileSurface):
        law = fit.surface.sizes
        found["parameters"] = {"mse": law.mse, "r2": law.r2, "residuals": law.residuals.tolist()}
    return found
