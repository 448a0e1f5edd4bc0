"""The shared solver, for formulas that give no derivatives."""

from collections.abc import Callable

import numpy as np

from scaling.laws.solver import Model
from scaling.runs.table import Array

STEP = 1e-6


def differenced(residuals: Callable[[Array], Array]) -> Model:
    """`residuals` takes constants as [P, ..., 1], so that each broadcasts against the runs."""

    def model(theta: Array) -> tuple[Array, Array]:
        size = theta.shape[1]
        moved = theta[:, None] + STEP * np.eye(size + 1, size, -1)
        values = residuals(np.moveaxis(moved, 2, 0)[..., None])
        return values[:, 0], (values[:, 1:] - values[:, :1]) / STEP

    return model
