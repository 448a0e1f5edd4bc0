import ast
import subprocess
import sys
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path

import scaling

LAYERS = (
    {"errors", "units", "plugins", "files"},
    {"runs"},
    {"laws"},
    {"space"},
    {"model"},
    {"strategies", "services"},
    {"study"},
    {"report", "cli", "__main__", "__init__"},
    {"simulator"},
)


def imported(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module or ""


def importers(library):
    root = Path(scaling.__file__).parent
    return {
        path.relative_to(root).as_posix()
        for path in root.rglob("*.py")
        if any(name.split(".")[0] == library for name in imported(path))
    }


@cache
def graph():
    """The project's modules that each one imports, inside functions and for types as well."""
    root = Path(scaling.__file__).parents[1]
    paths = [path for top in ("scaling", "simulator") for path in (root / top).rglob("*.py")]
    modules = {
        ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__"): path
        for path in paths
    }

    def targets(path):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                for name in (f"{node.module}.{alias.name}" for alias in node.names):
                    yield name if name in modules else node.module

    return {name: set(targets(path)) & modules.keys() for name, path in modules.items()}


def layer(module):
    top, part, *_ = *module.split("."), "__init__"
    [number] = (n for n, parts in enumerate(LAYERS) if (part if top == "scaling" else top) in parts)
    return number


def test_nothing_imports_upward():
    pairs = [(name, target) for name, targets in graph().items() for target in targets]
    assert [(name, target) for name, target in pairs if layer(target) > layer(name)] == []


def test_there_are_no_import_circles():
    TopologicalSorter(graph()).prepare()


def test_no_strategy_can_see_the_simulator():
    assert importers("simulator") == set()


def test_one_module_speaks_http_and_one_keeps_the_ledger():
    assert importers("requests") == {"services/http.py"}
    assert importers("sqlite3") == {"runs/database.py"}


def test_help_imports_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "scaling", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "evaluate" in done.stdout
    assert "click" in loaded
    assert not loaded & {"numpy", "scipy", "matplotlib", "requests", "pydantic"}
