"""Check that a workspace survives people's accidents, and runs that are killed at random moments.

    python -m perf.faults --kills 50

Each accident of accidents.py befalls its own copy of a workspace with a batch out. For the kills,
two workspaces go through the same rounds. One is undisturbed, and shows how long each step takes.
In the other, each run is killed at a random moment of the next step in turn, and the run after it
has to recover. Both must end with the same batches, labels and models. Every fourth killed run
starts a Prefect server of its own; the others share one, to save time.
"""

import argparse
import csv
import json
import math
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import psutil

from deepstate.flows.runtime import prefect_session
from perf.accidents import ACCIDENTS
from tests.support.workspaces import QUICK, Driver, program, text_data, write_csv

DEEPSTATE = [sys.executable, "-m", "deepstate"]
STEP_LINES = ("Starting", "base:", "round ")


def deepstate(root, *arguments):
    return program(*DEEPSTATE, *arguments, cwd=root).stdout


def status(root):
    return json.loads(deepstate(root, "status", "--json"))


def start(root, own_server):
    # Without an address, each run starts a Prefect server of its own, which must not outlive it.
    environment = {k: v for k, v in os.environ.items() if k != "PREFECT_API_URL" or not own_server}
    return subprocess.Popen(
        [*DEEPSTATE, "run"],
        cwd=root,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        # A shell starts background jobs with Ctrl-C ignored, and children inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def timed_run(root):
    """Run undisturbed. Returns the seconds that each step took, by its line of progress."""
    with start(root, own_server=False) as process:
        lines = [(line, time.monotonic()) for line in process.stdout]
    assert process.returncode == 0, "".join(line for line, _ in lines)
    steps = [item for item in lines if item[0].startswith(STEP_LINES)]
    return {line: end - moment for (line, moment), (_, end) in pairwise([*steps, lines[-1]])}


def killed_run(root, step, delay, how=signal.SIGKILL, own_server=True):
    """Signal a run `delay` seconds into `step`. Returns its exit status and what it printed."""
    printed, children = [], []
    with start(root, own_server) as process:
        for line in process.stdout:
            printed.append(line)
            if line == step:
                time.sleep(delay)
                children = psutil.Process(process.pid).children(recursive=True)
                process.send_signal(how)
    assert process.returncode in (0, 130, -how), "".join(printed)
    deadline = time.monotonic() + 30
    while any(map(_is_alive, children)):
        assert time.monotonic() < deadline, f"left behind after {step}: {children}"
        time.sleep(0.1)
    return process.returncode, "".join(printed)


def _is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def label(root, truth):
    """Answer the batch that is out. Returns its ids."""
    with Path(status(root)["handoff"]).open(newline="", encoding="utf-8-sig") as stream:
        ids = [row["id"] for row in csv.DictReader(stream)]
    answers = write_csv(root.parent / "answers.csv", ["id", "label"], [[i, truth[i]] for i in ids])
    deepstate(root, "labels", "import", answers)
    return ids


def torment(folder, kills, seed):
    """Returns how many kills each step got. Raises AssertionError on any difference."""
    rng, landed = random.Random(seed), Counter()
    labeled, pool, truth = text_data(folder / "input", pool=600)
    calm, shaken = folder / "calm", folder / "shaken"
    settings = [word for setting in (*QUICK, "select.strategy=auto") for word in ("--set", setting)]
    for root in (calm, shaken):
        deepstate(
            folder, "init", root, "--labeled", labeled, "--pool", pool, "--budget", 20, *settings
        )

    asked = []
    while landed.total() < kills:
        for phase in ("pick", "learn"):
            steps = timed_run(calm)
            goal = status(calm)
            # With few kills to spend, both halves of the round still get some.
            wanted = max(math.ceil((kills - landed.total()) / (2 if phase == "pick" else 1)), 0)
            targets = rng.sample(list(steps), min(wanted, len(steps)))
            for step in (step for step in steps if step in targets):
                if not _reached(shaken, goal):
                    delay, own = rng.uniform(0, steps[step]), landed.total() % 4 == 0
                    code, _ = killed_run(shaken, step, delay, own_server=own)
                    landed[step.split(": ")[-1].strip()] += code != 0
                    print(f"{landed.total():3} kills; {step}", end="", file=sys.stderr)
            # A run after the end of a round would open the next one.
            if phase == "pick" or not _reached(shaken, goal):
                timed_run(shaken)
            assert _reached(shaken, goal)
            if phase == "pick":
                ids = label(shaken, truth)
                assert ids == label(calm, truth), "the selection differs"
                asked += ids

    assert len(set(asked)) == len(asked), "a row was asked for twice"
    listed = json.loads(deepstate(shaken, "labels", "list", "--json"))
    assert {row["id"]: row["label"] for row in listed} == {row: truth[row] for row in asked}
    for model in calm.glob("data/**/model.keras"):
        assert model.read_bytes() == (shaken / model.relative_to(calm)).read_bytes(), model
    assert json.loads(program("dvc", "status", "--json", cwd=shaken).stdout) == {}
    deepstate(shaken, "verify")
    return landed


def _reached(root, goal):
    now = status(root)
    return all(now[key] == goal[key] for key in ("round", "state", "labels", "model"))


def befall(folder):
    """Yields the name of each accident that lost nothing. Raises AssertionError otherwise."""

    def cli(*arguments):
        done = program(*DEEPSTATE, *arguments, cwd=folder, check=False)
        return SimpleNamespace(status=done.returncode, out=done.stdout, err=done.stderr)

    root = folder / "unharmed"
    user = Driver.init(cli, root, text_data(root / "input"), "git.commit=true")
    user("run")
    for accident in ACCIDENTS:
        copy = shutil.copytree(root, folder / accident.__name__ / "workspace")
        accident(Driver(cli, copy, user.truth))
        yield accident.__name__.replace("_", " ")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--folder", type=Path, help="Keep the workspaces here.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, prefect_session():
        home = (options.folder or Path(scratch)).resolve()
        for name in befall(home):
            print(f"Nothing was lost by {name}.")
        counts = torment(home, options.kills, options.seed)
    print(f"Recovered from all {counts.total()} kills.")
    for name, count in counts.items():
        print(f"{count:4}  {name}")
