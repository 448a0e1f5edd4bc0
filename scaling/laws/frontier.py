"""The `isoflop` law: power laws through the minima of IsoFLOP profiles."""

from functools import cached_property

import numpy as np

from scaling.errors import NotIdentifiedError
from scaling.laws.isoflop import Method, profile_minima, profiles
from scaling.laws.law import Optimum, optimum_at, with_interval
from scaling.laws.power import fit_floor_law, fit_power_law
from scaling.runs.table import Array, Runs
from scaling.units import Z, format_count, format_flops

FEWEST_MINIMA = 3


class Frontier:
    """N_opt = k·C^a, D_opt = k′·C^b and L_opt = L∞ + k″·C^−c, from the bracketed minima only."""

    def __init__(self, runs: Runs, minimum: Method = "akima") -> None:
        self._runs, self.minima = runs, profile_minima(runs, minimum)
        inside = [point for point in self.minima if not point.at_edge]
        if len(inside) < FEWEST_MINIMA:
            raise NotIdentifiedError(self._advice(len(inside)))
        flops, sizes, tokens, losses = np.array(
            [(point.flops, point.parameters, point.tokens, point.loss) for point in inside]
        ).T
        self.size_law, self.token_law = fit_power_law(flops, sizes), fit_power_law(flops, tokens)
        self.loss_law = fit_floor_law(flops, losses)
        self.exponent = self.size_law.exponent
        self.objective = float(np.sum(np.log(sizes / self.size_law(flops)) ** 2))
        edges = len(self.minima) - len(inside)
        self.description = f"Power laws through the {minimum} minima of {len(inside)} profiles" + (
            f"; {edges} more with the lowest loss at an edge were left out." if edges else "."
        )

    @property
    def constants(self) -> dict[str, float]:
        laws = {"size": self.size_law, "token": self.token_law, "loss": self.loss_law}
        return {
            f"{name}_{part}": getattr(law, part)
            for name, law in laws.items()
            for part in ("coefficient", "exponent")
        } | {"loss_floor": self.loss_law.floor}

    def loss(self, runs: Runs) -> Array:
        return np.asarray(self.loss_law(runs.flops) * np.exp(self._bowl[0] * self._miss(runs)))

    def forecast(self, runs: Runs) -> tuple[Array, Array, Array]:
        low, high = self.loss_law.interval(runs.flops)
        deviation = np.hypot(np.log(high / low) / (2 * Z), self._bowl[1] * self._miss(runs))
        return with_interval(np.log(self.loss(runs)), deviation)

    def optimum(self, flops: float) -> Optimum:
        low, high = map(float, self.size_law.interval(flops))
        return optimum_at(self, flops, float(self.size_law(flops)), (low, high))

    def _miss(self, runs: Runs) -> Array:
        return np.asarray(np.log(runs.parameters / self.size_law(runs.flops)) ** 2)

    @cached_property
    def _bowl(self) -> tuple[float, float]:
        """How log loss grows with the squared log miss in size, in the top profiles, and its doubt."""
        pairs = zip(self.minima, profiles(self._runs), strict=True)
        top = [(point, runs) for point, (_, runs) in pairs if not point.at_edge][-FEWEST_MINIMA:]
        miss = np.concatenate(
            [np.log(runs.parameters / point.parameters) ** 2 for point, runs in top]
        )
        rise = np.concatenate([np.log(runs.loss / point.loss) for point, runs in top])
        away = miss >= np.median(miss)
        curvature = max(float(np.median(rise[away] / miss[away])), 0.0)
        return curvature, curvature / 2

    def _advice(self, found: int) -> str:
        start = f"IsoFLOP laws need {FEWEST_MINIMA} profiles with a minimum inside, and there are {found}"
        edge = next((point for point in reversed(self.minima) if point.at_edge), None)
        if edge is None:
            return f"{start}: add five sizes at {format_flops(3 * self.minima[-1].flops)} FLOPs."
        return (
            f"{start}: at {format_flops(edge.flops)} FLOPs, add sizes on both sides of "
            f"{format_count(edge.parameters)}, and likewise at other levels; or use --law auto."
        )
