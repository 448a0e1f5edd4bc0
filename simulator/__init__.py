"""Worlds with a known truth, served in-process or over HTTP, and a harness to score strategies."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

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


def __getattr__(name: str) -> Any:
    # Imported on first use, because `scaling --help` loads this package's commands.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
