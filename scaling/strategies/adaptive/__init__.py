"""`adaptive`: one joint model, and rounds of the runs that most improve the final decision."""

from scaling.strategies.adaptive.planner import Adaptive

__all__ = ["Adaptive"]
