"""`deepstate compare`."""

from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from deepstate.cli.common import echo_json, folder_option, json_option, named_folder
from deepstate.cli.flags import model_and_data, model_and_data_flags, outside_a_workspace
from deepstate.cli.select import PATH, read_budget
from deepstate.errors import InputError

if TYPE_CHECKING:
    from deepstate.datasets.rows import Rows
    from deepstate.models.keras.classifier import Classifier
    from deepstate.workspace.folder import WorkspaceFolder


@click.command("compare")
@click.option("--model", type=PATH, help="Your model. Default: the workspace's current one.")
@click.option("--labeled", type=PATH, help="Labeled rows that the model was not trained on.")
@click.option("--budget", default="10%", show_default=True, help="A count, or a share of the pool.")
@click.option(
    "--strategy",
    "strategies",
    multiple=True,
    help="A name or module:object; may be repeated. Default: all but the coverage baselines.",
)
@click.option("--repeats", type=click.IntRange(2), default=10, show_default=True)
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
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
    model: Path | None,
    labeled: Path | None,
    budget: str,
    strategies: tuple[str, ...],
    repeats: int,
    seed: int,
    out: Path | None,
    folder: Path | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Replay labeling on your labeled rows, to see which strategy finds the most errors.

    Give --model and --labeled, or run it in a workspace to use its model and held-out rows.
    """
    from deepstate.selection.choose import find_strategy
    from deepstate.workspace.folder import WorkspaceFolder

    amount, out = read_budget(budget), out and out.resolve()
    if (model is None) != (labeled is None) or (model is None and any(flags.values())):
        raise InputError(
            "Give both --model and --labeled. In a workspace, give no flag for model or data."
        )
    with ExitStack() as stack:
        if model is None:
            workspace = WorkspaceFolder.find(named_folder(folder))
            stack.enter_context(workspace.entered())
        else:
            stack.enter_context(outside_a_workspace())
        for strategy in strategies:
            find_strategy(strategy)

        from deepstate.api.select_files import open_with_labels
        from deepstate.benchmark.comparison import compare

        if model is None or labeled is None:
            classifier, rows = _held_out(workspace)
        else:
            classifier, rows = open_with_labels(*model_and_data(model, flags), labeled)
        result = compare(
            classifier, rows, strategies, amount, repeats=repeats, seed=seed, out=out or Path.cwd()
        )
    (echo_json if as_json else _show)(result)


def _held_out(workspace: "WorkspaceFolder") -> "tuple[Classifier, Rows]":
    from deepstate.datasets.rows import concat
    from deepstate.datasets.store import StoredRows
    from deepstate.models.keras.classifier import load_classifier
    from deepstate.workspace.history import check_model, current_model
    from deepstate.workspace.layout import pipeline

    number = check_model(workspace, current_model(workspace))
    parts = [StoredRows(workspace.base.splits / name).load() for name in ("validation", "test")]
    rows = concat(parts)
    classifier = load_classifier(pipeline(workspace.root, number).model)
    return classifier, rows.take(~rows.table["digest"].duplicated())


def _show(result: dict[str, Any]) -> None:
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
    click.echo(f"\n{result['verdict']}\nThe plot is {result['plot']}.")
