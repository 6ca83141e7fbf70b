"""Many small rounds: does a round's overhead, or its disk use, grow with the rounds before it?

    python -m perf.rounds --rounds 50

A file of new rows joins the pool before each round. Overhead is the wall time of the round's two
runs and its import, less the time inside the stage functions. All rounds share one process and one
Prefect server, so start-up, which is the same for each, is measured apart.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from deepstate.flows.runtime import prefect_session
from tests.conftest import run_cli
from tests.support.workspaces import Driver, text_data, texts, write_csv

NEW_ROWS = 40


def size(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def one_round(user, number):
    rows = texts(NEW_ROWS, 100 + number, f"r{number}-")
    write_csv(user.root.parent / f"pool/{number}.csv", ["id", "text"], [row[:2] for row in rows])
    user.truth.update({row[0]: row[2] for row in rows})
    before, started = size(user.root / "data") + size(user.root / ".dvc"), time.perf_counter()
    user.round()
    seconds = time.perf_counter() - started
    stages = user.read(f"rounds/{number:04d}/provenance.json")["stages"]
    inside = sum(stage["seconds"] for stage in stages.values())
    grown = size(user.root / "data") + size(user.root / ".dvc") - before
    checks = stages["validate"]["seconds"]
    return {"stages": inside, "overhead": seconds - inside, "kB": grown / 1000, "check": checks}


def command_seconds(*command, cwd):
    times = []
    for _ in range(5):
        started = time.perf_counter()
        subprocess.run([sys.executable, *command], cwd=cwd, check=True, capture_output=True)
        times.append(time.perf_counter() - started)
    return min(times)


def main(folder, rounds):
    started = time.perf_counter()
    with prefect_session():
        server = time.perf_counter() - started
        user = Driver.init(run_cli, folder / "workspace", text_data(folder), "train.epochs=1")
        results = []
        for number in range(1, rounds + 1):
            results.append(one_round(user, number))
            print(number, json.dumps(results[-1]), file=sys.stderr)

    # Medians of three neighbouring rounds, so that one hiccup decides nothing.
    early, late = (
        {key: statistics.median(own[key] for own in part) for key in results[0]}
        for part in (results[3:6], results[-3:])
    )
    print(f"| | Round 5 | Round {rounds} | Ratio |\n|---|---|---|---|")
    names = {"stages": "Stage functions, s", "overhead": "Overhead, s", "kB": "Disk added, kB"}
    for key, name in names.items():
        print(f"| {name} | {early[key]:.1f} | {late[key]:.1f} | {late[key] / early[key]:.2f} |")
    print(f"\nOne validation suite: {late['check']:.2f} s. First start of Prefect: {server:.1f} s.")
    tensorflow = command_seconds("-c", "import tensorflow", cwd=folder)
    print(f"import tensorflow: {tensorflow:.2f} s")
    user("run")
    for command in ("--help", "status", "run"):
        seconds = command_seconds("-m", "deepstate", command, cwd=user.root)
        print(f"deepstate {command}: {seconds:.2f} s, {seconds / tensorflow:.2f} of that")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=50)
    parser.add_argument("--folder", type=Path, help="Keep the workspace here.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main((options.folder or Path(scratch)).resolve(), options.rounds)
