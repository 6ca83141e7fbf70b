"""The commands that pick rows with no workspace, and that compare ways to pick."""

from pathlib import Path
from typing import Any

import click

from deepstate._text import columns
from deepstate.api import running
from deepstate.api.settings import read_budget
from deepstate.api.workspace import Workspace
from deepstate.cli.common import (
    EXISTING,
    FOLDER,
    PATH,
    echo_json,
    folder_option,
    json_option,
    named_folder,
)
from deepstate.cli.flags import (
    MODEL_HELP,
    flag_values,
    model_and_data,
    model_and_data_flags,
    outside_a_workspace,
)
from deepstate.errors import InputError


@click.command()
@click.option("--model", required=True, metavar="MODEL", help=MODEL_HELP)
@click.option(
    "--pool", required=True, type=EXISTING, help="The unlabeled rows: a file or a folder."
)
@click.option(
    "--budget", required=True, metavar="N", help="A count, or a share such as 0.1 or 10%."
)
@click.option(
    "--out",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="The CSV to write.",
)
@click.option("--labeled", type=EXISTING, help="Labeled rows that the model was not trained on.")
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
def select(
    pool: Path, labeled: Path | None, out: Path, budget: str, seed: int, **flags: Any
) -> None:
    """Pick rows from a pool once, with no workspace."""
    from deepstate.api.select_files import write_selection

    how = {"budget": read_budget(budget), "strategy": flags["strategy"], "aim": flags["aim"]}
    with outside_a_workspace():
        picked = write_selection(model_and_data(flags), pool, labeled, out, seed, **how)
    click.echo(picked.explanation)
    click.echo(f"Wrote {len(picked):,} rows, picked by {picked.strategy}, to {out}.")


@click.command()
@click.option(
    "--model", metavar="MODEL", help="Your model. Default: the workspace's, or a new LSTM."
)
@click.option("--labeled", type=EXISTING, help="Labeled rows: held-out ones, or the first file.")
@click.option("--pool", type=EXISTING, help="Unlabeled rows with ids, to play whole rounds on.")
@click.option("--truth", type=EXISTING, help="The pool's ids and labels: what people would answer.")
@click.option("--future", type=EXISTING, help="Later labeled rows, on which each round is scored.")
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
def compare(labeled: Path | None, folder: Path | None, as_json: bool, **flags: Any) -> None:
    """See what each strategy would have done on your data, before anyone labels a row.

    With --pool, --truth and --future it plays whole rounds in memory, and scores each on the
    future file. --set then takes any setting. Without them it replays labeling on held-out rows,
    and counts the errors found: give --model and --labeled. In a workspace, give neither.
    """
    files = {name: path for name in ("pool", "truth", "future") if (path := flags.pop(name))}
    asked = {name: flags.pop(name) for name in ("strategies", "rounds", "repeats", "seed", "out")}
    asked["budget"] = read_budget(budget) if (budget := flags.pop("budget")) else None
    if not files and asked["repeats"] == 1:
        raise InputError("Give at least 2 repeats.")
    if labeled or any(flags.values()):
        if files and ("pool" not in files or not (labeled or flags["classes"])):
            raise InputError("Outside a workspace, give --pool, and --labeled or --classes.")
        if not files and not (flags["model"] and labeled):
            raise InputError(
                "Give both --model and --labeled. In a workspace, give no flag for model or data."
            )
        from deepstate.api.comparing import Comparison, compare_files

        asked["out"] = (asked["out"] or Path()).resolve()
        with outside_a_workspace():
            values = flag_values(flags) if files else model_and_data(flags)
            result = compare_files(values, labeled, files, Comparison(**asked))
    else:
        result = Workspace(named_folder(folder)).compare(**asked, **files)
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
    lines = [["strategy", "errors found", "labels saved against random"]]
    for line in result["strategies"]:
        found = f"{line['errors_found']:,.1f} ± {line['errors_found_margin']:.1f}"
        saved = f"{round(line['labels_saved']):,} ± {line['labels_saved_margin']:,.0f}"
        lines.append([line["strategy"], found, saved])
    click.echo(columns(lines))


@click.command()
@click.option(
    "--out",
    type=PATH,
    default="benchmark",
    show_default=True,
    metavar="DIR",
    help="Where models, tables and plots go. A run goes on from what is there.",
)
@click.option("--data-dir", type=FOLDER, help="The folder that holds a folder for each data set.")
@click.option(
    "--subject",
    "names",
    multiple=True,
    metavar="NAME",
    help="A subject such as mnist-lstm; may be repeated. digits-lstm is small and needs no data. "
    "Default: the ten of full size.",
)
@click.option(
    "--scenario",
    "teams",
    multiple=True,
    metavar="NAME",
    help="Play whole rounds on real traffic instead, such as banking, or all. May be repeated.",
)
@click.option(
    "--arm",
    "arms",
    multiple=True,
    metavar="NAME",
    help="How a scenario is played, such as default or no-teacher. Default: every way.",
)
@click.option(
    "--sets", type=click.IntRange(2), default=30, show_default=True, help="Candidate sets."
)
@click.option(
    "--seeds",
    type=click.IntRange(0),
    default=3,
    show_default=True,
    help="Retraining runs for each strategy or arm; 0 leaves retraining out.",
)
def benchmark(out: Path, **options: Any) -> None:
    """Compare the strategies on the paper's models and data, or whole rounds on real traffic."""
    report = running.benchmark(out, **options)
    click.echo(report.read_text("utf-8"))
    click.echo(f"The tables and plots are in {out}; start at {report}.")


COMMANDS = [select, compare, benchmark]
