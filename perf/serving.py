"""The server and `predict` against their rivals, each pair measured in this one run.

    python perf/serving.py WORKSPACE ROWS.csv [--minutes 60]

The workspace holds text and has two models or more. ROWS.csv has a column `text`. The clients run
on this machine too. The workspace is copied, since the test of memory switches its models.
"""

import argparse
import asyncio
import json
import os
import shutil
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from itertools import cycle, islice
from pathlib import Path

import aiohttp
import httpx
import numpy as np
import pandas as pd
import psutil

import deepstate

BIN = Path(sys.executable).parent
DEEPSTATE = [sys.executable, "-m", "deepstate"]
CLIENTS, LARGE, SECONDS, REPEATS = 32, 5_000, 10, 5
EXPORT = """
import json, sys, time
sys.path.insert(0, sys.argv[1])
from serve import predict
rows, seconds = json.load(sys.stdin), []
for _ in range(int(sys.argv[2])):
    start = time.perf_counter()
    predict(rows)
    seconds.append(time.perf_counter() - start)
# getrusage would count the memory of the process that started this one.
peak = next(int(x.split()[1]) / 1024 for x in open("/proc/self/status") if "VmHWM" in x)
print(json.dumps([min(seconds), peak]))
"""


@contextmanager
def running(*command):
    """The address of this server, and its process."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    environment = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    quiet = dict.fromkeys(["stdout", "stderr"], subprocess.DEVNULL)
    command = [*command, f"--port={port}"]
    with subprocess.Popen(command, env=environment, start_new_session=True, **quiet) as server:
        try:
            transport = httpx.HTTPTransport(retries=9)
            httpx.Client(transport=transport, timeout=120).get(f"http://127.0.0.1:{port}/ping")
            yield f"http://127.0.0.1:{port}", psutil.Process(server.pid)
        finally:
            os.killpg(server.pid, signal.SIGTERM)


async def load(address, texts, seconds):
    """One row a request from each client: the seconds that each took, and how many failed."""
    times, failed, rows = [], 0, cycle(texts)
    end = time.perf_counter() + seconds

    async def client(session):
        nonlocal failed
        while (start := time.perf_counter()) < end:
            body = {"dataframe_records": [{"text": next(rows)}]}
            try:
                async with session.post(f"{address}/invocations", json=body) as reply:
                    await reply.read()
                    failed += reply.status != 200
            except aiohttp.ClientError:
                failed += 1
            times.append(time.perf_counter() - start)

    async with aiohttp.ClientSession() as session:
        await asyncio.gather(*(client(session) for _ in range(CLIENTS)))
    return times, failed


def small_requests(address, texts):
    asyncio.run(load(address, texts, 2))
    times, failed = asyncio.run(load(address, texts, SECONDS))
    assert not failed, f"{failed} requests failed"
    return len(times) / SECONDS, 1000 * np.quantile(times, 0.99)


def large_requests(address, rows):
    seconds = []
    with httpx.Client(timeout=600) as client:
        for _ in range(REPEATS):
            start = time.perf_counter()
            client.post(f"{address}/predict", json={"rows": rows}).raise_for_status().json()
            seconds.append(time.perf_counter() - start)
    return len(rows) / min(seconds)


def bare_export(folder, rows, repeats):
    """The seconds of its quickest call, and its peak of memory in MB."""
    command = [sys.executable, "-I", "-c", EXPORT, folder, str(repeats)]
    return json.loads(subprocess.check_output(command, input=json.dumps(rows), text=True))


def median_seconds(call):
    seconds = []
    for _ in range(REPEATS):
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)


async def endurance(address, process, texts, workspace, minutes):
    """Switch models every ten seconds under load. Gives the memory in MB before each switch."""
    requests, memory = asyncio.create_task(load(address, texts, 60 * minutes)), []
    models = cycle([0, workspace.status().model])
    while not (await asyncio.wait([requests], timeout=10))[0]:
        memory.append(process.memory_info().rss / 2**20)
        await asyncio.to_thread(workspace.rollback, next(models))
    return memory, *requests.result()


def row(what, ours, theirs, digits=0):
    print(
        f"| {what} | {ours:,.{digits}f} | {theirs:,.{digits}f} | {ours / theirs:.2f} |", flush=True
    )


def main(source, file, minutes, scratch):
    workspace = deepstate.Workspace(shutil.copytree(source, scratch / "workspace"))
    texts = pd.read_csv(file)["text"].tolist()
    large, one = list(islice(cycle(texts), LARGE)), scratch / "one.csv"
    pd.DataFrame({"text": texts[:1]}).to_csv(one, index=False)
    onnx, mlflow = (workspace.export(scratch / name, format=name) for name in ("onnx", "mlflow"))
    workspace.predict(one, model=0)

    print("| Measure | DeepState | Rival | Ratio |\n|---|--:|--:|--:|")
    predict = [*DEEPSTATE, "-C", workspace.path, "predict", one]
    ours = median_seconds(lambda: subprocess.check_output(predict))
    theirs = median_seconds(lambda: bare_export(onnx, texts[:1], 1))
    row("Seconds for `predict` on one row, against the export's start", ours, theirs, 2)
    with running("mlflow", "models", "serve", "-m", mlflow, "--env-manager=local") as (address, _):
        rival_rate, rival_slowest = small_requests(address, texts)
    seconds, peak = bare_export(onnx, large, REPEATS)
    with running(*DEEPSTATE, "-C", workspace.path, "serve") as (address, process):
        rate, slowest = small_requests(address, texts)
        row(f"Requests a second from {CLIENTS} clients, against MLflow", rate, rival_rate)
        row("Their 99th percentile in ms", slowest, rival_slowest, 1)
        rate = large_requests(address, large)
        row(f"Rows a second in requests of {LARGE:,}, against the export", rate, LARGE / seconds)
        memory, times, failed = asyncio.run(endurance(address, process, texts, workspace, minutes))
    early, late = (max(half) for half in np.array_split(memory, 2))
    print(
        f"\nIn {minutes:g} minutes, with {len(memory)} switches of model: {len(times):,} requests, "
        f"of which {failed} failed. The server held at most {early:.0f} MB in the first half, and "
        f"{late:.0f} MB in the second. The bare export's peak was {peak:.0f} MB."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspace")
    parser.add_argument("rows")
    parser.add_argument("--minutes", type=float, default=2)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        main(given.workspace, given.rows, given.minutes, Path(folder))
