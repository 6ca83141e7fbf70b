"""What to do next, once labels have come in."""

from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from deepstate.workspace.folder import WorkspaceFolder


def echo_next_step(workspace: "WorkspaceFolder") -> None:
    known = workspace.resolution()
    name = known.newest_batch
    if name is None:
        return
    click.echo(f"Round {known.batches[name].round}: {known.progress(name).describe()}.")
    if known.ties:
        click.echo("Ties stay out of training. Review them with `deepstate labels serve`.")
    if any(round_.cutoff.exists() for round_ in workspace.rounds()[-1:]):
        click.echo("This round has taken its labels. Later answers join the next one.")
    elif known.may_proceed(name, workspace.settings.labeling):
        click.echo("Next: `deepstate run`.")
    else:
        click.echo("The round waits for more. `deepstate run --proceed` goes on without them.")
