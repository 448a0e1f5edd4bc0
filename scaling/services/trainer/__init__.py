"""The user's own trainer as a Service: a command named in a TOML file, or a Python function."""

from scaling.services.trainer.command import open_trainer
from scaling.services.trainer.function import FunctionTrainer

__all__ = ["FunctionTrainer", "open_trainer"]
