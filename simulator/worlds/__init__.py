"""Worlds by name, from a file or from memory. A world and a seed make one truth."""

import hashlib
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache
from numbers import Integral
from os import PathLike, fspath
from pathlib import Path
from typing import Any, TypeAlias

from scaling.errors import InputError
from scaling.plugins import load_object
from scaling.runs.table import SETTINGS, Runs
from simulator.worlds.base import OFFERS, World
from simulator.worlds.families import FAMILIES, PRESETS
from simulator.worlds.function import is_loss_function, named_settings
from simulator.worlds.grammar import Grammar
from simulator.worlds.replay import ReplayWorld
from simulator.worlds.reporting import Either, Reporting
from simulator.worlds.spec import MOVED, WorldSpec
from simulator.worlds.synthetic import SyntheticWorld

__all__ = ["DEFAULT_WORLD", "WORLDS", "World", "WorldSource", "load_world", "served_world"]

WorldSource: TypeAlias = str | PathLike[str] | World | Mapping[str, Any] | Callable[..., Any]

CALIBRATED = ("service", "queue")
WORLDS = ("service", *FAMILIES, "queue")
DEFAULT_WORLD = "service"
OWN_SETTINGS = {
    "activation": ["gelu", "relu2", "swiglu"],
    "weight_decay": {"min": 0.003, "max": 1.0, "log": True},
    "warmup_share": {"min": 0.0, "max": 0.2},
}
DRAWN = {
    "random": WorldSpec(form=Either()),
    "random:tune": WorldSpec(form=Grammar()),
    "random:report": WorldSpec(form=Reporting()),
    "settings": WorldSpec(
        space=replace(OFFERS["flops"].space, settings=OWN_SETTINGS),
        form="chinchilla",
        moving={"weight_decay": True, "warmup_share": False},
    ),
}
MEMBERS = ("name", "identity", "space", "budget", "target", "loss", "train", "optimum", "truth")


def load_world(source: WorldSource | None = None, seed: int | None = None, **keys: Any) -> Any:
    """A world from its name or file, a dict or keywords of constants, or a loss function.

    Keywords are those of a world file, and are laid over whatever the first argument gives. A
    world is returned as it is, or drawn again if another seed is given. A function takes
    `(parameters, tokens, ...)` and returns the loss, or takes a seed and returns a world.
    `name` gives the world a name of your choice.
    """
    if seed is not None and not (isinstance(seed, Integral) and seed >= 0):
        raise InputError(f"The seed must be a whole number and not negative, got {seed!r}.")
    if source is None:
        source = {} if keys.keys() - {"name"} else keys.pop("name", DEFAULT_WORLD)
    label = fspath(source) if isinstance(source, str | PathLike) else ""
    found: Any = _named(label) if isinstance(source, str | PathLike) else source
    if isinstance(found, SyntheticWorld):
        if not keys and seed in (None, found.seed):
            return found
        label, seed = found.name, found.seed if seed is None else seed
        found = found.spec
    elif isinstance(found, Mapping):
        found, keys = _start({**found, **keys}, Path(), "open")
    elif is_loss_function(found):
        space = "flops" if set(named_settings(found)) & set(SETTINGS) else "open"
        found = WorldSpec(space=space, form=found)
    if not isinstance(found, WorldSpec):
        return _own(found, label, seed or 0, keys)
    title = keys.pop("name", "")
    if keys:
        found, label = _checked(found, keys, "That world"), label and f"{label}-{_hash(keys)}"
    return found.world(title or label or _name(found), int(seed or 0))


def served_world(source: WorldSource) -> World:
    """One that sells any size at the usual budget keeps to the FLOPs API's ranges when served."""
    world: World = load_world(source)
    if isinstance(world, SyntheticWorld) and world.offer == OFFERS["open"]:
        world = load_world(world, space="flops", name=world.name)
    return world


def _named(name: str) -> Any:
    """A specification, or whatever `replay:FILE` or `module:name` stands for."""
    kind, _, argument = name.partition(":")
    if name in FAMILIES:
        return WorldSpec(form=name)
    if name in CALIBRATED:
        return _calibrated(name)
    if name in DRAWN:
        return DRAWN[name]
    if name == "service:moved":
        return replace(_calibrated("service"), form=MOVED)
    if kind in ("replay", "table") and argument:
        return _of_table(name, *_version(Path(argument)))
    if kind == "chinchilla" and argument in PRESETS:
        return WorldSpec(PRESETS[argument])
    if name.lower().endswith(".toml"):
        return _file(*_version(Path(name.removeprefix("chinchilla:"))))
    if argument and kind not in (*WORLDS, *DRAWN):
        return load_object(name)
    known = ", ".join([*WORLDS, *DRAWN, "service:moved", *(f"chinchilla:{p}" for p in PRESETS)])
    raise InputError(
        f"There is no world {name!r}: use {known}, a .toml file, table:FILE, replay:FILE or "
        "module:name."
    )


def _start(content: dict[str, Any], folder: Path, space: str) -> tuple[WorldSpec, dict[str, Any]]:
    """What the content is laid over, and the rest of it. A space alone gets a drawn loss."""
    alone = "space" in content and content.keys() <= {"space", "unit", "budget", "target", "name"}
    like = content.pop(
        "like", "random:tune" if alone and not isinstance(content["space"], str) else None
    )
    if like is None:
        return WorldSpec(), {"space": space, **content}
    kind, _, file = str(like).partition(":")
    named = f"table:{folder / Path(file).expanduser()}" if kind == "table" else str(like)
    if kind != "table" and (kind not in (*WORLDS, *DRAWN) or named.lower().endswith(".toml")):
        raise InputError(f"`like` takes a built-in world or table:FILE, not {like!r}.")
    return _named(named), content


def _own(found: Any, name: str, seed: int, keys: Mapping[str, Any]) -> World:
    world: World = found(seed) if callable(found) else found
    # A stand-in that a test passes directly needs only the members that the test uses.
    missing = [member for member in MEMBERS if not hasattr(world, member)]
    if missing and (name or "space" in missing):
        raise InputError(f"{name or repr(found):.80} is no world: it lacks {', '.join(missing)}.")
    if keys:
        raise InputError(f"The world {world.name} has no {', '.join(keys)} to set.")
    return world


def _name(spec: WorldSpec) -> str:
    """For a world in memory: alike for every seed, and unlike that of any other world."""
    if not callable(spec.form):
        return f"world-{_hash(spec)}"
    title = getattr(spec.form, "__name__", "function").strip("<>")
    losses = spec.world(title, 0).fingerprint()
    return f"{title}-{_hash((losses, spec.constants, spec.space, spec.terms, spec.ranges))}"


def _hash(content: object) -> str:
    return hashlib.sha256(repr(content).encode()).hexdigest()[:6]


def _checked(spec: WorldSpec, content: Mapping[str, Any], subject: str) -> WorldSpec:
    from simulator.worlds.schema import checked

    try:
        return checked(spec, content)
    except InputError as error:
        raise InputError(f"{subject} cannot be used: {str(error).rstrip('.')}.") from None


def _version(path: Path) -> tuple[Path, int]:
    """A key under which a file may be cached until it changes."""
    path = path.expanduser().absolute()
    return path, path.stat().st_mtime_ns if path.exists() else 0


@lru_cache
def _calibrated(name: str) -> WorldSpec:
    text = Path(__file__).with_name(f"{name}.toml").read_text(encoding="utf-8")
    return WorldSpec().updated(tomllib.loads(text))


@lru_cache(maxsize=8)
def _file(path: Path, modified: int) -> WorldSpec:
    try:
        content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read the world file {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"The world file {path} is not UTF-8 text; save it as such.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"The world file {path} cannot be used: {error}.") from None
    if "command" in content:
        from scaling.services.trainer.settings import read_trainer_file

        file = read_trainer_file(path)
        content = {
            "space": file.space.build(file.unit),
            "budget": file.budget,
            "target": file.target,
        }
    return _checked(*_start(content, path.parent, "flops"), f"The world file {path}")


@lru_cache(maxsize=8)
def _of_table(name: str, path: Path, modified: int) -> ReplayWorld | WorldSpec:
    from scaling.runs.load import load_runs

    if name.startswith("replay:"):
        return ReplayWorld(name, load_runs(path))
    from scaling.model.intake import read_table
    from simulator.worlds.table import TableForm

    table = read_table(path)  # It refuses a table that mixes experiments.
    return WorldSpec(form=TableForm(path.name, Runs.join([table.runs, table.test])))
