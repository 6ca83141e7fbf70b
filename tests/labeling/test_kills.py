"""SIGKILL at every step of a write, and at random moments, loses no confirmed answer."""

import itertools
import random
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

from deepstate.labeling.channels import touched
from tests.support.office import CLASSES, Office, read_csv

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")]

START = """
import os, signal, sys
from pathlib import Path
from tests.support.office import Office, make_batch
office = Office(Path(sys.argv[1]))
office.batches.append(make_batch(int(sys.argv[2]), sys.argv[3]))
"""
# Does its work in a fork, again and again in new folders, and dies a step later each time. Python
# announces every open, rename and removal to an audit hook just before it happens.
AT_EVERY_STEP = """
import itertools
import deepstate.labeling.sheets
def die_at(step):
    count = itertools.count()
    def hook(event, details):
        ours = details and str(details[0]).startswith(str(office.root))
        if ours and event in ("open", "os.rename", "os.remove") and next(count) == step:
            os.kill(os.getpid(), signal.SIGKILL)
    sys.addaudithook(hook)
root, batches = office.root, office.batches
for step in itertools.count():
    office = Office(root / str(step))
    office.batches = batches
    {prepare}
    if not os.fork():
        die_at(step)
        {work}
        os._exit(0)
    status = os.waitstatus_to_exitcode(os.wait()[1])
    if status != -signal.SIGKILL:
        sys.exit(status)
"""
SERVE = """
from deepstate.labeling.page.server import serving
from deepstate._servers import wait_until_stopped
with serving(office.desk(), 0) as server:
    print(server.address, flush=True)
    wait_until_stopped()
"""
PROJECT = Path(__file__).parents[2]


def killed_at_every_step(root, kind, prepare, work):
    code = START + AT_EVERY_STEP.format(prepare=prepare, work=work)
    subprocess.run([sys.executable, "-c", code, root, "3", kind], check=True, cwd=PROJECT)
    return [Office(folder) for folder in root.iterdir()]


def test_a_killed_import_took_all_or_nothing_and_can_be_repeated(tmp_path):
    prepare = (
        "office.hand_out_again(); office.say('ana', 'r0', 'GetWeather'); "
        r"path = office.file('x.csv', 'id,label\nr1,PlayMusic\nr2,PlayMusic\n')"
    )
    counts = set()
    for office in killed_at_every_step(tmp_path, "text", prepare, "office.take(path)"):
        assert office.ledger.verify() == []
        counts.add(len(office.known.labels))
        office.hand_out(3)
        office.take(office.root / "x.csv")
        assert office.known.labels == {"r0": "GetWeather", "r1": "PlayMusic", "r2": "PlayMusic"}
        assert office.ledger.head()[0] == 3 and not list(office.root.rglob("*.partial"))
    assert counts == {1, 3}


def test_a_killed_handoff_is_finished_by_the_next(tmp_path):
    offices = killed_at_every_step(tmp_path, "image", "pass", "office.hand_out_again()")
    assert len(offices) > 10
    for office in offices:
        path = office.hand_out(3, "image")
        assert all((path.parent / row["picture"]).stat().st_size for row in read_csv(path))
        assert path.with_suffix(".xlsx").is_file() and office.ledger.head()[0] == 1
        assert not touched("round-1", office.folder, office.ledger)


def test_a_killed_page_loses_no_confirmed_answer(office):
    office.hand_out(2000)
    draw, confirmed = random.Random(0), {}
    command = [sys.executable, "-c", START + SERVE, office.root, "2000", "text"]
    for _ in range(6):
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=PROJECT) as server:
            base, _, token = server.stdout.readline().strip().partition("/?token=")
            headers = {"Authorization": f"Bearer {token}"}
            with (
                httpx.Client(base_url=base, headers=headers, trust_env=False, timeout=60) as http,
                suppress(httpx.TransportError),
            ):
                view = http.post("/view", json={"labeler": "ana"}).json()
                for count in itertools.count():
                    row, label = view["row"]["id"], draw.choice(CLASSES)
                    assert row not in confirmed
                    answer = {"labeler": "ana", "id": row, "label": label}
                    view = http.post("/answer", json=answer).raise_for_status().json()
                    confirmed[row] = label
                    if count == 0:
                        threading.Timer(draw.uniform(0, 0.3), server.kill).start()
        assert office.ledger.verify() == []
        assert confirmed.items() <= office.known.labels.items()
    assert len(confirmed) >= 6
