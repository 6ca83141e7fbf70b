"""`deepstate data`: add labeled rows, and export them all."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from deepstate.api.settings import assigned
from deepstate.api.workspace import Workspace
from deepstate.cli.common import settings_option, workspace_option
from deepstate.cli.erase import erase
from deepstate.errors import some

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
    workspace: Workspace,
    file: Path,
    reason: str,
    by: str | None,
    assignments: tuple[str, ...],
) -> None:
    """Add rows that were labeled elsewhere, in any form that `init --labeled` reads."""
    done = workspace.add_data(file, reason=reason, by=by, settings=assigned(assignments))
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
def export(workspace: Workspace, file: Path) -> None:
    """Write every labeled row with today's label, as .csv, .parquet or .jsonl."""
    table = workspace.export_data(file)
    beside = ", with their arrays beside it" if "array" in table else ""
    click.echo(f"Wrote {len(table):,} rows to {file}{beside}.")
