"""`deepstate verify`."""

from collections.abc import Sequence
from pathlib import Path

import click

from deepstate.api.workspace import Workspace
from deepstate.cli.common import workspace_option
from deepstate.errors import some

_MOST_LINES = 200
_MEND = (
    "Git restores its files. To restore data, delete the named file and run "
    "`dvc checkout --force PATH` or `dvc pull PATH`. Always give the path, since data/labels may "
    "hold answers that DVC does not have yet. `deepstate labels restore` mends data/labels."
)


class _Verify(click.Command):
    def invoke(self, ctx: click.Context) -> object:
        """Check the file by which a workspace is opened, before that fails as a user's mistake."""
        from deepstate.api.audit import marker_damage

        folder = ctx.params["folder"] or ctx.find_root().obj or Path()
        _judge(marker_damage(folder), "The workspace is damaged. Restore the file with git.")
        return super().invoke(ctx)


@click.command("verify", cls=_Verify)
@click.option(
    "--replay",
    "number",
    type=click.IntRange(1),
    metavar="N",
    help="Also rebuild this closed round in a scratch folder, and compare.",
)
@workspace_option
def command(workspace: Workspace, number: int | None) -> None:
    """Rehash everything. Exits 1, naming whatever was changed or is missing."""
    found = workspace.verify(replay=number)
    for note in found.notes:
        click.echo(f"note: {note}")
    _judge(found.damage, f"The workspace is damaged. {_MEND}")
    click.echo(f"The workspace is intact: {found.files:,} files match their hashes.")
    if number and not found.replayed:
        click.echo(f"Round {number} was not replayed; the notes say why.")
    elif number:
        _judge(found.differences, f"Round {number} does not replay the same.")
        click.echo(f"Round {number} replays the same: {', '.join(found.replayed)}.")


def _judge(faults: Sequence[str], conclusion: str) -> None:
    if faults:
        # The name of an added file need not be valid Unicode.
        click.echo(some(faults, _MOST_LINES, "\n").encode(errors="replace").decode())
        click.echo(conclusion)
        click.get_current_context().exit(1)
