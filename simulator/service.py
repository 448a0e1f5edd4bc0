"""A world behind the Service interface."""

from simulator.instant import InstantService
from simulator.queued import QueuedService
from simulator.worlds import DEFAULT_WORLD, load_world
from simulator.worlds.base import World


def simulate(world: World) -> InstantService | QueuedService:
    """A service with its whole budget left. It is also an Oracle."""
    return InstantService(world) if world.space.unit == "flops" else QueuedService(world)


def open_simulator(argument: str, seed: int) -> InstantService | QueuedService:
    """The service that `sim` or `sim:WORLD` names."""
    return simulate(load_world(argument or DEFAULT_WORLD, seed))
