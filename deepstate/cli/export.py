"""`deepstate export`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import click

from deepstate.api.exporting import FORMATS, ExportMethods
from deepstate.cli.common import model_option, workspace_option

if TYPE_CHECKING:
    from deepstate.workspace.folder import WorkspaceFolder


@click.command("export")
@click.argument("out", metavar="[DIR]", type=click.Path(path_type=Path), required=False)
@click.option(
    "--format",
    type=click.Choice(FORMATS),
    help="onnx serves with ONNX Runtime and NumPy alone. Default: the model's own.",
)
@model_option
@workspace_option
def command(
    workspace: "WorkspaceFolder", out: Path | None, format: str | None, model: int | None
) -> None:
    """Write the current model to DIR (default: export/model-N), to be served without DeepState."""
    os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")  # Its exporter warns of its own workings.
    click.echo(ExportMethods(workspace.root).export(out, model=model, format=format))
