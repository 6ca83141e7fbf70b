"""`deepstate report`."""

from pathlib import Path

import click

from deepstate.api.workspace import Workspace
from deepstate.cli.common import workspace_option


@click.command("report")
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="The file to write, in place of report.html in the workspace.",
)
@workspace_option
def command(workspace: Workspace, out: Path | None) -> None:
    """Write the HTML report, and print its path."""

    click.echo(workspace.report(out))
