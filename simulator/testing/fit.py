"""The properties of a sound fitter.

No tolerance comes from our own fit. Each is a multiple of what the table's noise leaves open,
plus an allowance for an optimiser's stopping rule and for a prior.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from scaling.errors import InputError, ScalingError
from scaling.runs.table import Array
from scaling.units import Z, format_count
from simulator.evaluation.fitters import Fitter, load_fitter
from simulator.testing.checks import Check, bind, run_all
from simulator.testing.fits import Fitted, Trials
from simulator.worlds import WorldSource

WITHIN, BEYOND, SIZE = 0.002, 0.015, 0.25
"""Allowances in logs: of the loss within the sweep (RMS), beyond it, and of the best size."""
SAME = 0.003
"""Two fits of one table may differ by this much (RMS), as rounding sends them different ways."""
CHANCE = 5.6 * 1.4
"""Standard errors. Five constants miss by 5.6 once in 1e5 tables; a robust fit loses up to 1.4."""
WILD = (3.0, 0.2), (1.5, 0.4)
"""A wild run's factor, and how much of its pull on least squares it may keep.

A Huber loss passes with a threshold of up to about 0.15 in log loss.
"""
NARROW, RARELY, OVERCONFIDENT, VAGUE = 0.65, 0.75, 3.5, 0.15
"""Intervals fail if they are this share of the least honest width and also hold this rarely; if
errors are this many times what they imply; or if their half-width within the sweep is this."""


def check_fit(
    fitter: str | Fitter,
    *,
    worlds: Sequence[WorldSource] | WorldSource | None = None,
    seed: int = 0,
    tolerance: float = 1.0,
) -> None:
    """Raise AssertionError if `fitter(parameters, tokens, loss) -> predict` is faulty.

    The truths are additive, unless `worlds` gives others to recover. `tolerance` multiplies the
    allowance for error. It fits 10 tables, and 6 more if `predict` gives intervals.
    """
    __tracebackhide__ = True
    run_all(fit_checks(fitter, worlds=worlds, seed=seed, tolerance=tolerance))


def fit_checks(
    fitter: str | Fitter,
    *,
    worlds: Sequence[WorldSource] | WorldSource | None = None,
    seed: int = 0,
    tolerance: float = 1.0,
) -> list[Check]:
    """The checks of `check_fit`, one by one. They share their fits, and make none until called."""
    if isinstance(worlds, str) or not (worlds is None or isinstance(worlds, Sequence)):
        worlds = [worlds]
    if seed < 0 or not 0 < tolerance < math.inf or (worlds is not None and not worlds):
        raise InputError("The checks need a seed from 0, a positive tolerance and a world.")
    properties = (
        gives_a_loss_for_each_run,
        has_no_side_effects,
        recovers_a_known_surface,
        extrapolates,
        finds_the_best_size,
        averages_out_noise,
        ignores_row_order,
        takes_large_integers,
        ignores_units,
        resists_one_wild_run,
        intervals_cover,
    )
    return bind(properties, Trials(load_fitter(fitter), worlds, seed, tolerance))


def gives_a_loss_for_each_run(fits: Trials) -> None:
    _ = fits.rough


def has_no_side_effects(fits: Trials) -> None:
    fit, before = fits.rough
    if fit.changed_its_input:
        fit.fail("it changed the arrays that it was given", "a sort or a division in place")
    next(fits.known())
    cause = "the constants live in a global, a class or a default argument"
    _require_same(fits, fit, fit.runs, before, "after another table was fitted", cause)
    rows = np.random.default_rng(fits.seed).permutation(len(before))[:5]
    few = fit.sweep.parameters[rows], fit.sweep.tokens[rows]
    cause = "predict sorts, or normalises by, the runs that it is asked about"
    _require_same(fits, fit, few, before[rows], "asked about fewer runs", cause)


def recovers_a_known_surface(fits: Trials) -> None:
    for fit in fits.known():
        allowed = fits.slack * WITHIN + _by_chance(fit)
        if (error := _rms(fit.errors(*fit.runs))) > allowed:
            fit.fail(f"it misses the runs {_by(error, allowed)}", fit.diagnosis(), fit.runs)


def extrapolates(fits: Trials) -> None:
    for fit in fits.known():
        _require_near(fit, fit.sweep.beyond(fits.reach), fits.slack * BEYOND, fit.diagnosis)


def finds_the_best_size(fits: Trials) -> None:
    for fit in fits.known():
        sizes, tokens = fit.sweep.beyond(fits.reach, np.geomspace(1e-3, 1e9, 601))
        truth = fit.sweep.truth(sizes, tokens)
        near = np.abs(np.log(sizes / sizes[truth.argmin()])) < math.log(10)
        sizes, tokens, truth = sizes[near], tokens[near], truth[near]
        best, chosen = truth.argmin(), fit.forecast(sizes, tokens).value.argmin()
        if abs(math.log(sizes[chosen] / sizes[best])) > fits.slack * SIZE:
            fit.fail(
                f"at {fits.reach:g}× the largest run it picks {format_count(sizes[chosen])} "
                f"parameters, and the best is {format_count(sizes[best])}",
                fit.diagnosis(),
                (sizes[[best, chosen]], tokens[[best, chosen]]),
            )


def averages_out_noise(fits: Trials) -> None:
    fit = fits.noisy()
    cause = "it follows the noise, uses few of the runs, or stops short of the minimum"
    allowed = fits.tolerance * WITHIN + _by_chance(fit)
    if (error := _rms(fit.errors(*fit.runs))) > allowed:
        fit.fail(f"with noise, it misses the true losses {_by(error, allowed)}", cause, fit.runs)
    _require_near(fit, fit.sweep.beyond(10), fits.tolerance * BEYOND, lambda: cause)


def ignores_row_order(fits: Trials) -> None:
    sweep, before = fits.rough_sweep, fits.rough[1]
    places = np.arange(count := len(before))
    rows = np.argsort(np.random.default_rng(fits.seed).normal(-places, count / 10))
    parameters, tokens, loss = (column[rows] for column in sweep.columns.values())
    fit = fits.fit(replace(sweep, parameters=parameters, tokens=tokens, loss=loss))
    cause = "it drops or weights rows by position, or takes them to be sorted"
    _require_same(fits, fit, (sweep.parameters, sweep.tokens), before, "in another order", cause)


def takes_large_integers(fits: Trials) -> None:
    sweep, before = fits.rough_sweep, fits.rough[1]
    whole: Any = sweep.parameters.astype(np.int64), sweep.tokens.astype(np.int64)
    cause = "6·N·D overflows int64 above 9.2e18, or a result is stored in an integer array"
    fit = fits.fit(replace(sweep, parameters=whole[0], tokens=whole[1]), cause)
    _require_same(fits, fit, whole, before, "given integers", cause)


def ignores_units(fits: Trials) -> None:
    """Millions may be refused on purpose, or lie too far from a fixed start; thousands may not."""
    sweep, cause = fits.usual_sweep, "a bound, a start or a cut-off that suits one unit alone"
    allowed = fits.tolerance * BEYOND
    for unit in 1e6, 1e3:
        try:
            fit = fits.fit(sweep.in_units(unit, math.log(2)), cause)
        except AssertionError as failure:
            if unit == 1e3 or not isinstance(failure.__cause__, ScalingError):
                raise
        else:
            if (error := _rms(fit.errors(*fit.runs))) <= allowed:
                return
    what = f"with counts in thousands and loss in bits, it misses the runs {_by(error, allowed)}"
    fit.fail(what, cause, fit.runs)


def resists_one_wild_run(fits: Trials) -> None:
    for factor, share in WILD:
        fit, row = fits.wild(factor)
        at = fit.sweep.parameters[[row, -1]], fit.sweep.tokens[[row, -1]]
        pull = math.log(factor) * np.abs(fit.sweep.influence(*at)[:, row]).max()
        allowed = share * pull + fits.tolerance * BEYOND
        if (error := np.abs(fit.errors(*at)).max()) > allowed:
            fit.fail(
                f"with loss[{row}] {factor:g}× too high, it misses {_by(error, allowed)}",
                "least squares, or a robust loss whose threshold is too large to act; try a "
                "Huber loss of the log residuals, with a threshold of 0.001 to 0.05",
                at,
            )


def intervals_cover(fits: Trials) -> None:
    """Of the true loss, so an interval that adds a new run's noise passes too."""
    if np.isnan(fits.noisy().forecast(*fits.noisy().runs).low).all():
        return
    small = fits.small()
    for place, reach in ("within the sweep", 0.1), ("at 1,000× the largest run", 1000):
        measures = []
        for fit in small:
            at = fit.sweep.beyond(reach)
            (_, low, high), truth = fit.forecast(*at), fit.sweep.truth(*at)
            if not (low <= high).all():
                fit.fail("an interval is not (low, high)", "its ends are swapped or NaN", at)
            half = np.maximum((high - low) / (2 * truth), 1e-12)
            off = ((high + low) / (2 * truth) - 1) / half
            measures.append([half, half / (Z * fit.sweep.standard_error(*at)), off])
        half, ratio, off = np.transpose(measures, (1, 0, 2))
        width, held = np.exp(np.log(ratio).mean()), np.mean(np.abs(off) <= 1)
        worst = small[np.abs(off).max(1).argmax()]
        if (width < NARROW and held < RARELY) or Z * _rms(off) > OVERCONFIDENT:
            worst.fail(
                f"{place}, the 90% intervals of {len(small)} tables hold the truth {held:.0%} of "
                f"the time, at {width:.2g} times the width that the noise calls for",
                "they leave out the doubt in the constants, or the refits behind them stop early",
                worst.sweep.beyond(reach),
            )
        if reach < 1 and not np.median(half) < VAGUE * fits.tolerance:
            what = f"{place}, intervals of ±{np.median(half):.0%} say nothing"
            worst.fail(what, "a wrong scale, or refits that fail", worst.sweep.beyond(reach))


def _require_near(
    fit: Fitted, at: tuple[Array, Array], allowance: float, cause: Callable[[], str]
) -> None:
    errors, allowed = np.abs(fit.errors(*at)), allowance + CHANCE * fit.sweep.standard_error(*at)
    if errors[worst := (errors - allowed).argmax()] > allowed[worst]:
        fit.fail(f"beyond the sweep it misses {_by(errors[worst], allowed[worst])}", cause(), at)


def _require_same(
    fits: Trials, fit: Fitted, at: tuple[Array, Array], before: Array, when: str, cause: str
) -> None:
    change, allowed = _rms(np.log(fit.forecast(*at).value / before)), fits.tolerance * SAME
    if change > allowed:
        fit.fail(f"{when}, its predictions change {_by(change, allowed)}", cause, at, before)


def _by_chance(fit: Fitted) -> float:
    """The RMS error that noise may leave in the fitted losses."""
    return CHANCE * fit.sweep.noise / math.sqrt(len(fit.sweep.loss))


def _by(error: float, allowed: float) -> str:
    return f"by {math.expm1(error):.2%}, where {math.expm1(allowed):.2%} is allowed"


def _rms(values: Array) -> float:
    return math.sqrt(np.mean(values**2))
