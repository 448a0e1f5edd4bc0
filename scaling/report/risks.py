"""What could make this particular extrapolation wrong."""

from collections.abc import Iterator

import numpy as np

from scaling.model.inputs import setting
from scaling.report.analysis import Analysis
from scaling.report.describe import called
from scaling.units import format_count

DEAR = 10
"""Runs within this factor of the dearest are those that anchor the forecast."""
_NEW_GROUND = {
    "parameters": "Instability and lack of memory tend to appear with size.",
    "tokens": "Repeating data to reach that many would give a higher loss.",
}


def risks(analysis: Analysis) -> Iterator[str]:
    fit, best, result = analysis.fit, analysis.best, analysis.result
    runs = fit.runs
    if (test := fit.backtest) is None:
        yield "There is no backtest, so nothing in these runs checks the width of the intervals."
    elif test.coverage < 0.75:
        yield (
            f"In the backtest {test.coverage:.0%} of the runs fell inside their intervals, "
            f"so the intervals here may be too narrow."
        )
    if not analysis.target:
        return
    dear = runs.take(runs.flops >= runs.flops.max() / DEAR)
    if (reach := best.flops[0] / runs.flops.max()) > 1.05:
        yield (
            f"The big run has {reach:,.{int(reach < 100)}f} times the compute of the largest run, "
            f"and its forecast rests mostly on the {len(dear):,} within a factor of {DEAR} of "
            "that. A change of trend in between cannot be seen from here."
        )
    for name, danger in _NEW_GROUND.items():
        if (value := best[name][0]) > 1.05 * (largest := runs[name].max()):
            known = name == "tokens" and "unique_tokens" in fit.question.set
            yield (
                f"No run had more than {format_count(largest)} {name}, and the big run has "
                f"{value / largest:,.1f} times that. {'' if known else danger}"
            )
    losses = [best.loss[0], *(other.loss for other in analysis.alternatives.values() if other)]
    _, low, high = fit.surface.forecast(best)
    if np.ptp(losses) > (high - low)[0] / 2:
        yield (
            f"The methods' forecasts run from {min(losses):.3f} to {max(losses):.3f}, so the form "
            "of the law matters more than noise."
        )
    for name in "learning_rate", "batch_size":
        tried, chosen, label = setting(dear, name), setting(best, name)[0], called(name)
        if np.isnan(tried).all():
            yield f"The runs record no {label}: the forecast assumes one as well tuned as theirs."
        elif np.nanmin(runs[name]) == np.nanmax(runs[name]):
            yield f"Every run had the same {label}, so a better one may exist."
        elif chosen < np.nanmin(tried) or chosen > np.nanmax(tried):
            yield (
                f"The {label} of {chosen:.4g} lies outside the {np.nanmin(tried):.4g} to "
                f"{np.nanmax(tried):.4g} of the largest runs, so it is itself extrapolated."
            )
    if failed := sum(run.loss is None and not run.status.pending for run in analysis.bought):
        yield f"{failed} of the {len(analysis.bought)} runs timed out, diverged or crashed."
    if result and (seconds := result.recommendation.seconds) and not analysis.optimum:
        yield (
            f"The runtime is a forecast too. It leaves {1 - seconds / analysis.target:.1%} of "
            "the time as a margin, and a slower machine would use that up."
        )
