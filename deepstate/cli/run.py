"""`deepstate run`."""

from typing import TYPE_CHECKING

import click

from deepstate.cli.common import workspace_option

if TYPE_CHECKING:
    from deepstate.workspace.folder import WorkspaceFolder


@click.command("run")
@click.option("--proceed", is_flag=True, help="Go on with the labels that are in; wait no longer.")
@workspace_option
def command(workspace: "WorkspaceFolder", proceed: bool) -> None:
    """Go on until the round waits for labels, or is done."""
    from deepstate.flows.advance import advance
    from deepstate.reports.summary import round_text
    from deepstate.workspace.status import status_of

    worked = advance(workspace, proceed=proceed)
    if worked and (last := workspace.rounds()[-1:]) and last[0].closed:
        click.echo(round_text(last[0]))
    click.echo(status_of(workspace).message)
