"""`deepstate benchmark`."""

from pathlib import Path

import click

from deepstate.api import running


@click.command("benchmark")
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    default="benchmark",
    show_default=True,
    metavar="DIR",
    help="Where models, tables and plots go. A run goes on from what is there.",
)
@click.option(
    "--data-dir",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="The folder that holds a folder for each data set.",
)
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
def command(
    out: Path,
    data_dir: Path | None,
    names: tuple[str, ...],
    teams: tuple[str, ...],
    arms: tuple[str, ...],
    sets: int,
    seeds: int,
) -> None:
    """Compare the strategies on the paper's models and data, or whole rounds on real traffic."""
    report = running.benchmark(out, data_dir, names, teams, arms, sets, seeds)
    click.echo(report.read_text("utf-8"))
    click.echo(f"The tables and plots are in {out}; start at {report}.")
