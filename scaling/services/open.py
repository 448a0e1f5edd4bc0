"""From what `--service` takes to a Service."""

import re
from importlib.metadata import entry_points
from pathlib import Path

from scaling.errors import InputError
from scaling.services.base import Service

DEFAULT_SERVICE = "sim"


def is_url(name: str) -> bool:
    return name.lower().startswith(("http:", "https:"))


def is_trainer(name: str) -> bool:
    """Whether the name is a trainer's TOML file rather than `scheme:argument`."""
    return name.lower().endswith(".toml") and not re.match(r"\w{2,}:", name)


def open_service(
    name: str = DEFAULT_SERVICE, *, seed: int = 0, folder: Path | str | None = None
) -> Service:
    """Open a URL, a trainer's TOML file, or a plug-in's `scheme[:argument]` such as `sim:queue`.

    A trainer keeps each run's output in `folder`, the study's own.
    """
    scheme, _, argument = name.partition(":")
    if is_url(name):
        from scaling.services.remote import open_url

        return open_url(name)
    if is_trainer(name):
        from scaling.services.trainer import open_trainer

        if folder is None:
            raise InputError("A trainer needs a study folder in which to keep its runs.")
        return open_trainer(Path(name), Path(folder))
    plug_ins = entry_points(group="scaling.services")
    if scheme not in plug_ins.names:
        schemes = ", ".join(sorted(plug_ins.names))
        raise InputError(
            f"That is not a service: use {schemes}, sim:WORLD, an http(s) URL or a trainer's "
            ".toml file."
        )
    service: Service = plug_ins[scheme].load()(argument, seed)
    return service


def is_world(source: object) -> bool:
    """Whether it is a world in memory or what makes one, rather than a name or a Service."""
    return not (source is None or isinstance(source, str | Path) or hasattr(source, "submit"))


def open_world(source: object, seed: int | None) -> Service:
    """A world in memory, behind the simulator's plug-in. Without a seed it keeps its own."""
    service: Service = entry_points(group="scaling.services")[DEFAULT_SERVICE].load()(source, seed)
    return service
