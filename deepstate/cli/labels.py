"""`deepstate labels`: take labels in, show them, and change what is asked."""

import logging
from pathlib import Path
from typing import Any

import click

from deepstate._text import printable
from deepstate.api import terminal
from deepstate.api.tables import csv_text
from deepstate.api.workspace import Workspace, revived
from deepstate.cli.common import (
    PATH,
    echo_json,
    echo_lines,
    folder_option,
    json_option,
    named_folder,
    reason_option,
    workspace_option,
)
from deepstate.cli.insights import audit
from deepstate.errors import some

log = logging.getLogger(__name__)


@click.group(commands=[audit])
def labels() -> None:
    """Take labels in, and show them."""


@labels.command("import")
@click.argument("file", type=PATH)
@click.option("--labeler", metavar="NAME", help="Who labeled, where the file does not say.")
@click.option("--review", is_flag=True, help="Make these answers final. Corrects any labeled row.")
@reason_option
@click.option("--skip-invalid", is_flag=True, help="Take the good rows of a file with bad ones.")
@click.option("--again", is_flag=True, help="Take answers even if later ones have replaced them.")
@click.option("--encoding", metavar="NAME", help="The file's encoding, if it is misjudged.")
@click.option("--sheet", metavar="NAME", help="The workbook's sheet with the labels.")
@workspace_option
def import_(workspace: Workspace, file: Path, **options: Any) -> None:
    """Import a filled-in CSV or xlsx file, or an export of Label Studio."""
    done = workspace.import_labels(file, **options)
    if done.invalid:
        log.warning("Left out of %s:\n%s", file, some(done.invalid, 20, "\n"))
    for remark in done.remarks():
        log.warning("%s", remark)
    if done.labelers:
        click.echo(
            f"Answers from {some(done.labelers)}: {done.new:,} new, "
            f"{done.corrected:,} corrected, {done.unchanged:,} already there."
        )
    else:
        click.echo(f"{file} holds no answers. Fill in its label column, save it, and import it.")
    echo_lines(terminal.next_step(workspace))


@labels.command()
@json_option
@workspace_option
def people(workspace: Workspace, as_json: bool) -> None:
    """Estimate how often each labeler is right, and which classes they confuse."""
    found = workspace.people().to_dict("records")
    if as_json:
        echo_json(found)
        return
    for one in found:
        click.echo(
            f"{printable(one['labeler'])}: right on about {one['accuracy']:.0%} ({one['low']:.0%} "
            f"to {one['high']:.0%}) of {one['answers']:,} answers"
            + (", clearly fewer than the others" if one["is_worse"] else "")
        )
        for slip in one["confusions"]:
            click.echo(printable(f"  {slip['answer']} for {slip['truth']}, {slip['count']} times"))
    distrusted = workspace.label_progress()["distrusted"]
    _echo_distrusted(distrusted)
    if not found and not distrusted:
        click.echo("Nobody has answered yet.")


def _echo_distrusted(reasons: dict[str, str]) -> None:
    for name, reason in reasons.items():
        click.echo(printable(f"{name}: distrusted ({reason}), until `deepstate labels trust`"))


@labels.command("list")
@json_option
@workspace_option
def list_(workspace: Workspace, as_json: bool) -> None:
    """Print the id and label of every resolved row, as CSV."""
    table = workspace.labels()
    if as_json:
        echo_json(table.to_dict("records"))
    else:
        # As bytes, so that the CSV is UTF-8 in every locale.
        click.echo(csv_text(table).encode(), nl=False)


@labels.command()
@json_option
@workspace_option
def progress(workspace: Workspace, as_json: bool) -> None:
    """Show each batch's progress, ties, agreement, and who is distrusted."""
    report = workspace.label_progress()
    if as_json:
        echo_json(report)
        return
    echo_lines(map(terminal.batch_progress, report["batches"]))
    if not report["batches"]:
        click.echo("No rows have been handed out yet. `deepstate run` hands out a batch.")
    for name, key in (("Tied", "ties"), ("Listed", "review")):
        if rows := report[key]:
            click.echo(f"{name}, for review on the page of `deepstate labels serve`: {some(rows)}")
    if agreement := report["agreement"]:
        alpha = "undefined" if agreement["alpha"] is None else f"{agreement['alpha']:.2f}"
        click.echo(
            f"Agreement on {agreement['rows']:,} rows with several labels: "
            f"{agreement['observed']:.0%} (Krippendorff's alpha {alpha})"
        )
        for name, share in agreement["by_labeler"].items():
            click.echo(f"  {share:4.0%}  {name}")
    _echo_distrusted(report["distrusted"])


@labels.command()
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=0,
    help="By default that of the personal links, or else a free one.",
)
@click.option(
    "--host",
    default="127.0.0.1",
    help="The address to listen on, behind a TLS proxy. Off loopback, only personal links work.",
)
@workspace_option
def serve(workspace: Workspace, port: int, host: str) -> None:
    """Serve the labeling page, until Ctrl-C."""
    with workspace.serve(port, host=host) as page:
        click.echo(page.address)
        log.info("Open this address in a browser. Each answer is saved at once; Ctrl-C ends.")
        page.wait()
    echo_lines(terminal.next_step(workspace))


@labels.command()
@click.argument("name")
@click.option("--reviewer", is_flag=True, help="Let them see and correct everybody's answers.")
@click.option("--url", help="Where people reach the page. By default, where it was last served.")
@workspace_option
def invite(workspace: Workspace, name: str, reviewer: bool, url: str | None) -> None:
    """Print a personal link to the labeling page. It replaces any that NAME had."""
    click.echo(workspace.invite(name, reviewer=reviewer, url=url))
    log.info("Send this link to %s alone. It cannot be shown again.", name)


@labels.command()
@click.argument("name")
@workspace_option
def revoke(workspace: Workspace, name: str) -> None:
    """End a personal link at once. The answers that came through it stay."""
    workspace.revoke(name)
    click.echo(f"The link of {name} no longer works.")


@labels.command()
@click.argument("name")
@click.option("--reason", required=True, help="Why, for the record.")
@workspace_option
def distrust(workspace: Workspace, name: str, reason: str) -> None:
    """Set aside one person's answers, also future ones, until `labels trust`."""
    count = workspace.distrust(name, reason)
    click.echo(
        f"Rows on which the answers of {name} are set aside: {count:,}. The next training does "
        "without them, and others can label these rows."
    )
    echo_lines(terminal.next_step(workspace))


@labels.command()
@click.argument("name")
@reason_option
@workspace_option
def trust(workspace: Workspace, name: str, reason: str) -> None:
    """Let the answers count again that `labels distrust` set aside."""
    count = workspace.trust(name, reason)
    click.echo(f"Rows on which the answers of {name} count again: {count:,}.")
    echo_lines(terminal.next_step(workspace))


@labels.command()
@workspace_option
def pull(workspace: Workspace) -> None:
    """Pull answers and corrections from Label Studio, for every round so far."""
    new = workspace.pull_labels()
    click.echo(f"New answers from Label Studio: {new:,}.")
    echo_lines(terminal.next_step(workspace))


@labels.command()
@click.argument("ids", nargs=-1, metavar="[ID]...")
@click.option("--pending", is_flag=True, help="Every row that still lacks answers.")
@click.option("--skipped", is_flag=True, help="Every row that was skipped.")
@click.option("--cannot-tell", is_flag=True, help='Every row that was marked "cannot tell".')
@workspace_option
def reopen(workspace: Workspace, ids: tuple[str, ...], **states: bool) -> None:
    """Ask for rows again, on the page and in later rounds.

    A row that is named by its ID also loses its label, until it gets a new one.
    """
    count = workspace.reopen(ids, **states)
    click.echo(f"Rows reopened: {count:,}. The page offers them, and later rounds may pick them.")


@labels.command("add-class")
@click.argument("name")
@workspace_option
def add_class(workspace: Workspace, name: str) -> None:
    """Add a class that the model does not have yet."""
    name = workspace.add_class(name)
    click.echo(f'"{name}" is now a class. The model learns it once rows have it as their label.')


@labels.command()
@click.argument("ids", nargs=-1, metavar="[ID]...")
@click.option("--class", "classes", multiple=True, metavar="NAME", help="Every row of this class.")
@click.option("--reason", default="", help="Why. The reviewer sees it.")
@workspace_option
def review(workspace: Workspace, **options: Any) -> None:
    """Put labeled rows up for review on the page, as when a class is to be split.

    They keep their labels meanwhile, and count against no budget.
    """
    count = workspace.request_review(**options)
    click.echo(f"Rows put up for review: {count:,}. `deepstate labels serve` shows them.")


@labels.command()
@click.option("--set-aside", is_flag=True, help="Keep the ledger as it is, and work on from here.")
@folder_option
def restore(folder: Path | None, set_aside: bool) -> None:
    """Bring back answers that git or DVC took away, from the ledger's backup."""
    back = revived(named_folder(folder)).restore_labels(set_aside=set_aside)
    if set_aside:
        click.echo("The ledger stays as it is. Rows that it does not know may be asked for again.")
    else:
        click.echo(f"Restored {back}." if back else "The ledger is whole, and lacks no answer.")


@labels.command()
@click.argument("other", required=False, metavar="[FOLDER_OR_REVISION]")
@workspace_option
def join(workspace: Workspace, other: str | None) -> None:
    """Take in another clone's labels, with every vote and its author.

    By default that is the other side of the merge that `git pull` has stopped in.
    """
    merging = terminal.is_merging(workspace)
    taken = workspace.join_labels(other)
    click.echo(f"Joined {taken}." if taken else "The other ledger has nothing new.")
    if merging:
        click.echo(
            "The conflict over the labels is resolved. Go on with `git commit` or "
            "`git rebase --continue`, then `dvc push` and `git push`."
        )
    if ties := workspace.label_progress()["ties"]:
        click.echo(f"Tied, for review on the page of `deepstate labels serve`: {some(ties)}")


COMMANDS = [labels]
