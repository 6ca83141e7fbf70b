"""`deepstate lineage`."""

import json
from typing import TYPE_CHECKING

import click

from deepstate.api.audit import AuditMethods
from deepstate.cli.common import echo_json, json_option, workspace_option
from deepstate.errors import InputError

if TYPE_CHECKING:
    from deepstate.workspace.folder import WorkspaceFolder


@click.command("lineage")
@click.argument("bare_row", metavar="[ID]", required=False)
@click.option("--model", type=int, metavar="N", help="The model of round N; 0 is the first.")
@click.option("--row", metavar="ID", help="The row or variant with this id.")
@click.option("--openlineage", is_flag=True, help="Print the rounds as OpenLineage events.")
@json_option
@workspace_option
def command(
    workspace: "WorkspaceFolder",
    bare_row: str | None,
    model: int | None,
    row: str | None,
    openlineage: bool,
    as_json: bool,
) -> None:
    """Say what made the current model, another model, or what became of the row ID."""
    from deepstate.reports.lineage import model_text, row_text

    if bare_row is not None and row is not None:
        raise InputError("Give only one of a row's id, --model and --openlineage.")
    row = bare_row if row is None else row
    answer = AuditMethods(workspace.root).lineage(row, model=model, openlineage=openlineage)
    if as_json:
        echo_json(answer)
    elif openlineage:
        click.echo("\n".join(map(json.dumps, answer)))
    else:
        click.echo(model_text(answer) if row is None else row_text(answer))
