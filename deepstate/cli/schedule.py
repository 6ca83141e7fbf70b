"""`deepstate schedule`."""

from datetime import timedelta
from typing import TYPE_CHECKING

import click

from deepstate.cli.common import workspace_option
from deepstate.errors import InputError

if TYPE_CHECKING:
    from deepstate.workspace.folder import WorkspaceFolder


@click.command("schedule")
@click.option("--cron", metavar="EXPRESSION", help='When to tick, such as "0 6 * * 1-5".')
@click.option("--timezone", metavar="ZONE", help="For --cron, such as Europe/Berlin. Default: UTC.")
@click.option("--every", metavar="INTERVAL", help="Time between ticks, such as 90s, 15m, 6h or 1d.")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    help="For the local Prefect server and its UI. Default: 4200 if it is free, else any.",
)
@workspace_option
def command(
    workspace: "WorkspaceFolder",
    cron: str | None,
    timezone: str | None,
    every: str | None,
    port: int | None,
) -> None:
    """Run rounds unattended, as a Prefect deployment, until stopped."""
    if (cron is None) == (every is None) or (timezone and not cron):
        raise InputError("Give either --cron, with --timezone if you like, or --every.")
    interval = None if every is None else _interval(every)
    workspace.settings  # noqa: B018  A mistake in them should show now, not at the first tick.
    from deepstate.flows.schedule import cron_schedule, serve_schedule

    when = interval or cron_schedule(cron or "", timezone)
    said = f"every {every}" if every else f'at "{cron}" ({timezone or "UTC"})'

    def announce(address: str) -> None:
        click.echo(f"Ticking {said}. Prefect is at {address}. Ctrl-C stops the schedule.")

    serve_schedule(workspace, when, port, announce)


def _interval(text: str) -> timedelta:
    from deepstate.labeling.options import parse_duration

    try:
        if interval := parse_duration(f"{text}s" if text.isdecimal() else text):
            return interval
    except ValueError:
        pass
    raise InputError(f'--every "{text}" is not an interval. Give one such as 90s, 15m, 6h or 1d.')
