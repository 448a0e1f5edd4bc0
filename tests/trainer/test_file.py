import json

import pytest

from scaling.errors import InputError
from scaling.services.trainer import open_trainer, read_space
from tests.trainer.lab import AMOUNTS, SPACE, finish

GOOD = 'command = ["x"]\n' + AMOUNTS + SPACE


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (GOOD.replace('["x"]', '"python x.py"'), "in command, write it as a list"),
        (GOOD.replace('"x"', '"{d_model}"'), "uses {d_model}"),
        (GOOD.replace("budget", "budgte"), r"'budgte' is not a setting \(is budget meant"),
        (GOOD.replace("target = 1e7", ""), "target is missing"),
        (GOOD.replace("1e6", "nan"), "in budget, 'nan' is not a positive number"),
        (GOOD.replace("[1, 1e9]", "[9, 1]"), r"in space.parameters, write it as \[lowest"),
        (GOOD + "parallel = 2", "parallel belongs above"),
        (GOOD + "d_model = 64", "either d_model and num_layers, or parameters"),
        (GOOD + "batch_size = {min = 1, max = 1e15}", "from 1 to 1024 values"),
        ("unit = 'hours'\n" + GOOD, "'flops' or 'seconds'"),
        (
            GOOD.replace("parameters = [1, 1e9]", "d_model = 9\nnum_layers = 1\nnum_heads = 2"),
            "heads",
        ),
        (GOOD + "learning_rat = [1e-4, 1e-2]", "is learning_rate meant"),
        (GOOD + "Batch-Size = 8", "is batch_size meant"),
        (GOOD + "lr = [1e-4, 1e-2]", "is learning_rate meant"),
        (GOOD + "paralel = 2", "is parallel meant"),
        (GOOD + "steps = [1, 2]", "'steps' already has a meaning"),
        (GOOD + "decay = {min = 2, max = 1}", "decay: a range runs from low to high"),
        (GOOD.replace('"x"', '"{weight_decy}"') + "weight_decay = 1", "is {weight_decay} meant"),
        (GOOD + "[slurm]\nparallel = 2", "parallel belongs above"),
        (GOOD + "[slurm]\noutput = 'x'", "output cannot be set"),
        (GOOD.replace("parameters = [1, 1e9]", ""), "either d_model and num_layers"),
        ("command = [", "not valid TOML"),
    ],
)
def test_a_bad_file_gets_one_sentence(tmp_path, text, message):
    (tmp_path / "t.toml").write_text(text)
    with pytest.raises(InputError, match=message) as caught:
        open_trainer(tmp_path / "t.toml", tmp_path)
    assert "\n" not in str(caught.value)


OWN = """weight_decay = { min = 0.003, max = 1.0, log = true }
activation = ["gelu", "swi glu"]
tied = [true, false]
patch_size = [8, 16]
num_kv_heads = 2
"""


def test_own_settings_reach_the_trainer_and_come_back(trainer, tmp_path):
    words = ["{activation}", "--wd={weight_decay}", "{tied}"]
    body = "json.dump([sys.argv[1:], config], open('seen', 'w')); print(3.5)"
    service = trainer(body, words=words, space=SPACE + OWN)
    wish = {"weight_decay": 0.25, "activation": "swi glu", "tied": False, "patch_size": 16}
    (run,) = finish(service, service.terms.space.build(5, 3000, **wish))
    arguments, told = json.loads((tmp_path / "seen").read_text())
    assert arguments == ["swi glu", "--wd=0.25", "false"]
    assert told.items() >= (wish | {"num_kv_heads": 2}).items()
    assert trainer(body, words=words, space=SPACE + OWN).history() == [run]


def test_a_space_is_read_alone_or_from_a_trainers_file(trainer, tmp_path):
    space = trainer(space=SPACE + OWN).terms.space
    (tmp_path / "space.toml").write_text(SPACE + OWN)
    assert read_space(tmp_path / "trainer.toml") == read_space(tmp_path / "space.toml") == space
    (tmp_path / "space.toml").write_text(OWN)
    with pytest.raises(InputError, match="space is missing"):
        read_space(tmp_path / "space.toml")
