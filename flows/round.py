"""The flow of a round."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

from prefect import flow, get_run_logger
from prefect.states import Failed

from deepstate.flows.cluster import dask_runner
from deepstate.tasks.steps import perform, shard_tasks
from deepstate.workspace import plan
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.versioning.dvc import versions


@flow(name="deepstate-round", persist_result=False)
def round_flow(folder: str, proceed: bool = False, unattended: bool = False) -> Any:
    """Run every step that is due. The caller holds the workspace, and has entered it."""
    try:
        _run_steps(WorkspaceFolder.find(Path(folder)), proceed, unattended)
    except Exception as error:
        # Prefect pickles an error that leaves a flow into the user's home folder, whatever
        # `persist_result` says, and never removes it. One in a state reaches the caller unstored.
        logger = get_run_logger()
        logger.exception("The round failed")
        return Failed(message=f"{type(error).__name__}: {error}", data=error)
    return None


def _run_steps(workspace: WorkspaceFolder, proceed: bool, unattended: bool) -> None:
    dask = workspace.settings.dask
    with versions(workspace) as dvc, ExitStack() as stack:
        run_shards = dask_runner(dask, stack) if dask else shard_tasks
        for step in plan.steps(workspace, dvc, proceed=proceed, unattended=unattended):
            perform(step, workspace, dvc, run_shards)
