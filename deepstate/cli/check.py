"""`deepstate check`."""

from dataclasses import asdict

import click

from deepstate.api.checking import check
from deepstate.cli.common import echo_json, json_option


@click.command("check")
@json_option
def command(as_json: bool) -> int:
    """Trace and train small models on each device, and compare the results with the CPU's."""
    result = check()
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
