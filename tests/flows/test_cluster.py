"""Shards on a real Dask scheduler with two worker processes."""

import os
import shutil
import threading
import time
from dataclasses import replace
from pathlib import Path

import pandas as pd
import psutil
import pytest

from deepstate.flows.cluster import local_cluster

# Without the server, a run takes no flow, and so never reaches Dask.
pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("prefect_server")]


def picks(user):
    return pd.read_parquet(user.root / "data/rounds/0001/selection/picks.parquet")


def test_the_selection_is_the_same_on_dask_even_when_a_worker_dies(waiting, tmp_path):
    from distributed import Client, LocalCluster

    waiting.set("pool.shard_rows", 20)
    remote = replace(waiting, root=Path(shutil.copytree(waiting.root, tmp_path / "remote")))
    waiting("run")

    killed, done = [], threading.Event()

    def kill_a_tracing_worker(client, pids):
        while not (killed or done.wait(0.02)):
            if list(remote.root.glob(".deepstate/scratch/trace/*")):
                for worker in (w for w, tasks in client.processing().items() if tasks):
                    time.sleep(0.5)
                    psutil.Process(pids[worker]).kill()
                    killed.append(worker)
                    break

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        pids = client.run(lambda: psutil.Process().pid)
        killer = threading.Thread(target=kill_a_tracing_worker, args=(client, pids))
        killer.start()
        remote.set("dask", cluster.scheduler_address)
        try:
            remote("run")
        finally:
            done.set()
            killer.join()
    assert killed
    pd.testing.assert_frame_equal(picks(remote), picks(waiting))


def test_local_workers_share_out_the_gpus(monkeypatch):
    from distributed import Client

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4, 7")
    with local_cluster(3) as cluster, Client(cluster) as client:
        seen = client.run(os.getenv, "CUDA_VISIBLE_DEVICES")
    assert sorted(seen.values()) == ["4", "4", "7"]


def test_a_count_of_workers_starts_a_local_cluster(waiting):
    before = picks(waiting)
    waiting.set("dask", 1)
    shutil.rmtree(waiting.root / "data/rounds/0001/traces")
    assert "tracing" in waiting("run").err
    pd.testing.assert_frame_equal(picks(waiting), before)
