"""`deepstate promote`."""

import click

from deepstate.api.workspace import Workspace
from deepstate.cli.common import workspace_option


@click.command("promote")
@click.argument("model", type=click.IntRange(0))
@click.option("--reason", required=True, help="Why the gate is overruled, for the record.")
@workspace_option
def command(workspace: Workspace, model: int, reason: str) -> None:
    """Put a model that the gate rejected in service.

    MODEL is the number of the round that trained it. `deepstate rollback` undoes this.
    """
    event = workspace.promote(model, reason=reason)
    click.echo(f"Model {event['to']} is current, in place of model {event['from']}.")
