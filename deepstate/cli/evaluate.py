"""`deepstate evaluate`."""

from pathlib import Path

import click

from deepstate._text import columns, percent
from deepstate.api.settings import assigned
from deepstate.api.workspace import Workspace
from deepstate.cli import common


@click.command("evaluate")
@click.argument("file", type=click.Path(exists=True, path_type=Path))
@common.json_option
@common.model_option
@common.settings_option
@common.workspace_option
def command(
    workspace: Workspace,
    file: Path,
    as_json: bool,
    model: int | None,
    assignments: tuple[str, ...],
) -> None:
    """Score the current model on a labeled file or folder."""

    found = workspace.evaluate(file, model=model, settings=assigned(assignments))
    if as_json:
        common.echo_json(found)
        return
    lines = [
        [name, f"{own['rows']:,}", *(percent(own[key]) for key in ("precision", "recall", "f1"))]
        for name, own in found["per_class"].items()
    ]
    low, high = map(percent, found["accuracy_interval"])
    click.echo(columns([["Class", "Rows", "Precision", "Recall", "F1"], *lines]))
    name = (
        f"micro F1 {percent(found['micro_f1'])}, exact match" if "micro_f1" in found else "accuracy"
    )
    click.echo(
        f"\nModel {found['model']} on {found['rows']:,} rows: {name} "
        f"{percent(found['accuracy'])} ({low} to {high}), macro F1 {percent(found['macro_f1'])}."
    )
