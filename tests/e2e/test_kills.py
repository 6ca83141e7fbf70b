import signal

import pytest

from perf.faults import killed_run, torment

pytestmark = pytest.mark.slow


def test_runs_recover_from_being_killed(tmp_path, prefect_server):
    assert torment(tmp_path, kills=3, seed=1).total() >= 3


def test_ctrl_c_is_quiet_and_the_next_run_goes_on(waiting):
    waiting.answer()
    code, printed = killed_run(waiting.root, "round 1: retraining\n", 0.3, signal.SIGINT)
    assert code == 130
    assert printed.endswith("Interrupted. Run the same command again to go on.\n")
    assert "Traceback" not in printed
    assert "Round 1 is done" in waiting("run").out
