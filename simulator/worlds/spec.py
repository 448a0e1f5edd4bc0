"""What a world is drawn from: the content of a world file, or the same in memory."""

import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, Self

from numpy.random import Generator, default_rng

from scaling.space import Space
from simulator.worlds.base import OFFERS, REACH, Offer
from simulator.worlds.families import FAMILIES, Constants, moved, settings
from simulator.worlds.function import function_surface, named_settings
from simulator.worlds.own import OwnSettings, draw_effects
from simulator.worlds.parametric import Parametric
from simulator.worlds.responses import big_run
from simulator.worlds.surface import Surface
from simulator.worlds.synthetic import SyntheticWorld

TABLES = ("constants", "ranges", "variants")
LISTS = ("parameters", "learning_rates", "batch_sizes")
TERMS = ("budget", "target", "seq_len", *LISTS)
MOVED = "moved"
"""The form of a world whose stated constants each seed moves."""


class Form(Protocol):
    """A kind of loss that no constants describe. Its `repr` tells it from any other."""

    def draw(self, offer: Offer, rng: Generator) -> tuple[Surface, Constants]:
        """A surface that suits the offer, and the constants of its noise."""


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
    form: str | Form | Callable[..., Any] | None = None
    """What gives the loss, if not the stated constants: a family's name, a Form or a function."""
    moving: Mapping[str, bool] = field(default_factory=dict)
    """Whether an own setting's best value moves with scale, where that is not left to the seed."""

    def updated(self, content: Mapping[str, Any]) -> Self:
        """With the keys of a world file laid over it. Constants may stand at the top."""
        rest = dict(content)
        space = rest.pop("space", self.space)
        terms = {**self.terms, **{key: rest.pop(key) for key in TERMS if key in rest}}
        constants, ranges, variants = (rest.pop(title, {}) for title in TABLES)
        stated = {**constants, **rest}

        def drawn(old: Mapping[str, list[float]]) -> dict[str, list[float]]:
            return {name: values for name, values in old.items() if name not in stated}

        variants, ranges = drawn(self.variants) | variants, drawn(self.ranges) | ranges
        constants = {**self.constants, **stated}
        return type(self)(constants, space, terms, variants, ranges, self.form, self.moving)

    def world(self, name: str, seed: int) -> SyntheticWorld:
        offer = self._offer()
        surface, constants = self._surface(offer, seed)
        named = named_settings(self.form) if callable(self.form) else ()
        if own := [setting for setting in offer.space.settings if setting not in named]:
            rng = _stream("own settings", seed)
            effects = draw_effects(rng, offer.space, own, big_run(offer, rng), self.moving)
            surface = OwnSettings(surface, effects)
        world = SyntheticWorld(name, offer, surface, constants, seed)
        world.spec = self
        return world

    @property
    def parametric(self) -> bool:
        """Whether constants alone give its loss."""
        return self.form is None or isinstance(self.form, str)

    def _surface(self, offer: Offer, seed: int) -> tuple[Surface, Constants]:
        form, constants = self.form, self._constants(default_rng(seed), seed)
        if callable(form):
            return function_surface(form, offer, _stream("function", seed)), constants
        if form == MOVED:
            constants = moved(constants, _stream(MOVED, seed))
        elif isinstance(form, str):
            constants = FAMILIES[form](_stream(form, seed)) | constants
        elif form is not None:
            surface, drawn = form.draw(offer, _stream(repr(form), seed))
            return surface, drawn | constants
        return Parametric.of(constants), constants

    def _offer(self) -> Offer:
        terms = dict(self.terms)
        budget, target = terms.pop("budget", None), terms.pop("target", None)
        if isinstance(self.space, str):
            usual = OFFERS[self.space]
            if self.space == "open":  # A table's world then keeps the table's own units.
                usual = getattr(self.form, "offer", usual)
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
