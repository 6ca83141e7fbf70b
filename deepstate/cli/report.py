"""`deepstate report`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from deepstate.cli.common import workspace_option

if TYPE_CHECKING:
    from deepstate.workspace.folder import WorkspaceFolder


@click.command("report")
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="The file to write, in place of report.html in the workspace.",
)
@workspace_option
def command(workspace: "WorkspaceFolder", out: Path | None) -> None:
    """Write the HTML report, and print its path."""
    from deepstate.api.insights import InsightMethods

    click.echo(InsightMethods(workspace.root).report(out))
