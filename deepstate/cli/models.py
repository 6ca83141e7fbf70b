"""The commands that use a model, and that choose the one in service."""

import io
import logging
import sys
from pathlib import Path
from typing import Any

import click

from deepstate._text import columns, percent
from deepstate.api.workspace import Workspace
from deepstate.cli.common import (
    EXISTING,
    FOLDER,
    PATH,
    echo_json,
    folder_option,
    json_option,
    model_option,
    named_folder,
    reason_option,
    settings_option,
    workspace_option,
)
from deepstate.errors import InputError

log = logging.getLogger(__name__)


@click.command()
@click.argument("file", type=EXISTING)
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The CSV to write. Default: standard output.",
)
@model_option
@settings_option
@workspace_option
def predict(workspace: Workspace, file: Path, out: Path | None, **options: Any) -> None:
    """Write the current model's label and confidence for each row of a file or folder."""
    if not out and isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    count = workspace.write_predictions(file, out or sys.stdout, **options)
    if out:
        click.echo(f"Wrote {count:,} predictions to {out}.")


@click.command()
@click.argument("file", type=EXISTING)
@json_option
@model_option
@settings_option
@workspace_option
def evaluate(workspace: Workspace, file: Path, as_json: bool, **options: Any) -> None:
    """Score the current model on a labeled file or folder."""
    found = workspace.evaluate(file, **options)
    if as_json:
        echo_json(found)
        return
    lines = [
        [name, f"{own['rows']:,}", *(percent(own[key]) for key in ("precision", "recall", "f1"))]
        for name, own in found["per_class"].items()
    ]
    low, high = map(percent, found["accuracy_interval"])
    click.echo(columns([["Class", "Rows", "Precision", "Recall", "F1"], *lines]))
    name = "accuracy"
    if "micro_f1" in found:
        name = f"micro F1 {percent(found['micro_f1'])}, exact match"
    click.echo(
        f"\nModel {found['model']} on {found['rows']:,} rows: {name} "
        f"{percent(found['accuracy'])} ({low} to {high}), macro F1 {percent(found['macro_f1'])}."
    )


@click.command()
@click.argument("export", metavar="[EXPORT]", type=FOLDER, required=False)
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
def serve(
    export: Path | None, host: str, port: int, collect: bool, trust: bool, folder: Path | None
) -> None:
    """Answer over HTTP from the current model, or from the folder EXPORT, until Ctrl-C.

    In a workspace it follows promotions and rollbacks.
    """
    from deepstate.api.exporting import serve_export

    if export is None:
        server = Workspace(named_folder(folder)).serve_model(host, port, collect=collect)
    elif collect:
        raise InputError("--collect needs a workspace, since an export has no pool.")
    else:
        server = serve_export(export, host, port, trust)
    with server:
        click.echo(server.address)
        log.info('POST {"rows": [...]} to /predict. Ctrl-C ends.')
        server.wait()


@click.command()
@click.argument("out", metavar="[DIR]", type=PATH, required=False)
@click.option(
    "--format",
    type=click.Choice(["keras", "torch", "onnx", "mlflow"]),
    help="onnx serves with ONNX Runtime and NumPy alone, and mlflow is that as an MLflow model. "
    "Default: the model's own.",
)
@model_option
@workspace_option
def export(workspace: Workspace, out: Path | None, format: str | None, model: int | None) -> None:
    """Write the current model to DIR (default: export/model-N), to be served without DeepState."""
    click.echo(workspace.export(out, model=model, format=format))


@click.command()
@click.argument("model", type=click.IntRange(0))
@click.option(
    "--reason", default="", help="Why, for the record. It is needed to overrule the gate."
)
@workspace_option
def promote(workspace: Workspace, model: int, reason: str) -> None:
    """Approve a model that waits for it, or overrule the gate.

    MODEL is the number of the round that trained it. `deepstate rollback` undoes this.
    """
    event = workspace.promote(model, reason=reason)
    click.echo(f"Model {event['to']} is current, in place of model {event['from']}.")


@click.command()
@click.argument("model", type=click.IntRange(0), required=False)
@reason_option
@workspace_option
def rollback(workspace: Workspace, model: int | None, reason: str) -> None:
    """Make an earlier model current: by default, the one that the current model replaced.

    MODEL is the number of the round that trained it. The first model is 0.
    """
    event = workspace.rollback(model, reason=reason)
    click.echo(f"Model {event['to']} is current, in place of model {event['from']}.")


COMMANDS = [predict, evaluate, serve, export, promote, rollback]
