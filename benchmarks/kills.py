"""Stop `scaling run` at random moments, by SIGKILL and by Ctrl-C, and audit what it leaves."""

import json
import os
import random
import signal
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click

from scaling.runs.record import Run
from scaling.services.open import open_service
from scaling.services.remote import open_url
from scaling.study.ledger import FILE_NAME, find_study, read_study
from simulator.server import serving
from simulator.worlds import load_world

KINDS = {"flops": "service", "queue": "queue", "trainer": None}
"""The world behind each kind of service."""
TRAINER = """
import json, sys
config = json.load(sys.stdin)
with open(config["folder"] + "/../../starts.txt", "a") as starts:
    starts.write(config["folder"] + "\\n")
print(1.7 + 400 / config["parameters"] ** 0.34 + 410 / config["tokens"] ** 0.28)
"""
TRAINER_FILE = """
command = ["{python}", "-S", "trainer.py"]
budget = 2e18
target = 1e19
parallel = 2
space.parameters = ["100K", "10B"]
"""
STOPS_PER_STUDY = 4
"""Each stop comes within an undisturbed study's time, divided by this, of the latest start."""


@dataclass(frozen=True)
class Job:
    """One study, with a key of its own."""

    service: str
    folder: Path

    def start(self) -> subprocess.Popen[str]:
        """Return as soon as the process has touched the ledger."""
        words = ["--service", self.service, "--study", str(self.folder), "--strategy", "isoflop"]
        before = self._modified()
        process = subprocess.Popen(
            [sys.executable, "-m", "scaling", "run", *words, "--yes", "--json", "--no-report"],
            env=os.environ | {"CS336_API_KEY": self.folder.name},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            process_group=0,
        )
        while self._modified() == before and process.poll() is None:
            time.sleep(0.001)
        return process

    def bought(self) -> list[Run]:
        """The service's own account."""
        if self.service.startswith("http"):
            return open_url(self.service, self.folder.name).history()
        return open_service(self.service, folder=self.folder).history()

    def audit_stop(self) -> None:
        record = find_study(self.folder)
        recorded = {run.config for run in record.runs} if record else set()
        assert {run.config for run in self.bought()} <= recorded, "a paid run is not on record"

    def audit_end(self, process: subprocess.Popen[str]) -> dict[str, Any]:
        output, errors = process.communicate()
        assert process.returncode == 0, errors
        record, bought = read_study(self.folder), self.bought()
        assert set(bought) == {replace(run, round=0) for run in record.runs}, "the records differ"
        assert sum(run.cost for run in bought) <= record.settings.budget, "overspent"
        if (starts := self.folder / "starts.txt").exists():
            assert len(starts.read_text().splitlines()) == len(bought), "a run was trained twice"
        answer = json.loads(output)
        return {key: answer[key] for key in ("runs", "spent", "recommendation")}

    def _modified(self) -> int:
        ledger = self.folder / FILE_NAME
        return ledger.stat().st_mtime_ns if ledger.exists() else 0


@contextmanager
def place(kind: str) -> Iterator[tuple[str, Path]]:
    """What `--service` takes, and a folder for studies."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        # Background jobs ignore SIGINT, and so would the children of one.
        stack.callback(
            signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.default_int_handler)
        )
        if world := KINDS[kind]:
            yield stack.enter_context(serving(load_world(world))).url, folder
        else:
            (folder / "trainer.py").write_text(TRAINER)
            (folder / "trainer.toml").write_text(TRAINER_FILE)
            yield str(folder / "trainer.toml"), folder


def disturb(kind: str, stops: int, seed: int = 0) -> Counter[str]:
    """Run studies until they have been stopped `stops` times in all. Any fault is an error."""
    generator, tally = random.Random(seed), Counter[str]()
    with place(kind) as (service, folder):
        calm = Job(service, folder / "calm")
        process, began = calm.start(), time.monotonic()
        process.wait()
        window = (time.monotonic() - began) / STOPS_PER_STUDY
        expected, done = calm.audit_end(process), 0
        while done < stops:
            job = Job(service, folder / f"study-{tally['studies']}")
            process = job.start()
            while done < stops:
                time.sleep(generator.uniform(0, window))
                if process.poll() is not None:
                    break
                stop = (signal.SIGKILL, signal.SIGINT)[done % 2]
                os.killpg(process.pid, stop)
                output, errors = process.communicate()
                # Once the answer is out, Ctrl-C may strike the interpreter's own shutdown.
                assert output or "Traceback" not in errors, errors
                job.audit_stop()
                done += 1
                tally.update([stop.name, *["part-way"] * (len(job.bought()) < expected["runs"])])
                process = job.start()
                if output:
                    break
            assert job.audit_end(process) == expected, "the answer differs"
            tally["studies"] += 1
    return tally


@click.command(help=__doc__)
@click.option("--stops", default=200, show_default=True, help="In all, over the three services.")
@click.option("--seed", default=0, show_default=True)
def main(stops: int, seed: int) -> None:
    columns = "SIGKILL", "SIGINT", "part-way", "studies"
    print("| Service | SIGKILL | Ctrl-C | With runs still to buy | Studies, all as undisturbed |")
    print("|---|---|---|---|---|")
    for index, kind in enumerate(KINDS):
        tally = disturb(kind, len(range(index, stops, len(KINDS))), seed)
        print(f"| {kind} | {' | '.join(str(tally[name]) for name in columns)} |", flush=True)


if __name__ == "__main__":
    main()
