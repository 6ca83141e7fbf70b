"""Rounds on a schedule, as a Prefect deployment."""

import hashlib
import logging
import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from prefect import flow, serve
from prefect.schedules import Cron, Interval, Schedule
from prefect.states import Completed, Failed
from prefect.types.entrypoint import EntrypointType

from deepstate._progress import showing_progress
from deepstate.errors import DeepStateError, InputError
from deepstate.flows.advance import advance, tell_once
from deepstate.flows.runtime import QUIET_CHILDREN, connected
from deepstate.flows.server import LocalServer
from deepstate.workspace.folder import BusyError, WorkspaceFolder
from deepstate.workspace.history import now
from deepstate.workspace.status import status_of

log = logging.getLogger(__name__)

_USUAL_PORT = 4200


def _on_crash(flow: Any, flow_run: Any, state: Any) -> None:
    workspace = WorkspaceFolder.find(Path(flow_run.parameters["folder"]))
    tell_once(workspace, "run_failed", f"A tick crashed: {state.message}")


@flow(name="deepstate-tick", persist_result=False, on_crashed=[_on_crash])
def tick(folder: str) -> Any:
    """Take in new pool files, collect labels and advance the workspace in `folder`."""
    with showing_progress():
        try:
            workspace = WorkspaceFolder.find(Path(folder))
            worked = advance(workspace)
        except BusyError as error:
            return Completed(name="Skipped", message=str(error))
        except (DeepStateError, OSError) as error:
            log.warning("%s The tick failed: %s", now(), error)
            return Failed(message=str(error))
        message = status_of(workspace).message
        log.info("%s %s", now(), message if worked else message.splitlines()[0])
        return Completed(name="Completed" if worked else "Idle", message=message)


def cron_schedule(expression: str, zone: str | None) -> Schedule:
    try:
        ZoneInfo(zone or "UTC")
    except (ZoneInfoNotFoundError, ValueError):
        raise InputError(f'"{zone}" is not a time zone. Give one such as Europe/Berlin.') from None
    try:
        return Cron(expression, timezone=zone or "UTC")
    except ValueError:
        raise InputError(
            f'"{expression}" is not a cron expression. "0 6 * * 1-5" is 06:00 on weekdays.'
        ) from None


def serve_schedule(
    workspace: WorkspaceFolder,
    when: Schedule | timedelta,
    port: int | None,
    announce: Callable[[str], None],
) -> None:
    """Serve ticks until interrupted. `announce` is given the address of Prefect's server."""
    with ExitStack() as stack:
        server, api = None, os.environ.get("PREFECT_API_URL")
        if not api:
            server = _start_server(workspace.local / "prefect", port)
            stack.callback(server.stop)
            api = server.api
        stack.enter_context(connected(api, server))
        # Two workspaces of one name on a shared server must not take each other's ticks.
        name = "".join(c if c.isalnum() else "-" for c in workspace.root.name)
        deployment: Any = tick.to_deployment(
            f"{name}-{hashlib.sha256(bytes(workspace.root)).hexdigest()[:6]}",
            schedule=Interval(when) if isinstance(when, timedelta) else when,
            parameters={"folder": str(workspace.root)},
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        for variable, value in QUIET_CHILDREN.items():
            os.environ.setdefault(variable, value)
        announce(api.removesuffix("/api"))
        # One tick at a time, here and by the workspace's lock. A deployment's own concurrency
        # limit would stay taken for minutes after a crash.
        serve(deployment, limit=1, print_starting_message=False, query_seconds=2)


def _start_server(home: Path, port: int | None) -> LocalServer:
    if port is None:
        with suppress(InputError):
            return LocalServer(home, port=_USUAL_PORT, full=True)
    return LocalServer(home, port=port or 0, full=True)
