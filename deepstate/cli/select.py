"""`deepstate select`."""

from pathlib import Path
from typing import Any

import click

from deepstate.api.settings import read_budget
from deepstate.cli.flags import (
    MODEL_HELP,
    PATH,
    model_and_data,
    model_and_data_flags,
    outside_a_workspace,
)


@click.command("select")
@click.option("--model", required=True, metavar="MODEL", help=MODEL_HELP)
@click.option("--pool", required=True, type=PATH, help="The unlabeled rows: a file or a folder.")
@click.option(
    "--budget", required=True, metavar="N", help="A count, or a share such as 0.1 or 10%."
)
@click.option(
    "--out",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="The CSV to write.",
)
@click.option("--labeled", type=PATH, help="Labeled rows that the model was not trained on.")
@click.option("--strategy", default="auto", show_default=True, help="A name, or module:object.")
@click.option(
    "--aim",
    type=click.Choice(["find_errors", "improve_model"]),
    default="find_errors",
    show_default=True,
    help="What auto picks for.",
)
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
@model_and_data_flags
def command(
    model: str,
    pool: Path,
    budget: str,
    out: Path,
    labeled: Path | None,
    strategy: str,
    aim: Any,
    seed: int,
    **flags: Any,
) -> None:
    """Pick rows from a pool once, with no workspace."""
    from deepstate.api.select_files import write_selection

    with outside_a_workspace():
        values, amount = model_and_data(model, flags), read_budget(budget)
        picked = write_selection(
            values, pool, labeled, out, budget=amount, strategy=strategy, aim=aim, seed=seed
        )
    click.echo(picked.explanation)
    click.echo(f"Wrote {len(picked):,} rows, picked by {picked.strategy}, to {out}.")
