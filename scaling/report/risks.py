"""What could make this particular extrapolation wrong."""

from collections.abc import Iterator

import numpy as np

from scaling.report.analysis import Analysis
from scaling.units import format_count

DEAR = 10
"""Runs within this factor of the dearest are those that anchor the forecast."""


def risks(analysis: Analysis) -> Iterator[str]:
    answer, subject, state = analysis.result.recommendation, analysis.subject, analysis.result.state
    runs, config = subject.runs, answer.config
    dear = runs.take(subject.compute >= subject.compute.max() / DEAR)
    if (reach := state.target / subject.compute.max()) > 1:
        yield (
            f"The forecast reaches {reach:.3g} times beyond the largest run, and rests mostly on "
            f"the {len(dear):,} runs within a factor of {DEAR} of it. A change of trend in between "
            "cannot be seen from here."
        )
    for name in "parameters", "tokens":
        if (value := getattr(config, name)) > (largest := getattr(runs, name).max()):
            yield (
                f"No run had more than {format_count(largest)} {name}, and the big run has "
                f"{value / largest:.1f} times that. " + _NEW_GROUND[name]
            )
    if (test := analysis.backtest) is None:
        yield "There is no backtest, so nothing in these runs checks the width of the intervals."
    elif test.coverage < 0.75:
        yield (
            f"In the backtest only {test.coverage:.0%} of the runs fell inside their intervals, "
            f"so the interval above may be too narrow."
        )
    others = [best for best in analysis.alternatives.values() if best]
    losses = [answer.loss, *(best.loss for best in others)]
    if answer.loss_interval is not None and np.ptp(losses) > np.ptp(answer.loss_interval) / 2:
        yield (
            f"The methods' forecasts run from {min(losses):.3f} to {max(losses):.3f}, so the form "
            "of the law matters more than noise."
        )
    for name, label in ("learning_rate", "learning rate"), ("batch_size", "batch size"):
        tried, chosen = getattr(dear, name), getattr(config, name)
        if tried is None or chosen is None or np.isnan(tried).all():
            yield f"The runs record no {label}: the forecast assumes one as well tuned as theirs."
        elif np.ptp(np.nan_to_num(getattr(runs, name), nan=chosen)) == 0:
            yield f"Every run had the same {label}, so a better one may exist."
        elif not np.nanmin(tried) <= chosen <= np.nanmax(tried):
            yield (
                f"The {label} of {chosen:g} lies outside the {np.nanmin(tried):g} to "
                f"{np.nanmax(tried):g} of the largest runs, so it is itself extrapolated."
            )
    if failed := sum(run.loss is None and not run.status.pending for run in state.runs):
        yield f"{failed} of the {len(state.runs)} runs timed out, diverged or crashed."
    if answer.seconds is not None:
        yield (
            f"The runtime is a forecast too. It leaves {1 - answer.seconds / state.target:.1%} of "
            "the time as a margin, and a slower machine would use that up."
        )


_NEW_GROUND = {
    "parameters": "Instability and lack of memory tend to appear with size.",
    "tokens": "The law assumes fresh data throughout; repeated data would give a higher loss.",
}
