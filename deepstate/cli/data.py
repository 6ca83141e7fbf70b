"""`deepstate data` and `deepstate classes`: changing the labeled rows, and exporting them."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from deepstate._text import printable
from deepstate.api.workspace import Workspace
from deepstate.cli.common import (
    PATH,
    by_option,
    echo_json,
    echo_lines,
    json_option,
    reason_option,
    settings_option,
    workspace_option,
)
from deepstate.errors import InputError, some

if TYPE_CHECKING:
    from deepstate.workspace.erasure.erase import Erasure

log = logging.getLogger(__name__)

_MOST_LINES = 30


@click.group()
def data() -> None:
    """Add, export and erase rows."""


@data.command()
@click.argument("file", type=PATH)
@reason_option
@by_option
@settings_option
@workspace_option
def add(workspace: Workspace, file: Path, **options: Any) -> None:
    """Add rows that were labeled elsewhere, in any form that `init --labeled` reads."""
    done = workspace.add_data(file, **options)
    if done.disputed:
        log.warning(
            "The file gives another label to the content of these rows, which keep theirs: %s. "
            "`deepstate labels import FILE --review` corrects them by id.",
            some(done.disputed, 20),
        )
    splits = ", ".join(f"{count:,} {name}" for name, count in sorted(done.splits.items()))
    click.echo(f"Rows added: {sum(done.splits.values()):,}" + (f" ({splits})." if splits else "."))
    for count, what in (
        (done.from_pool, "Of these, in the pool and no longer to be asked for"),
        (done.known, "Left out, as labeled already"),
        (done.erased, "Left out, as erased"),
    ):
        if count:
            click.echo(f"{what}: {count:,}.")
    if done.splits:
        click.echo("The next training takes them in.")


@data.command()
@click.argument("file", type=PATH)
@workspace_option
def export(workspace: Workspace, file: Path) -> None:
    """Write every labeled row with today's label, as .csv, .parquet or .jsonl."""
    table = workspace.export_data(file)
    beside = ", with their arrays beside it" if "array" in table else ""
    click.echo(f"Wrote {len(table):,} rows to {file}{beside}.")


@data.command()
@click.argument("ids", metavar="[ID]...", nargs=-1)
@click.option("--matching", metavar="TEXT", help="Every row that holds this, in any letter case.")
@click.option("--yes", is_flag=True, help="Do not ask first.")
@click.option("--reason", default="", help="Why, for the record. Keep personal data out.")
@by_option
@workspace_option
def erase(workspace: Workspace, yes: bool, **options: Any) -> None:
    """Remove rows and their content from the workspace, for good."""
    if not yes:
        click.echo("\n".join(_preview(workspace.erase(**options, dry_run=True))))
        try:
            agreed = click.confirm("Erase? This cannot be undone")
        except click.Abort:
            agreed = False
        if not agreed:
            raise InputError("Nothing was erased. Answer y, or add --yes.")
    done = workspace.erase(**options)
    erased = list(dict.fromkeys(row["id"] for row in done.rows))
    click.echo(
        f"Erased {some(erased, _MOST_LINES)}. Files blanked: "
        f"{len(done.blanked):,}; deleted: {len(done.deleted):,}; removed from DVC's cache: "
        f"{done.cached:,}."
    )
    click.echo(_section("Not erased, and yours to see to:", done.out_of_reach))


def _preview(plan: "Erasure") -> Iterator[str]:
    rows = [
        f"{row['id']} ({row['set']})" + (f": {row['text'][:200]}" if "text" in row else "")
        for row in plan.rows
    ]
    yield _section("These rows go, with their variants and labels:", rows)
    yield _section("Their content is overwritten in:", plan.blanked)
    yield _section("These files are deleted:", plan.deleted)
    yield f"Objects that go from DVC's cache: {plan.cached:,}"
    yield _section("This cannot reach:", plan.out_of_reach)


def _section(title: str, lines: list[str]) -> str:
    shown = some([*map(printable, lines)], _MOST_LINES, "\n  ")
    return f"{title}\n  {shown or 'none'}"


@click.group()
def classes() -> None:
    """Rename and merge classes, without losing a label."""


@classes.command("list")
@json_option
@workspace_option
def list_(workspace: Workspace, as_json: bool) -> None:
    """Print the classes under today's names."""
    names = workspace.classes()
    if as_json:
        echo_json(names)
    else:
        echo_lines(names)


@classes.command()
@click.argument("old")
@click.argument("new")
@reason_option
@by_option
@workspace_option
def rename(workspace: Workspace, **options: Any) -> None:
    """Give a class another name, in every label and model."""
    _echo(workspace.rename_class(**options))


@classes.command()
@click.argument("classes", nargs=-1, required=True)
@click.option("--into", required=True, metavar="NAME", help="One of them, or any other name.")
@reason_option
@by_option
@workspace_option
def merge(workspace: Workspace, **options: Any) -> None:
    """Make one class of several, in every label and model."""
    _echo(workspace.merge_classes(**options))


def _echo(names: dict[str, str]) -> None:
    for old, new in names.items():
        click.echo(f'"{old}" is now "{new}".')
    click.echo("Labels and predictions follow at once. Files that are out may keep the old names.")


COMMANDS = [data, classes]
