"""`deepstate status`."""

from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from deepstate.cli.common import echo_json, json_option, workspace_option

if TYPE_CHECKING:
    from deepstate.workspace.folder import WorkspaceFolder


@click.command("status")
@json_option
@workspace_option
def command(workspace: "WorkspaceFolder", as_json: bool) -> None:
    """Say where the workspace stands, and what to do next."""
    from deepstate.reports.answers import how_good
    from deepstate.workspace.status import status_of

    status = status_of(workspace)
    if as_json:
        echo_json(asdict(status))
        return
    click.echo(status.message)
    if status.model is not None:
        click.echo(f"Labels so far: {status.labels:,}. Current model: {status.model}.")
    if status.labels:
        click.echo("\n".join(how_good(workspace)))
