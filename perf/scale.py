"""A round on a large pool, with the default strategy: its time and its peak memory.

    python -m perf.scale images --rows 100000 1000000
    python -m perf.scale texts --rows 100000 1000000 --data-dir DIR
    python -m perf.scale classes --rows 20000

The pool is made of Fashion-MNIST's images with a little noise, or of Snips' queries with two words
added. The model is the built-in LSTM 128. Memory is the sum over the run and its Prefect server.
"""

import argparse
import json
import shutil
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from deepstate.datasets.limits import CLASSES
from deepstate.datasets.public import load_public
from perf.faults import deepstate, label, start

CHUNK = 50_000


def write_images(train, folder, rows, rng):
    np.savez(
        folder / "labeled.npz",
        x=train.values[:10_000],
        y=train.table["label"][:10_000].to_numpy(str),
    )
    pool = np.lib.format.open_memmap(folder / "pool.npy", "w+", np.uint8, (rows, 28, 28))
    for first in range(0, rows, CHUNK):
        images = train.values[rng.integers(10_000, len(train), min(CHUNK, rows - first))]
        pool[first : first + CHUNK] = images ^ rng.integers(0, 4, images.shape, np.uint8)
    pool.flush()
    return folder / "labeled.npz", folder / "pool.npy"


def write_texts(train, folder, rows, rng):
    table = train.table.sample(frac=1, random_state=0)
    table[:6000][["text", "label"]].to_csv(folder / "labeled.csv", index=False)
    queries = table["text"][6000:].to_numpy()
    words = np.array(sorted({word for query in queries for word in query.split()}), dtype=object)
    texts = (
        rng.choice(queries, rows) + " " + rng.choice(words, rows) + " " + rng.choice(words, rows)
    )
    pd.DataFrame({"text": texts}).to_csv(folder / "pool.csv", index=False)
    return folder / "labeled.csv", folder / "pool.csv"


def write_classes(_, folder, rows, rng):
    """Texts of as many classes as we take, with four labeled rows each."""
    words = rng.choice(list("aeioubdgklmnrst"), (CLASSES, 3, 6)).view("U6")[..., 0]
    numbers = np.append(np.arange(4 * CLASSES) % CLASSES, rng.integers(CLASSES, size=rows))
    texts = [" ".join([*rng.choice(words[n], 3), *rng.choice(words[:99, 0], 3)]) for n in numbers]
    table = pd.DataFrame({"text": texts, "label": [f"class {n}" for n in numbers]})
    table[: 4 * CLASSES].to_csv(folder / "labeled.csv", index=False)
    table[4 * CLASSES :][["text"]].to_csv(folder / "pool.csv", index=False)
    return folder / "labeled.csv", folder / "pool.csv"


def measured_run(root):
    """Seconds and peak bytes of one `deepstate run`."""
    started, peak = time.perf_counter(), 0
    with start(root, own_server=True) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                family = [psutil.Process(process.pid)]
                family += family[0].children(recursive=True)
                peak = max(peak, sum(member.memory_info().rss for member in family))
            time.sleep(0.1)
        assert process.returncode == 0, process.stdout.read()
    return time.perf_counter() - started, peak


class AnyLabel(dict):
    """The labels do not matter here, only that every row gets one."""

    def __missing__(self, row):
        return self["any"]


KINDS = {
    "images": (write_images, "fashion"),
    "texts": (write_texts, "snips"),
    "classes": (write_classes, None),
}


def main(folder, kind, sizes, data_dir):
    write, name = KINDS[kind]
    public = name and load_public(name, data_dir)
    print("| Pool | Round, s | Peak, GB | Ingest | Validate | Augment | Trace | Select |")
    print("|---" * 8 + "|")
    for rows in sizes:
        root = folder / f"{kind}-{rows}"
        labeled, pool = write(public and public.train, folder, rows, np.random.default_rng(0))
        quick = ("--set", "model.epochs=2", "--set", "train.epochs=1")
        deepstate(
            folder, "init", root, "--labeled", labeled, "--pool", pool, "--budget", 1000, *quick
        )
        picking = measured_run(root)
        label(root, AnyLabel(any=public.classes[0] if public else "class 0"))
        learning = measured_run(root)
        stages = json.loads((root / "data/rounds/0001/provenance.json").read_text())["stages"]
        cells = [
            f"{rows:,} {kind}",
            f"{picking[0] + learning[0]:.0f}",
            f"{max(picking[1], learning[1]) / 1e9:.2f}",
            *(
                f"{stages[name]['seconds']:.0f}"
                for name in ("ingest", "validate", "augment", "trace", "select")
            ),
        ]
        print(f"| {' | '.join(cells)} |", flush=True)
        shutil.rmtree(root)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("kind", choices=KINDS)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--data-dir", type=Path, help="Where the public data sets are.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), options.kind, options.rows, options.data_dir)
