"""`deepstate stage`: the command that the `dvc.yaml` files name."""

from typing import TYPE_CHECKING

import click

from deepstate.cli.common import workspace_option
from deepstate.errors import InputError

if TYPE_CHECKING:
    from deepstate.workspace.folder import WorkspaceFolder


@click.command("stage", hidden=True)
@click.argument("name")
@click.option("--round", "number", type=click.IntRange(0), default=0, help="0 is the base.")
@workspace_option
def command(workspace: "WorkspaceFolder", name: str, number: int) -> None:
    """Run one stage, for `dvc repro`."""
    from deepstate.stages.job import run_stage, settings_for
    from deepstate.workspace.layout import pipeline
    from deepstate.workspace.stage_table import stages_of
    from deepstate.workspace.versioning.dvc import freeze_if_begun
    from deepstate.workspace.versioning.pipelines import is_frozen

    where = pipeline(workspace.root, number)
    with workspace.locked(), workspace.entered():
        stages = {stage.name: stage for stage in stages_of(where, settings_for(where))}
        if name not in stages:
            raise InputError(f'"{name}" is not a stage of {where}. It has {", ".join(stages)}.')
        freeze_if_begun(workspace)
        if is_frozen(where, name):
            raise InputError(
                f"{name} of {where} is frozen, since labeling has begun. "
                "If DVC has removed its outputs, `dvc checkout` brings them back."
            )
        run_stage(workspace, where, stages[name])
