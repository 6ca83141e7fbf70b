"""`deepstate labels serve`: the labeling page."""

import logging
from typing import TYPE_CHECKING

import click

from deepstate.cli.common import workspace_option

if TYPE_CHECKING:
    from deepstate.workspace.folder import WorkspaceFolder

log = logging.getLogger(__name__)


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="By default, a free one.")
@workspace_option
def serve(workspace: "WorkspaceFolder", port: int) -> None:
    """Serve the labeling page on this machine, until Ctrl-C."""
    from deepstate.api.page import PageMethods
    from deepstate.cli.next_step import echo_next_step

    with PageMethods(workspace.root).serve(port) as page:
        click.echo(page.address)
        log.info("Open this address in a browser. Each answer is saved at once; Ctrl-C ends.")
        page.wait()
    echo_next_step(workspace)
