"""`deepstate predict`."""

import io
import sys
from pathlib import Path

import click

from deepstate.api.settings import assigned
from deepstate.api.workspace import Workspace
from deepstate.cli.common import model_option, settings_option, workspace_option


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
    workspace: Workspace,
    file: Path,
    out: Path | None,
    model: int | None,
    assignments: tuple[str, ...],
) -> None:
    """Write the current model's label and confidence for each row of a file or folder."""

    if not out and isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    count = workspace.write_predictions(
        file, out or sys.stdout, model=model, settings=assigned(assignments)
    )
    if out:
        click.echo(f"Wrote {count:,} predictions to {out}.")
