"""CPU time and peak memory of `load_runs`, by format and number of rows."""

import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

PROBE = """
import resource, sys, time, numpy
began = time.process_time()
from scaling.errors import InputError
from scaling.runs.load import load_runs
try:
    outcome = f"{len(load_runs(sys.argv[1])):,} runs"
except InputError:
    outcome = "refused"
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
peak /= (1e6 if sys.platform == "darwin" else 1e3)
print(f"{outcome:>15} {time.process_time() - began:6.2f} s {peak:5.0f} MB")
"""
NAMES = ("name", "parameters", "tokens", "learning_rate", "loss")
FORMATS = (
    "plain.csv",
    "checkpoints.csv",
    "decimal-commas.csv",
    "suffixes.csv",
    "runs.jsonl",
    "runs.json",
)


def lines(name: str, count: int) -> Iterator[str]:
    rng = np.random.default_rng(0)
    if name.endswith(".csv"):
        yield (";" if "commas" in name else ",").join(NAMES)
    for row in range(count):
        n, d, rate, loss = (rng.uniform(1, 9, 4) * [1e8, 1e9, 1e-4, 1]).tolist()
        run, step = divmod(row, 100)
        record = json.dumps(
            dict(zip(NAMES, (f"run{row}", round(n), round(d), rate, loss), strict=True))
        )
        yield {
            "plain.csv": f"run{row},{n:.0f},{d:.0f},{rate},{loss}",
            "checkpoints.csv": f"run{run},{10**7 + run},{step + 1}e8,{rate},{loss}",
            "decimal-commas.csv": f"run{row};{n:.0f};{d:.0f};{rate};{loss}".replace(".", ","),
            "suffixes.csv": f"run{row},{n / 1e6:.3f}M,{d / 1e9:.5f}B,{rate},{loss}",
            "runs.jsonl": record,
            "runs.json": ("," if row else "[") + record + ("]" if row == count - 1 else ""),
        }[name]


def main() -> None:
    sizes = [(name, count) for count in (300, 1_000_000) for name in FORMATS]
    with TemporaryDirectory() as folder:
        for name, count in *sizes, ("plain.csv", 1_200_000):
            with (path := Path(folder, name)).open("w") as file:
                file.writelines(f"{line}\n" for line in lines(name, count))
            print(f"{name:20}", end="", flush=True)
            subprocess.run([sys.executable, "-c", PROBE, path], check=True)


if __name__ == "__main__":
    main()
