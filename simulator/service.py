"""A world behind the Service interface."""

from simulator.instant import InstantService
from simulator.queued import QueuedService
from simulator.worlds import DEFAULT_WORLD, WorldSource, load_world


def simulate(world: WorldSource, seed: int | None = None) -> InstantService | QueuedService:
    """A service with its whole budget left, from whatever `load_world` takes. It is an Oracle."""
    found = load_world(world, seed)
    return InstantService(found) if found.space.unit == "flops" else QueuedService(found)


def open_simulator(argument: WorldSource, seed: int | None) -> InstantService | QueuedService:
    """The service that `sim` or `sim:WORLD` names, or that of a world in memory."""
    return simulate(argument or DEFAULT_WORLD, seed)
