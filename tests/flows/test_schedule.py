import asyncio
import os
import re
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress
from functools import partial

import httpx
import psutil
import pytest

from deepstate.flows.server import LocalServer, dropping_old_runs
from tests.support.prefect_api import post


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ([], "either --cron"),
        (["--every", "soon"], "not an interval"),
        (["--every", "0"], "not an interval"),
        (["--cron", "at six"], "not a cron expression"),
        (["--cron", "0 6 31 2 *"], "never comes"),
        (["--cron", "0 0 6 * * *"], "has 6 fields"),
        (["--cron", "0 6 * * *", "--timezone", "Mars/Olympus"], "not a time zone"),
    ],
)
def test_a_bad_schedule_is_explained(released, arguments, said):
    assert said in released("text-open")("schedule", *arguments, status=2).err


@pytest.mark.parametrize("expression", ["0 6 29 2 *", "*/15 * * * mon-fri", "@daily"])
def test_a_rare_or_named_schedule_is_taken_inside_an_event_loop(expression):
    from deepstate.flows.schedule import cron_schedule

    async def cell():
        return cron_schedule(expression, "Europe/Berlin")

    assert asyncio.run(cell()).cron == expression


def until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.5)
    return found


@pytest.mark.slow
def test_real_ticks_advance_the_round_and_outlive_a_crash(waiting, tmp_path):
    log = tmp_path / "schedule.log"
    with log.open("w") as stream:
        process = subprocess.Popen(
            [sys.executable, "-m", "deepstate", "schedule", "--every", "8s", "--port", "0"],
            cwd=waiting.root,
            env={k: v for k, v in os.environ.items() if k != "PREFECT_API_URL"},
            stdout=stream,
            stderr=stream,
        )
    schedule = psutil.Process(process.pid)

    def states():
        flows = {"name": {"any_": ["deepstate-tick"]}}
        runs = post(f"{address}/api", password, "flow_runs/filter", flows=flows)
        return [run["state_name"] for run in runs]

    def hold_a_tick_at_work():
        """Stopped with the lock in hand, a tick lasts as long as needed on any machine."""
        lock = str(waiting.root / ".deepstate/lock")
        for child in schedule.children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                if lock in [file.path for file in child.open_files()]:
                    child.suspend()
                    if lock in [file.path for file in child.open_files()]:
                        return child
                    child.resume()
        return None

    try:
        address = until(lambda: re.search(r"http://127.0.0.1:\d+", log.read_text()))[0]
        password = (waiting.root / ".deepstate/prefect/password").read_text().strip()
        assert "<html" in httpx.get(address, follow_redirects=True).text
        until(lambda: "Idle" in states())
        waiting.answer()
        until(lambda: "Starting" in log.read_text())  # An idle tick takes the lock too.
        tick = until(hold_a_tick_at_work)
        try:
            # A tick that comes while another is at work must not queue behind it.
            skipped = states().count("Skipped")
            until(lambda: states().count("Skipped") > skipped)
        finally:
            tick.kill()
        until(lambda: "Round 1 is done" in log.read_text())
        assert "Crashed" in states()
    finally:
        children = schedule.children(recursive=True)
        process.terminate()
        process.wait(120)
    assert (process.returncode, waiting.status()["labels"]) == (0, 20)
    assert not psutil.wait_procs(children, timeout=60)[1]
    with pytest.raises(httpx.TransportError):
        httpx.get(address)


@pytest.mark.slow
def test_the_schedules_server_drops_old_runs_and_keeps_new_ones(tmp_path, monkeypatch):
    monkeypatch.setenv("PREFECT_SERVER_SERVICES_DB_VACUUM_LOOP_SECONDS", "1")
    with LocalServer(tmp_path / "my history", full=True) as server:
        server.wait()
        ask = partial(post, server.api, server.password)
        flow = ask("flows/", name="tick")["id"]
        for name in ("old", "new"):
            ask("flow_runs/", flow_id=flow, name=name, state={"type": "COMPLETED"})
        with closing(sqlite3.connect(tmp_path / "my history/prefect.db", timeout=60)) as db, db:
            db.execute(
                "UPDATE flow_run SET end_time = datetime('now', '-91 days') WHERE name = 'old'"
            )
        until(lambda: len(ask("flow_runs/filter")) < 2, 120)
        assert [run["name"] for run in ask("flow_runs/filter")] == ["new"]


@pytest.mark.parametrize(
    "setting",
    [
        {"server.database.connection_url": "sqlite+aiosqlite:///theirs.db"},
        {"server.services.db_vacuum.enabled": {"events"}},
    ],
)
def test_runs_are_kept_in_the_users_own_database_or_at_their_wish(setting):
    from prefect.settings import get_current_settings, temporary_settings

    with temporary_settings(setting), dropping_old_runs():
        vacuum = get_current_settings().server.services.db_vacuum
        assert vacuum.enabled_vacuum_types == {"events"}
