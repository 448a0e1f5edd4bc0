"""Checks, Hypothesis strategies and mock APIs for your own fits, strategies and clients."""

from typing import TYPE_CHECKING

from scaling.plugins import lazy_exports

if TYPE_CHECKING:
    from simulator.server import Faults as Faults
    from simulator.server import serving as serving
    from simulator.testing.checks import parametrize as parametrize
    from simulator.testing.fit import check_fit as check_fit
    from simulator.testing.fit import fit_checks as fit_checks
    from simulator.testing.generators import Table as Table
    from simulator.testing.generators import laws as laws
    from simulator.testing.generators import sweeps as sweeps
    from simulator.testing.generators import tables as tables
    from simulator.testing.generators import worlds as worlds
    from simulator.testing.mock import mocking as mocking
    from simulator.testing.service import check_service as check_service
    from simulator.testing.service import service_checks as service_checks
    from simulator.testing.strategy import check_strategy as check_strategy
    from simulator.testing.strategy import strategy_checks as strategy_checks

_HOMES = {
    "Faults": "server",
    "check_fit": "testing.fit",
    "check_service": "testing.service",
    "check_strategy": "testing.strategy",
    "fit_checks": "testing.fit",
    "mocking": "testing.mock",
    "parametrize": "testing.checks",
    "service_checks": "testing.service",
    "serving": "server",
    "Table": "testing.generators",
    "laws": "testing.generators",
    "sweeps": "testing.generators",
    "tables": "testing.generators",
    "worlds": "testing.generators",
    "strategy_checks": "testing.strategy",
}
__all__ = list(_HOMES)
__getattr__ = lazy_exports("simulator", _HOMES)
