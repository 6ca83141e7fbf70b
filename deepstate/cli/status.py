"""`deepstate status`."""

from dataclasses import asdict

import click

from deepstate.api import terminal
from deepstate.api.workspace import Workspace
from deepstate.cli.common import echo_json, echo_lines, json_option, workspace_option


@click.command("status")
@json_option
@workspace_option
def command(workspace: Workspace, as_json: bool) -> None:
    """Say where the workspace stands, and what to do next."""
    status = workspace.status()
    if as_json:
        echo_json(asdict(status))
        return
    click.echo(status.message)
    if status.model is not None:
        click.echo(f"Labels so far: {status.labels:,}. Current model: {status.model}.")
    if status.labels:
        echo_lines(terminal.how_good(workspace))
    if status.drift and status.drift["alarm"]:
        click.echo(status.drift["description"])
    if status.serving:
        click.echo(terminal.promise(status.serving))
