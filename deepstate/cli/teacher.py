"""`deepstate teacher`."""

import click

from deepstate.api.workspace import Workspace
from deepstate.cli.common import workspace_option


@click.command("teacher")
@click.option("--encoder", metavar="NAME", help="A sentence encoder: Hugging Face name or folder.")
@click.option("--no-download", is_flag=True, help="For text, use character n-grams alone.")
@workspace_option
def command(workspace: Workspace, encoder: str | None, no_download: bool) -> None:
    """Turn the teacher on. For text this downloads a sentence encoder, once."""

    if encoder and no_download:
        raise click.UsageError("Give --encoder or --no-download, not both.")
    name = workspace.teacher(encoder=encoder, download=not no_download)
    click.echo(f"The teacher is on{f', with the encoder {name}' if name else ''}.")
