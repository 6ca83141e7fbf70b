"""What the commands share."""

import json
from collections.abc import Callable, Iterable
from functools import wraps
from pathlib import Path
from typing import Any

import click

from deepstate.api.guard import guarded
from deepstate.api.settings import assigned
from deepstate.api.workspace import Workspace

PATH = click.Path(path_type=Path)
EXISTING = click.Path(exists=True, path_type=Path)
FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
reason_option = click.option("--reason", default="", help="Why, for the record.")
by_option = click.option("--by", metavar="NAME", help="Who decided. By default, your login.")
folder_option = click.option(
    "-C", "folder", type=PATH, metavar="DIR", help="The workspace. Default: the current folder."
)
model_option = click.option(
    "--model", type=click.IntRange(0), metavar="N", help="Another model than the current one."
)
settings_option = click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="KEY=VALUE",
    callback=lambda context, option, assignments: assigned(assignments),
    help="A setting of params.yaml, such as data.text_column=body. May be repeated.",
)


def named_folder(folder: Path | None) -> Path:
    """The `-C DIR` after the command's name, else the one before it, else the current folder."""
    return folder or click.get_current_context().find_root().obj or Path()


def workspace_option(function: Callable[..., Any]) -> Callable[..., Any]:
    """Add `-C DIR`, which also works before the command's name, and pass on `workspace`."""

    @folder_option
    @wraps(function)
    def with_workspace(folder: Path | None, **options: Any) -> Any:
        workspace = Workspace(named_folder(folder))
        with guarded(workspace.path):
            return function(workspace=workspace, **options)

    return with_workspace


def echo_lines(lines: Iterable[str]) -> None:
    for line in lines:
        click.echo(line)


def echo_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2, ensure_ascii=False))
