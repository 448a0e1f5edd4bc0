import pytest

from scaling.errors import InputError
from scaling.study.ledger import read_study
from tests.trainer.lab import AMOUNTS, SPACE, buy, config, finish, starts

STEPS = '{"step": 50, "loss": 4.4}\n{"step": 100, "loss": 3.9}\n'


@pytest.fixture
def printing(trainer):
    def printing(text, key="", **options):
        named = f"loss = {key!r}" if key else ""
        return trainer(f"print({text!r})", AMOUNTS + named, **options)

    return printing


@pytest.mark.parametrize(
    ("text", "key", "expected"),
    [
        (STEPS + '{"loss": nan}', "", "diverged"),
        (STEPS + "{'loss': tensor(inf, device='cuda:0')}", "", "diverged"),
        (STEPS + '{"loss": 2.99}\nDone: final loss 2.990', "", 2.99),
        (STEPS + "\x1b[32m[rank0]: {'loss': np.float64(2.99)}\x1b[0m", "", 2.99),
        ('{"loss": 2.99, "train_loss": 2.5, "loss_scale": 1024}\n12.5', "", 2.99),
        ('{"val_loss": 3.5}\n{"val_loss": 2.99}', "", 2.99),
        ("validation loss: 2.99\n2.9876", "", 2.9876),
        (STEPS + '{"val_loss": 2.99, "best_val_loss": 2.5}', "val_loss", 2.99),
        (STEPS + '{"eval": {"n": 4, "loss": 2.99}, "train": {"loss": 2}}', "eval.loss", 2.99),
        ("step 9: train loss 2.1, val loss 2.99", "val loss", 2.99),
        ("eval/bpb=2.99 eval/bpb_std=0.1", "eval/bpb", 2.99),
        (STEPS + "2.99", "last line", 2.99),
    ],
)
def test_a_plain_loss_is_taken(printing, tmp_path, text, key, expected):
    run = buy(printing(text, key), tmp_path, 1)[1]
    assert (run.loss or run.status) == expected


@pytest.mark.parametrize(
    "text",
    [
        STEPS + '{"val_loss": 2.99}',
        STEPS + "2.99",
        STEPS + "Final validation loss: 2.99",
        STEPS + "{'eval_loss': 2.99, 'epoch': 1.0}",
        '{"step": 1, "eval/loss": 2.99}\n' + STEPS.strip(),
        '{"loss": 3.9, "val_loss": 2.99}',
        '{"train": {"loss": 3.9}, "valid": {"loss": 2.99}}',
        "loss = 2.99\n812.4",
        "2.99\n812.4",
        "4417",
        "loss: 2,99",
        "4417;cluster",
        "Submitted batch job 4417",
    ],
)
def test_anything_else_stops_at_the_first_run_and_is_shown(printing, tmp_path, text):
    with pytest.raises(InputError) as caught:
        buy(printing(text), tmp_path, 1, 2, 3)
    assert text.splitlines()[-1] in str(caught.value)
    record = read_study(tmp_path / "study")
    assert (record.runs, record.spent, starts(tmp_path)) == ((), 0, [1])


def test_runs_of_one_size_may_well_tie(trainer):
    service = trainer(space=SPACE + "learning_rate = [1, 9]")
    runs = finish(service, *(config(1, learning_rate=rate) for rate in range(1, 7)))
    assert [run.loss for run in runs] == [3.5] * 6


def test_a_runtime_is_no_loss(trainer, tmp_path):
    with pytest.raises(InputError, match="may be its runtime"):
        buy(trainer("print(time.process_time())"), tmp_path, 1, 2)


def test_naming_the_loss_saves_the_run_that_was_unclear(printing, tmp_path):
    text = STEPS + '{"val_loss": 2.99}'
    with pytest.raises(InputError, match='loss = "val_loss"'):
        buy(printing(text), tmp_path, 1, 2)
    runs = buy(printing(text, "val_loss"), tmp_path, 1, 2)
    assert ([run.loss for run in runs.values()], starts(tmp_path)) == ([2.99] * 2, [1, 2])


def test_a_log_that_stops_short_holds_no_final_loss(trainer, printing, tmp_path):
    service = printing(STEPS, space=SPACE + "batch_size = 1\nseq_len = 1")
    with pytest.raises(InputError, match='"step": 100'):
        finish(service, service.terms.space.build(1, 6000))
    body = f"print({STEPS!r})\nif config['parameters'] < 2: print('{{\"loss\": 2.99}}')"
    runs = buy(trainer(body), tmp_path, 1, 2)
    assert (runs[1].loss, runs[2].loss, runs[2].status) == (2.99, None, "crashed")


@pytest.mark.parametrize(
    ("loss", "message"), [("10.8", "All 5 runs"), ("1 - 0.5 / config['parameters']", "rise")]
)
def test_losses_that_do_not_fall_stop_the_first_round(trainer, tmp_path, loss, message):
    service = trainer(f"print(json.dumps({{'loss': {loss}}}))")
    for _ in range(2):
        with pytest.raises(InputError, match=message):
            buy(service, tmp_path, 1, 3, 9, 27, 81, 243, 729)
        assert starts(tmp_path) == [1, 3, 9, 27, 81]
