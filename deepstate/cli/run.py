"""`deepstate run`."""

from typing import TYPE_CHECKING

import click

from deepstate.cli.common import workspace_option

if TYPE_CHECKING:
    from deepstate.workspace.folder import WorkspaceFolder


@click.command("run")
@click.option("--proceed", is_flag=True, help="Go on with the labels that are in; wait no longer.")
@click.option(
    "--measure",
    type=click.IntRange(1),
    metavar="N",
    help="Ask for N labels that measure the current model, and train nothing.",
)
@workspace_option
def command(workspace: "WorkspaceFolder", proceed: bool, measure: int | None) -> None:
    """Go on until the round waits for labels, or is done."""
    from deepstate.api.workspace import Workspace
    from deepstate.reports.summary import round_text

    before = len(workspace.closed_rounds())
    status = Workspace(workspace.root).run(proceed=proceed, measure=measure)
    for round_ in workspace.closed_rounds()[before:]:
        click.echo(round_text(round_))
    click.echo(status.message)
