import pytest

from scaling.errors import InputError, InvalidConfigError
from scaling.runs.record import Config
from simulator.worlds import load_world

ROWS = ["1e6,1e8,5", "1e6,1e8,5.2", "1e7,1e8,4", "1e7,1e9,3", "1e8,1e9,2", "1e9,1e8,3"]


def replay(tmp_path, lines):
    path = tmp_path / "runs.csv"
    path.write_text("\n".join(lines))
    return load_world(f"replay:{path}")


def test_the_largest_runs_are_the_truth_and_the_rest_are_sold_at_6nd(tmp_path):
    world = replay(tmp_path, ["parameters,tokens,loss", *ROWS])
    assert [config.flops for config in world.space.pool] == [6e14, 6e15, 6e16]
    assert world.budget == pytest.approx(0.1 * 6.66e16)
    assert world.train(world.space.pool[0]).loss == pytest.approx(5.1)
    good, bad = world.space.finals
    assert world.optimum(world.target) == (good, 2)
    assert world.truth(good, world.target).waste == 0
    assert world.truth(bad, world.target).waste == pytest.approx(0.9)
    with pytest.raises(InvalidConfigError):
        world.space.check(good)
    with pytest.raises(InvalidConfigError):
        world.truth(Config(5, 5, 150), world.target)


def test_a_split_column_decides_what_is_held_out(tmp_path):
    splits = ["train", "train", "train", "test", "test", "train"]
    world = replay(tmp_path, ["parameters,tokens,loss,split", *map("{},{}".format, ROWS, splits)])
    assert world.held_out.loss.tolist() == [3, 2]


def test_a_table_with_nothing_to_sell_is_refused(tmp_path):
    with pytest.raises(InputError, match="nothing to sell"):
        replay(tmp_path, ["parameters,tokens,loss", *ROWS[-2:]])
