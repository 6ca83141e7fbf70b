"""`deepstate classes`: list, rename and merge the classes."""

import click

from deepstate.api.workspace import Workspace
from deepstate.cli.common import echo_json, json_option, workspace_option
from deepstate.cli.data import record_options


@click.group("classes")
def command() -> None:
    """Rename and merge classes, without losing a label."""


@command.command("list")
@json_option
@workspace_option
def list_(workspace: Workspace, as_json: bool) -> None:
    """Print the classes under today's names."""
    classes = workspace.classes()
    if as_json:
        echo_json(classes)
    else:
        click.echo("\n".join(classes))


@command.command()
@click.argument("old")
@click.argument("new")
@record_options
@workspace_option
def rename(workspace: Workspace, old: str, new: str, reason: str, by: str | None) -> None:
    """Give a class another name, in every label and model."""
    _echo(workspace.rename_class(old, new, reason=reason, by=by))


@command.command()
@click.argument("classes", nargs=-1, required=True)
@click.option("--into", required=True, metavar="NAME", help="One of them, or any other name.")
@record_options
@workspace_option
def merge(
    workspace: Workspace, classes: tuple[str, ...], into: str, reason: str, by: str | None
) -> None:
    """Make one class of several, in every label and model."""
    _echo(workspace.merge_classes(classes, into, reason=reason, by=by))


def _echo(names: dict[str, str]) -> None:
    for old, new in names.items():
        click.echo(f'"{old}" is now "{new}".')
    click.echo("Labels and predictions follow at once. Files that are out may keep the old names.")
