"""Long measurements. Run each from the checkout as `python -m benchmarks.NAME`."""

import os
from pathlib import Path

DATA = Path(os.environ.get("SCALING_DATA", Path(__file__).resolve().parents[2] / "shared" / "data"))

UNSCORED = "marin_dclm", "steplaw_dense", "kaplan", "headflops", "warmup"
SIXTEEN = [path for path in sorted(DATA.glob("tables/*.csv")) if not path.stem.endswith(UNSCORED)]
"""The real tables of the rolling backtest."""
