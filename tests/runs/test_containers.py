"""The container, the order of rows and a harmless column change nothing."""

import gzip
import io
import sys
import zipfile
from xml.sax.saxutils import escape

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from scaling.errors import InputError
from scaling.runs import blocks, delimited
from scaling.runs.load import load_runs
from scaling.runs.record import Config
from scaling.runs.table import Runs, is_label


def workbook(**sheets):
    """The least that makes an .xlsx file, from lists of rows."""

    def cell(value):
        if isinstance(value, str):
            return f'<c t="inlineStr"><is><t>{escape(value)}</t></is></c>'
        return f"<c><v>{value}</v></c>"

    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as book:
        for name, rows in sheets.items():
            body = "".join(f"<row>{''.join(map(cell, row))}</row>" for row in rows)
            book.writestr(
                f"xl/worksheets/{name}.xml", f"<worksheet><sheetData>{body}</sheetData></worksheet>"
            )
        tabs = "".join(f'<sheet name="{name}" r:id="{name}"/>' for name in sheets)
        book.writestr(
            "xl/workbook.xml", f'<workbook xmlns:r="{OFFICE}"><sheets>{tabs}</sheets></workbook>'
        )
        for folder, name, kind, targets in (
            ("xl/", "workbook.xml", "worksheet", {n: f"worksheets/{n}.xml" for n in sheets}),
            ("", "", "officeDocument", {"book": "xl/workbook.xml"}),
        ):
            links = "".join(
                f'<Relationship Id="{key}" Type="{OFFICE}/{kind}" Target="{target}"/>'
                for key, target in targets.items()
            )
            book.writestr(f"{folder}_rels/{name}.rels", f"<Relationships>{links}</Relationships>")
    return file.getvalue()


def rows_of(frame):
    return [list(frame), *frame.to_numpy().tolist()]


def markdown(frame):
    head, *rows = rows_of(frame)
    lines = [[f"**{name}**" for name in head], [":-:"] * len(head)]
    lines += [[f"`{row[0]}`", *map(str, row[1:-1]), f"**{row[-1]}**"] for row in rows]
    table = "".join(f"| {' | '.join(line)} |\n" for line in lines)
    return f"# Results\n\n{table}\n2 runs were repeated.\n"


def api_export(frame):
    summary = [{"loss": loss, "grad": float("nan")} for loss in frame.loss]
    config = frame.drop(columns="loss").to_dict("records")
    return pd.DataFrame({"summary": summary, "config": config}).to_csv(index=False)


OFFICE = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
CONTAINERS = {
    "gzip": lambda frame: gzip.compress(frame.to_csv(index=False).encode()),
    "UTF-16": lambda frame: frame.to_csv(index=False, sep="\t").encode("utf-16"),
    "Windows": lambda frame: frame.to_csv(index=False, sep=";", decimal=",").encode("cp1252"),
    "Markdown": markdown,
    "JSON": lambda frame: frame.to_json(orient="records", double_precision=15),
    "JSON Lines": lambda frame: frame.to_json(orient="records", lines=True, double_precision=15),
    "workbook": lambda frame: workbook(notes=[["Sweep of March"]], runs=rows_of(frame)),
    "Parquet": lambda frame: frame.to_parquet(),
    "records in cells": api_export,
}
HARMLESS = ["host", "notes", "seed", "Created", "gpu_type", "mfu", "id", "name", "eval/tokens"]
HARMLESS += ["loss_scale", "warmup_steps", "tokens_per_second", "dataset", "model", "size"]


def sweep(seed):
    rng = np.random.default_rng(seed)
    n = np.repeat(np.geomspace(1e7, 1e9, sizes := rng.integers(3, 7)), 4).round()
    d = (n * np.tile([5, 10, 20, 40], sizes)).round()
    loss = (1.8 + 480 / n**0.35 + 2100 / d**0.37) * rng.normal(1, 0.003, len(n))
    label, decay = rng.choice(["café", "plain"], len(n)), rng.choice([0.1, 0.01], len(n))
    return pd.DataFrame({"blend": label, "params": n, "tokens": d, "decay": decay, "loss": loss})


def assert_same(runs, frame):
    order = np.lexsort((runs.tokens, runs.parameters))
    for name in frame:
        column = runs[name if name in runs else f"config.{name}"][order]
        if is_label(column):
            assert list(column) == list(frame[name])
        else:
            assert_allclose(column, frame[name], rtol=1e-12)
    assert (runs.warnings, runs.set_aside) == ((), {})


@given(st.integers(0, 999), st.sampled_from(HARMLESS), st.integers(0, 3))
def test_a_harmless_column_and_the_order_of_rows_change_nothing(seed, name, kind):
    frame, rng = sweep(seed), np.random.default_rng(seed)
    rows = len(frame)
    cells = [rng.random(rows), rng.choice(["a", "b, c", ""], rows), range(rows), "x"][kind]
    assert_same(load_runs(frame.assign(**{name: cells}).sample(frac=1, random_state=seed)), frame)


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("seed", range(3))
def test_the_container_changes_nothing(save, container, seed):
    frame = sweep(seed)
    assert_same(load_runs(save(CONTAINERS[container](frame), "runs")), frame)


def test_columns_keep_their_kind_across_blocks(save, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK", 2)
    cells = ["1,,1", "2,,n/a", '3,"two\nlines",', "4,,4B", "x,,5"]
    runs = load_runs(save("N,D,loss,a,b,e\n" + "".join(f"1e8,1e9,3,{row}\n" for row in cells)))
    assert (list(runs["a"]), list(runs["b"])) == (list("1234x"), ["", "", "two\nlines", "", ""])
    assert_allclose(runs["e"], [1, np.nan, np.nan, 4e9, 5])
    assert runs.locate([1, 3, 4]) == "lines 3, 6 and 7"


def test_worksheets_of_runs_are_one_table(save):
    frame = sweep(0)
    runs = load_runs(save(workbook(a=rows_of(frame[:4]), b=rows_of(frame[4:])), "runs.xlsx"))
    assert_same(runs, frame)
    assert (runs["sheet"][4], runs.locate([4])) == ("b", "b row 2")


@pytest.mark.parametrize("container", ["gzip", "workbook", "Parquet"])
def test_limits_apply_after_decompression_and_damage_is_named(save, monkeypatch, container):
    frame = pd.concat([sweep(0)] * 100).assign(
        blend=lambda t: [f"{n:0999}x" for n in range(len(t))]
    )
    content = CONTAINERS[container](frame)
    with pytest.raises(InputError, match="damaged"):
        load_runs(save(content[:-30]))
    monkeypatch.setattr(blocks, "MAX_BYTES", len(content) + 1)
    with pytest.raises(InputError, match="which is the limit"):
        load_runs(save(content))


def test_parquet_names_its_extra(save, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(InputError, match=r"scaling-lab\[parquet\]"):
        load_runs(save(b"PAR1"))


def test_a_key_in_a_cell_is_not_kept():
    runs = load_runs(sweep(0).assign(api_key="s3cret", error="429 for /loss?api_key=s3cret&d=1"))
    assert "s3cret" not in repr(runs)


def test_tables_carry_their_columns():
    own = [{"act": "gelu", "decay": 0.1}, {"decay": 0.2}]
    configs = [Config(1e8, 1e9, 6e17, settings=settings) for settings in own]
    runs = Runs.from_configs(configs)
    assert [runs.config(row, ["act", "decay"]) for row in (0, 1)] == configs
    both = Runs.join([runs, Runs.of({"parameters": [1e9], "decay": ["none"]})])
    rest = both.with_columns(loss=3, tag="x").without(np.array([True, False, False]), "odd")
    assert [list(rest[name]) for name in ("decay", "act", "loss")] == [
        ["0.2", "none"],
        ["", ""],
        [3, 3],
    ]
    assert rest.set_aside == {"odd": 1}
