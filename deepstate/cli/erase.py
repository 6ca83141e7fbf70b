"""`deepstate data erase`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from deepstate._text import printable
from deepstate.api.workspace import Workspace
from deepstate.cli.common import workspace_option
from deepstate.errors import InputError, some

if TYPE_CHECKING:
    from deepstate.workspace.erasure.erase import Erasure

_MOST_LINES = 30


@click.command("erase")
@click.argument("ids", metavar="[ID]...", nargs=-1)
@click.option("--matching", metavar="TEXT", help="Every row that holds this, in any letter case.")
@click.option("--yes", is_flag=True, help="Do not ask first.")
@click.option("--reason", default="", help="Why, for the record. Keep personal data out.")
@click.option("--by", metavar="NAME", help="Who decided. By default, your login.")
@workspace_option
def erase(
    workspace: Workspace,
    ids: tuple[str, ...],
    matching: str | None,
    yes: bool,
    reason: str,
    by: str | None,
) -> None:
    """Remove rows and their content from the workspace, for good."""
    if not yes:
        click.echo("\n".join(_preview(workspace.erase(ids, matching=matching, dry_run=True))))
        try:
            agreed = click.confirm("Erase? This cannot be undone")
        except click.Abort:
            agreed = False
        if not agreed:
            raise InputError("Nothing was erased. Answer y, or add --yes.")
    done = workspace.erase(ids, matching=matching, reason=reason, by=by)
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
