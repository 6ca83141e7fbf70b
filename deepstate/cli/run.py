"""`deepstate run`."""

import click

from deepstate.api import terminal
from deepstate.api.workspace import Workspace
from deepstate.cli.common import echo_lines, workspace_option


@click.command("run")
@click.option("--proceed", is_flag=True, help="Go on with the labels that are in; wait no longer.")
@click.option(
    "--measure",
    type=click.IntRange(1),
    metavar="N",
    help="Ask for N labels that measure the current model, and train nothing.",
)
@workspace_option
def command(workspace: Workspace, proceed: bool, measure: int | None) -> None:
    """Go on until the round waits for labels, or is done."""

    before = terminal.closed_rounds(workspace)
    status = workspace.run(proceed=proceed, measure=measure)
    echo_lines(terminal.rounds_after(workspace, before))
    click.echo(status.message)
