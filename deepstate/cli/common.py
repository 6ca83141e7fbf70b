"""What the commands share."""

import json
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click

from deepstate.errors import DeepStateError, some

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
folder_option = click.option(
    "-C",
    "folder",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="The workspace to act on, in place of the current folder.",
)


def named_folder(folder: Path | None) -> Path:
    """The `-C DIR` after the command's name, else the one before it, else the current folder."""
    return folder or click.get_current_context().find_root().obj or Path()


def workspace_option(function: Callable[..., Any]) -> Callable[..., Any]:
    """Add `-C DIR`, which also works before the command's name, and pass on `workspace`."""

    @folder_option
    @wraps(function)
    def with_workspace(folder: Path | None, **options: Any) -> Any:
        from deepstate.workspace.folder import WorkspaceFolder

        workspace = WorkspaceFolder.find(named_folder(folder))
        try:
            return function(workspace=workspace, **options)
        except (ValueError, LookupError, EOFError) as error:
            # Each library fails in its own way on a damaged file, and seldom names it.
            from deepstate.workspace.audit.verify import verify

            if isinstance(error, DeepStateError) or not (damage := verify(workspace).damage):
                raise
            raise DeepStateError(
                f"The workspace is damaged: {some(damage, 3, '; ')}. "
                "`deepstate verify` says how to mend it."
            ) from error

    return with_workspace


def echo_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2, ensure_ascii=False))


settings_option = click.option(
    "--set",
    "assignments",
    multiple=True,
    metavar="KEY=VALUE",
    help="Any setting of params.yaml, such as data.text_column=body. May be repeated.",
)
