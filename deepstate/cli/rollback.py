"""`deepstate rollback`."""

from typing import TYPE_CHECKING

import click

from deepstate.cli.common import workspace_option

if TYPE_CHECKING:
    from deepstate.workspace.folder import WorkspaceFolder


@click.command("rollback")
@click.argument("model", type=click.IntRange(0), required=False)
@click.option("--reason", default="", help="Why, for the record.")
@workspace_option
def command(workspace: "WorkspaceFolder", model: int | None, reason: str) -> None:
    """Make an earlier model current: by default, the one that the current model replaced.

    MODEL is the number of the round that trained it. The first model is 0.
    """
    from deepstate.workspace import history
    from deepstate.workspace.versioning import git

    with workspace.locked():
        event = history.roll_back(workspace, model, reason)
        if workspace.settings.git.commit:
            git.commit(workspace.root, f"Roll back to model {event['to']}", [])
    click.echo(f"Model {event['to']} is current, in place of model {event['from']}.")
