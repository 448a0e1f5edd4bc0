"""Importing by name: users' own strategies and worlds, and the packages' lazy exports."""

import pkgutil
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from scaling.errors import InputError


class Shown:
    """Shows as a table with a plot in a notebook. The code that draws is imported only then."""

    def _repr_html_(self) -> str:
        return str(pkgutil.resolve_name("scaling.report.notebook:as_html")(self))


def load_object(path: str) -> Any:
    """The object that `module:name` names. The module may lie in the working directory."""
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"Cannot load {path}: {error}.") from None


def lazy_exports(package: str, homes: Mapping[str, str]) -> Callable[[str], Any]:
    """A package's `__getattr__` that imports each name on first use, to keep `--help` quick."""

    def export(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return pkgutil.resolve_name(f"{package}.{homes[name]}:{name}")

    return export
