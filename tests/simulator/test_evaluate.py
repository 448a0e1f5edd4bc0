import json
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import pytest
from matplotlib.backends.backend_agg import RendererAgg

import simulator
from scaling.errors import InputError
from scaling.strategies.base import Proposal, Recommendation
from simulator.evaluation.result import Evaluation
from simulator.evaluation.trial import Score

OWN = """
from scaling.strategies.base import Recommendation

class Guess:
    calls = 0

    def propose(self, state):
        print("thinking")

    def recommend(self, state):
        self.calls += 1
        config = state.space.build(1e8 * self.calls, state.target, final=True)
        return Recommendation(config, 3.0, (0, 99), (1, 1e12), 1e8)
"""


class Crashes:
    def propose(self, state):
        return None if state.round else Proposal((state.space.build(1e7, 1e18),), "One run.")

    def recommend(self, state):
        raise RuntimeError("no idea")


def timeless(evaluation):
    return [replace(score, cpu_seconds=0) for score in evaluation.scores]


def test_a_crash_counts_as_all_waste():
    evaluation = simulator.evaluate(["isoflop", Crashes], "chinchilla", 2, workers=1)
    row = evaluation.summary("chinchilla", "Crashes")
    assert (row.studies, row.failures) == (2, 2)
    means = {name: row.measures[name].mean for name in ("waste", "coverage", "spend")}
    assert means == {"waste": 1, "coverage": 0, "spend": 0.5}
    assert row.versus_baseline["waste"].lower == 0
    assert evaluation.scores[1].failure.startswith("RuntimeError: no idea (in recommend, line")


def test_the_true_optimum_scores_perfectly():
    class Knows:
        def propose(self, state):
            return None

        def recommend(self, state):
            best, loss = simulator.load_world("coupled", state.seed).optimum(state.target)
            return Recommendation(best, loss + 0.25, (loss - 0.1, loss + 1), (1, 2), 1)

    for score in simulator.evaluate(Knows, "coupled", 2, first_seed=7, workers=1).scores:
        assert score.seed in (7, 8)
        assert (score.waste, score.size_error) == pytest.approx((0, 0), abs=1e-6)
        assert score.forecast_error == pytest.approx(0.25)
        assert (score.coverage, score.size_coverage, score.fits) == (True, False, True)


def test_a_replay_scores_the_model_on_the_held_out_runs(tmp_path):
    path = tmp_path / "runs.csv"
    path.write_text("parameters,tokens,loss\n1e6,1e8,5\n1e8,1e9,2\n1e9,1e8,4\n")

    class HalfOff:
        def propose(self, state):
            return None

        def forecast(self, runs):
            return (2.5 + 2 * (runs.parameters > 1e8),) * 3

        def recommend(self, state):
            return Recommendation(state.space.finals[1], 4, (3, 5), (1, 2), 1, model=self)

    (score,) = simulator.evaluate(HalfOff, f"replay:{path}", 1).scores
    assert (score.r_squared, score.excess_loss) == pytest.approx((0.75, 1))


def test_comparisons_are_paired():
    scores = [
        Score("w", name, 1.0, seed, waste=waste + gap)
        for seed, waste in enumerate([0.1, 0.5, 0.3])
        for name, gap in (("base", 0.1), ("new", 0.0))
    ]
    row = Evaluation(tuple(scores), "base").summary("w", "new")
    assert row.measures["waste"].interval == pytest.approx((0, 0.637), abs=1e-3)
    assert row.measures["coverage"].interval == pytest.approx((0, 0.474), abs=1e-3)
    paired = row.versus_baseline["waste"]
    assert paired.difference.interval == pytest.approx((-0.1, -0.1))
    assert (paired.ratio, paired.lower) == pytest.approx((0.75, 1))


def test_workers_change_nothing_even_for_a_stateful_strategy_from_a_notebook():
    notebook = {"__name__": "__main__"}
    exec(OWN, notebook)
    job = ["isoflop", notebook["Guess"]()], ["heavy-tails", "queue"], 2
    alone = simulator.evaluate(*job, workers=1)
    assert timeless(simulator.evaluate(*job, workers=2)) == timeless(alone)
    assert not any(score.failure for score in alone.scores)


@contextmanager
def dask(*words, folder):
    command = [sys.executable, "-m", "dask", *words, "--host", "127.0.0.1", "--no-dashboard"]
    command += ["--dashboard-address", "127.0.0.1:0", "--scheduler-file", "scheduler.json"]
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            process.kill()


def test_a_dask_cluster_gives_the_same_scores(tmp_path):
    distributed = pytest.importorskip("distributed")
    with ExitStack() as stack:
        stack.enter_context(dask("scheduler", "--port", "0", folder=tmp_path))
        for _ in range(2):
            worker = "worker", "--nthreads", "1", "--no-nanny", "--local-directory", "."
            stack.enter_context(dask(*worker, folder=tmp_path))
        file, deadline = tmp_path / "scheduler.json", time.monotonic() + 120
        while not file.exists() and time.monotonic() < deadline:
            time.sleep(0.1)
        assert file.exists()
        with distributed.Client(scheduler_file=file, timeout=120) as client:
            client.wait_for_workers(2, timeout=120)
            address = client.scheduler.address
        remote = simulator.evaluate("isoflop", "bending", 6, scheduler=address)
    assert timeless(remote) == timeless(simulator.evaluate("isoflop", "bending", 6, workers=1))


@pytest.mark.parametrize(
    "mistake",
    [{"strategies": "clever"}, {"worlds": "moon"}, {"seeds": 10**9}, {"budget_shares": [2]}],
)
def test_mistakes_are_refused_before_any_work(mistake):
    with pytest.raises(InputError):
        simulator.evaluate(**{"strategies": "isoflop"} | mistake)


def test_the_command_prints_json_and_writes_plots(cli, tmp_path, monkeypatch):
    (tmp_path / "own_guess.py").write_text(OWN)
    monkeypatch.syspath_prepend(tmp_path)
    words = "evaluate", "--strategy", "isoflop", "--strategy", "own_guess:Guess", "--seeds", 2
    report = json.loads(cli(*words, "--workers", 1, "--json", "--out", "out").stdout)
    assert [row["budget_share"] for row in report["summaries"]] == [0.25, 0.5, 1] * 2
    assert report == json.loads((tmp_path / "out" / "evaluation.json").read_text())
    assert {path.name for path in (tmp_path / "out").glob("*.png")} == {"scores.png", "budget.png"}
    assert "Against isoflop" in cli(*words, "--workers", 1).stdout


def test_plots_show_a_name_with_dollar_signs_as_it_is(tmp_path, monkeypatch):
    drawn = []
    monkeypatch.setattr(
        RendererAgg, "draw_text", lambda *a, ismath, **_: drawn.append((a[4], ismath))
    )
    scores = simulator.evaluate("isoflop", seeds=1, workers=1).scores
    renamed = tuple(replace(score, strategy="$x^$") for score in scores)
    Evaluation(renamed, "$x^$").save(tmp_path)
    assert ("$x^$", False) in drawn
