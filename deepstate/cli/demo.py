"""`deepstate demo`."""

from pathlib import Path
from typing import Any

import click

from deepstate.api import terminal
from deepstate.api.workspace import Workspace


@click.command("demo")
@click.argument("folder", metavar="[DIR]", type=click.Path(path_type=Path), required=False)
@click.option(
    "--dataset",
    type=click.Choice(["digits", "mnist", "fashion", "snips"]),
    default="digits",
    show_default=True,
    help="digits is built in. The others are downloaded, unless --data-dir has them.",
)
@click.option(
    "--data-dir",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A folder with the data set's files.",
)
@click.option("--rounds", type=click.IntRange(1), default=2, show_default=True, help="How many.")
def command(folder: Path | None, dataset: Any, data_dir: Path | None, rounds: int) -> None:
    """Run rounds on public data with simulated labeling, in DIR (default: demo/DATASET)."""

    root = folder or click.get_current_context().find_root().obj or Path("demo", dataset)
    workspace = Workspace.demo(root, dataset=dataset, data_dir=data_dir, rounds=rounds)
    click.echo(terminal.demo_table(workspace))
    click.echo(f"\nWorkspace: {workspace.path}\nReport: {workspace.report()}")
