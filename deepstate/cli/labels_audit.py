"""`deepstate labels audit`."""

from collections.abc import Iterator
from textwrap import shorten
from typing import TYPE_CHECKING

import click

from deepstate._text import printable
from deepstate.api import terminal
from deepstate.api.workspace import Workspace
from deepstate.cli.common import echo_json, json_option, workspace_option

if TYPE_CHECKING:
    import pandas as pd


_SHOWN, _PAIRS = 20, 5


@click.command("audit")
@click.option("--top", type=click.IntRange(1), metavar="N", help="Only the N likeliest.")
@click.option("--review", is_flag=True, help="Put them up for review on the labeling page.")
@click.option("--pairs", is_flag=True, help="List the often confused classes instead of rows.")
@json_option
@workspace_option
def command(
    workspace: Workspace, top: int | None, review: bool, pairs: bool, as_json: bool
) -> None:
    """List the labels that are likely wrong, likeliest first."""

    table = workspace.audit_labels(top=top, review=review)
    if as_json:
        echo_json(terminal.confused_pairs(table) if pairs else table.round(4).to_dict("records"))
        return
    confused = [
        f'  "{pair["classes"][0]}" and "{pair["classes"][1]}": {pair["rows"]:,} rows'
        for pair in terminal.confused_pairs(table)[: None if pairs else _PAIRS]
    ]
    lines = [] if pairs else list(_lines(table, top))
    lines += ["Classes that are often confused:", *confused] if confused else []
    if review and len(table):
        lines.append("They are up for review: run `deepstate labels serve`, and open Audit.")
    elif not pairs and len(table):
        lines.append("`deepstate labels audit --top N --review` puts the first N up for review.")
    click.echo("\n".join(map(printable, lines or ["No two classes are often confused."])))


def _lines(table: "pd.DataFrame", top: int | None) -> Iterator[str]:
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
