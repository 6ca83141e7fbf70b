"""`deepstate init`."""

import shlex
from pathlib import Path

import click

from deepstate.api.settings import assigned
from deepstate.api.workspace import Workspace
from deepstate.cli.common import settings_option

_EXISTING = click.Path(exists=True, path_type=Path)


@click.command("init")
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.option("--labeled", type=_EXISTING, help="Rows that have labels. With none, give --classes.")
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
@click.option("--weights", type=_EXISTING, help="The weights for an architecture JSON.")
@click.option("--tokenizer", type=_EXISTING, help="The model's Keras 2 tokenizer, as JSON.")
@click.option("--vocabulary", type=_EXISTING, help="The model's words, one a line.")
@click.option("--classes", metavar="A,B,...", help="Class names in the model's output order.")
@click.option("--preprocess", metavar="MODULE:FUNCTION", help="Turns rows into the model's inputs.")
@click.option("--custom-objects", metavar="MODULE", help="Defines the model's custom layers.")
@click.option("--trust", is_flag=True, help="Let the model's file run its own code (Lambda).")
@settings_option
def command(
    folder: Path,
    labeled: Path | None,
    pool: str,
    model: str | None,
    budget: str | None,
    classes: str | None,
    preprocess: str | None,
    custom_objects: str | None,
    trust: bool,
    assignments: tuple[str, ...],
    **files: Path | None,
) -> None:
    """Make a workspace on your data, and check your model against it.

    For text this downloads a sentence encoder. --set teacher.encoder=null stops that.
    """

    own = {"trust": trust, "preprocess": preprocess, "custom_objects": custom_objects, **files}
    flags = {f"model.{key}": value for key, value in own.items() if value}
    workspace = Workspace.create(
        folder,
        labeled=labeled,
        pool=pool,
        model=model,
        classes=[name.strip() for name in classes.split(",")] if classes else None,
        settings=flags | assigned([*([f"select.budget={budget}"] if budget else []), *assignments]),
        show=click.echo,
    )
    click.echo(f"Made the workspace {workspace.path}. Its settings are in params.yaml.")
    click.echo(f"Next: deepstate run -C {shlex.quote(str(folder))}")
