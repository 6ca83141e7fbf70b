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

from deepstate.reports.summary import round_markdown
from deepstate.stages import steps
from deepstate.stages.job import Runner
from deepstate.workspace import plan
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.versioning.dvc import Versions

log = logging.getLogger(__name__)

_NAMES = {plan.HandOff: "hand off", plan.Close: "close"}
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
        if submit:
            futures[done].result()
        else:
            shard()


def perform(step: plan.Step, workspace: WorkspaceFolder, dvc: Versions, run_shards: Runner) -> None:
    """Do one step, as a Prefect task."""

    def work() -> None:
        if isinstance(step, plan.RunStage):
            get_run_logger().info("%s: %s", step.where, step.stage.doing)
        elif isinstance(step, plan.Close):
            text, about = round_markdown(step.round), f"{workspace.root.name}, {step.round}"
            create_markdown_artifact(text, key="deepstate-round", description=about)
        steps.perform(step, workspace, dvc, run_shards)

    name = step.stage.name if isinstance(step, plan.RunStage) else _NAMES[type(step)]
    _task(name, StaysHere(work))()
