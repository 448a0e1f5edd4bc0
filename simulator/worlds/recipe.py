"""Worlds as TOML files: a user's own constants, or what `scaling calibrate` fitted."""

import math
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from numpy.random import Generator

from scaling.errors import InputError
from scaling.services.space import (
    FLOPS_BUDGET,
    FLOPS_SPACE,
    FLOPS_TARGET,
    QUEUE_BUDGET,
    QUEUE_SPACE,
    QUEUE_TARGET,
)
from scaling.space import Space
from simulator.worlds.families import Constants, settings
from simulator.worlds.machine import Machine
from simulator.worlds.replies import Noise, Steps
from simulator.worlds.surface import Law, Shape, Start, Tuning, field_names
from simulator.worlds.synthetic import Market

MARKETS = {
    "flops": Market(FLOPS_SPACE, FLOPS_BUDGET, FLOPS_TARGET),
    "queue": Market(QUEUE_SPACE, QUEUE_BUDGET, QUEUE_TARGET),
    "open": Market(Space(parameters=(1e5, 1e13)), FLOPS_BUDGET, FLOPS_TARGET),
}
REQUIRED = ("E", "A", "B", "alpha", "beta")
CONSTANTS = field_names(Law, Shape, Tuning, Start, Noise, Steps, Machine)
SIGNED = {
    *("cross", "alpha_shift", "beta_shift", "rate_width", "rate_batch", "rate_tokens"),
    *("batch_tokens", "steps_width", "steps_width_squared", "steps_depth", "steps_batch"),
    "onset_width",
}
POSITIVE = {
    *("A", "B", "alpha", "beta", "coupling", "size_knee", "data_knee", "aspect", "rate", "cliff"),
    *("cliff_steps", "batch", "gamma", "plateau", "sharpness", "ceiling", "tail"),
    *("steps_knee", "matrix_seconds", "memory_bytes"),
}
TABLES = ("constants", "ranges", "variants")
MARKET_KEYS = ("budget", "target", "seq_len")
LIST_KEYS = ("parameters", "learning_rates", "batch_sizes")


@dataclass(frozen=True)
class Recipe:
    """What a world file holds."""

    constants: Mapping[str, float]
    space: str = "flops"
    terms: Mapping[str, Any] = field(default_factory=dict)
    """Budget and target; for the open space also its ranges and sequence length."""
    variants: Mapping[str, list[float]] = field(default_factory=dict)
    """Other values of the constants that suit the data as well, in parallel lists."""
    ranges: Mapping[str, list[float]] = field(default_factory=dict)
    """The lowest and highest value of each constant that a seed draws by itself."""

    @cached_property
    def market(self) -> Market:
        usual, terms = MARKETS[self.space], dict(self.terms)
        budget, target = terms.pop("budget", usual.budget), terms.pop("target", usual.target)
        limits: dict[str, Any] = {k: tuple(v) if k in LIST_KEYS else v for k, v in terms.items()}
        space = replace(usual.space, **limits) if limits else usual.space
        return Market(space, float(budget), float(target))

    def draw(self, rng: Generator, seed: int) -> Constants:
        """Seed 0 is the best fit; another takes one variant, and a value within each range.

        In a file with no variants, every seed draws from the ranges, and also draws the noise and
        the response to each setting that the file leaves out, as for `chinchilla`.
        """
        if self.variants and not seed:
            return dict(self.constants)
        drawn = {name: rng.uniform(low, high) for name, (low, high) in self.ranges.items()}
        if not self.variants:
            return settings(rng) | dict(self.constants) | drawn
        choice = rng.integers(len(next(iter(self.variants.values()))))
        return {**self.constants, **{name: v[choice] for name, v in self.variants.items()}, **drawn}

    def to_toml(self, comment: str = "") -> str:
        lines = [f"# {line}" for line in comment.splitlines()] + [f'space = "{self.space}"']
        lines += [f"{key} = {_toml(value)}" for key, value in self.terms.items()]
        for title in TABLES:
            table = getattr(self, title)
            lines += ["", f"[{title}]", *(f"{key} = {_toml(v)}" for key, v in table.items())]
        return "\n".join(lines) + "\n"


def read_recipe(path: Path) -> Recipe:
    """Read and check a world file. Constants may stand at the top or under `[constants]`."""
    try:
        return _parse(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise InputError(f"Cannot read the world file {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"The world file {path} is not UTF-8 text; save it as such.") from None
    except (tomllib.TOMLDecodeError, InputError) as error:
        raise InputError(f"The world file {path} cannot be used: {error}.") from None


def _parse(content: dict[str, Any]) -> Recipe:
    space = content.pop("space", "flops")
    if not isinstance(space, str) or space not in MARKETS:
        raise InputError(f"space must be one of {', '.join(MARKETS)}")
    terms = {key: content.pop(key) for key in (*MARKET_KEYS, *LIST_KEYS) if key in content}
    for key, value in terms.items():
        _check_term(key, value, space)
    constants, ranges, variants = tables = [content.pop(title, {}) for title in TABLES]
    if not all(isinstance(table, dict) for table in tables):
        raise InputError(f"{', '.join(TABLES)} must be tables")
    constants |= content
    for name, value in constants.items():
        _check_constant(name, value)
    if missing := [name for name in REQUIRED if name not in constants]:
        raise InputError(f"it lacks {', '.join(missing)}")
    if constants.get("plateau", math.inf) <= constants["E"]:
        raise InputError("plateau must lie above E")
    if space != "flops" and any(name in constants for name in field_names(Steps)):
        raise InputError("only the flops space answers in steps")
    for name, values in *ranges.items(), *variants.items():
        if not isinstance(values, list) or not values:
            raise InputError(f"the range or the variants of {name} must be a list")
        for value in values:
            _check_constant(name, value)
    if any(len(ends) != 2 or ends[0] > ends[1] for ends in ranges.values()):
        raise InputError("each range must be [lowest, highest]")
    if len({len(values) for values in variants.values()}) > 1:
        raise InputError("the variants must be lists of one length")
    return Recipe(constants, space, terms, variants, ranges)


def _check_constant(name: str, value: object) -> None:
    if name not in CONSTANTS:
        raise InputError(f"{name!r} is not a constant of a world, such as {', '.join(REQUIRED)}")
    if isinstance(value, bool) or not isinstance(value, int | float) or not math.isfinite(value):
        raise InputError(f"{name} must be a finite number, got {value!r}")
    if name in POSITIVE and value <= 0:
        raise InputError(f"{name} must be above 0, got {value}")
    if name not in SIGNED and value < 0:
        raise InputError(f"{name} must not be negative, got {value}")


def _check_term(key: str, value: Any, space: str) -> None:
    if key not in ("budget", "target") and space != "open":
        raise InputError(f'{key} can be set only with space = "open"')
    values = value if key in LIST_KEYS and isinstance(value, list) else [value]
    if not values or not all(type(v) in (int, float) and 0 < v < math.inf for v in values):
        raise InputError(f"{key} must hold positive numbers, got {value!r}")
    if key in LIST_KEYS and (values is not value or values != sorted(values)):
        raise InputError(f"{key} must be a list in rising order")
    if key in ("parameters", "learning_rates") and len(values) != 2:
        raise InputError(f"{key} must be [lowest, highest]")


def _toml(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    return str(value) if isinstance(value, int) else f"{value:.6g}"
