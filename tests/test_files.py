import errno
import itertools
import os
from pathlib import Path

import pytest

from scaling.errors import ClashError, ScalingError
from scaling.files import LIST, UNLISTED, check_files, write_file, write_files

OLD = {"a.txt": b"one", "plots/b.png": b"two"}
NEW = {"a.txt": b"three", "plots/b.png": b"four", "c.txt": b"five"}
RELEASED = {
    "result.json": b'{\n  "runs": 1,\n  "set_aside": {},\n  "recommendation": {}\n}',
    "runs.csv": b"parameters,tokens,flops,d_model,loss,ticket,note\n1,2,12,,3.5,,\n",
    "report.html": b"<!doctype html>\n<title>The best run for 1e19 FLOPs: a</title>\n</html>",
    "report.pdf": b"%PDF-1.7\n/Creator(Typst 0.15)\n%%EOF",
    "plots/loss.png": b"\x89PNG\r\n Software Matplotlib IEND\xaeB`\x82",
}
"""The marks by which the files of release 0.1 are known."""


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != LIST)
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def test_our_files_are_replaced_even_after_a_move(tmp_path):
    write_files(tmp_path / "here", OLD)
    folder = (tmp_path / "here").rename(tmp_path / "there")
    write_files(folder, NEW)
    assert contents(folder) == NEW


def test_text_is_utf_8_and_a_file_that_is_already_right_is_no_clash(tmp_path):
    (tmp_path / "a").write_bytes("α\n".encode())
    write_file(tmp_path / "a", "α\n")
    assert contents(tmp_path) == {"a": "α\n".encode()}


@pytest.mark.parametrize(
    "meddle",
    [
        lambda folder: (folder / "a.txt").write_text("edited"),
        lambda folder: (folder / "c.txt").touch(),
        lambda folder: (folder / "c.txt").write_bytes(OLD["a.txt"]),
        lambda folder: (folder / "c.txt").mkdir(),
        lambda folder: (folder / "c.txt").symlink_to("nowhere"),
        lambda folder: ((folder / "plots").rename(folder / "old"), (folder / "plots").touch()),
    ],
    ids=["edited", "empty", "copied", "folder", "link", "file-for-folder"],
)
def test_nothing_is_written_if_anything_is_a_users(tmp_path, meddle):
    write_files(tmp_path, OLD)
    meddle(tmp_path)
    before = contents(tmp_path)
    for attempt in check_files, write_files:
        with pytest.raises(ClashError, match=r"a\.txt|c\.txt|plots"):
            attempt(tmp_path, NEW)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(("owner", "call", "calls"), [(os, "fsync", 4), (Path, "rename", 5)])
@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space"), KeyboardInterrupt()])
def test_a_failure_at_any_step_undoes_the_write(tmp_path, monkeypatch, owner, call, calls, error):
    real = getattr(owner, call)
    for step in range(calls):
        write_files(folder := tmp_path / str(step), OLD)

        def failing(*arguments, step=step, counter=itertools.count()):  # noqa: B008
            if next(counter) == step:
                raise error
            return real(*arguments)

        with monkeypatch.context() as patch, pytest.raises((ScalingError, KeyboardInterrupt)):
            patch.setattr(owner, call, failing)
            write_files(folder, NEW)
        assert contents(folder) == OLD
        write_files(folder, NEW)
        assert contents(folder) == NEW


@pytest.fixture
def released(tmp_path):
    (tmp_path / "plots").mkdir()
    for name, content in RELEASED.items():
        (tmp_path / name).write_bytes(content)
    return tmp_path


def test_a_report_of_the_first_release_is_written_again_and_kept(released):
    for content in b"new", b"newer":
        write_files(released, new := dict.fromkeys(RELEASED, content))
        kept = {f"{UNLISTED}/{name}": old for name, old in RELEASED.items()}
        assert contents(released) == new | kept


@pytest.mark.parametrize("name", RELEASED)
@pytest.mark.parametrize("sign", ["content", "age"])
def test_an_edited_file_of_the_first_release_is_the_users(released, name, sign):
    if sign == "content":
        (released / name).write_bytes(RELEASED[name] + b"my note\n")
    else:
        os.utime(released / name, (0, (released / name).stat().st_mtime + 3600))
    before = contents(released)
    with pytest.raises(ClashError):
        write_files(released, dict.fromkeys(RELEASED, b"new"))
    assert contents(released) == before
