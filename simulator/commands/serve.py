"""`scaling serve`: the simulator over HTTP."""

import logging
from contextlib import suppress
from typing import Any

import click

from scaling.cli.common import number, seed_option
from scaling.errors import InputError

FAULTS = ("latency", "throttle", "error", "garble", "lose")


def _faults(ctx: click.Context, param: click.Parameter, pairs: tuple[str, ...]) -> dict[str, float]:
    values = {}
    for name, _, value in (pair.partition("=") for pair in pairs):
        try:
            values[click.Choice(FAULTS).convert(name, param, ctx)] = float(value)
        except ValueError:
            raise click.BadParameter("write it as NAME=VALUE, such as lose=0.1.") from None
    return values


@click.command()
@click.option(
    "--api",
    type=click.Choice(["flops", "queue"]),
    help="The protocol.  [default: the world's own, else flops]",
)
@click.option("--world", "name", help="A world's name or file.  [default: the API's own]")
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8000,
    show_default=True,
    help="0 picks a free one.",
)
@seed_option
@click.option("--key", "keys", multiple=True, help="Accept only this key; may be repeated.")
@click.option(
    "--fault",
    "faults",
    multiple=True,
    metavar="NAME=VALUE",
    callback=_faults,
    help="latency=SECONDS, or the probability of throttle (429), error (5xx), garble, or lose "
    "(a run is charged and its reply lost); may be repeated.",
)
@click.option("--speed", type=number, help="The queue's simulated seconds per real second.")
@click.option("--verbose", is_flag=True, help="Log each request to stderr, without its key.")
def serve(
    api: str | None,
    name: str | None,
    host: str,
    port: int,
    seed: int,
    keys: tuple[str, ...],
    faults: dict[str, Any],
    speed: float | None,
    verbose: bool,
) -> None:
    """Serve the simulator over HTTP. The first line of output is its URL."""
    from simulator.server import Faults, Server
    from simulator.server.backend import fast_clock
    from simulator.worlds import DEFAULT_WORLD, load_world

    world = load_world(name or ("queue" if api == "queue" else DEFAULT_WORLD), seed)
    spoken = "flops" if world.space.unit == "flops" else "queue"
    if api not in (None, spoken):
        raise InputError(f"The world {world.name} is served by --api {spoken}, not {api}.")
    if verbose:
        logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    clock, chances = fast_clock(speed) if speed else None, Faults(**faults)
    with (
        Server(
            world, host=host, port=port, keys=keys, faults=chances, seed=seed, clock=clock
        ) as server,
        suppress(KeyboardInterrupt),
    ):
        click.echo(server.url)
        click.echo(f"Simulating {world.name} on the {spoken} API. Ctrl-C stops it.", err=True)
        server.serve_forever()
