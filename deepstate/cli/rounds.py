"""The commands that make a workspace and run its rounds."""

import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from deepstate.api import running, terminal
from deepstate.api.settings import read_budget
from deepstate.api.workspace import Workspace
from deepstate.cli.common import (
    EXISTING,
    FOLDER,
    PATH,
    echo_json,
    echo_lines,
    json_option,
    workspace_option,
)
from deepstate.cli.flags import flag_values, model_flags


@click.command()
@click.argument("folder", metavar="[DIR]", type=PATH, required=False)
@click.option(
    "--dataset",
    type=click.Choice(["digits", "mnist", "fashion", "snips"]),
    default="digits",
    show_default=True,
    help="digits is built in. The others are downloaded, unless --data-dir has them.",
)
@click.option("--data-dir", type=FOLDER, help="A folder with the data set's files.")
@click.option("--rounds", type=click.IntRange(1), default=2, show_default=True, help="How many.")
def demo(folder: Path | None, dataset: Any, data_dir: Path | None, rounds: int) -> None:
    """Run rounds on public data with simulated labeling, in DIR (default: demo/DATASET)."""
    root = folder or click.get_current_context().find_root().obj or Path("demo", dataset)
    workspace = Workspace.demo(root, dataset=dataset, data_dir=data_dir, rounds=rounds)
    click.echo(terminal.demo_table(workspace))
    click.echo(f"\nWorkspace: {workspace.path}\nReport: {workspace.report()}")


@click.command()
@click.argument("folder", metavar="DIR", type=PATH)
@click.option("--labeled", type=EXISTING, help="Rows that have labels. With none, give --classes.")
@click.option(
    "--pool",
    metavar="PATH|URL",
    required=True,
    help="Rows without: a file, a folder, or a database's URL with --set pool.query=SQL.",
)
@click.option(
    "--model",
    metavar="MODEL",
    help="Your model: a Keras or ONNX file, or MODULE:FUNCTION for PyTorch. Default: a new LSTM.",
)
@click.option("--budget", metavar="N", help="Labels a round: a count, or a share such as 0.05.")
@model_flags
def init(
    folder: Path,
    labeled: Path | None,
    pool: str,
    model: str | None,
    budget: str | None,
    **flags: Any,
) -> None:
    """Make a workspace on your data, and check your model against it.

    For text this downloads a sentence encoder. --set teacher.encoder=null stops that.
    """
    workspace = Workspace.create(
        folder,
        labeled=labeled,
        pool=pool,
        model=model,
        budget=read_budget(budget) if budget else None,
        settings=flag_values(flags),
        show=click.echo,
    )
    click.echo(f"Made the workspace {workspace.path}. Its settings are in params.yaml.")
    click.echo(f"Next: deepstate run -C {shlex.quote(str(folder))}")


@click.command()
@click.option("--proceed", is_flag=True, help="Go on with the labels that are in; wait no longer.")
@click.option(
    "--measure",
    type=click.IntRange(1),
    metavar="N",
    help="Ask for N labels that measure the current model, and train nothing.",
)
@workspace_option
def run(workspace: Workspace, **options: Any) -> None:
    """Go on until the round waits for labels, or is done."""
    echo_lines(terminal.run(workspace, **options))


@click.command()
@json_option
@workspace_option
def status(workspace: Workspace, as_json: bool) -> None:
    """Say where the workspace stands, and what to do next."""
    found = workspace.status()
    if as_json:
        echo_json(asdict(found))
    else:
        echo_lines(terminal.status_lines(workspace, found))


@click.command()
@click.option("--cron", metavar="EXPRESSION", help='When to tick, such as "0 6 * * 1-5".')
@click.option("--timezone", metavar="ZONE", help="For --cron, such as Europe/Berlin. Default: UTC.")
@click.option("--every", metavar="INTERVAL", help="Time between ticks, such as 90s, 15m, 6h or 1d.")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    help="For the local Prefect server and its UI. Default: 4200 if it is free, else any.",
)
@workspace_option
def schedule(workspace: Workspace, **options: Any) -> None:
    """Run rounds unattended, as a Prefect deployment, until stopped."""
    workspace.schedule(**options, announce=click.echo)


@click.command()
@click.option("--encoder", metavar="NAME", help="A sentence encoder: Hugging Face name or folder.")
@click.option("--no-download", is_flag=True, help="For text, use character n-grams alone.")
@workspace_option
def teacher(workspace: Workspace, encoder: str | None, no_download: bool) -> None:
    """Turn the teacher on. For text this downloads a sentence encoder, once."""
    if encoder and no_download:
        raise click.UsageError("Give --encoder or --no-download, not both.")
    name = workspace.teacher(encoder=encoder, download=not no_download)
    click.echo(f"The teacher is on{f', with the encoder {name}' if name else ''}.")


@click.command(hidden=True)
@click.argument("name")
@click.option("--round", "number", type=click.IntRange(0), default=0, help="0 is the base.")
@workspace_option
def stage(workspace: Workspace, name: str, number: int) -> None:
    """Run one stage, for `dvc repro`."""
    running.stage(workspace.path, name, number)


COMMANDS = [demo, init, run, status, schedule, teacher, stage]
