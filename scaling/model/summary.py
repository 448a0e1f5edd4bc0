"""A fit as plain data, for JSON and reports."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from scaling.model.estimates import ProfileEstimate
from scaling.model.fitting import Fit
from scaling.model.grouped import Fits
from scaling.model.groups import split_by
from scaling.model.held_out import Forecast, score_held_out
from scaling.model.words import reading_json
from scaling.runs.places import listed
from scaling.runs.table import Runs

MOST_LEVELS = 24
DEFAULT_REACHES = 10, 100, 1000
"""With no compute asked for, optima are given at these multiples of the largest run's decade."""


def default_targets(runs: Runs) -> list[float]:
    decade = 10.0 ** round(np.log10(runs.flops.max()))
    return [decade * reach for reach in DEFAULT_REACHES]


def summarise_groups(fits: Fits, targets: Sequence[float], wanted: Runs | None) -> dict[str, Any]:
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


def summarise(fit: Fit, targets: Sequence[float], wanted: Runs | None = None) -> dict[str, Any]:
    """The optima at `targets`, forecasts of the runs in `wanted`, and the diagnostics."""
    return _summarise(fit, targets, wanted)[0]


def _summarise(
    fit: Fit, targets: Sequence[float], wanted: Runs | None
) -> tuple[dict[str, Any], list[Forecast]]:
    asked = [(wanted, fit.forecast(wanted))] if wanted else []
    forecasts = np.transpose(asked[0][1]).tolist() if asked else []
    score = score_held_out(unseen := fit.unseen(*asked))
    answer = _answer(fit, targets)
    for best in answer["optima"]:
        best.update(_best_settings(fit, best["parameters"], best["tokens"]))
    return {
        "runs": len(fit.runs),
        **reading_json(fit.runs, fit.warnings(*targets)),
        "held_out": score and asdict(score),
        "method": fit.law,
        "description": describe(fit),
        **answer,
        "at_bounds": fit.at_bounds,
        "standard_errors": fit.standard_errors,
        "forecasts": [{"loss": loss, "loss_interval": ends} for loss, *ends in forecasts],
        "minima": [asdict(point) for point in fit.minima] if fit.law == "isoflop" else [],
        "members": _members(fit),
        "diagnostics": _diagnostics(fit),
        "others": {law: _answer(other, targets) for law, other in fit.others.items()},
        "settings": {name: asdict(law) for name, law in fit.settings.items()},
    }, unseen


def describe(fit: Fit) -> str:
    """What was fitted, in a sentence."""
    if fit.law == "isoflop":
        edges = sum(point.at_edge for point in fit.minima)
        left_out = f", leaving out {edges} at an edge" if edges else ""
        return f"Laws through the {fit.minimum} minima of {len(fit.minima)} profiles{left_out}."
    additive = "the additive law E + A/N^alpha + B/D^beta"
    if fit.law == "chinchilla":
        return f"Fitted {additive}, as Hoffmann et al. 2022 do."
    coupled = (
        "coupled laws E + ((A/N^alpha)^(1/k) + (B/D^beta)^(1/k))^k, "
        "weighted toward the largest well-sized runs"
    )
    share, outliers = fit.blend.shares[-1], fit.blend.outliers
    chosen = f"an average of {additive} ({share:.0%}) and {coupled}"
    chosen = additive if share > 0.995 else coupled if share < 0.005 else chosen
    return f"Chose {chosen}." + (
        f" Runs too far off the law to count: {outliers}." if outliers else ""
    )


def _answer(fit: Fit, targets: Sequence[float]) -> dict[str, Any]:
    return {
        "law": fit.constants,
        "objective": fit.objective,
        "exponent": fit.exponent,
        "optima": [asdict(fit.optimum(flops)) for flops in targets],
        "backtest": asdict(fit.backtest) if fit.backtest else None,
    }


def _best_settings(fit: Fit, parameters: float, tokens: float) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, law in fit.settings.items():
        found[name] = law(parameters, tokens)
        found[f"{name}_interval"] = law.interval(parameters, tokens)
    return found


def _members(fit: Fit) -> list[dict[str, float]]:
    if isinstance(law := fit.estimate, ProfileEstimate):
        return []
    columns = {"share": law.shares, **law.members.constants()}
    return [{name: float(v[i]) for name, v in columns.items()} for i in range(len(law.shares))]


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
            "flops": float(np.median(flops[rows])),
            "points": int(rows.sum()),
            "mean": float(residuals[rows].mean()),
        }
        for rows in (groups == group for group in np.unique(groups))
    ]
    if isinstance(fit.estimate, ProfileEstimate):
        law = fit.estimate.sizes
        found["parameters"] = {"mse": law.mse, "r2": law.r2, "residuals": law.residuals.tolist()}
    return found
