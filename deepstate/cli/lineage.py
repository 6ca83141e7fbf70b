"""`deepstate lineage`."""

import json

import click

from deepstate.api import terminal
from deepstate.api.workspace import Workspace
from deepstate.cli.common import echo_json, json_option, workspace_option
from deepstate.errors import InputError


@click.command("lineage")
@click.argument("bare_row", metavar="[ID]", required=False)
@click.option("--model", type=int, metavar="N", help="The model of round N; 0 is the first.")
@click.option("--row", metavar="ID", help="The row or variant with this id.")
@click.option("--openlineage", is_flag=True, help="Print the rounds as OpenLineage events.")
@json_option
@workspace_option
def command(
    workspace: Workspace,
    bare_row: str | None,
    model: int | None,
    row: str | None,
    openlineage: bool,
    as_json: bool,
) -> None:
    """Say what made the current model, another model, or what became of the row ID."""

    if bare_row is not None and row is not None:
        raise InputError("Give only one of a row's id, --model and --openlineage.")
    row = bare_row if row is None else row
    answer = workspace.lineage(row, model=model, openlineage=openlineage)
    if as_json:
        echo_json(answer)
    elif openlineage:
        click.echo("\n".join(map(json.dumps, answer)))
    else:
        click.echo(terminal.lineage_text(answer, of_row=row is not None))
