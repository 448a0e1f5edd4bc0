"""The one way in which results reach the disk: all or nothing, and never over a user's file.

Each folder lists the digest of everything that was written to it. A file may be replaced only
while its content is on that list, so one that has been edited is the user's from then on.
"""

import hashlib
import logging
import os
import re
from collections.abc import Collection, Mapping
from contextlib import ExitStack
from pathlib import Path

from scaling.errors import ClashError, ScalingError

LIST = ".scaling-written"
UNLISTED = "before-0.2"
"""Release 0.1 kept no list, so an edit to its files cannot be ruled out: they are moved here."""
TOGETHER_SECONDS = 120
"""Files that release 0.1 wrote with one command are this close in age."""
_SUMMARIES = {
    "result.json": rb'\{\s+"runs": \d+,\s+"set_aside": .*"recommendation": .*\n\}',
    "fit.json": rb'\{\s+"runs": \d+,\s+"set_aside": .*"optima": .*\n\}\r?\n',
    "evaluation.json": rb'\{\s+"simulated": true,\s+"baseline": .*\n\}',
}
_COMPANIONS = {
    ".html": rb"<!doctype html>.{,300}<title>The best run for .*</html>\s*",
    ".pdf": rb"%PDF-(?=.*Typst).*%%EOF\s*",
    ".png": rb"\x89PNG.{,100}Matplotlib.*IEND.{4}",
    ".csv": rb"(parameters,tokens,flops,d_model,[\w,]*,ticket,note|flops,parameters,tokens,loss"
    rb"[\w,]*)(\r?\n\d[^\r\n]*)+\r?\n",
}

log = logging.getLogger(__name__)


def check_files(folder: Path | str, names: Collection[str]) -> None:
    """Raise ClashError if these could not be written. Call it before work that takes long."""
    _vet(Path(folder), names)


def write_file(path: Path | str, content: bytes | str) -> None:
    write_files(Path(path).parent, {Path(path).name: content})


def write_files(folder: Path | str, contents: Mapping[str, bytes | str]) -> None:
    """Write every file or none. A name may be `plots/loss.png`; text is written as UTF-8."""
    folder = Path(folder)
    wanted = {name: c.encode() if isinstance(c, str) else c for name, c in contents.items()}
    new = {name: content for name, content in wanted.items() if _read(folder / name) != content}
    unlisted = _vet(folder, new, wanted)
    drafts = {name: _beside(folder / name) for name in new}
    earlier = {n: folder / UNLISTED / n if n in unlisted else _beside(folder / n) for n in new}
    try:
        with ExitStack() as undo:
            for name, draft in drafts.items():
                draft.parent.mkdir(parents=True, exist_ok=True)
                undo.callback(draft.unlink, missing_ok=True)
                _append(draft, new[name])
            # Listed first, so that a kill below leaves no file of ours that looks like a user's.
            if entries := {_entry(*each) for each in wanted.items()} - _listed(folder):
                _append(folder / LIST, b"".join(b"\n" + entry for entry in sorted(entries)))
            for name, draft in drafts.items():
                if (path := folder / name).exists():
                    earlier[name].parent.mkdir(parents=True, exist_ok=True)
                    path.rename(earlier[name])
                    undo.callback(earlier[name].rename, path)
                draft.rename(path)
                undo.callback(path.unlink)
            undo.pop_all()
    except OSError as error:
        raise ScalingError(
            f"Cannot write to {folder} ({error.strerror}). Its files are as they were."
        ) from None
    for name in new.keys() - unlisted:
        earlier[name].unlink(missing_ok=True)
    if unlisted:
        log.warning("The files that release 0.1 wrote are kept in %s.", folder / UNLISTED)


def _vet(folder: Path, names: Collection[str], among: Collection[str] = ()) -> set[str]:
    """Raise on any file that is a user's; return the names of those that release 0.1 wrote."""
    listed, unlisted, theirs = _listed(folder), set[str](), set[Path]()
    known = {os.fsdecode(entry.partition(b"  ")[2]) for entry in listed}
    unknown = {*names, *among} - known
    for name in names:
        path = folder / name
        theirs.update(p for p in path.parents if os.path.lexists(p) and not p.is_dir())
        if not os.path.lexists(path):
            continue
        content = None if path.is_symlink() else _read(path)
        if content is None or _entry(name, content) not in listed:
            if content and name in unknown and _from_first_release(folder, name, unknown):
                unlisted.add(name)
            else:
                theirs.add(path)
    if theirs:
        raise ClashError(", ".join(map(str, sorted(theirs))))
    return unlisted


def _from_first_release(folder: Path, name: str, among: Collection[str]) -> bool:
    """Whether a file looks like one of ours, and is as old as the summary written with it."""

    def matches(path: Path, pattern: bytes | None) -> bool:
        return bool(pattern and re.fullmatch(pattern, _read(path) or b"", re.DOTALL))

    path = folder / name
    return (
        matches(path, _SUMMARIES.get(name, _COMPANIONS.get(path.suffix)))
        and not os.path.lexists(folder / UNLISTED / name)
        and any(
            matches(folder / summary, _SUMMARIES[summary])
            and abs((folder / summary).stat().st_mtime - path.stat().st_mtime) < TOGETHER_SECONDS
            for summary in _SUMMARIES.keys() & among
        )
    )


def _listed(folder: Path) -> set[bytes]:
    return set((_read(folder / LIST) or b"").splitlines())


def _entry(name: str, content: bytes) -> bytes:
    return os.fsencode(f"{hashlib.sha256(content).hexdigest()}  {name}")


def _read(path: Path) -> bytes | None:
    return path.read_bytes() if path.is_file() else None


def _beside(path: Path) -> Path:
    return path.with_name(f".scaling-{os.urandom(8).hex()}")


def _append(path: Path, content: bytes) -> None:
    with path.open("ab") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
