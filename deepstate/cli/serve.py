"""`deepstate serve`."""

import logging
from pathlib import Path

import click

from deepstate.api.workspace import Workspace
from deepstate.cli.common import folder_option, named_folder
from deepstate.errors import InputError

log = logging.getLogger(__name__)


@click.command("serve")
@click.argument(
    "export",
    metavar="[EXPORT]",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    required=False,
)
@click.option(
    "--host",
    default="127.0.0.1",
    show_default=True,
    help="Any but this machine's own needs a token, in DEEPSTATE_SERVE_TOKEN.",
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8000,
    show_default=True,
    help="0 is a free one.",
)
@click.option("--collect", is_flag=True, help="Add the rows of requests to the pool, masked.")
@click.option("--trust", is_flag=True, help="Let an export run its own preprocessing code.")
@folder_option
def command(
    export: Path | None, host: str, port: int, collect: bool, trust: bool, folder: Path | None
) -> None:
    """Answer over HTTP from the current model, or from the folder EXPORT, until Ctrl-C.

    In a workspace it follows promotions and rollbacks.
    """
    from deepstate.api.exporting import serve_export

    if export is None:
        server = Workspace(named_folder(folder)).serve_model(host=host, port=port, collect=collect)
    elif collect:
        raise InputError("--collect needs a workspace, since an export has no pool.")
    else:
        server = serve_export(export, host, port, trust)
    with server:
        click.echo(server.address)
        log.info('POST {"rows": [...]} to /predict. Ctrl-C ends.')
        server.wait()
