"""Rounds on a schedule, as a Prefect deployment."""

import asyncio
import hashlib
import logging
import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from contextvars import copy_context
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import httpx
from prefect import flow, get_client
from prefect.client.schemas.filters import FlowRunFilter
from prefect.runner import Runner
from prefect.schedules import Cron, Interval, Schedule
from prefect.server.schemas.schedules import CronSchedule
from prefect.states import Completed, Failed
from prefect.types.entrypoint import EntrypointType

from deepstate._environment import SCHEDULED
from deepstate._files import write_text
from deepstate._progress import showing_progress
from deepstate.errors import DeepStateError, InputError
from deepstate.flows.advance import advance
from deepstate.flows.notify import tell_of_failure
from deepstate.flows.runtime import QUIET_CHILDREN, connected, own_server, variables
from deepstate.flows.server import LocalServer
from deepstate.workspace.folder import BusyError, WorkspaceFolder
from deepstate.workspace.stamps import now
from deepstate.workspace.status import status_of

log = logging.getLogger(__name__)

_USUAL_PORT = 4200
_POLL_SECONDS = 2


def _on_crash(flow: Any, flow_run: Any, state: Any) -> None:
    workspace = WorkspaceFolder.find(Path(flow_run.parameters["folder"]))
    tell_of_failure(workspace, f"A tick crashed: {state.message}")


@flow(name="deepstate-tick", persist_result=False, on_crashed=[_on_crash])
def tick(folder: str) -> Any:
    """Take in new pool files, collect labels and advance the workspace in `folder`."""
    with showing_progress(), variables({SCHEDULED: "1"}):
        try:
            workspace = WorkspaceFolder.find(Path(folder))
            worked = advance(workspace, unattended=True)
        except BusyError as error:
            return Completed(name="Skipped", message=str(error))
        except (DeepStateError, OSError) as error:
            log.warning("%s The tick failed: %s", now(), error)
            return Failed(message=str(error))
        message = status_of(workspace).message
        log.info("%s %s", now(), message if worked else message.splitlines()[0])
        return Completed(name="Completed" if worked else "Idle", message=message)


def cron_schedule(expression: str, zone: str | None) -> Schedule:
    example = '"0 6 * * 1-5" is 06:00 on weekdays.'
    try:
        ZoneInfo(zone or "UTC")
    except (OSError, ZoneInfoNotFoundError, ValueError):
        raise InputError(f'"{zone}" is not a time zone. Give one such as Europe/Berlin.') from None
    try:
        schedule = Cron(expression, timezone=zone or "UTC")
    except ValueError:
        raise InputError(f'"{expression}" is not a cron expression. {example}') from None
    if (fields := len(expression.split())) > 5:
        # Some programs put the seconds first, and Prefect reads them last.
        raise InputError(
            f'"{expression}" has {fields} fields. Give five: minute, hour, day, month and '
            f"weekday. {example} For seconds, use --every."
        )
    dates = CronSchedule(cron=expression, timezone=schedule.timezone).get_dates(n=1)
    with ThreadPoolExecutor(1) as pool, suppress(ValueError):
        if pool.submit(asyncio.run, dates).result():
            return schedule
    raise InputError(f'"{expression}" names a day that never comes. {example}')


def serve_schedule(
    workspace: WorkspaceFolder,
    when: Schedule | timedelta,
    port: int | None,
    announce: Callable[[str], None],
) -> None:
    """Serve ticks until interrupted. `announce` is given the address of Prefect's server."""
    with ExitStack() as stack:
        server: LocalServer | str
        if named := own_server():
            server = named
            where = str(httpx.URL(named).copy_with(userinfo=b"")).removesuffix("/api")
        else:
            home = workspace.local / "prefect"
            server = stack.enter_context(_start_server(home, port))
            home.chmod(0o700)
            write_text(home / "password", f"{server.password}\n")
            where = f"{server.address} (its password is in {home / 'password'})"
        stack.enter_context(connected(server))
        stack.enter_context(
            variables({name: os.environ.get(name, own) for name, own in QUIET_CHILDREN.items()})
        )
        # Two workspaces of one name on a shared server must not take each other's ticks.
        name = "".join(c if c.isalnum() else "-" for c in workspace.root.name)
        deployment = tick.to_deployment(  # type: ignore[call-arg]
            f"{name}-{hashlib.sha256(bytes(workspace.root)).hexdigest()[:6]}",
            schedule=Interval(when) if isinstance(when, timedelta) else when,
            parameters={"folder": str(workspace.root)},
            entrypoint_type=EntrypointType.MODULE_PATH,
            _sync=True,
        )
        announce(where)
        _serve(deployment)


def _serve(deployment: Any) -> None:
    """Serve in a thread of its own, since a notebook's already runs an event loop."""
    # One tick at a time, here and by the workspace's lock. A deployment's own concurrency limit
    # would stay taken for minutes after a crash.
    runner = Runner(limit=1, query_seconds=_POLL_SECONDS, pause_on_shutdown=True)
    own: Any = runner.add_deployment(deployment, _sync=True)  # type: ignore[call-arg]
    with ThreadPoolExecutor(1) as pool, ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            before = signal.signal(signal.SIGTERM, signal.default_int_handler)
            stack.callback(signal.signal, signal.SIGTERM, before)
        serving = pool.submit(copy_context().run, asyncio.run, runner.start())
        try:
            with suppress(KeyboardInterrupt):
                while wait([serving], timeout=_POLL_SECONDS).not_done:
                    if runner.started and not runner.has_slots_available():
                        _skip_waiting_ticks(own)
                serving.result()
        finally:
            while wait([serving], timeout=0.1).not_done:
                if runner.started and not runner.stopping:
                    runner.handle_sigterm()


def _skip_waiting_ticks(deployment: UUID) -> None:
    """Prefect would queue the ticks that come during a long one, and run them all after it."""
    due = datetime.now(UTC) - timedelta(seconds=2 * _POLL_SECONDS)
    waiting = FlowRunFilter.model_validate(
        {
            "deployment_id": {"any_": [deployment]},
            "state": {"type": {"any_": ["SCHEDULED"]}},
            "expected_start_time": {"before_": due},
        }
    )
    with suppress(httpx.HTTPError, RuntimeError), get_client(sync_client=True) as client:
        for run in client.read_flow_runs(flow_run_filter=waiting):
            skipped: Any = Completed(name="Skipped", message="Another tick was at work.")
            client.set_flow_run_state(run.id, skipped)


def _start_server(home: Path, port: int | None) -> LocalServer:
    if port is None:
        with suppress(InputError):
            return LocalServer(home, port=_USUAL_PORT, full=True)
    return LocalServer(home, port=port or 0, full=True)
