"""Shards on Dask, through prefect-dask."""

import logging
import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cache
from importlib.util import find_spec
from typing import Any

from prefect import flow

from deepstate.errors import DeepStateError, InputError
from deepstate.flows.runtime import QUIET_CHILDREN
from deepstate.models.devices import visible_gpus
from deepstate.stages.job import Runner
from deepstate.tasks.steps import StaysHere, shard_tasks


def local_cluster(workers: int) -> Any:
    """The workers share out the GPUs, one each, and keep theirs when they are restarted."""
    from distributed import Client, LocalCluster, WorkerPlugin

    gpus = visible_gpus()

    class OneGpu(WorkerPlugin):  # type: ignore[misc]
        def setup(self, worker: Any) -> None:
            os.environ["CUDA_VISIBLE_DEVICES"] = gpus[int(worker.name) % len(gpus)]

    cluster = LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        memory_limit=0,
        silence_logs=logging.CRITICAL,
        env=QUIET_CHILDREN,
    )
    if gpus:
        with Client(cluster, set_as_default=False) as client:
            client.register_plugin(OneGpu())
    return cluster


def dask_runner(cluster: int | str, stack: ExitStack) -> Runner:
    """A runner on that many local workers, or on the scheduler at that address.

    A local cluster starts with the first shard and lasts as long as `stack`.
    """
    if find_spec("prefect_dask") is None:
        raise InputError('The setting `dask` needs the extra of that name: pip install ".[dask]".')

    @cache
    def address() -> str:
        from distributed import Client

        if isinstance(cluster, int):
            return str(stack.enter_context(local_cluster(cluster)).scheduler_address)
        try:
            Client(cluster, timeout=10, set_as_default=False).close()
        except (OSError, ValueError) as error:
            raise DeepStateError(
                f"The Dask scheduler at {cluster} does not answer ({error}). "
                "Start it, or empty the setting `dask`."
            ) from None
        return cluster

    def run(work: Sequence[Callable[[], None]]) -> None:
        from prefect_dask import DaskTaskRunner

        submit_all = StaysHere(shard_tasks, work, submit=True)

        def shards() -> None:
            submit_all()

        if work:
            runner = DaskTaskRunner(address=address())
            flow(name="deepstate-shards", task_runner=runner, persist_result=False)(shards)()

    return run
