"""Worlds by name. A world and a seed make one truth."""

import zlib
from functools import lru_cache
from pathlib import Path

from numpy.random import default_rng

from scaling.errors import InputError
from scaling.plugins import load_object
from simulator.worlds.base import World
from simulator.worlds.families import FAMILIES, PRESETS
from simulator.worlds.recipe import MARKETS, Recipe, read_recipe
from simulator.worlds.replay import ReplayWorld
from simulator.worlds.synthetic import SyntheticWorld

__all__ = ["DEFAULT_WORLD", "WORLDS", "World", "load_world"]

CALIBRATED = {name: Path(__file__).with_name(f"{name}.toml") for name in ("service", "queue")}
WORLDS = ("service", *FAMILIES, "queue")
DEFAULT_WORLD = "service"
MEMBERS = ("name", "identity", "space", "budget", "target", "loss", "train", "optimum", "truth")


def load_world(name: str = DEFAULT_WORLD, seed: int = 0) -> World:
    """A built-in world, `chinchilla:PRESET`, a TOML file, `replay:FILE` or `module:name`.

    The last names a world, or a function or class that makes one from a seed.
    """
    if seed < 0:
        raise InputError(f"The seed must not be negative, got {seed}.")
    kind, _, argument = name.partition(":")
    if name in FAMILIES:
        # Each family has its own stream, so that one seed gives unrelated truths in two of them.
        constants = FAMILIES[name](default_rng([seed, zlib.crc32(name.encode())]))
        return SyntheticWorld(name, MARKETS["flops"], constants, seed)
    if kind == "replay" and argument:
        return _replay(name, *_version(Path(argument)))
    if kind == "chinchilla" and argument in PRESETS:
        recipe = Recipe(PRESETS[argument])
    elif name in CALIBRATED or name.lower().endswith(".toml"):
        recipe = _recipe(*_version(CALIBRATED.get(name, Path(name.removeprefix("chinchilla:")))))
    elif argument and kind not in WORLDS:
        return _own(name, seed)
    else:
        known = ", ".join([*WORLDS, *(f"chinchilla:{preset}" for preset in PRESETS)])
        raise InputError(
            f"There is no world {name!r}: use {known}, a .toml file, replay:FILE or module:name."
        )
    return SyntheticWorld(name, recipe.market, recipe.draw(default_rng(seed), seed), seed)


def _own(name: str, seed: int) -> World:
    found = load_object(name)
    world: World = found(seed) if callable(found) else found
    if missing := [member for member in MEMBERS if not hasattr(world, member)]:
        raise InputError(f"{name} is no world: it lacks {', '.join(missing)}.")
    return world


def _version(path: Path) -> tuple[Path, int]:
    """A key under which a file may be cached until it changes."""
    path = path.expanduser().absolute()
    return path, path.stat().st_mtime_ns if path.exists() else 0


@lru_cache(maxsize=8)
def _recipe(path: Path, modified: int) -> Recipe:
    return read_recipe(path)


@lru_cache(maxsize=8)
def _replay(name: str, path: Path, modified: int) -> ReplayWorld:
    from scaling.runs.load import load_runs

    return ReplayWorld(name, load_runs(path))
