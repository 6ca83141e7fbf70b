"""`deepstate insights`."""

from collections.abc import Iterator
from dataclasses import asdict
from textwrap import fill, shorten
from typing import Any

import click

from deepstate._text import printable
from deepstate.api import terminal
from deepstate.api.workspace import Workspace
from deepstate.cli.common import echo_json, json_option, workspace_option
from deepstate.errors import some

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
def command(workspace: Workspace, width: float, send: str | None, as_json: bool) -> None:
    """Say how good the model is on the pool, where it fails, and what more labels may add."""

    if send is not None:
        status = workspace.send(send)
        echo_json(asdict(status)) if as_json else click.echo(status.message)
    elif as_json:
        echo_json(workspace.insights(width=width))
    else:
        click.echo("\n".join(map(printable, _lines(workspace.insights(width=width)))))


def _lines(found: dict[str, Any]) -> Iterator[str]:

    for question, answer in zip(_QUESTIONS, found["answers"].values(), strict=True):
        yield from (question, *_indented(answer), "")
    if known := {name: own for name, own in found["recall"].items() if own["low"] is not None}:
        yield f"Recall of model {found['model']} on the pool"
        for name, own in sorted(known.items(), key=lambda item: item[1]["estimate"]):
            yield f"  {name}: {terminal.ranged(own)}, from {own['labels']:,} random labels"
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
