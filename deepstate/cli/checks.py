"""The commands that trace a workspace's history, and check its files and this machine."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import click

from deepstate.api import checking, terminal
from deepstate.api.workspace import Workspace
from deepstate.cli.common import echo_json, json_option, workspace_option
from deepstate.errors import InputError, some

_MOST_LINES = 200
_MEND = (
    "Git restores its files. To restore data, delete the named file and run "
    "`dvc checkout --force PATH` or `dvc pull PATH`. Always give the path, since data/labels may "
    "hold answers that DVC does not have yet. `deepstate labels restore` mends data/labels."
)


class _Verify(click.Command):
    def invoke(self, ctx: click.Context) -> object:
        """Check the file by which a workspace is opened, before that fails as a user's mistake."""
        from deepstate.api.audit import marker_damage

        folder = ctx.params["folder"] or ctx.find_root().obj or Path()
        _judge(marker_damage(folder), "The workspace is damaged. Restore the file with git.")
        return super().invoke(ctx)


@click.command()
@click.argument("bare_row", metavar="[ID]", required=False)
@click.option("--model", type=int, metavar="N", help="The model of round N; 0 is the first.")
@click.option("--row", metavar="ID", help="The row or variant with this id.")
@click.option("--openlineage", is_flag=True, help="Print the rounds as OpenLineage events.")
@json_option
@workspace_option
def lineage(
    workspace: Workspace,
    bare_row: str | None,
    model: int | None,
    row: str | None,
    openlineage: bool,
    as_json: bool,
) -> None:
    """Say what made the current model, another model, or what became of the row ID."""
    if bare_row is not None and row is not None:
        raise InputError("Give only one of a row's id, --model and --openlineage.")
    row = bare_row if row is None else row
    answer = workspace.lineage(row, model=model, openlineage=openlineage)
    if as_json:
        echo_json(answer)
    elif openlineage:
        click.echo("\n".join(map(json.dumps, answer)))
    else:
        click.echo(terminal.lineage_text(answer, of_row=row is not None))


@click.command(cls=_Verify)
@click.option(
    "--replay",
    "number",
    type=click.IntRange(1),
    metavar="N",
    help="Also rebuild this closed round in a scratch folder, and compare.",
)
@workspace_option
def verify(workspace: Workspace, number: int | None) -> None:
    """Rehash everything. Exits 1, naming whatever was changed or is missing."""
    found = workspace.verify(replay=number)
    for note in found.notes:
        click.echo(f"note: {note}")
    _judge(found.damage, f"The workspace is damaged. {_MEND}")
    click.echo(f"The workspace is intact: {found.files:,} files match their hashes.")
    if number and not found.replayed:
        click.echo(f"Round {number} was not replayed; the notes say why.")
    elif number:
        _judge(found.differences, f"Round {number} does not replay the same.")
        click.echo(f"Round {number} replays the same: {', '.join(found.replayed)}.")


def _judge(faults: Sequence[str], conclusion: str) -> None:
    if faults:
        # The name of an added file need not be valid Unicode.
        click.echo(some(faults, _MOST_LINES, "\n").encode(errors="replace").decode())
        click.echo(conclusion)
        click.get_current_context().exit(1)


@click.command()
@json_option
def check(as_json: bool) -> int:
    """Trace and train small models on each device, and compare the results with the CPU's."""
    result = checking.check()
    if as_json:
        echo_json(asdict(result))
        return int(not result.ok)
    for name, value in (result.machine | {"devices": ", ".join(result.devices)}).items():
        click.echo(f"{name:<10} {value}")
    line = "{:<6} {:<19} {:<7} {:>10} {:>11}  {}".format
    click.echo(f"\n{line('task', 'model', 'device', 'rows/s', 'difference', 'result')}")
    for trial in result.trials:
        speed = "" if trial.rows_per_second is None else f"{trial.rows_per_second:,.0f}"
        gap = "" if trial.difference is None else f"{trial.difference:.1e}"
        verdict = f"FAILED: {trial.error}" if trial.error else "ok"
        click.echo(line(trial.task, trial.model, trial.device, speed, gap, verdict))
    click.echo("\nThe training speeds include compiling.")
    for problem in result.problems:
        click.echo(problem)
    click.echo("All checks passed." if result.ok else "Some checks failed.")
    return int(not result.ok)


COMMANDS = [lineage, verify, check]
