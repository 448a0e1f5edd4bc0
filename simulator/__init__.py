"""Worlds with a known truth, served in-process or over HTTP, and a harness to score strategies."""

from typing import TYPE_CHECKING

from scaling.plugins import lazy_exports

if TYPE_CHECKING:
    from simulator.calibration.calibrate import calibrate
    from simulator.evaluation.runner import evaluate
    from simulator.server.faults import Faults
    from simulator.server.transport import serving
    from simulator.service import simulate
    from simulator.worlds import World, load_world

__all__ = ["Faults", "World", "calibrate", "evaluate", "load_world", "serving", "simulate"]

_HOMES = {
    "Faults": "server.faults",
    "World": "worlds",
    "calibrate": "calibration.calibrate",
    "evaluate": "evaluation.runner",
    "load_world": "worlds",
    "serving": "server.transport",
    "simulate": "service",
}
__getattr__ = lazy_exports(__name__, _HOMES)
