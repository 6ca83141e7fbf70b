"""`deepstate select`."""

import csv
from pathlib import Path
from typing import Any

import click

from deepstate._files import atomic
from deepstate.cli.flags import (
    MODEL,
    MODEL_HELP,
    model_and_data,
    model_and_data_flags,
    outside_a_workspace,
)
from deepstate.errors import InputError

PATH = click.Path(exists=True, path_type=Path)


def read_budget(text: str) -> int | float:
    """A count such as 200, or a share such as 0.1 or 10%."""
    from deepstate.selection.options import check_budget

    try:
        if text.endswith("%"):
            budget = float(text[:-1]) / 100
        else:
            budget = float(text) if "." in text else int(text)
    except ValueError:
        raise InputError(
            f'The budget is "{text}". Give a count such as 200, or a share such as 0.1 or 10%.'
        ) from None
    return check_budget(budget)


@click.command("select")
@click.option("--model", required=True, type=MODEL, help=MODEL_HELP)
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
    from deepstate.labeling.cells import as_text, id_as_text
    from deepstate.selection.choose import find_strategy
    from deepstate.selection.options import SelectOptions

    with outside_a_workspace():
        find_strategy(strategy)
        options = SelectOptions(budget=read_budget(budget), strategy=strategy, aim=aim)
        model_options, data = model_and_data(model, flags)
        _check_out(out)

        from deepstate.api.select_files import select_from_files

        picked, table = select_from_files(
            model_options, data, options, pool=pool, labeled=labeled, seed=seed
        )
    ids, rest = table.pop("id"), table.astype(str).itertuples(index=False)
    with atomic(out) as temporary, temporary.open("w", encoding="utf-8", newline="") as stream:
        writer = csv.writer(stream)
        writer.writerow(["id", "score", "reason", *table.columns])
        for row, score, reason, cells in zip(ids, picked.scores, picked.reasons, rest, strict=True):
            writer.writerow([id_as_text(row), f"{score:.6g}", *map(as_text, (reason, *cells))])
    click.echo(picked.explanation)
    click.echo(f"Wrote {len(picked):,} rows, picked by {picked.strategy}, to {out}.")


def _check_out(out: Path) -> None:
    """Replace only an earlier selection, and not one to which somebody has added columns."""
    if out.suffix.lower() != ".csv":
        raise InputError(f"--out is written as CSV. Name it {out.with_suffix('.csv')}.")
    if out.is_file() and out.stat().st_size:
        with out.open(encoding="utf-8", errors="replace", newline="") as stream:
            header = stream.readline().strip()
        if header not in (f"id,score,reason,{text}source,line" for text in ("", "text,")):
            raise InputError(
                f"{out} exists, and is not an untouched selection. Name another file with --out."
            )
