"""`deepstate stage`: the command that the `dvc.yaml` files name."""

import click

from deepstate.api import running
from deepstate.api.workspace import Workspace
from deepstate.cli.common import workspace_option


@click.command("stage", hidden=True)
@click.argument("name")
@click.option("--round", "number", type=click.IntRange(0), default=0, help="0 is the base.")
@workspace_option
def command(workspace: Workspace, name: str, number: int) -> None:
    """Run one stage, for `dvc repro`."""
    running.stage(workspace.path, name, number)
