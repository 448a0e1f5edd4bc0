import json

import numpy as np
import pytest

import simulator
from scaling.errors import NotIdentifiedError
from scaling.runs.load import load_runs
from simulator.worlds import load_world
from simulator.worlds.parametric import record
from simulator.worlds.replies import Steps


def plain_table():
    world = load_world(E=1.8, A=400, B=1000, alpha=0.33, beta=0.35, noise=0.001)
    runs = world.sample(parameters=np.geomspace(1e6, 1e9, 7), tokens=np.geomspace(1e8, 1e11, 6))
    return {name: runs[name] for name in ("parameters", "tokens", "loss")}


def test_a_table_of_sizes_and_losses_gives_its_law_back(cli, tmp_path):
    table = plain_table()
    rows = np.column_stack(list(table.values()))
    np.savetxt("runs.csv", rows, delimiter=",", header="N,D,val", comments="")
    result = cli("calibrate", "runs.csv", "--column", "loss=val", "--plot", "fit.png", "--json")
    report = json.loads(result.stdout)
    assert report["space"] == "open"
    assert report["loss_error"] < 0.01
    assert report["constants"]["E"] == pytest.approx(1.8, abs=0.1)
    assert report["constants"]["noise"] == pytest.approx(0.001, rel=0.6)
    assert (tmp_path / "fit.png").stat().st_size
    for seed in 0, 1:
        world = load_world(report["world"], seed)
        assert world.loss(load_runs(table)) == pytest.approx(table["loss"], rel=0.01)


def test_too_few_runs_are_refused():
    with pytest.raises(NotIdentifiedError, match="at least 8 runs"):
        simulator.calibrate({name: column[:5] for name, column in plain_table().items()})


def test_the_flops_api_is_matched_on_shapes_left_out(data):
    fitted = simulator.calibrate(data / "flops_api_runs.csv", variants=1)
    assert fitted.spec.space == "flops"
    assert fitted.loss_error(3e14) <= 0.11


def test_the_queue_api_is_matched_on_shapes_left_out(data):
    fitted = simulator.calibrate(data / "queue_api_runs.csv", variants=1)
    assert fitted.spec.space == "queue"
    assert fitted.loss_error() <= 0.15
    assert fitted.runtime_error <= 0.10


def test_every_seed_of_the_shipped_worlds_stays_with_the_data(data):
    replies, timed = (load_runs(data / f"{api}_api_runs.csv") for api in ("flops", "queue"))
    replies = replies.take(replies.flops >= 3e14)
    for seed in range(100):
        service, queue = load_world("service", seed), load_world("queue", seed)
        answered = record(Steps, service.constants).answered(replies)
        assert np.abs(service.loss(answered) - replies.loss).mean() < 0.09
        assert np.abs(queue.loss(timed) - timed.loss).mean() < 0.07
        assert np.median(np.abs(queue.seconds(timed) / timed.seconds - 1)) < 0.05
