import numpy as np
import pytest

from scaling.laws.solver import Penalty, solve

VALUES = np.array([1.0, 2.0, 3.0, 4.0, 90.0])


def location(theta):
    return theta - VALUES, np.ones((len(theta), 1, len(VALUES)))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [20, 20]),
        ({"penalty": Penalty("huber", 0.01)}, [3, 3]),
        ({"penalty": Penalty("soft_l1", 0.01)}, [3, 3]),
        ({"bend": True, "geometric": np.array([True])}, [20, 20]),
        ({"weights": np.eye(5)[:2], "block": 1}, [1, 2]),
        ({"whiten": np.array([np.diag(row) for row in np.eye(5)[2:4]])}, [3, 4]),
        ({"bounds": (0.0, 5.0)}, [5, 5]),
        ({"weights": np.eye(5)[:2]}, [1, 2]),
        ({"prior": (np.array([[2.0], [8.0]]), 1.0)}, [17, 18]),
    ],
)
def test_each_start_reaches_its_known_minimum(options, expected):
    found = solve(location, np.array([[0.0], [4.5]]), **options)
    assert found.theta[:, 0] == pytest.approx(expected, abs=1e-3)


def test_bending_follows_a_curved_valley_in_fewer_steps():
    def rosenbrock(theta):
        x, y = theta.T
        slopes = [[-200 * x, -1 + 0 * x], [100 + 0 * x, 0 * x]]
        return np.stack([100 * (y - x * x), 1 - x], 1), np.transpose(slopes, (2, 0, 1))

    start = np.array([[-1.2, 1.0]])
    assert solve(rosenbrock, start, steps=60, bend=True).best == pytest.approx([1, 1])
    assert solve(rosenbrock, start, steps=60).objective[0] > 0.01
