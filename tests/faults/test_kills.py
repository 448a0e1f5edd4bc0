import pytest

from benchmarks.kills import KINDS, disturb


@pytest.mark.parametrize("kind", KINDS)
def test_sigkill_and_ctrl_c_change_nothing(kind):
    """`disturb` audits the ledger after each stop, and the spending and the answer at the end."""
    tally = disturb(kind, stops=2)
    assert (tally["SIGKILL"], tally["SIGINT"]) == (1, 1)


@pytest.mark.parametrize("cause", [KeyboardInterrupt(), ValueError()])
def test_only_a_wrapped_ctrl_c_ends_without_a_traceback(cli, monkeypatch, cause):
    def finish(*_):
        raise RuntimeError("Error calling __set_name__") from cause

    monkeypatch.setattr("scaling.study.job.finish", finish)
    if isinstance(cause, KeyboardInterrupt):
        done = cli("run")
        assert (done.exit_code, "Aborted" in done.stderr) == (1, True)
    else:
        with pytest.raises(RuntimeError):
            cli("run")
