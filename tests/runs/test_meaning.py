"""Columns under many spellings give the clean table, or a refusal that names the cause."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from scaling.errors import InputError
from scaling.runs.load import load_progress, load_runs

BATCH = 2**19


def respelt(grid, without, columns):
    """The grid less a column, plus others given as constants or as expressions in it."""
    names = {"N": grid.params, "D": grid.tokens, "L": grid.loss, "S": grid.tokens / BATCH}
    values = {
        n: grid.eval(v, resolvers=[names]) if isinstance(v, str) else v for n, v in columns.items()
    }
    return grid.drop(columns=without).assign(**values)


STEPS = {"steps": "S", "seq_len": 2048}
CLEAR = [
    ("tokens", STEPS | {"batch_size": 256}),
    ("tokens", STEPS | {"batch_size": BATCH}),
    ("tokens", {"num_iterations": "S", "total_batch_size": BATCH}),
    ("tokens", {"max_steps": "S", "batch_size_in_tokens": BATCH}),
    ("tokens", {"global_step": "S", "tokens/step": BATCH}),
    ("tokens", {"iters": "S", "Batch (M tokens)": BATCH / 1e6, "context length": 2048}),
    ("tokens", STEPS | {"bs": 8, "grad_accum": 4, "n_gpus": 8}),
    ("tokens", STEPS | {"per_device_train_batch_size": 32, "num_processes": 8}),
    (
        "tokens",
        STEPS | {"micro_bs": 4, "accumulate_grad_batches": 4, "gpus_per_node": 8, "nodes": 2},
    ),
    ("tokens", STEPS | {"mbs": 16, "gas": 4, "dp": 4, "tp": 2, "world_size": 8}),
    ("tokens", STEPS | {"batch_per_gpu": 32, "GPUs": 8}),
    ("tokens", STEPS | {"global_batch_size": 256, "micro_batch_size": 8, "world_size": 8}),
    ("tokens", STEPS | {"train_batch_size": 256, "train_micro_batch_size_per_gpu": 8, "gpus": 8}),
    ("tokens", {"corpus_size": "D / 4", "num_train_epochs": 4}),
    ("tokens", {"unique tokens (B)": "D / 2e9", "n_epochs": 2}),
    ("tokens", {"tokens_per_epoch": "D / 2.5", "passes": 2.5}),
    ("tokens", {"dataset_size": "D"}),
    ("tokens", STEPS | {"dataset_size": 1e12, "batch_size": 256}),
    ("tokens", {"tokens_seen": "D", "dataset_tokens": "D / 4", "epochs": 4}),
    ("tokens", {"tokens_per_param": "D / N"}),
    ("tokens", {"num_input_tokens_seen": "D"}),
    ("params", {"total_params": "N * 8", "activated_params": "N"}),
    ("params", {"N_total": "N * 8", "N_act": "N", "C": "6 * N * D"}),
    ("params", {"parameters": "N * 8", "dense_equivalent_params": "N", "C": "6 * N * D"}),
    ("params", {"total_params": "N + 1e7", "non_embedding_params": "N", "C": "6 * N * D"}),
    ("params", {"params": "N", "active_params": "N / 8", "C": "6 * N * D"}),
    ("params", {"scaling_params": "N", "embedding_params": 1e7}),
    ("params", {"n_weights": "N"}),
    ("params", {"n_params": "N * 8", "N_a": "N", "C": "6 * N * D"}),
    ("tokens", {"D": "D / 4", "repeats": 4, "C": "6 * N * D"}),
    ("tokens", {"steps": "S", "batch": 8, "update_freq": 4, "nproc": 8, "ctx": 2048}),
    ("loss", {"eval/perplexity": "exp(L)"}),
    ("loss", {"valPPL": "exp(L)", "train_loss": "L - 0.1"}),
    ("loss", {"log_ppl": "L"}),
    ("loss", {"L": [12, 16] * 10, "test_ppl": "exp(L)"}),
    ("loss", {"loss": "L - 0.1", "eval_loss": "L"}),
    ("loss", {"loss/train": "L - 0.1", "loss/val": "L", "loss/test": "L + 0.1"}),
    ("loss", {"training loss": "L - 0.1", "heldout_nll": "L"}),
    ("loss", {"val_loss": "L", "val_ppl": "exp(L)", "val_bpb": "L / 3", "best_val_loss": "L - 1"}),
    ("loss", {"train_loss": "L - 0.1", "c4_bpb": "L"}),
    ("loss", {"loss": "L", "aux_loss": 0.01, "hellaswag_bpb": "L / 3", "loss_weight": 1}),
]


@pytest.mark.parametrize(("without", "columns"), CLEAR, ids=[",".join(c) for _, c in CLEAR])
def test_what_leaves_no_doubt_gives_the_clean_table(grid, assert_grid, without, columns):
    assert_grid(load_runs(respelt(grid, without, columns)))


DOUBTFUL = [
    ("tokens", STEPS | {"batch_size": 64, "num_gpus": 4}, "could be the whole batch"),
    ("tokens", STEPS | {"per_device_train_batch_size": 8, "grad_accum": 4}, "counts the devices"),
    ("tokens", STEPS | {"micro_batch": 8, "world_size": 64, "tp_size": 2}, "data-parallel"),
    ("tokens", STEPS | {"batch_size": 16384}, "sequences or tokens"),
    ("tokens", {"steps": "S", "batch_size": 256}, "no sequence length"),
    ("tokens", {"_step": "S", "batch_size": 256, "seq_len": 2048}, "steps=_step"),
    ("tokens", {"exposure": "D"}, "--column tokens=exposure"),
    ("params", {"capacity": "N"}, "--column parameters=capacity"),
    ("params", {"P (millions)": "N / 1e6"}, "parameters=P"),
    ("params", {"N": "N / 1e9"}, r"parameters=N \(B\)"),
    ("params", {"N": "N / 1e6", "C": "6 * N * D"}, "missing unit"),
    ("params", {"N": [125] * 4 + [1.3e9] * 16}, "mixed units.* rows 1, 2, 3 and 4"),
    ("tokens", {"D": "D / 1e9"}, r"tokens=D \(B\)"),
    ("tokens", {"D": "D / 1e6"}, r"tokens=D \(M\)"),
    (["params", "tokens"], {"N": "N / 1e6", "D": "D / 1e6"}, "unit is missing"),
    (["params", "tokens"], {"C": "6 * N * D", "D": "D / 1e9"}, "tokens unless a unit"),
    ("tokens", {"compute": "6 * N * D / 1e18"}, "flops unless a unit"),
    ("params", {"compute": "6 * N * D / 1e9"}, "flops unless a unit"),
    ("loss", {"L": [8, 12, 16, 24] * 5}, "no column is the loss"),
    ("tokens", STEPS | {"batch": 32, "num_nodes": 8}, "could be the whole batch"),
    ("loss", {"train_loss": "L", "lambada_ppl": "exp(L)"}, "could be the loss"),
    ("loss", {"loss": "-L"}, "rises with scale"),
    ("loss", {"train_loss": "L", "kl_loss": "L / 9"}, "could be the loss"),
]


@pytest.mark.parametrize("need_sizes", [True, False])
@pytest.mark.parametrize(("without", "columns", "cause"), DOUBTFUL, ids=[c for *_, c in DOUBTFUL])
def test_doubt_is_refused_with_its_cause(grid, without, columns, cause, need_sizes):
    with pytest.raises(InputError, match=cause) as caught:
        load_runs(respelt(grid, without, columns), need_sizes=need_sizes)
    assert len(str(caught.value)) < 400


@pytest.mark.parametrize(
    ("without", "columns", "choice"),
    [
        ("tokens", STEPS | {"batch_size": 64, "num_gpus": 4}, {"micro_batch": "batch_size"}),
        ("tokens", STEPS | {"batch_size": 256, "num_gpus": 4}, {"batch_size": "batch_size"}),
        ("tokens", STEPS | {"micro_batch": 64, "grad_accum": 4}, {"devices": ""}),
        ("tokens", {"steps": "S * 32", "bs": 16384, "seq_len": 512}, {"batch_tokens": "bs"}),
        ("tokens", {"_step": "S", "batch_size": 256, "seq_len": 2048}, {"steps": "_step"}),
        ("tokens", {"tokens": "D / 4", "epochs": 4}, {"dataset_size": "tokens"}),
        ("params", {"parameters": "N / 1e6"}, {"parameters": "parameters (M)"}),
        ("params", {"P (millions)": "N / 1e6"}, {"parameters": "P (millions)"}),
    ],
)
def test_the_option_that_a_message_offers_works(grid, assert_grid, without, columns, choice):
    assert_grid(load_runs(respelt(grid, without, columns), choice))


@pytest.mark.parametrize(
    ("without", "columns", "warning"),
    [
        ("params", {"C": "6 * N * D * 1.6", "capacity": "N"}, "'capacity' looks like the param"),
        ("tokens", {"C": "6 * N * D * 1.3", "seen_M": "D / 1e6"}, "'seen_M' looks like the tokens"),
        ([], {"C": "6 * N * D * (1 + (D > 30 * N))"}, "FLOPs are 1 to 2 times 6ND from row"),
        ("tokens", {"tokens": "D / 1000"}, "tokens a parameter: check the units"),
        ([], {"epochs": 3}, "taken to count all of the 'epochs'"),
        ("loss", {"loss": "exp(L)"}, "If it is a perplexity"),
    ],
)
def test_a_guess_is_said(grid, without, columns, warning):
    assert warning in " ".join(load_runs(respelt(grid, without, columns)).warnings)


@pytest.mark.parametrize("name", ["acc", "top1", "quality"])
def test_a_score_is_no_loss(grid, name):
    with pytest.raises(InputError, match=f"'{name}' rises with scale"):
        load_runs(grid.assign(**{name: 1 / grid.loss}), {"loss": name})


@pytest.mark.parametrize(("n", "d"), [(1e-4, 1e-4), (3e-5, 1e-3), (1e-2, 1e-4), (1, 1e-2)])
def test_small_experiments_are_not_missing_a_unit(grid, n, d):
    runs = load_runs(grid.assign(params=grid.params * n, tokens=grid.tokens * d))
    assert (len(runs), runs.warnings) == (20, ())


def test_the_tiniest_can_say_that_they_have_no_unit(grid):
    toy = grid.assign(params=grid.params / 1e6, tokens=grid.tokens / 1e6)
    assert len(load_runs(toy, {"N": "params (1e0)", "D": "tokens (1e0)"})) == 20


@pytest.mark.parametrize(
    ("name", "good", "bad", "reason"),
    [
        ("State", "COMPLETED", "NODE_FAIL", "NODE_FAIL"),
        ("job_state", "CD", "CANCELLED by 42", "failed"),
        ("status", "Success", "evicted", "evicted"),
        ("outcome", "done", "not finished", "not finished"),
        ("status", "✅", "❌", "❌"),
        ("status", "", "interrupted", "interrupted"),
        ("finished", True, False, "failed"),
        ("diverged", 0, 1, "diverged"),
        ("ExitCode", "0:0", "0:9", "failed"),
    ],
)
def test_only_a_state_that_means_finished_counts(grid, save, name, good, bad, reason):
    runs = load_runs(save(grid.assign(**{name: [good] * 18 + [bad] * 2})))
    assert (runs.set_aside, runs.set_aside_at) == ({reason: 2}, {reason: "lines 20 and 21"})
    assert runs.warnings == ()


def test_a_state_of_unknown_words_is_said(grid):
    runs = load_runs(grid.assign(status=["keep", "baseline"] * 10))
    assert len(runs) == 20
    assert "'baseline' and 'keep' were taken" in runs.warnings[0]


def test_kin_of_the_settings_are_known(grid):
    named = {"learning_rate_peak": 1e-3, "min_lr": 1e-5, "batch_size_in_tokens": BATCH}
    named |= {"block_size": 1024, "n_vocab": 50257, "num_local_experts": 8, "uniq_tokens": 1e9}
    runs = load_runs(grid.assign(**named))
    found = [runs[name][0] for name in ("learning_rate", "batch_size", "vocab_size", "experts")]
    assert found == [1e-3, 512, 50257, 8]
    assert runs["uniq_tokens"] is runs.extra["unique_tokens"]
    assert runs.read["batch_size"] == "batch_size_in_tokens (in tokens) / block_size"


@pytest.mark.parametrize(
    ("without", "columns"),
    [
        (["params", "tokens"], {"flops": "6 * N * D"}),
        (["params", "tokens"], {"examples": "D / 100"}),
        ("tokens", {"experts": [1, 2, 4, 8] * 5}),
        ("tokens", {"vocab_size": 4096, "characters": "D * 4"}),
    ],
)
def test_sizes_may_be_unknown_if_the_caller_allows(grid, without, columns):
    table = respelt(grid, without, columns)
    runs = load_runs(load_runs(table, need_sizes=False), need_sizes=False)
    assert np.isnan(runs.tokens).all()
    assert_allclose([runs[name] for name in table], table.T)
    with pytest.raises(InputError, match="two of parameters, tokens and FLOPs"):
        load_runs(table)


def test_a_column_that_the_caller_uses_is_no_misnamed_size(grid):
    table = respelt(grid, "tokens", {"exposure": "D"})
    assert len(load_runs(table, need_sizes=False, inputs=["exposure"])) == 20


def test_negative_losses_are_kept_only_as_a_scale(grid):
    assert_allclose(load_runs(grid.assign(loss=grid.loss - 4)).loss, grid.loss - 4)
    grid.loc[[1, 5, 9, 13], "loss"] = [0, -1, -1, -999]
    assert load_runs(grid).set_aside == {"loss not positive": 4}


def test_where_keeps_rows_by_header_or_role(grid, save):
    table = respelt(grid, "params", {"Size (M)": "N / 1e6", "data/set": ["C4", "pile"] * 10})
    path = save(table.assign(seed=[0, 1, 2, 3] * 5))
    for where, count in [
        (["data/set=c4"], 10),
        (["data/set != C4", "seed<3"], 5),
        (["seed=0", "seed=3"], 10),
        (["Size (M)<=150"], 12),
        (["Size (M)<0.4B"], 12),
        (["parameters>=400M"], 8),
        (["N=6e7"], 4),
        (["flops>1e20"], 2),
        ({"seed": 1}, 5),
    ]:
        assert len(load_runs(path, where=where)) == count, where
    assert load_progress(path, where=["seed=1"])[0].read["where"] == "seed=1 (5 of 20 rows)"
    assert len(load_runs(load_runs(path), where=["seed>0"])) == 15
    for where, cause in [
        (["seed"], "NAME=VALUE"),
        (["colour=red"], "names no column"),
        (["data/set=web"], "its values are 'C4' and 'pile'"),
        (["data/set>3"], "needs numbers"),
        (["seed=0", "data/set=pile"], "at once"),
    ]:
        with pytest.raises(InputError, match=cause):
            load_runs(path, where=where)


def test_rows_that_are_filtered_out_cannot_spoil_the_rest(grid, assert_grid, save):
    path = save(grid.assign(kind="real").to_csv(index=False) + "1e1O,5,3,draft\n")
    assert_grid(load_runs(path, where=["kind=real"]))


def test_real_tables_raise_no_doubt(data):
    for path in *data.glob("*.csv"), *data.glob("tables/*"), *data.glob("wide/*"):
        runs = load_runs(path, need_sizes=False)
        assert runs.warnings == (), path
        assert ("checkpoints" in runs.read) == (path.name == "olmo_downstream.csv")
    olmo = load_runs(data / "wide" / "olmo_downstream.csv")
    assert (len(olmo), list(olmo["run"][olmo.held_out > 0])) == (18, ["7B", "13B"])
