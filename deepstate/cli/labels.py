"""`deepstate labels`: take labels in, show them, and change what is asked."""

import csv
import io
import logging
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import click

from deepstate.cli.common import echo_json, json_option, workspace_option
from deepstate.errors import InputError, some

if TYPE_CHECKING:
    from deepstate.workspace.folder import WorkspaceFolder

log = logging.getLogger(__name__)


@click.group("labels")
def command() -> None:
    """Take labels in, and show them."""


@command.command("import")
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--labeler", metavar="NAME", help="Who labeled, where the file does not say.")
@click.option("--review", is_flag=True, help="Make these answers final, whatever the votes.")
@click.option("--skip-invalid", is_flag=True, help="Take the good rows of a file with bad ones.")
@click.option("--again", is_flag=True, help="Take answers even if later ones have replaced them.")
@click.option("--encoding", metavar="NAME", help="The file's encoding, if it is misjudged.")
@click.option("--sheet", metavar="NAME", help="The workbook's sheet with the labels.")
@workspace_option
def import_(
    workspace: "WorkspaceFolder",
    file: Path,
    labeler: str | None,
    review: bool,
    skip_invalid: bool,
    again: bool,
    encoding: str | None,
    sheet: str | None,
) -> None:
    """Import a filled-in CSV or xlsx file, or an export of Label Studio."""
    from deepstate.labeling.importing import import_file

    # As with git, a path may also be relative to the folder that -C names.
    if not file.exists() and (workspace.root / file).exists():
        file = workspace.root / file
    done = import_file(
        file,
        workspace.ledger,
        workspace.classes(),
        labeler=labeler,
        options=workspace.settings.labeling,
        review=review,
        skip_invalid=skip_invalid,
        again=again,
        encoding=encoding,
        sheet=sheet,
    )
    _version(workspace)
    if done.invalid:
        log.warning("Left out of %s:\n%s", file, some(done.invalid, 20, "\n"))
    if done.counted_as:
        log.warning(
            "The same file was imported without a name, so its answers count as those of %s. "
            "If %s is a second person who gave the same answers, --again adds them.",
            done.counted_as,
            labeler,
        )
    if done.outdated:
        log.warning(
            "%s of the answers were imported before and have since been replaced or reopened, "
            "so they were left out. --again takes them.",
            f"{done.outdated:,}",
        )
    if done.labelers:
        click.echo(
            f"Answers from {some(done.labelers)}: {done.new:,} new, "
            f"{done.corrected:,} corrected, {done.unchanged:,} already there."
        )
    else:
        click.echo(f"{file} holds no answers. Fill in its label column, save it, and import it.")
    _echo_next_step(workspace)


@command.command("list")
@json_option
@workspace_option
def list_(workspace: "WorkspaceFolder", as_json: bool) -> None:
    """Print the id and label of every resolved row, as CSV."""
    labels = workspace.resolution().labels.items()
    if as_json:
        echo_json([{"id": row, "label": label} for row, label in labels])
        return
    from deepstate.labeling.cells import as_text, id_as_text

    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["id", "label"])
    writer.writerows((id_as_text(row), as_text(label)) for row, label in labels)
    # As bytes, so that the CSV is UTF-8 in every locale.
    click.echo(text.getvalue().encode(), nl=False)


@command.command()
@json_option
@workspace_option
def progress(workspace: "WorkspaceFolder", as_json: bool) -> None:
    """Show how far each batch is, the ties, and how well labelers agree."""
    known = workspace.resolution()
    batches = [name for name in known.batches if name not in known.withdrawn]
    agreement, ties = known.agreement, known.ties
    if as_json:
        report = {
            "batches": [
                {"batch": name, "round": known.batches[name].round} | known.progress(name)._asdict()
                for name in batches
            ],
            "ties": ties,
            "agreement": agreement._asdict() if agreement else None,
        }
        echo_json(report)
        return
    for name in batches:
        click.echo(f"Round {known.batches[name].round}: {known.progress(name).describe()}.")
    if not batches:
        click.echo("No rows have been handed out yet. `deepstate run` hands out a batch.")
    if ties:
        click.echo(f"Tied, for review on the page of `deepstate labels serve`: {some(ties)}")
    if agreement:
        alpha = "undefined" if agreement.alpha is None else f"{agreement.alpha:.2f}"
        click.echo(
            f"Agreement on {agreement.rows:,} rows with several labels: "
            f"{agreement.observed:.0%} (Krippendorff's alpha {alpha})"
        )
        for name, share in agreement.by_labeler.items():
            click.echo(f"  {share:4.0%}  {name}")


@command.command()
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="By default, a free one.")
@workspace_option
def serve(workspace: "WorkspaceFolder", port: int) -> None:
    """Serve the labeling page on this machine, until Ctrl-C."""
    from deepstate.labeling.page.assignments import Assignments
    from deepstate.labeling.page.server import serving
    from deepstate.workspace.batches import open_batches
    from deepstate.workspace.layout import PARAMS
    from deepstate.workspace.params import read_settings

    if not workspace.resolution().batches:
        raise InputError("No rows have been handed out yet. `deepstate run` hands out a batch.")
    path = workspace.root / PARAMS
    options = lru_cache(1)(lambda _content: read_settings(path).labeling)
    desk = Assignments(
        workspace.ledger,
        lambda: options(path.read_bytes()),
        workspace.classes(),
        lambda: open_batches(workspace),
    )
    with serving(desk, port) as server:
        click.echo(server.address)
        log.info("Open this address in a browser. Each answer is saved at once; Ctrl-C ends.")
        server.serve_until_stopped()
    _version(workspace)
    _echo_next_step(workspace)


@command.command()
@workspace_option
def pull(workspace: "WorkspaceFolder") -> None:
    """Pull answers and corrections from Label Studio, for every round so far."""
    from deepstate.labeling.channels import collect

    options = workspace.settings.labeling
    if options.channel != "label_studio":
        raise InputError("Set labeling.channel to label_studio in params.yaml to pull from there.")
    new = collect(
        workspace.ledger, workspace.handoff, options, workspace.classes(), every_batch=True
    )
    _version(workspace)
    click.echo(f"New answers from Label Studio: {new:,}.")
    _echo_next_step(workspace)


@command.command()
@click.argument("ids", nargs=-1, metavar="[ID]...")
@click.option("--pending", is_flag=True, help="Every row that still lacks answers.")
@click.option("--skipped", is_flag=True, help="Every row that was skipped.")
@click.option("--cannot-tell", is_flag=True, help='Every row that was marked "cannot tell".')
@workspace_option
def reopen(
    workspace: "WorkspaceFolder",
    ids: tuple[str, ...],
    pending: bool,
    skipped: bool,
    cannot_tell: bool,
) -> None:
    """Ask for rows again, on the page and in later rounds.

    A row that is named by its ID also loses its label, until it gets a new one.
    """
    from deepstate.labeling.amending import reopen_rows

    flags = {"pending": pending, "skipped": skipped, "cannot_tell": cannot_tell}
    states = [state for state, chosen in flags.items() if chosen]
    if not ids and not states:
        raise InputError("Name the rows to reopen: ids, --pending, --skipped or --cannot-tell.")
    count = reopen_rows(workspace.ledger, workspace.settings.labeling, ids, states)
    _version(workspace)
    click.echo(f"Rows reopened: {count:,}. The page offers them, and later rounds may pick them.")


@command.command("add-class")
@click.argument("name")
@workspace_option
def add_class(workspace: "WorkspaceFolder", name: str) -> None:
    """Add a class that the model does not have yet."""
    from deepstate.labeling import amending

    name = amending.add_class(workspace.ledger, workspace.classes(), name)
    _version(workspace)
    click.echo(f'"{name}" is now a class. The model learns it once rows have it as their label.')


def _version(workspace: "WorkspaceFolder") -> None:
    from deepstate.workspace.versioning.dvc import version_ledger

    version_ledger(workspace)


def _echo_next_step(workspace: "WorkspaceFolder") -> None:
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
