"""Running rounds, once or on a schedule; one stage for DVC; and the benchmark."""

import json
import sys
from collections.abc import Callable
from datetime import timedelta
from importlib import import_module
from importlib.metadata import distribution
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from deepstate.errors import DeepStateError, InputError
from deepstate.labeling.options import parse_duration
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.requests import requesting


def run(workspace: WorkspaceFolder, request: dict[str, Any], *, proceed: bool = False) -> None:
    """`request` asks for `measure` rows or for these `ids`, in place of the strategy's batch."""
    from deepstate.flows.advance import advance

    with requesting(workspace, request):
        advance(workspace, proceed=proceed)


def schedule(
    workspace: WorkspaceFolder,
    cron: str | None,
    timezone: str | None,
    every: str | timedelta | None,
    port: int | None,
    announce: Callable[[str], object],
) -> None:
    if (cron is None) == (every is None) or (timezone and not cron):
        raise InputError("Give either --cron, with --timezone if you like, or --every.")
    if port is not None and port not in range(2**16):
        raise InputError(f"The port is {port!r}. Give a number up to 65535.")
    interval = None if every is None else _interval(every)
    workspace.settings  # noqa: B018  A mistake in them should show now, not at the first tick.
    from deepstate.flows.schedule import cron_schedule, serve_schedule

    said = f"every {every}" if every else f'at "{cron}" ({timezone or "UTC"})'

    def started(address: str) -> None:
        announce(f"Ticking {said}. Prefect is at {address}. Ctrl-C stops the schedule.")

    serve_schedule(workspace, interval or cron_schedule(cron or "", timezone), port, started)


def _interval(every: str | timedelta) -> timedelta:
    text = str(int(every.total_seconds()) if isinstance(every, timedelta) else every)
    try:
        if interval := parse_duration(f"{text}s" if text.isdecimal() else text):
            return interval
    except (ValueError, OverflowError):
        pass
    raise InputError(f'--every "{every}" is not an interval. Give one such as 90s, 15m, 6h or 1d.')


def stage(root: Path, name: str, number: int) -> None:
    """Run one stage of round `number`, as its `dvc.yaml` asks."""
    from deepstate.stages.job import run_stage, settings_for
    from deepstate.workspace.layout import pipeline
    from deepstate.workspace.stage_table import stages_of
    from deepstate.workspace.versioning.dvc import freeze_if_begun
    from deepstate.workspace.versioning.pipelines import is_frozen

    workspace, where = WorkspaceFolder(root), pipeline(root, number)
    with workspace.locked(), workspace.entered():
        stages = {stage.name: stage for stage in stages_of(where, settings_for(where))}
        if name not in stages:
            raise InputError(f'"{name}" is not a stage of {where}. It has {", ".join(stages)}.')
        freeze_if_begun(workspace)
        if is_frozen(where, name):
            raise InputError(
                f"{name} of {where} is frozen, since labeling has begun. "
                "If DVC has removed its outputs, `dvc checkout` brings them back."
            )
        run_stage(workspace, where, stages[name])


def benchmark(out: Path, **options: Any) -> Path:
    """Run the benchmark of the clone, with the flags of its command. Returns the report."""
    sys.path.append(str(_checkout()))
    command = import_module("perf.benchmark.command")
    return Path(command.run(out, **options))


def _checkout() -> Path:
    """The clone that this code runs from, or that pip installed it from."""
    origin = json.loads(distribution("deepstate-rnn").read_text("direct_url.json") or "{}")
    installed_from = Path(url2pathname(urlsplit(origin.get("url", "")).path))
    for folder in (Path(__file__).parents[2], installed_from):
        if folder.is_absolute() and (folder / "perf/benchmark").is_dir():
            return folder
    raise DeepStateError(
        "The benchmark's code lies in DeepState's repository, and not in its wheel. Clone it, "
        "and install from the clone with `pip install .`"
    )
