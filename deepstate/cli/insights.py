"""`deepstate insights`."""

from collections.abc import Iterator
from textwrap import fill, shorten
from typing import TYPE_CHECKING, Any

import click

from deepstate.cli.common import echo_json, json_option, workspace_option
from deepstate.errors import some

if TYPE_CHECKING:
    from deepstate.workspace.folder import WorkspaceFolder

_QUESTIONS = ("How good is it?", "Where does it fail?", "Are more labels worth buying?")


@click.command("insights")
@click.option(
    "--width",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    default=0.05,
    show_default=True,
    help="Say how many labels would give an interval this wide.",
)
@click.option("--send", metavar="NAME", help="Hand a slice or a cluster to labelers, as a batch.")
@json_option
@workspace_option
def command(workspace: "WorkspaceFolder", width: float, send: str | None, as_json: bool) -> None:
    """Say how good the model is on the pool, where it fails, and what more labels may add."""
    from dataclasses import asdict

    from deepstate.api.insights import InsightMethods
    from deepstate.reports.lineage import printable

    methods = InsightMethods(workspace.root)
    if send is not None:
        status = methods.send(send)
        echo_json(asdict(status)) if as_json else click.echo(status.message)
    elif as_json:
        echo_json(methods.insights(width=width))
    else:
        click.echo("\n".join(map(printable, _lines(methods.insights(width=width)))))


def _lines(found: dict[str, Any]) -> Iterator[str]:
    from deepstate.curation.measure import Interval
    from deepstate.reports.answers import ranged

    for question, answer in zip(_QUESTIONS, found["answers"].values(), strict=True):
        yield from (question, *_indented(answer), "")
    if known := {name: own for name, own in found["recall"].items() if own["low"] is not None}:
        yield f"Recall of model {found['model']} on the pool"
        for name, own in sorted(known.items(), key=lambda item: item[1]["estimate"]):
            interval = Interval(own["estimate"], own["low"], own["high"], own["labels"])
            yield f"  {name}: {ranged(interval)}, from {own['labels']:,} random labels"
        if rest := [name for name in found["recall"] if name not in known]:
            yield f"  Too few labels: {some(rest, 5)}"
        yield ""
    groups = [*found["slices"], *found["new_classes"]]
    for group in groups:
        yield f"{group['name']}: {group['description']}"
        yield from _indented(group["summary"])
        for row in group["examples"]:
            text = f": {shorten(row['text'], 70, placeholder='...')}" if "text" in row else ""
            label = f", labeled {row['label']}" if row["label"] else ""
            yield f"    {row['id']} (predicted {row['guess']}{label}){text}"
        yield ""
    if groups:
        yield f"`deepstate insights --send {groups[0]['name']}` hands those rows to labelers."


def _indented(text: str) -> list[str]:
    return fill(text, 100, initial_indent="  ", subsequent_indent="  ").splitlines()
