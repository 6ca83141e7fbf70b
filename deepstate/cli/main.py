"""The entry point: finds the command, shows progress and turns errors into messages."""

import gc
import sys
from collections.abc import Sequence
from pathlib import Path

import click

import deepstate
from deepstate._progress import showing_progress
from deepstate.api.guard import explain_os_error
from deepstate.cli import checks, data, insights, labels, models, rounds, strategies
from deepstate.cli.common import folder_option
from deepstate.errors import DeepStateError, did_you_mean

_TOPICS = (rounds, labels, data, models, insights, strategies, checks)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in self.commands:
            ctx.fail(f'"{cmd_name}" is not a command.{did_you_mean(cmd_name, self.commands)}')
        return self.commands[cmd_name]


@click.group(
    cls=_Commands,
    commands=[command for topic in _TOPICS for command in topic.COMMANDS],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@folder_option
@click.version_option(deepstate.__version__, prog_name="deepstate")
@click.pass_context
def cli(context: click.Context, folder: Path | None) -> None:
    """Pick the rows most worth labeling for a recurrent classifier, then retrain it."""
    context.obj = folder


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    try:
        with showing_progress():
            return cli.main(arguments, prog_name="deepstate", standalone_mode=False) or 0
    except click.ClickException as error:
        error.show()
        return 2
    except (click.Abort, KeyboardInterrupt):
        click.echo("Interrupted. Run the same command again to go on.", err=True)
        return 130
    except DeepStateError as error:
        click.echo(f"error: {error}", err=True)
        return 2
    except OSError as error:
        click.echo(f"error: {explain_os_error(error)}", err=True)
        return 2


def run() -> None:
    status = main()
    gc.freeze()  # Else Python spends seconds on TensorFlow's objects as it exits.
    sys.exit(status)
