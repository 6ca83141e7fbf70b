"""`deepstate export`."""

import shutil
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

import click

from deepstate.cli.common import workspace_option
from deepstate.errors import InputError

if TYPE_CHECKING:
    from deepstate.workspace.folder import WorkspaceFolder


@click.command("export")
@click.argument("out", metavar="[DIR]", type=click.Path(path_type=Path), required=False)
@click.option("--model", type=click.IntRange(0), help="Another model than the current one.")
@workspace_option
def command(workspace: "WorkspaceFolder", out: Path | None, model: int | None) -> None:
    """Write the current model to DIR (default: export/model-N), to be served with Keras alone."""
    from deepstate.workspace import history
    from deepstate.workspace.layout import pipeline

    number = history.current_model(workspace) if model is None else model
    history.check_model(workspace, number)
    target = (out or workspace.root / "export" / f"model-{number}").resolve()
    if out and target.exists() and (target.is_file() or any(target.iterdir())):
        raise InputError(f"{target} is in use. Name a new or empty folder.")
    from deepstate.models.keras.classifier import load_classifier
    from deepstate.models.keras.io.export import export_classifier

    target.parent.mkdir(parents=True, exist_ok=True)
    # Built beside its place and then renamed, so that a server never sees half a model.
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch, workspace.entered():
        built = Path(scratch, "model")
        export_classifier(load_classifier(pipeline(workspace.root, number).model), built)
        if not out:
            shutil.rmtree(target, ignore_errors=True)
        built.replace(target)
    click.echo(target)
