"""What the study loop relies on, asked of every Service."""

import itertools
from pathlib import Path

import numpy as np
import pytest

from scaling.services.open import open_service
from scaling.services.remote import open_url
from scaling.services.trainer import FunctionTrainer
from scaling.space import Space
from simulator.server import Faults, serving
from simulator.testing import check_service
from simulator.worlds import load_world

TRAINER = Path(__file__).parents[2] / "examples" / "toy_trainer.toml"


def formula(config):
    return 1.7 + 400 / config.parameters**0.34 + 410 / config.tokens**0.28


@pytest.mark.parametrize("name", ["sim:service", "sim:queue", "sim:replay:runs.csv"])
def test_the_simulator(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    steps = np.array([1, 2, 5, 10, 100])
    runs = load_world("chinchilla").sample(parameters=1e6 * steps, tokens=1e8 * steps)
    rows = map("{},{},{}\n".format, runs.parameters, runs.tokens, runs.loss)
    Path("runs.csv").write_text("parameters,tokens,loss\n" + "".join(rows))
    check_service(lambda: open_service(name))


@pytest.mark.parametrize("world", ["service", "queue"])
@pytest.mark.parametrize("chances", [(), (0, 0.05, 0.05, 0.05, 0.3)], ids=["sound", "faulty"])
def test_the_apis(world, chances):
    clock = itertools.count(step=1000.0).__next__
    with serving(load_world(world), faults=Faults(*chances), clock=clock) as server:
        check_lasting(lambda key: open_url(server.url, f"key-{key}", sleep=lambda seconds: None))


def test_a_command(tmp_path):
    check_lasting(lambda name: open_service(str(TRAINER), folder=tmp_path / name))


def test_a_function(tmp_path):
    check_lasting(
        lambda name: FunctionTrainer(formula, Space(), 2e18, 1e19, folder=tmp_path / name)
    )


def check_lasting(connect):
    """`connect(name)` opens a client on an account that outlives it."""
    names = []

    def new():
        names.append(str(len(names)))
        return connect(names[-1])

    check_service(new, lambda service: connect(names[-1]))
