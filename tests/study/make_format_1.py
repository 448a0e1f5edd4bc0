"""How `format_1.tar.xz` was made: finished and half-finished studies, by release 0.1.0.

Run it with the Python of an installation of commit c86f92d, from outside this checkout:

    python make_format_1.py format_1.tar.xz

The archive stands for what users have on disk, so it is never made again.
"""

import os
import sqlite3
import subprocess
import sys
import tarfile
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from scaling import FunctionTrainer, Space
from scaling.services.open import open_service
from scaling.strategies.registry import load_strategy
from scaling.study.ledger import FORMAT_VERSION
from scaling.study.loop import Study

TRAINER = """command = ["{python}", "train.py"]
budget = 2e18
target = 1e19
parallel = 2

[space]
d_model = { min = 128, max = 2048, step = 64 }
num_layers = { min = 2, max = 32 }
head_dim = 64
batch_size = [64, 128]
learning_rate = [1e-4, 1e-2]
"""
SCRIPT = """import json, math, sys

config = json.load(sys.stdin)
with open("calls.txt", "a") as calls:
    print(config["folder"].split("/")[-1], file=calls)
loss = 1.7 + 400 / config["parameters"] ** 0.34 + 410 / config["tokens"] ** 0.28
print(json.dumps({"loss": loss * (1 + 0.01 * math.log(config["learning_rate"] / 2e-3) ** 2)}))
"""


def train(config):
    return 1.7 + 400 / config.parameters**0.34 + 410 / config.tokens**0.28


def stop_halfway(study):
    """As Ctrl-C would, in the middle of a round and with a run in flight."""
    latest = [run for run in study.record().runs if run.round == len(study.rounds)]
    if study.spent > study.settings.budget / 2 and study.pending and len(latest) > 1:
        raise KeyboardInterrupt


@contextmanager
def opened(kind, folder):
    if kind.endswith("api"):
        words = "serve", "--api", kind.removesuffix("_api"), "--port", "0", "--speed", "1e6"
        command = [sys.executable, "-m", "scaling", *words]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                yield open_service(server.stdout.readline().strip())
            finally:
                server.terminate()
    elif kind == "function":
        yield FunctionTrainer(train, Space(parameters=(1e5, 1e10)), 2e18, 1e19, folder=folder)
    else:
        name = {"flops_sim": "sim", "queue_sim": "sim:queue", "command": "trainer.toml"}[kind]
        yield open_service(name, folder=folder)


def make(kind, stage):
    folder = Path(f"{kind}-{stage}")
    watch = stop_halfway if stage == "half" else lambda study: None
    with opened(kind, folder) as service, Study(service, folder, watch=watch) as study:
        with suppress(KeyboardInterrupt):
            study.run(load_strategy("adaptive"))
        time.sleep(2)  # Runs in flight end, unseen by the ledger.


def forget_place(root):
    """Put the studies in /lab, as if they had been moved here from there."""
    for path in root.rglob("*"):
        if path.suffix == ".sqlite":
            with closing(sqlite3.connect(path, isolation_level=None)) as db:
                db.execute("UPDATE facts SET value = replace(value, ?, '/lab')", (str(root),))
                db.execute("VACUUM")
        elif path.is_file():
            times = path.stat().st_atime_ns, path.stat().st_mtime_ns
            data = path.read_bytes().replace(bytes(root), b"/lab")
            path.write_bytes(data.replace(os.fsencode(sys.executable), b"python"))
            os.utime(path, ns=times)


if __name__ == "__main__":
    assert FORMAT_VERSION == 1
    for variable in "CS336_API_KEY", "A3_API_KEY":
        os.environ.pop(variable, None)
    with tarfile.open(sys.argv[1], "w:xz") as archive, TemporaryDirectory() as scratch:
        os.chdir(scratch)
        Path("trainer.toml").write_text(TRAINER, encoding="utf-8")
        Path("train.py").write_text(SCRIPT, encoding="utf-8")
        for kind in "flops_sim", "queue_sim", "flops_api", "queue_api", "command", "function":
            for stage in "half", "finished":
                make(kind, stage)
        Path("calls.txt").unlink()
        forget_place(Path.cwd())
        nobody = {"uid": 0, "gid": 0, "uname": "", "gname": ""}
        archive.add(".", filter=lambda entry: entry.replace(**nobody, deep=False))
