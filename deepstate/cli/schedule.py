"""`deepstate schedule`."""

import click

from deepstate.api.workspace import Workspace
from deepstate.cli.common import workspace_option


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
    workspace: Workspace,
    cron: str | None,
    timezone: str | None,
    every: str | None,
    port: int | None,
) -> None:
    """Run rounds unattended, as a Prefect deployment, until stopped."""

    workspace.schedule(cron=cron, timezone=timezone, every=every, port=port, announce=click.echo)
