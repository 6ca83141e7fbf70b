"""`deepstate export`."""

from pathlib import Path

import click

from deepstate.api.workspace import Workspace
from deepstate.cli.common import model_option, workspace_option


@click.command("export")
@click.argument("out", metavar="[DIR]", type=click.Path(path_type=Path), required=False)
@click.option(
    "--format",
    type=click.Choice(["keras", "torch", "onnx", "mlflow"]),
    help="onnx serves with ONNX Runtime and NumPy alone, and mlflow is that as an MLflow model. "
    "Default: the model's own.",
)
@model_option
@workspace_option
def command(workspace: Workspace, out: Path | None, format: str | None, model: int | None) -> None:
    """Write the current model to DIR (default: export/model-N), to be served without DeepState."""
    click.echo(workspace.export(out, model=model, format=format))
