"""`deepstate predict`."""

import io
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from deepstate.cli.common import assigned, model_option, settings_option, workspace_option

if TYPE_CHECKING:
    from deepstate.workspace.folder import WorkspaceFolder


@click.command("predict")
@click.argument("file", type=click.Path(exists=True, path_type=Path))
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The CSV to write. Default: standard output.",
)
@model_option
@settings_option
@workspace_option
def command(
    workspace: "WorkspaceFolder",
    file: Path,
    out: Path | None,
    model: int | None,
    assignments: tuple[str, ...],
) -> None:
    """Write the current model's label and confidence for each row of a file or folder."""
    from deepstate.api.workspace import Workspace

    if not out and isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    count = Workspace(workspace.root).write_predictions(
        file, out or sys.stdout, model=model, settings=assigned(assignments)
    )
    if out:
        click.echo(f"Wrote {count:,} predictions to {out}.")
