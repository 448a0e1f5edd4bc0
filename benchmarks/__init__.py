"""Long measurements. Run each from the checkout as `python -m benchmarks.NAME`."""

import os
from pathlib import Path

DATA = Path(os.environ.get("SCALING_DATA", Path(__file__).resolve().parents[2] / "shared" / "data"))
