"""`deepstate rollback`."""

import click

from deepstate.api.workspace import Workspace
from deepstate.cli.common import workspace_option


@click.command("rollback")
@click.argument("model", type=click.IntRange(0), required=False)
@click.option("--reason", default="", help="Why, for the record.")
@workspace_option
def command(workspace: Workspace, model: int | None, reason: str) -> None:
    """Make an earlier model current: by default, the one that the current model replaced.

    MODEL is the number of the round that trained it. The first model is 0.
    """
    event = workspace.rollback(model, reason=reason)
    click.echo(f"Model {event['to']} is current, in place of model {event['from']}.")
