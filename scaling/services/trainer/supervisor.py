"""Watches one run and records how it ended. It outlives the study that started it.

It is run as a script, once for each run, so it imports only the standard library.
"""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

CONFIG, RESULT, OUTPUT, ERRORS = "config.json", "result.json", "stdout.log", "stderr.log"
STARTED, ENDED = "started", "ended.json"
LOOK_SECONDS, SHUTDOWN_SECONDS = 0.2, 1.0
GRACE_SECONDS = 5.0
"""Between SIGTERM and SIGKILL: time for `srun` or `torchrun` to stop what they started."""


def write_json(path: Path, value: object) -> None:
    """The file appears whole or not at all, and survives a power cut."""
    draft = path.with_name(f".{path.name}")
    with draft.open("w", encoding="utf-8") as file:
        json.dump(value, file)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def record_end(folder: Path, how: str, seconds: float, code: int = 0) -> None:
    """`how` is `exit`, `timeout`, `hang`, `stopped` (by its user) or `lost` (with its machine)."""
    write_json(folder / ENDED, {"how": how, "seconds": seconds, "code": code})


def silence(folder: Path) -> float:
    """Seconds since the run last wrote to any file in its folder."""
    latest = folder.stat().st_mtime
    for path in folder.iterdir():
        with suppress(FileNotFoundError):
            latest = max(latest, path.stat().st_mtime)
    return time.time() - latest


def supervise(folder: Path, locks: list[int], limit: float, hang: float, command: list[str]) -> str:
    """How it ended. Why the command could not start goes to stdout, which is closed once it has."""
    stops: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, frame: stops.append(number))
    try:
        (folder / STARTED).write_text(str(os.getpid()))
        with (
            (folder / CONFIG).open("rb") as config,
            (folder / OUTPUT).open("wb") as output,
            (folder / ERRORS).open("wb") as errors,
        ):
            # The command shares the lock, so it counts as running even if this process dies.
            child = subprocess.Popen(
                command,
                stdin=config,
                stdout=output,
                stderr=errors,
                pass_fds=locks,
                process_group=0,
            )
    except OSError as error:
        (folder / STARTED).unlink(missing_ok=True)
        print(f"{command[0]}: {error.strerror}")
        return ""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    # The monotonic clock stands still while a laptop sleeps, and file times do not.
    began, how = time.monotonic(), ""
    while not how:
        with suppress(subprocess.TimeoutExpired):
            child.wait(min(LOOK_SECONDS, max(began + limit - time.monotonic(), 0)))
        seconds = time.monotonic() - began
        if stops:  # A machine that is shutting down signals the command as well.
            with suppress(subprocess.TimeoutExpired):
                child.wait(SHUTDOWN_SECONDS)
            how = "stopped" if child.returncode is None else "lost"
        elif child.returncode is not None:
            how = "exit"
        elif seconds >= limit:
            how = "timeout"
        elif seconds > hang and silence(folder) > hang:
            how = "hang"
    for number in signal.SIGTERM, signal.SIGKILL:  # Also ends workers that it left behind.
        with suppress(ProcessLookupError, PermissionError, subprocess.TimeoutExpired):
            os.killpg(child.pid, number)
            child.wait(GRACE_SECONDS)
    record_end(folder, how, seconds, child.returncode or 0)
    return how


if __name__ == "__main__":
    _, place, descriptor, most, quiet, *words = sys.argv
    if not descriptor:  # As a Slurm job, whose state then says what became of the run.
        ending = supervise(Path(place), [], float(most), float(quiet), words)
        if ending in ("timeout", "hang"):
            subprocess.run(["scancel", os.environ["SLURM_JOB_ID"]])
        sys.exit(ending != "exit" or json.loads(Path(place, ENDED).read_bytes())["code"] != 0)
    elif os.fork() == 0:  # The study waits only for the parent.
        supervise(Path(place), [int(descriptor)], float(most), float(quiet), words)
