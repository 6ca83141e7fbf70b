"""Traffic over time: how good is the served model on each period, and what does a round cost?

    python -m perf.arrivals play FOLDER      # a scenario with arrivals/, future/ and truth.csv
    python -m perf.arrivals year             # a round after 365 daily files, against one after 30

The stages run as in a workspace, but without Prefect.
"""

import argparse
import json
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from deepstate import Workspace
from deepstate.flows import advance
from tests.conftest import run_cli
from tests.support.workspaces import Driver, run_steps, text_data, texts, write_csv

ROWS_A_DAY = 100


def labels_in(path):
    return np.load(path)["y"] if path.suffix == ".npz" else pd.read_csv(path)["label"].to_numpy()


def play(scenario, seed, work):
    """Each file joins the pool before a round, and the model is then scored on its future."""
    plan, pool = json.loads((scenario / "scenario.json").read_text()), work / "pool"
    truth = dict(pd.read_csv(scenario / "truth.csv", dtype=str).to_numpy())
    user, scores = Driver(run_cli, work / "workspace", truth), []
    pool.mkdir()
    for name in plan["arrivals"]:
        shutil.copy2(scenario / "arrivals" / name, pool)
        if not scores:
            given = ["--labeled", scenario / plan["labeled"], "--budget", plan["budget"]]
            started = run_cli("init", user.root, "--pool", pool, *given, "--set", f"seed={seed}")
            assert started.status == 0, started.err
        user.round()
        future, status = scenario / "future" / name, user.status()
        guesses = Workspace(user.root).predict(future)["label"].to_numpy()
        scores.append(np.mean(guesses == labels_in(future)))
        told = {key: status[key] for key in ("model", "field_error", "drift", "message")}
        print(f"{name}: {scores[-1]:.3f} {told}", flush=True)
    print(f"Mean over the periods: {np.mean(scores):.3f}")


def round_after(days, work):
    """The processor time of the round that takes in the day after these."""
    data = _, pool, truth = text_data(work, pool=0)

    def add(day):
        rows = texts(ROWS_A_DAY, 100 + day, f"d{day}-")
        date = pd.Timestamp("2025-01-01") + pd.Timedelta(days=day)
        lines = [(row, text, date) for row, text, _ in rows]
        write_csv(pool / f"{day:03}.csv", ["id", "text", "time"], lines)
        truth.update({row: label for row, _, label in rows})

    for day in range(days):
        add(day)
    user = Driver.init(run_cli, work / "workspace", data, "pool.max_age=30d")
    user.round()
    add(days)
    started = time.process_time()
    user.round()
    return time.process_time() - started


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["play", "year"])
    parser.add_argument("scenario", nargs="?", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    arguments, advance.run_flow = parser.parse_args(), run_steps
    with tempfile.TemporaryDirectory() as folder:
        if arguments.what == "play":
            play(arguments.scenario.resolve(), arguments.seed, Path(folder))
        else:
            month, year = (round_after(days, Path(folder, str(days))) for days in (30, 365))
            print(f"After 30 files {month:.1f} s, after 365 {year:.1f} s: {year / month:.2f} times")
