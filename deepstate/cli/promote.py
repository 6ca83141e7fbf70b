"""`deepstate promote`."""

import click

from deepstate.api.workspace import Workspace
from deepstate.cli.common import workspace_option


@click.command("promote")
@click.argument("model", type=click.IntRange(0))
@click.option(
    "--reason", default="", help="Why, for the record. It is needed to overrule the gate."
)
@workspace_option
def command(workspace: Workspace, model: int, reason: str) -> None:
    """Approve a model that waits for it, or overrule the gate.

    MODEL is the number of the round that trained it. `deepstate rollback` undoes this.
    """
    event = workspace.promote(model, reason=reason)
    click.echo(f"Model {event['to']} is current, in place of model {event['from']}.")
