import pytest

from benchmarks.kills import KINDS, disturb


@pytest.mark.parametrize("kind", KINDS)
def test_sigkill_and_ctrl_c_change_nothing(kind):
    """`disturb` audits the ledger after each stop, and the spending and the answer at the end."""
    tally = disturb(kind, stops=2)
    assert (tally["SIGKILL"], tally["SIGINT"]) == (1, 1)
