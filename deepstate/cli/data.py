"""`deepstate data`: add labeled rows, and export them all."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from deepstate.api.curating import CuratingMethods
from deepstate.cli.common import settings_option, workspace_option
from deepstate.cli.erase import erase
from deepstate.errors import some

if TYPE_CHECKING:
    from deepstate.workspace.folder import WorkspaceFolder

log = logging.getLogger(__name__)


def record_options(function: Callable[..., Any]) -> Callable[..., Any]:
    """What the ledger notes of a change."""
    by = click.option("--by", metavar="NAME", help="Who decided. By default, your login.")
    return click.option("--reason", default="", help="Why, for the record.")(by(function))


@click.group("data")
def command() -> None:
    """Add, export and erase rows."""


command.add_command(erase)


@command.command()
@click.argument("file", type=click.Path(path_type=Path))
@record_options
@settings_option
@workspace_option
def add(
    workspace: "WorkspaceFolder",
    file: Path,
    reason: str,
    by: str | None,
    assignments: tuple[str, ...],
) -> None:
    """Add rows that were labeled elsewhere, in any form that `init --labeled` reads."""
    from deepstate.workspace.params import assign

    settings: dict[str, Any] = {}
    for assignment in assignments:
        assign(settings, assignment)
    # As with git, a path may also be relative to the folder that -C names.
    if not file.exists() and (workspace.root / file).exists():
        file = workspace.root / file
    done = CuratingMethods(workspace.root).add_data(file, reason=reason, by=by, settings=settings)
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


@command.command()
@click.argument("file", type=click.Path(path_type=Path))
@workspace_option
def export(workspace: "WorkspaceFolder", file: Path) -> None:
    """Write every labeled row with today's label, as .csv, .parquet or .jsonl."""
    table = CuratingMethods(workspace.root).export_data(file)
    beside = ", with their arrays beside it" if "array" in table else ""
    click.echo(f"Wrote {len(table):,} rows to {file}{beside}.")
