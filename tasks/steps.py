"""The Prefect tasks of a round. DVC decides what is stale, so Prefect's own cache is off."""

import errno
import logging
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from prefect import get_run_logger, task
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE

from deepstate._files import read_json
from deepstate.reports.summary import round_markdown
from deepstate.stages.job import Runner, run_stage, settings_for
from deepstate.stages.labels import resolution_at_cutoff
from deepstate.tasks.notify import notify
from deepstate.workspace import batches, history, plan
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.plan import Close, HandOff, RunStage
from deepstate.workspace.versioning.dvc import Versions

log = logging.getLogger(__name__)

_PASSING = (errno.EAGAIN, errno.EBUSY, errno.EINTR, errno.EIO, errno.ESTALE, errno.ETIMEDOUT)


def _may_pass(task: Any, task_run: Any, state: Any) -> bool:
    """Retry the faults of a network disk, and not those that would only come again."""
    error = state.result(raise_on_failure=False)
    return isinstance(error, OSError) and error.errno in _PASSING


class StaysHere(partial[None]):
    """A call that is left out when pickled.

    Prefect sends Dask's workers the enclosing task and flow along with each shard. They never call
    them, and an open DVC repository cannot be pickled.
    """

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()


def _task(name: str, function: Callable[[], None]) -> Any:
    # Work is passed as a closure, which Prefect neither inspects nor hashes.
    def call() -> None:
        function()

    return task(
        name=name,
        cache_policy=NO_CACHE,
        persist_result=False,
        retries=2,
        retry_delay_seconds=2,
        retry_condition_fn=_may_pass,
    )(call)


def shard_tasks(work: Sequence[Callable[[], None]], *, submit: bool = False) -> None:
    """Run each piece of work as a task: here, or with `submit` on the flow's task runner."""
    tasks = [_task("shard", function) for function in work]
    futures = [shard.submit() for shard in tasks] if submit else []
    shown = time.monotonic()
    for done, shard in enumerate(tasks):
        if time.monotonic() - shown > 5:
            log.info("  %d of %d shards", done, len(tasks))
            shown = time.monotonic()
        futures[done].result() if submit else shard()


def perform(step: plan.Step, workspace: WorkspaceFolder, dvc: Versions, run_shards: Runner) -> None:
    """Do one step, as a Prefect task."""
    match step:
        case RunStage():
            _task(step.stage.name, StaysHere(_stage, step, workspace, dvc, run_shards))()
        case HandOff():
            _task("hand off", lambda: _hand_off(step, workspace, dvc))()
        case Close():
            _task("close", lambda: _close(step, workspace, dvc))()


def _stage(step: RunStage, workspace: WorkspaceFolder, dvc: Versions, run_shards: Runner) -> None:
    log.info("%s: %s", step.where, step.stage.doing)
    get_run_logger().info("%s: %s", step.where, step.stage.doing)
    run_stage(workspace, step.where, step.stage, run_shards)
    dvc.commit(step.where, step.stage.name)


def _hand_off(step: HandOff, workspace: WorkspaceFolder, dvc: Versions) -> None:
    log.info("%s: handing off the batch", step.round)
    batches.name_batch(workspace, step.round)
    plan.offer(workspace, step.round)
    dvc.add_ledger()


def _close(step: Close, workspace: WorkspaceFolder, dvc: Versions) -> None:
    round_ = step.round
    workspace.ledger.close(round_.number, settings_for(round_).labeling.answers_per_row)
    dvc.add_ledger()
    if not workspace.settings.pool.keep_traces:
        dvc.discard(round_, round_.candidate_traces)
    create_markdown_artifact(
        round_markdown(round_),
        key="deepstate-round",
        description=f"{workspace.root.name}, {round_}",
    )
    record = history.close(workspace, round_, resolution_at_cutoff(workspace, round_).labels)
    if record["promoted"]:
        summary = read_json(round_.verdict)["summary"]
        notify(workspace, "model_promoted", f"Round {round_.number}. {summary}")
