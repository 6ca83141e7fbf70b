"""`deepstate compare`."""

from pathlib import Path
from typing import Any

import click

from deepstate._text import columns
from deepstate.api.settings import read_budget
from deepstate.api.workspace import Workspace
from deepstate.cli.common import echo_json, folder_option, json_option, named_folder
from deepstate.cli.flags import (
    PATH,
    flag_values,
    model_and_data,
    model_and_data_flags,
    outside_a_workspace,
)
from deepstate.errors import InputError


@click.command("compare")
@click.option(
    "--model", metavar="MODEL", help="Your model. Default: the workspace's, or a new LSTM."
)
@click.option("--labeled", type=PATH, help="Labeled rows: held-out ones, or the first file.")
@click.option("--pool", type=PATH, help="Unlabeled rows with ids, to play whole rounds on.")
@click.option("--truth", type=PATH, help="The pool's ids and labels: what people would answer.")
@click.option("--future", type=PATH, help="Later labeled rows, on which each round is scored.")
@click.option("--rounds", type=click.IntRange(1), default=3, show_default=True)
@click.option("--budget", help="A count, or a share of the pool. Default: 10%; for rounds, 100.")
@click.option(
    "--strategy",
    "strategies",
    multiple=True,
    help="A name or module:object; may be repeated. Default: all but the coverage baselines; "
    "for rounds, auto, margin and random.",
)
@click.option(
    "--repeats", "--seeds", "repeats", type=click.IntRange(1), help="Default: 10; for rounds, 3."
)
@click.option("--seed", type=click.IntRange(0), help="The first seed. Default: 0.")
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Where compare.csv and compare.png go. Default: the workspace or the current folder.",
)
@folder_option
@json_option
@model_and_data_flags
def command(
    model: str | None,
    labeled: Path | None,
    rounds: int,
    budget: str | None,
    strategies: tuple[str, ...],
    repeats: int | None,
    seed: int | None,
    out: Path | None,
    folder: Path | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """See what each strategy would have done on your data, before anyone labels a row.

    With --pool, --truth and --future it plays whole rounds in memory, and scores each on the
    future file. --set then takes any setting. Without them it replays labeling on held-out rows,
    and counts the errors found: give --model and --labeled. In a workspace, give neither.
    """
    files = {name: path for name in ("pool", "truth", "future") if (path := flags.pop(name))}
    amount = read_budget(budget) if budget else None
    if not files and repeats == 1:
        raise InputError("Give at least 2 repeats.")
    if model or labeled or any(flags.values()):
        if files and ("pool" not in files or not (labeled or flags["classes"])):
            raise InputError("Outside a workspace, give --pool, and --labeled or --classes.")
        if not files and not (model and labeled):
            raise InputError(
                "Give both --model and --labeled. In a workspace, give no flag for model or data."
            )
        from deepstate.api.comparing import Comparison, compare_files

        asked = Comparison(strategies, rounds, amount, repeats, seed, (out or Path()).resolve())
        with outside_a_workspace():
            values = flag_values(model, flags) if files else model_and_data(model, flags)
            result = compare_files(values, labeled, files, asked)
    else:
        result = Workspace(named_folder(folder)).compare(
            rounds=rounds,
            strategies=strategies,
            budget=amount,
            repeats=repeats,
            seed=seed,
            out=out,
            **files,
        )
    if as_json:
        echo_json(result)
    else:
        (_show_curves if files else _show_errors)(result)
        click.echo(f"\n{result['verdict']}\nThe plot is {result['plot']}.")


def _show_curves(result: dict[str, Any]) -> None:

    click.echo(
        f"The model in service: {result['metric']} on {result['future_rows']:,} future rows. "
        f"Means of {result['seeds']} seeds, with 95% intervals.\n"
    )
    lines: dict[str, list[str]] = {}
    for point in result["curves"]:
        margin = "" if point["margin"] is None else f" ± {point['margin']:.3f}"
        lines.setdefault(point["strategy"], []).append(f"{point['score']:.3f}{margin}")
    labels = {point["round"]: f"{point['labels']:,.0f} labels" for point in result["curves"]}
    click.echo(columns([["", *labels.values()], *([name, *own] for name, own in lines.items())]))


def _show_errors(result: dict[str, Any]) -> None:
    click.echo(
        f"Labeling {result['budget']:,} of {result['pool_rows']:,} rows, of which the model gets "
        f"{result['errors_in_pool']:,.0f} wrong. Means of {result['repeats']} replays, with 95% "
        "intervals.\n"
    )
    width = max(len("strategy"), *(len(line["strategy"]) for line in result["strategies"]))
    click.echo(f"{'strategy':{width}}  {'errors found':>16}  {'labels saved against random':>28}")
    for line in result["strategies"]:
        found = f"{line['errors_found']:,.1f} ± {line['errors_found_margin']:.1f}"
        saved = f"{round(line['labels_saved']):,} ± {line['labels_saved_margin']:,.0f}"
        click.echo(f"{line['strategy']:{width}}  {found:>16}  {saved:>28}")
