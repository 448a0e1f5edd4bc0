import os

import pytest
from click.testing import CliRunner
from hypothesis import settings

from benchmarks import DATA
from scaling.cli import main

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def data():
    """The folder of reference data, which lives beside the checkout."""
    if not DATA.is_dir():
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("the reference data is absent: put it in ../shared/data or set SCALING_DATA")
    return DATA


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Run `scaling` in-process, in an empty folder and without the developer's keys."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("CS336_API_KEY", raising=False)
    monkeypatch.delenv("A3_API_KEY", raising=False)
    return lambda *words, **options: CliRunner().invoke(
        main, [str(word) for word in words], catch_exceptions=False, **options
    )
