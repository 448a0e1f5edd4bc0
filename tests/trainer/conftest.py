import json

import pytest

from scaling.services.trainer import open_trainer
from tests.trainer.lab import AMOUNTS, PRELUDE, SPACE

collect_ignore = ["slurm"]
"""Those tests start daemons, and run only when they are named: `tox -e slurm`."""


@pytest.fixture
def trainer(tmp_path):
    def trainer(body="print(3.5)", settings=AMOUNTS, *, words=(), program="{python}", space=SPACE):
        (tmp_path / "train.py").write_text(PRELUDE + body)
        command = json.dumps([program, "-S", "train.py", *words])
        (tmp_path / "trainer.toml").write_text(f"command = {command}\n{settings}\n{space}")
        return open_trainer(tmp_path / "trainer.toml", tmp_path / "study")

    yield trainer
    (tmp_path / "go").touch()
