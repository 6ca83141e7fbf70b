"""The commands that say what is wrong with a model or its labels."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from textwrap import fill, shorten
from typing import TYPE_CHECKING, Any

import click

from deepstate._text import printable
from deepstate.api import terminal
from deepstate.api.workspace import Workspace
from deepstate.cli.common import PATH, echo_json, json_option, workspace_option
from deepstate.errors import some

if TYPE_CHECKING:
    import pandas as pd

_QUESTIONS = ("How good is it?", "Where does it fail?", "Are more labels worth buying?")
_SHOWN, _PAIRS = 20, 5


@click.command()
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
def insights(workspace: Workspace, width: float, send: str | None, as_json: bool) -> None:
    """Say how good the model is on the pool, where it fails, and what more labels may add."""
    if send is not None:
        status = workspace.send(send)
        if as_json:
            echo_json(asdict(status))
        else:
            click.echo(status.message)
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


@click.command()
@click.option(
    "--out",
    type=PATH,
    metavar="FILE",
    help="The file to write, in place of report.html in the workspace.",
)
@workspace_option
def report(workspace: Workspace, out: Path | None) -> None:
    """Write the HTML report, and print its path."""
    click.echo(workspace.report(out))


@click.command()
@click.option("--top", type=click.IntRange(1), metavar="N", help="Only the N likeliest.")
@click.option("--review", is_flag=True, help="Put them up for review on the labeling page.")
@click.option("--pairs", is_flag=True, help="List the often confused classes instead of rows.")
@json_option
@workspace_option
def audit(workspace: Workspace, top: int | None, review: bool, pairs: bool, as_json: bool) -> None:
    """List the labels that are likely wrong, likeliest first."""
    table = workspace.audit_labels(top=top, review=review)
    if as_json:
        echo_json(terminal.confused_pairs(table) if pairs else table.round(4).to_dict("records"))
        return
    confused = [
        f'  "{pair["classes"][0]}" and "{pair["classes"][1]}": {pair["rows"]:,} rows'
        for pair in terminal.confused_pairs(table)[: None if pairs else _PAIRS]
    ]
    lines = [] if pairs else list(_suspects(table, top))
    lines += ["Classes that are often confused:", *confused] if confused else []
    if review and len(table):
        lines.append("They are up for review: run `deepstate labels serve`, and open Audit.")
    elif not pairs and len(table):
        lines.append("`deepstate labels audit --top N --review` puts the first N up for review.")
    click.echo("\n".join(map(printable, lines or ["No two classes are often confused."])))


def _suspects(table: "pd.DataFrame", top: int | None) -> Iterator[str]:
    likely, shown = int((table["score"] >= 0.5).sum()), top or _SHOWN
    title = "Labels most in doubt" if len(table) == top else "Labels in doubt"
    yield f"{title}: {len(table):,}. More likely wrong than right: {likely:,}."
    for row in table.head(shown).to_dict("records"):
        yield f"{row['score']:.2f}  {row['id']}: {row['label']} -> {row['suggested']}"
        if "text" in row:
            yield f"      {shorten(row['text'], 90, placeholder='...')}"
        yield f"      {row['reason']}"
    if len(clashes := table[table["conflict"].notna()]):
        yield f"Rows that are the same or nearly as one with another label: {len(clashes):,}"
        yield from (
            f"  {row} and {twin}" for row, twin in clashes[["id", "conflict"]].values[:shown]
        )


COMMANDS = [insights, report]
