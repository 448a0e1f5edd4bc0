"""Worlds with a known truth, served in-process or over HTTP, and a harness to score strategies."""

from typing import TYPE_CHECKING

from scaling.plugins import lazy_exports

if TYPE_CHECKING:
    from simulator.calibration.calibrate import calibrate
    from simulator.evaluation.runner import evaluate
    from simulator.service import simulate
    from simulator.worlds import load_world

__all__ = ["calibrate", "evaluate", "load_world", "simulate"]

_HOMES = {
    "calibrate": "calibration.calibrate",
    "evaluate": "evaluation.runner",
    "load_world": "worlds",
    "simulate": "service",
}
__getattr__ = lazy_exports(__name__, _HOMES)
