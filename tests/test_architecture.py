import ast
import subprocess
import sys
from pathlib import Path

import scaling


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


def test_no_strategy_can_see_the_simulator():
    assert importers("simulator") == set()


def test_one_module_speaks_http_and_one_keeps_the_ledger():
    assert importers("requests") == {"services/http.py"}
    assert importers("sqlite3") == {"study/ledger.py"}


def test_help_imports_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "scaling", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "evaluate" in done.stdout
    assert "click" in loaded
    assert not loaded & {"numpy", "scipy", "matplotlib", "requests", "pydantic"}
