"""Loading users' own strategies and worlds."""

import pkgutil
import sys
from pathlib import Path
from typing import Any

from scaling.errors import InputError


def load_object(path: str) -> Any:
    """The object that `module:name` names. The module may lie in the working directory."""
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"Cannot load {path}: {error}.") from None
