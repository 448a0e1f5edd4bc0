"""The simulator over HTTP, speaking either of the course's protocols."""

from simulator.server.faults import Faults
from simulator.server.transport import Server, serving

__all__ = ["Faults", "Server", "serving"]
