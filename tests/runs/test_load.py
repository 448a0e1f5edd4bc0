import json
import traceback

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from scaling.errors import InputError
from scaling.runs import blocks, delimited, nested
from scaling.runs.load import load_progress, load_runs

N, D, LOSS = [125e6, 1.3e9, 70e9], [2.5e9, 26e9, 1.4e12], [3.125, 2.5, 1.95]
ROWS = "125e6,2.5e9,3.125\n1.3e9,26e9,2.5\n70e9,1.4e12,1.95\n"
CLEAN = "parameters,tokens,loss\n" + ROWS
RECORDS = [{"N": n, "D": d, "loss": loss} for n, d, loss in zip(N, D, LOSS, strict=True)]
LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)
KEY = "marker-key-12345"
QUERY = {"d_model": 128, "num_layers": 4, "num_heads": 2, "batch_size": 128}
QUERY |= {"learning_rate": 1e-3, "train_flops": 10**15}
REPLY = {"loss": 4.5, "total_flops_used": 7e15}
CACHED = {"key": KEY, "endpoint": "/loss", "params": QUERY | {"api_key": KEY}, "response": REPLY}


def assert_clean(runs):
    assert_allclose([runs.parameters, runs.tokens, runs.loss], [N, D, LOSS], rtol=1e-12)
    assert_allclose(runs.flops, 6 * np.multiply(N, D), rtol=1e-12)


SAVED = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old line ends": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", "   "),
    "title": "Loss against model size, March\nloss\n\n" + CLEAN + ",,\n\nSource: run 7\n",
    "numpy": "# " + CLEAN.replace(",", " "),
    "comments": "# N, D and loss\n" + CLEAN + "# 1e9,2e9,3.0\n",
    "spreadsheet error": "rank,N,D,loss\n" + "".join(f"#N/A,{row}\n" for row in ROWS.split()),
    "repeated header": CLEAN.replace("\n70e9", "\nparameters,tokens,loss\n70e9"),
    "appended table": CLEAN.replace("70e9,1.4e12,1.95", "loss,tokens,parameters\n1.95,1.4e12,70e9"),
    "other names": "Model Size,throughput/total_tokens,eval/final_loss\n" + ROWS,
    "camel case": "numParams,TrainingTokens,ValLoss\n" + ROWS,
    "letters": "n,d,l\n" + ROWS,
    "suffixes": "N,D,loss\n125M,2.5B,3.125\n1.3 B,26 billion,2.5\n70b,1.4×10^12,1.95\n",
    "header units": "params (M),tokens_B,loss (nats)\n125,2.5,3.125\n1300,26,2.5\n70B,1400,1.95\n",
    "remark": "N (non-embedding; millions),D [1e9],loss\n125,2.5,3.125\n1300,26,2.5\n7e4,1400,1.95",
    "leading units": "M params,Billion tokens,loss\n125,2.5,3.125\n1300,26,2.5\n7e4,1400,1.95",
    "units row": "N,D,loss\nmillions,(B),nats\n125,2.5,3.125\n1300,26,2.5\n70000,1400,1.95\n",
    "thousands": 'N,D,loss\n"125,000,000",2 500 000 000,3.125\n'
    "1_300_000_000,26e9,2.5\n7e10,1.4T,1.95",
    "decimal commas": "N (M);D;loss\n125;2,5E+09;3,125\n1.300;26B;2,5\n70.000;1,4T;1,95\n",
    "quoted commas": 'N,D,loss\n125e6,2.5e9,"3,125"\n1.3e9,26e9,"2,500"\n70e9,1.4e12,"1,950"\n',
    "markdown": "| N | D | loss |\n|---|--:|---|\n"
    + "".join(f"| {row.replace(',', ' | ')} |\n" for row in ROWS.split()),
    "marked up": "N | D | Val. loss ↓\n-|-|-\n*125M* | ~2.5B | __3.125__ ± 0.01\n"
    "1.3B | $2.6\\times10^{10}$ | 2.5†\n7×10¹⁰ | `1.4T` | 1.95\n",
    "GFLOPs": "N,total_gflops,loss\n125e6,1.875e9,3.125\n1.3e9,2.028e11,2.5\n7e10,5.88e14,1.95\n",
    "no N": "C,D,loss\n1.875e18,2.5e9,3.125\n2.028e20,26e9,2.5\n5.88e23,1.4e12,1.95\n",
    "W&B": "_step,params,tokens,val/loss,val/loss__MIN,val/loss__MAX,tokens/params,loss_scale\n"
    + "".join(f"9,{row},1,9,20,1024\n" for row in ROWS.split()),
    "label and empty rival": "model_size,N,D,loss,train_loss\n"
    + "".join(f"small,{row},\n" for row in ROWS.split()),
    "JSON": json.dumps(RECORDS, indent=2),
    "JSON in an object": json.dumps({"note": "x", "runs": RECORDS}),
    "JSON by name": json.dumps(dict(zip("abc", RECORDS, strict=True))),
    "JSON columns": json.dumps({"N": N, "D": D, "loss": LOSS}),
    "JSON from pandas": pd.DataFrame(RECORDS).to_json(),
    "JSON split": pd.DataFrame(RECORDS).to_json(orient="split"),
    "JSON Lines": LINES,
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_saved_gives_the_clean_table(save, form):
    runs = load_runs(save(SAVED[form], "runs.txt"))
    assert_clean(runs)
    assert runs.set_aside == {}


def test_frames_and_arrays_give_the_clean_table():
    frame = pd.DataFrame(RECORDS, index=[7, 3, 5])
    integers = {"N": np.array(N, dtype=np.int64), "D": np.array(D, dtype=np.int64), "loss": LOSS}
    for source in frame, frame.astype(str), frame.to_records(), integers, RECORDS:
        assert_clean(load_runs(load_runs(source)))


SIZE = st.floats(1e6, 1e15)


@given(
    st.lists(st.tuples(SIZE, SIZE, st.floats(1e-3, 9)), min_size=1, max_size=7),
    st.sampled_from(",;\t"),
)
def test_any_numbers_survive_any_dialect(tmp_path_factory, rows, delimiter):
    text = "\n".join(delimiter.join(map(str, row)) for row in [("N", "D", "loss"), *rows])
    path = tmp_path_factory.mktemp("any") / "runs.csv"
    path.write_text(text.replace(".", ",") if delimiter == ";" else text)
    runs = load_runs(path)
    assert list(zip(runs.parameters, runs.tokens, runs.loss, strict=True)) == rows


@given(st.text('ND,;"\n{}[]:los 1.e-', max_size=60), st.sampled_from(["", "N,D,loss\n", LINES]))
def test_junk_is_read_or_refused_but_never_crashes(tmp_path_factory, junk, start):
    path = tmp_path_factory.mktemp("junk") / "runs.csv"
    path.write_text(start + junk)
    try:
        assert (load_runs(path).loss > 0).all()
    except InputError as error:
        assert str(path) in str(error)


@pytest.mark.parametrize(
    "name",
    ["chinchilla_epoch", "gemstones_cooldown", "llama3_isoflop", "marin_dclm", "steplaw_dense"],
)
def test_published_files_hold_the_clean_tables(data, name):
    chosen = {"loss": "smooth loss"} if name == "steplaw_dense" else None
    saved = load_runs(next((data / "as_saved").glob(f"{name}.*")), chosen)
    clean = load_runs(data / "tables" / f"{name}.csv")
    assert len(saved) == len(clean) + (5 if name == "chinchilla_epoch" else 0)
    shared = [column for column in saved.columns() if column in clean.columns()]
    ours, theirs = (np.array([runs.columns()[c] for c in shared]).T for runs in (saved, clean))
    assert all(np.isclose(ours, row, rtol=1e-6, atol=0).all(axis=1).any() for row in theirs[::5])
    assert set(saved.columns()) - set(saved.extra) <= set(clean.columns())
    assert saved.warnings == clean.warnings == ()


def test_the_services_own_records_load(data):
    queue = load_runs(data / "queue_api_runs.csv")
    assert (len(queue), queue.set_aside) == (152, {"failed": 5})
    assert (queue.parameters[0], queue.batch_size[0]) == (12 * 9 * 448**2, 128)
    assert queue.seconds[0] == pytest.approx(10.184, abs=1e-3)
    assert len(load_runs(data / "flops_api_runs.csv")) == 3969


def test_two_losses_need_a_choice(save):
    path = save(
        "N,D,loss,smooth loss\n"
        + ROWS.replace(",3.", ",9,3.").replace(",2.5\n", ",9,2.5\n").replace(",1.95", ",9,1.95")
    )
    with pytest.raises(InputError, match="--column loss=loss or --column 'loss=smooth loss'"):
        load_runs(path)
    assert_clean(load_runs(path, {"loss": "Smooth Loss"}))
    assert len(load_runs(path, need_loss=False)) == 3


def test_optional_columns_are_filled_unless_ambiguous(save):
    text = "width,depth,steps,bs,seq_len,lr,learning_rate,time,runtime (min),split,loss\n"
    runs = load_runs(save(text + "64,2,100,8,32,1e-3,2e-3,x,2,Test,3\n"))
    assert (runs.parameters, runs.tokens) == (12 * 2 * 64**2, 100 * 8 * 32)
    assert (runs.seconds, runs.held_out, runs.learning_rate) == (120, 1, None)


def test_a_budget_is_the_compute_only_if_need_be(save):
    path = save("N,D,budget,loss\n1e9,1e10,5e19,3\n")
    assert (load_runs(path).flops, load_runs(path).budget) == (6e19, 5e19)
    chosen = load_runs(path, {"C": "budget"})
    assert (chosen.flops, chosen.budget) == (5e19, 5e19)
    assert load_runs(save("model_size,D,budget,loss\ngpt-2,1e10,6e19,3\n")).parameters == 1e9


def test_unusable_rows_are_counted_by_reason(save):
    rows = [f"{row},ok" for row in ROWS.split()]
    rows += ["1,1,nan,", "1,1,inf,", "1,1,#DIV/0!,", "1,1,0,", "1,1,3,Failed", "0,1,3,", ",1,3,"]
    path = save("\n".join(["N,D,loss,status", *rows, "5,1,,", "6,1,9,running", "Total,1,3,"]))
    runs, pending = load_progress(path)
    assert_clean(runs)
    assert list(pending.parameters) == [5, 6]
    assert np.isnan(pending.loss).all()
    assert (
        runs.set_aside
        == load_runs(path).set_aside
        == {
            "NaN or infinite loss": 3,
            "loss not positive": 1,
            "failed": 1,
            "no size": 2,
            "no loss": 1,
            "unfinished": 1,
            "summary row": 1,
        }
    )


def test_candidates_keep_every_row_in_order(save):
    runs = load_runs(save("N,C\n2e9,1.2e20\n1e9,6e19\n2e9,1.2e20\n"), need_loss=False)
    assert list(runs.parameters) == [2e9, 1e9, 2e9]
    assert list(runs.tokens) == [1e10] * 3
    assert np.isnan(runs.loss).all()
    with pytest.raises(InputError, match="line 4 needs two of"):
        load_runs(save("N,C\n2e9,1e20\n\n1e9,\n"), need_loss=False)


@pytest.mark.parametrize("text", ["", "\n", "N,D,loss\n", "[]", '{"runs": []}'])
def test_an_empty_file_has_no_progress_and_no_runs(save, text):
    assert list(map(len, load_progress(save(text)))) == [0, 0]
    with pytest.raises(InputError, match="no runs"):
        load_runs(save(text))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("N,loss\n1e9,3\n", "only parameters, so add --column tokens=NAME; the columns are 'N'"),
        ("N,D,score\n1e9,1e10,3\n", "--column loss=NAME"),
        ("N,D,summary\n1e8,1e9,{'loss': 3}\n1e8,2e9,{'loss': 2\n", "'summary' in line 3 is dam"),
        (ROWS, "two of parameters, tokens and FLOPs"),
        (CLEAN + "1e9,1e1O,3\n", "line 5 has '1e1O' under 'tokens'"),
        (CLEAN + "1,000,000,1e9,3\n", "line 5 has 5 cells"),
        (CLEAN + '1e9,"1e9,3\n1,1,1\n', "after line 4 has a stray quote"),
        ("N (M)\tD\tloss\n1,250\t1e9\t3\n", "decimals or thousands"),
        ("N,D,C,loss\n125,2.5e9,1.9e18,3\n", "missing unit"),
        ("N,D,loss\n1,1,nan\n", "1 NaN or infinite loss"),
        ("N,D,loss,loss\n1,1,2,3\n", r"'loss=loss \(2\)'"),
        ('[{"N": 1,\n"D": }]', "not valid JSON .* line 2"),
        (LINES + '{"N": 1 "D": 2}\n', "not valid JSON Lines .* line 4"),
        (b"\x89PNG\0\0\0\rIHDR", "not a table"),
    ],
)
def test_a_refusal_names_the_cause(save, text, message):
    with pytest.raises(InputError, match=message):
        load_runs(save(text))


def test_bad_arguments_are_named(save, tmp_path):
    for source, columns, message in [
        (tmp_path / "absent.csv", None, "No such file"),
        (save(CLEAN), {"colour": "x"}, "not a role"),
        (save(CLEAN), {"loss": "x"}, "no column 'x'"),
        ({"N": [1, 2], "D": [1], "loss": [1]}, None, "one length"),
        (3, None, "give a path"),
        ({}, None, "no runs"),
    ]:
        with pytest.raises(InputError, match=message):
            load_runs(source, columns)


def test_a_sweep_log_loses_only_its_errors(save):
    good = json.dumps({"query": QUERY, "response": REPLY, "status": "ok", "stage": "coarse"})
    bad = json.dumps({"query": QUERY, "status": "error", "error": "429"})
    runs = load_runs(save("\n".join([bad, good, good[:40]]), "log.jsonl"))
    assert runs.set_aside == {"failed": 1, "line cut off": 1}
    assert (runs.parameters, runs.flops, runs.loss) == (12 * 4 * 128**2, 1e15, 4.5)


def test_a_reply_cache_gives_its_losses(save):
    other = CACHED | {"endpoint": "/total_flops_used", "params": {"api_key": KEY}, "response": 1e15}
    for records in [other, CACHED], [CACHED]:
        runs = load_runs(save("".join(json.dumps(r) + "\n" for r in records), "cache.jsonl"))
        assert (runs.flops, runs.loss, runs.set_aside) == (1e15, 4.5, {})


@pytest.mark.parametrize("columns", [None, {"loss": "api_key"}, {"tokens": "key"}])
@pytest.mark.parametrize("start", ["[", "junk", "junk\n", "{}\n{}\n{,"])
def test_the_key_in_a_cache_reaches_no_error(save, start, columns):
    line = json.dumps(CACHED | {"response": {}})
    with pytest.raises(InputError) as caught:
        load_runs(save(f"{start}{line}\n{line}\n", "cache.txt"), columns)
    assert KEY not in "".join(traceback.format_exception(caught.value))
    assert KEY not in repr(caught.value.__context__)


def test_rows_and_bytes_are_limited(save, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK", 2)
    monkeypatch.setattr(nested, "BLOCK", 2)
    monkeypatch.setattr(blocks, "MAX_ROWS", 3)
    assert_clean(load_runs(save(CLEAN)))
    for text in CLEAN + ROWS, LINES * 2, json.dumps(RECORDS * 2):
        with pytest.raises(InputError, match="more than 3 rows"):
            load_runs(save(text))
    with (path := save(CLEAN)).open("r+b") as file:
        file.truncate(blocks.MAX_BYTES + 1)
    with pytest.raises(InputError, match="larger than 500 MB"):
        load_runs(path)
