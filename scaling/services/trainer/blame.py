"""Whose fault a failure is: the configuration's, which is charged, or the trainer's, which is not.

No message can tell: a busy GPU also says "out of memory", and many failures say nothing. So a
failure is held in doubt until a later run works, and a crash must then happen again.
"""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from enum import Enum, auto

from scaling.runs.record import Config, Run, Status
from scaling.services.trainer.job import Doubt, Ending
from scaling.space import Space
from scaling.units import training_flops

IN_A_ROW = 3
"""After so many failures with no success between, the queue waits while the trainer is tested."""
LOSSES = 3
"""A run that is lost so often may be what brings its machine down."""
QUICK_SECONDS = 60.0
"""A crash sooner than this is cheap enough to be given a third try."""
HUMBLER = 10.0
"""Before any run has worked, a control has this many times fewer parameters, and tokens."""
MARGIN = 2.0
"""On a control's time limit, lest chance make it fail."""
OUT_OF_MEMORY = re.compile(r"out.of.memory|MemoryError|\boom\b|RESOURCE_EXHAUSTED", re.I)


class Step(Enum):
    CHARGE = auto()
    RETRY = auto()
    WAIT = auto()
    """For a run that shows whether the trainer works."""
    STOP = auto()


def reconsider(ending: Ending, worked: bool, closes_log: bool) -> Ending:
    """An ending in the light of other runs: whether any has worked, and ended with a final loss."""
    if ending.interim and closes_log and ending.doubt in (None, Doubt.UNCLEAR):
        # A wrapper may hide the status of a command that died part-way.
        note, doubt = "Its log stops short of a final loss.", Doubt.FAILED
    elif ending.timed and not worked:
        note, doubt = f"Its last line, {ending.run.loss:g}, may be its runtime.", Doubt.UNCLEAR
    else:
        return ending
    run = replace(ending.run, status=Status.CRASHED, loss=None, note=note)
    return replace(ending, run=run, doubt=doubt)


def next_step(
    ending: Ending, tries: int, *, worked: Sequence[Config], witness: float, idle: bool
) -> Step:
    """What to do about a failure that has come `tries` times before.

    `witness` is when the latest run that worked began. If `idle`, no other run is left to try.
    """
    run, doubt = ending.run, ending.doubt
    if doubt in (Doubt.LOST, Doubt.EVICTED) and tries < LOSSES:
        return Step.RETRY
    if doubt in (Doubt.UNCLEAR, Doubt.EVICTED) or (doubt is Doubt.SILENT and not worked):
        return Step.STOP
    if not ending.crashed:  # It trained, so there is nothing to try again.
        believed = witness >= ending.began or (idle and _is_bolder(run.config, worked))
        return Step.CHARGE if believed else Step.WAIT
    if witness < ending.ended:
        return Step.WAIT
    cheap = (run.seconds or 0) < QUICK_SECONDS and not OUT_OF_MEMORY.search(run.note)
    return Step.RETRY if tries < 1 + cheap else Step.CHARGE


def choose_control(worked: Sequence[Run], failed: Config, space: Space) -> Config:
    """The run likeliest to work: the cheapest that has, or else a small one like the failure."""
    if worked:
        config = min(worked, key=lambda run: (run.cost, run.config.sort_key)).config
    else:
        size = max(space.size_range[0], failed.parameters / HUMBLER)
        config = space.build(size, training_flops(size, failed.tokens / HUMBLER), batch_size=1)
        config = replace(config, max_seconds=failed.max_seconds)
    return replace(config, max_seconds=config.max_seconds and MARGIN * config.max_seconds)


def _is_bolder(config: Config, worked: Sequence[Config]) -> bool:
    """Whether no run of its size has worked at so high a rate, or in so little time."""
    return not any(
        other.parameters >= config.parameters
        and (other.learning_rate or 0) >= (config.learning_rate or 0)
        and other.flops / (other.max_seconds or math.inf)
        >= config.flops / (config.max_seconds or math.inf)
        for other in worked
    )
