"""A key on the queue API that has also been used by hand."""

import json
from pathlib import Path

import pytest
import requests

from simulator.server import serving
from simulator.worlds import load_world

KEY = {"A3_API_KEY": "00123456"}
BY_HAND = {
    "architecture_config": {
        "attention_bias": False,
        "head_dim": 64,
        "hidden_size": 192,
        "intermediate_size": 512,
        "num_attention_heads": 3,
        "num_hidden_layers": 4,
        "num_key_value_heads": 3,
        "rms_norm_eps": 1e-6,
        "rope_theta": 1_000_000,
        "tie_word_embeddings": False,
        "dtype": "bfloat16",
        "vocab_size": 32_000,
    },
    "train_batch_size": 32,
    "val_batch_size": 32,
    "total_train_tokens": 2**22,
    "max_runtime_seconds": 60,
}
REASONS = {"outside the recipe: SGD": 1, "outside the recipe: beta2": 1}


@pytest.fixture
def url():
    with serving(load_world("queue")) as server, requests.Session() as session:
        session.trust_env = False
        for optimizer in {"lr_scheduler": {}}, {"beta2": 0.99}:
            body, key = BY_HAND | {"optimizer_config": optimizer}, {"X-API-Key": KEY["A3_API_KEY"]}
            session.post(f"{server.url}/submit", json=body, headers=key).raise_for_status()
        yield server.url


def test_the_history_lists_runs_outside_the_recipe(cli, url):
    text = cli("query", "history", "--service", url, env=KEY).stdout
    assert text.startswith("2 left out")
    assert all(reason in text for reason in REASONS)
    listed = json.loads(cli("query", "history", "--service", url, "--json", env=KEY).stdout)
    assert (listed["runs"], [run["reason"] for run in listed["left_out"]]) == ([], list(REASONS))
    (study,) = Path("studies").iterdir()
    assert "1 outside the recipe: SGD" in cli("predict", study).stderr


@pytest.fixture
def printed(cli, url):
    words = "--study", "s", "--strategy", "isoflop", "--no-report", "--yes"
    return cli("run", "--service", url, *words, env=KEY).stdout


def test_answers_count_the_runs_that_were_left_out(cli, printed):
    again = cli("predict", "s", "--strategy", "isoflop").stdout
    assert all(f"1 {reason}" in text for reason in REASONS for text in (printed, again))
    answer = json.loads(cli("predict", "s", "--strategy", "isoflop", "--json").stdout)
    assert answer["set_aside"].items() >= REASONS.items()


def test_the_final_run_loads_no_more_at_a_time_than_one_that_worked(cli, printed):
    runs = json.loads(cli("export", "s", "--json").stdout)["runs"]
    worked = max(run["tokens"] for run in runs if run["status"] == "completed") / 16
    posted = json.loads(cli("submit", "s", "--yes", "--json", env=KEY).stdout)["training_config"]
    assert worked / 4 < posted["total_train_tokens"] / posted["n_evals"] <= worked
