"""A small trainer, and ways to drive it."""

import time

import pytest

from scaling import Config, Proposal, Study

# Each start leaves a line in `starts`. `gate()` holds a run until the file `go` exists.
PRELUDE = """
import json, os, sys, time
config = json.load(sys.stdin)
with open("starts", "a") as file:
    print(config["parameters"], file=file)
def gate():
    for _ in range(3000):
        if os.path.exists("go"):
            return
        time.sleep(0.01)
"""
FORMULA = "print(1.7 + 400 / config['parameters'] ** 0.34 + 410 / config['tokens'] ** 0.28)"
WORKS = "print(json.dumps({'loss': 3 + 1 / config['parameters']}))"
SPACE = "[space]\nparameters = [1, 1e9]\n"
AMOUNTS = "budget = 1e6\ntarget = 1e7\n"


def config(size, **settings):
    return Config(float(size), 100.0, 600.0 * size, **settings)


def buy(service, folder, *sizes, **options):
    """The study's runs after one round, by size."""
    with Study(service, folder / "study", **options) as study:
        study.buy_round(Proposal(tuple(map(config, sizes)), ""), "")
        return {int(run.config.parameters): run for run in study.record().runs}


def finish(service, *configs):
    runs = [service.submit(config) for config in configs]
    while pending := [run for run in runs if run.status.pending]:
        news = {run.config: run for run in service.collect(pending)}
        runs = [news.get(run.config, run) for run in runs]
    return runs


def starts(folder):
    return sorted(map(int, (folder / "starts").read_text().split()))


def until(condition, pause=0.01):
    for _ in range(round(60 / pause)):
        if condition():
            return
        time.sleep(pause)
    pytest.fail("it never happened")
