import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def save(tmp_path):
    """Write text, bytes or a frame to a file."""

    def save(content, name="runs.csv"):
        if isinstance(content, pd.DataFrame):
            content = content.to_csv(index=False)
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture(scope="session")
def law():
    return lambda n, d: 1.8 + 480 / n**0.35 + 2100 / d**0.37


@pytest.fixture
def grid(law):
    """Twenty separate runs: five sizes, each at four lengths."""
    n = np.repeat([2e7, 6e7, 1.5e8, 4e8, 1.2e9], 4)
    d = np.round(n * np.tile([5, 10, 20, 40], 5) / 2**19 / 10) * 2**19 * 10
    return pd.DataFrame({"params": n, "tokens": d, "loss": law(n, d)})


@pytest.fixture
def assert_grid(grid):
    def check(runs):
        order = np.lexsort((runs.tokens, runs.parameters))
        found = np.array([runs.parameters, runs.tokens, runs.loss]).T[order]
        np.testing.assert_allclose(found, grid.to_numpy(), rtol=1e-9)

    return check
