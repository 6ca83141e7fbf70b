import os
import re
import shutil
import subprocess
import sys
from ipaddress import ip_address

import pytest

from tests.support.workspaces import text_data

ROUND = """
import deepstate
from deepstate.flows.runtime import prefect_session

settings = {"model.units": 8, "model.epochs": 1, "train.epochs": 1, "teacher.encoder": None}
settings |= {"select.budget": 9, "tracking.uri": "mlruns", "git.commit": True}
ws = deepstate.Workspace.create("w", labeled="labeled.csv", pool="pool", settings=settings)
with prefect_session():
    ws.run()
    ws.label(dict.fromkeys(ws.batch()["id"], "music"), labeler="Ana")
    assert ws.run().state == "done"
ws.report()
ws.export("served", format="onnx")
deepstate.load_model("served")
"""


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("strace"), reason="strace is not installed")
def test_a_whole_round_connects_to_nothing_but_loopback(tmp_path):
    """Seen from outside, so that compiled code and child processes count too."""
    text_data(tmp_path, pool=30)
    (home := tmp_path / "home").mkdir()
    # None of the switches that the tests or their user have set, and no proxy to hide behind.
    environment = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
    environment["HOME"] = str(home)
    watch = ["strace", "-f", "--seccomp-bpf", "-qq", "-o", "calls", "-e", "trace=connect,sendto"]
    done = subprocess.run(
        [*watch, sys.executable, "-c", ROUND], cwd=tmp_path, env=environment, capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()

    # ONNX Runtime sends its events later, but stores an id for them at once.
    assert not list(home.rglob("deviceid"))
    calls = re.findall(r'port=htons\((\d+)\)[^"]*"([^"]+)"', (tmp_path / "calls").read_text())
    assert calls, "not even the calls to Prefect's server were seen"
    # A question to a name server counts, also where that is on loopback.
    assert {
        call for call in calls if call[0] == "53" or not ip_address(call[1]).is_loopback
    } == set()
