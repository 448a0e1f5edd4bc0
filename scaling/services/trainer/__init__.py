"""The user's own trainer as a Service: a command named in a TOML file, or a Python function."""

from pathlib import Path

from scaling.services.base import Service
from scaling.services.trainer.command import CommandTrainer
from scaling.services.trainer.function import FunctionTrainer
from scaling.services.trainer.settings import read_space, read_trainer_file
from scaling.services.trainer.slurm import SlurmTrainer

__all__ = ["FunctionTrainer", "open_trainer", "read_space"]


def open_trainer(path: Path | str, folder: Path | str) -> Service:
    """The trainer that a TOML file describes. Its runs are kept in the study's `folder`."""
    file = read_trainer_file(Path(path))
    return (CommandTrainer if file.slurm is None else SlurmTrainer)(Path(path), file, Path(folder))
