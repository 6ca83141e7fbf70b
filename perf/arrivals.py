"""What does a round cost after 365 daily files, against one after 30?

    python -m perf.arrivals

The stages run as in a workspace, but without Prefect.
"""

import tempfile
import time
from pathlib import Path

import pandas as pd

from deepstate.flows import advance
from tests.conftest import run_cli
from tests.support.workspaces import Driver, run_steps, text_data, texts, write_csv

ROWS_A_DAY = 100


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
    advance.run_flow = run_steps
    with tempfile.TemporaryDirectory() as folder:
        month, year = (round_after(days, Path(folder, str(days))) for days in (30, 365))
    print(f"After 30 files {month:.1f} s, after 365 {year:.1f} s: {year / month:.2f} times")
