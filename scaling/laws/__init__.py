"""Scaling laws, and the one solver that fits them."""

from typing import TYPE_CHECKING

from scaling.plugins import lazy_exports

if TYPE_CHECKING:
    from scaling.laws.fitting import Fit as Fit
    from scaling.laws.fitting import fit as fit

__all__ = ["Fit", "fit"]
__getattr__ = lazy_exports(__name__, dict.fromkeys(__all__, "fitting"))
