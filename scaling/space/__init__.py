"""What may be trained: dimensions, shapes, constraints and cost."""

from scaling.space.cost import Cost
from scaling.space.dimensions import Choices, Dimension, Range, dimension, nearest
from scaling.space.infer import infer_space
from scaling.space.shapes import USUAL_ASPECT, USUAL_HEAD_DIM
from scaling.space.space import Space

__all__ = [
    "USUAL_ASPECT",
    "USUAL_HEAD_DIM",
    "Choices",
    "Cost",
    "Dimension",
    "Range",
    "Space",
    "dimension",
    "infer_space",
    "nearest",
]
