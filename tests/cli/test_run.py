import csv
import io
import json
from pathlib import Path

import pytest

from scaling import read_study
from simulator.server import serving
from simulator.worlds import load_world

QUICK = "--strategy", "isoflop", "--no-report"
FIELDS = {"d_model", "num_layers", "num_heads", "batch_size", "learning_rate"}


def parsed(result):
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


@pytest.fixture
def url(simulated_api):
    return simulated_api("service").url


def test_the_main_job_prints_its_answer_and_writes_its_report(cli):
    result = cli("run")
    assert result.exit_code == 0
    for words in "Recommended", "True best", "simulated runs", "wastes", "report.html":
        assert words in result.stdout
    assert "spent of 2e18 FLOPs" in result.stderr
    (folder,) = Path("studies").iterdir()
    written = {path.name for path in folder.rglob("*")}
    assert {"report.html", "report.pdf", "runs.csv", "result.json", "profiles.png"} <= written


def test_json_has_the_promised_keys_and_a_second_run_spends_nothing(cli):
    first = parsed(
        cli("run", "--study", "s", "--budget", "1e18", "--seed", 2, "--json", "--no-report")
    )
    assert (
        FIELDS | {"parameters", "tokens", "loss", "loss_interval"} <= first["recommendation"].keys()
    )
    assert {"best_loss", "loss", "waste"} <= first["truth"].keys()
    assert first["runs"] == len(read_study("s").runs)
    assert first["spent"] <= 1e18
    assert first["strategy"] == "adaptive"
    assert parsed(cli("run", "--study", "s", "--json", "--no-report")) == first
    assert parsed(cli("predict", "s", "--json")) == first


@pytest.mark.parametrize("strategy", ["adaptive", "isoflop"])
def test_in_process_and_over_http_agree(cli, url, strategy):
    words = "run", "--strategy", strategy, "--no-report", "--json", "--yes"
    local, remote = parsed(cli(*words)), parsed(cli(*words, "--service", url))
    assert remote["recommendation"] == local["recommendation"]
    assert parsed(cli(*words, "--service", url))["spent"] == remote["spent"] == local["spent"]


@pytest.mark.parametrize("answer", ["n\n", ""])
def test_a_url_is_not_spent_on_without_consent(cli, url, answer):
    result = cli("run", "--service", url, *QUICK, input=answer)
    assert result.exit_code == 1
    assert "up to 2e18 FLOPs" in result.stderr
    assert parsed(cli("query", "used", "--service", url, "--json"))["spent"] == 0
    assert cli("run", "--service", url, *QUICK, input="y\n").exit_code == 0


def test_a_dry_run_shows_the_plan_and_writes_nothing(cli):
    plan = parsed(cli("run", "--dry-run", "--json"))
    assert len(plan["first_round"]) == plan["queries"] > 10
    assert plan["new_cost"] + sum(plan["later_rounds"]) == pytest.approx(2e18, rel=0.01)
    assert "more rounds" in cli("run", "--dry-run").stdout
    assert not list(Path().iterdir())


def test_strategies_on_the_simulator_get_their_own_studies(cli):
    cli("run", *QUICK)
    assert parsed(cli("run", "--no-report", "--json"))["rounds"][0].startswith("Cheap runs")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("run", "--service", "sim:nowhere"), "nowhere"),
        (("run", "--service", "example.org"), "not a service"),
        (("run", "--strategy", "best"), "no strategy 'best'"),
        (("run", "--budget", "lots"), "not a positive number"),
        (("run", "--budget", "1e20"), "at most the service's 2e18"),
        (("run", "--budget", "1e12"), "too small"),
        (("run", "--target", "1e9"), "under a hundredth of the budget"),
        (("predict", "missing.csv"), "missing.csv"),
        (("predict", "."), "holds no study"),
        (("sweep", "coarse", "--batch-sizes", "200"), "batch_size must be one of 128, 256"),
        (("sweep", "refine"), "no best run yet"),
    ],
)
def test_a_mistake_gets_one_sentence(cli, words, cause):
    result = cli(*words)
    assert result.exit_code != 0
    assert cause in result.stderr.splitlines()[-1]
    assert result.stdout == ""


def test_the_textbook_method_by_hand(cli):
    lists = (
        "--flops",
        "1e15,3e15,1e16",
        "--layers",
        "2,8",
        "--heads",
        "4",
        "--widths",
        "64,128,256,512",
    )
    coarse = "sweep", "coarse", *lists, "--study", "s", "--json"
    assert parsed(cli(*coarse, "--dry-run"))["new_cost"] == 24 * 1.4e16
    assert parsed(cli(*coarse))["bought"] == 72
    assert parsed(cli(*coarse, "--dry-run"))["already_paid"] == 72

    refined = parsed(cli("sweep", "refine", "--study", "s", "--json"))
    assert 0 < refined["bought"] == refined["affordable"] < refined["queries"]
    assert 2e18 - 3e16 < refined["spent"] <= 2e18

    textbook = "predict", "s", "--strategy", "grid", "--json"
    assert parsed(cli(*textbook))["recommendation"]["batch_size"] == 256
    answer = parsed(cli(*textbook, "--batch-size", 128, "--learning-rate", "5e-4"))[
        "recommendation"
    ]
    assert (answer["batch_size"], answer["learning_rate"]) == (128, 5e-4)
    assert "one of 128, 256" in cli(*textbook, "--batch-size", 200).stderr


def test_a_query_is_paid_once_and_exported(cli):
    words = "query loss --study s --d-model 256 --num-layers 4 --num-heads 4 --learning-rate 1e-3"
    ask = *words.split(), "--train-flops", "1e16", "--json"
    first = parsed(cli(*ask))
    assert parsed(cli(*ask)) == first
    assert first["spent"] == 1e16
    assert "d_model must be in range [64, 1024], got 9999" in cli(*ask, "--d-model", 9999).stderr
    (row,) = csv.DictReader(io.StringIO(cli("export", "s").stdout))
    assert float(row["loss"]) == first["loss"]
    history = parsed(cli("query", "history", "--study", "s", "--json"))
    assert history == parsed(cli("export", "s", "--json")) | {"left_out": []}


def test_only_submit_posts_and_only_with_consent(cli):
    from scaling.services.remote import open_url

    with serving(load_world("queue", 0)) as server:
        answer = parsed(
            cli("run", "--service", server.url, "--study", "s", "--yes", "--json", *QUICK)
        )
        assert cli("submit", "s", input="n\n").exit_code == 1
        api = open_url(server.url).api
        assert api.final() is None
        assert cli("submit", "s", input="y\n").exit_code == 0
        posted = api.final()
    assert posted.predicted_final_loss == answer["recommendation"]["loss"]
    # The evaluations must divide the steps, which may take a few steps off.
    training = posted.training_config
    dropped = answer["recommendation"]["tokens"] - training.total_train_tokens
    assert 0 <= dropped / (512 * training.train_batch_size) < training.n_evals
    assert dropped < 1e-4 * training.total_train_tokens
    assert posted.training_config.max_runtime_seconds == 43_200
