"""What a world is drawn from: the content of a world file, or the same in memory."""

import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from numpy.random import Generator, default_rng

from scaling.space import Space
from simulator.worlds.base import OFFERS, REACH, Offer
from simulator.worlds.families import FAMILIES, Constants, settings
from simulator.worlds.function import function_surface, named_settings
from simulator.worlds.own import OwnSettings, draw_effects
from simulator.worlds.parametric import Parametric
from simulator.worlds.responses import big_run
from simulator.worlds.surface import Surface
from simulator.worlds.synthetic import SyntheticWorld

TABLES = ("constants", "ranges", "variants")
LISTS = ("parameters", "learning_rates", "batch_sizes")
TERMS = ("budget", "target", "seq_len", *LISTS)


@dataclass(frozen=True)
class WorldSpec:
    """A specification and a seed make one truth."""

    constants: Mapping[str, float] = field(default_factory=dict)
    space: str | Space = "flops"
    terms: Mapping[str, Any] = field(default_factory=dict)
    """Budget and target; for the open space also its ranges and sequence length."""
    variants: Mapping[str, list[float]] = field(default_factory=dict)
    """Other values of the constants that suit the data as well, in parallel lists."""
    ranges: Mapping[str, list[float]] = field(default_factory=dict)
    """The lowest and highest value of each constant that a seed draws by itself."""
    form: str | Callable[..., Any] | None = None
    """What gives the loss, if not the constants alone: the name of a drawn world, or a function."""

    def updated(self, content: Mapping[str, Any]) -> Self:
        """With the keys of a world file laid over it. Constants may stand at the top."""
        rest = dict(content)
        form, space = rest.pop("form", self.form), rest.pop("space", self.space)
        terms = {**self.terms, **{key: rest.pop(key) for key in TERMS if key in rest}}
        constants, ranges, variants = (rest.pop(title, {}) for title in TABLES)
        stated = {**constants, **rest}

        def drawn(old: Mapping[str, list[float]]) -> dict[str, list[float]]:
            return {name: values for name, values in old.items() if name not in stated}

        variants, ranges = drawn(self.variants) | variants, drawn(self.ranges) | ranges
        return type(self)({**self.constants, **stated}, space, terms, variants, ranges, form)

    def world(self, name: str, seed: int) -> SyntheticWorld:
        offer, surface, constants = self._draw(seed)
        named = named_settings(self.form) if callable(self.form) else ()
        if own := [setting for setting in offer.space.settings if setting not in named]:
            rng = _stream("own settings", seed)
            effects = draw_effects(rng, offer.space, own, big_run(offer, rng), {})
            surface = OwnSettings(surface, effects)
        world = SyntheticWorld(name, offer, surface, constants, seed)
        world.spec = self
        return world

    def _draw(self, seed: int) -> tuple[Offer, Surface, Constants]:
        offer, stated = self._offer(), self._constants(default_rng(seed), seed)
        if self.form is None:
            return offer, Parametric.of(stated), stated
        if callable(self.form):
            return offer, function_surface(self.form, offer, _stream("function", seed)), stated
        constants = FAMILIES[self.form](_stream(self.form, seed)) | stated
        return offer, Parametric.of(constants), constants

    def _offer(self) -> Offer:
        terms = dict(self.terms)
        budget, target = terms.pop("budget", None), terms.pop("target", None)
        if isinstance(self.space, str):
            usual = OFFERS[self.space]
        else:
            usual = OFFERS["flops" if self.space.unit == "flops" else "queue"]
            target = target or (budget * REACH if budget else usual.target)
            usual = Offer(self.space, target / REACH, target)
        limits: dict[str, Any] = {k: tuple(v) if k in LISTS else v for k, v in terms.items()}
        space = replace(usual.space, **limits) if limits else usual.space
        return Offer(space, float(budget or usual.budget), float(target or usual.target))

    def _constants(self, rng: Generator, seed: int) -> Constants:
        """Seed 0 is the best fit; another takes one variant, and a value within each range.

        With no variants, every seed draws from the ranges. With no form either, it also draws the
        noise and the response to each setting that is left out, as for `chinchilla`.
        """
        if self.variants and not seed:
            return dict(self.constants)
        drawn = {name: rng.uniform(low, high) for name, (low, high) in self.ranges.items()}
        if not self.variants:
            return (settings(rng) if self.form is None else {}) | dict(self.constants) | drawn
        choice = rng.integers(len(next(iter(self.variants.values()))))
        return {**self.constants, **{name: v[choice] for name, v in self.variants.items()}, **drawn}

    def to_toml(self, comment: str = "") -> str:
        lines = [f"# {line}" for line in comment.splitlines()] + [f'space = "{self.space}"']
        lines += [f"{key} = {_toml(value)}" for key, value in self.terms.items()]
        for title in TABLES:
            table = getattr(self, title)
            lines += ["", f"[{title}]", *(f"{key} = {_toml(v)}" for key, v in table.items())]
        return "\n".join(lines) + "\n"


def _stream(name: str, seed: int) -> Generator:
    """Each form has its own, so that one seed gives unrelated truths in two of them."""
    return default_rng([seed, zlib.crc32(name.encode())])


def _toml(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    return str(value) if isinstance(value, int) else f"{value:.6g}"
