"""Tracing and selection against `predict`, the matrix-product floor and scikit-activeml.

Run: python perf/trace_speed.py [--json FILE] [--device gpu] [SUBJECT ...]
Needs the `benchmark` extra for scikit-activeml. KERAS_BACKEND chooses the backend.

The models have the subjects' shapes and random weights, on which speed does not depend. Images are
noise, and texts have the lengths of the real sets. All contenders take turns within one run.
"""

import argparse
import json
import os
import platform
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import deepstate  # Before Keras, to quieten TensorFlow.

# isort: split
import keras

from deepstate.benchmark.subjects import IMAGES, TEXT_STEPS, TEXTS
from deepstate.models.keras import backend
from deepstate.models.keras.training.builtin import build_model
from deepstate.selection.choose import Candidates, Labeled, choose

ROUNDS = 4
CLASSES = {"mnist": 10, "fashion": 10, "snips": 7, "agnews": 4}
WORDS = {"snips": (9.0, 3.3), "agnews": (39.4, 11.2)}  # Mean and deviation of a text's length.
VOCABULARY, EMBEDDING = 20_000, 256
WITH_RIVALS = ("mnist-lstm", "snips-gru")

Array = NDArray[Any]
Jobs = dict[str, Callable[[], object]]


@dataclass(frozen=True)
class Case:
    title: str
    model: Any
    inputs: Array


def make_case(name: str, scale: int) -> Case:
    random = np.random.default_rng(0)
    if name == "long-lstm":
        model = build_model(input_shape=(500, 8), classes=10)
        return Case("LSTM, 500 steps", model, random.random((1024 * scale, 500, 8), np.float32))
    if name == "many-classes":
        model = build_model(input_shape=(28, 28), classes=200, architecture="gru", units=64)
        return Case("GRU 64, 200 classes", model, random.random((8192 * scale, 28, 28), np.float32))
    (subject,) = (subject for subject in (*IMAGES, *TEXTS) if subject.name == name)
    build = partial(
        build_model,
        classes=CLASSES[subject.data],
        architecture=subject.architecture,
        dense=subject.dense,
    )
    if subject.data not in WORDS:
        images = random.random((8192 * scale, 28, 28), np.float32)
        return Case(subject.title, build(input_shape=(28, 28)), images)
    steps = TEXT_STEPS[subject.data]
    rows = 8192 * scale
    lengths = random.normal(*WORDS[subject.data], rows).round().clip(1, steps)
    ids = (VOCABULARY ** random.random((rows, steps))).astype(np.int32)  # Zipf's law.
    ids[np.arange(steps) < steps - lengths[:, None]] = 0
    vectors = random.normal(size=(VOCABULARY, EMBEDDING)).astype(np.float32)
    return Case(subject.title, build(input_shape=(steps,), embeddings=vectors, mask=False), ids)


def seconds(job: Callable[[], object]) -> float:
    time.sleep(0.1)  # The last job's threads spin for a while.
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def best_seconds(jobs: Jobs, rounds: int = ROUNDS) -> dict[str, float]:
    times = [{name: seconds(job) for name, job in jobs.items()} for _ in range(rounds)]
    return {name: min(taken[name] for taken in times) for name in jobs}


def predictors(case: Case, sizes: list[int]) -> Jobs:
    """`predict` at each batch size, compiled. All take every turn, so that none wins by luck."""
    jobs: Jobs = {}
    for size in (size for size in sizes if size <= len(case.inputs)):
        case.model.predict(case.inputs[:size], batch_size=size, verbose=0)
        jobs[f"predict {size}"] = partial(case.model.predict, case.inputs, size, verbose=0)
    return jobs


def floor(case: Case, size: int, device: str) -> Callable[[], None]:
    """The model's matrix products at every step, padding included, and nothing else."""
    shapes = []
    for layer in case.model._flatten_layers():
        if hasattr(layer, "recurrent_kernel"):
            shapes.append((layer.kernel.shape[0] + layer.units, layer.kernel.shape[1]))
        elif isinstance(layer, keras.layers.Dense):
            shapes.append(tuple(layer.kernel.shape))
    put = np.asarray if device == "cpu" else keras.ops.convert_to_tensor
    pairs = [(put(np.ones((size, k), "f")), put(np.ones((k, n), "f"))) for k, n in shapes]
    results = [np.empty((size, n), "f") for _, n in shapes]

    def run() -> None:
        for _ in range(len(case.inputs) * case.inputs.shape[1] // size):
            for (a, b), result in zip(pairs, results, strict=True):
                last = np.matmul(a, b, out=result) if device == "cpu" else keras.ops.matmul(a, b)
        keras.ops.convert_to_numpy(last)

    return run


def row_by_row(case: Case) -> float:
    """Rows a second of the paper's way: one `predict` call a row, and another for each step."""
    layer = next(x for x in case.model.layers if hasattr(x, "return_sequences"))
    config = layer.get_config() | {"return_sequences": True, "name": "every_step"}
    states = keras.Model(case.model.input, type(layer).from_config(config)(layer.input))
    head = keras.Model(layer.output, case.model.output)

    def trace_row() -> None:
        for state in states.predict(case.inputs[:1], verbose=0)[0]:
            head.predict(state[None], verbose=0)

    trace_row()
    return 1 / seconds(trace_row)


def rivals(case: Case, size: int, labeled: tuple[Array, Array]) -> dict[str, float]:
    """Seconds for a whole selection of 10% of 2,048 rows: scikit-activeml's BADGE is quadratic."""
    from skactiveml.base import SkactivemlClassifier
    from skactiveml.pool import Badge, UncertaintySampling

    pool, budget, model = case.inputs[:2048], 204, case.model
    both = keras.Model(model.input, [model.output, model.layers[-1].input])

    class Fitted(SkactivemlClassifier):  # type: ignore[misc]
        def fit(self, X: Array, y: Array, sample_weight: None = None) -> "Fitted":  # noqa: N803
            return self

        def predict_proba(self, X: Array, embed: bool = False) -> Any:  # noqa: N803
            x = X.reshape(pool.shape).astype(pool.dtype)
            found = (both if embed else model).predict(x, batch_size=size, verbose=0)
            return tuple(found) if embed else found

    flat, unlabeled = pool.reshape(len(pool), -1), np.full(len(pool), np.nan)
    query = {"clf": Fitted(), "fit_clf": False, "batch_size": budget}
    margin, badge = UncertaintySampling("margin_sampling"), Badge("embed")
    jobs: Jobs = {
        "scikit-activeml margin": partial(margin.query, flat, unlabeled, **query),
        "scikit-activeml BADGE": partial(badge.query, flat, unlabeled, **query),
    }
    for name in ("margin", "badge", "deepstate"):
        jobs[name] = partial(deepstate.select, model, pool, budget, name)
    jobs["calibrated, with fitting"] = partial(
        deepstate.select, model, pool, budget, "calibrated", labeled
    )
    return best_seconds(jobs, rounds=2)


def measure(name: str, device: str) -> dict[str, Any]:
    on_cpu = backend.resolve_device(device) == "cpu"
    case = make_case(name, scale=1 if on_cpu else 32)
    model, x = case.model, case.inputs
    trace = partial(deepstate.trace, model, x, device=device)
    first = seconds(trace)
    predicts = predictors(case, [256, 1024, 4096] if on_cpu else [1024, 8192, 32_768])
    budget = len(x) // 10

    traces = trace()
    known = traces.take(slice(1000))
    labels = known.probabilities.argmax(axis=1)
    unsure = known.probabilities.max(axis=1) < np.quantile(known.probabilities.max(axis=1), 0.2)
    labels[unsure] = (labels[unsure] + 1) % known.probabilities.shape[1]
    labeled = Labeled(known, labels, np.arange(len(labels)))
    calibrated = partial(choose, budget=budget, strategy="calibrated", labeled=labeled)
    calibrated(Candidates([known]))  # The fit is kept with `labeled`.

    def sort() -> Array:
        top = np.sort(traces.probabilities, axis=1)
        return np.argsort(top[:, -1] - top[:, -2])[:budget]

    jobs: Jobs = {
        "trace": trace,
        **predicts,
        "select": partial(deepstate.select, model, x, budget, "deepstate"),
        "sort": sort,
        "calibrated": lambda: calibrated(Candidates([trace()])),
    }
    jobs |= {f"floor {n}": floor(case, n, "cpu" if on_cpu else "gpu") for n in (512, 4096)}
    taken = best_seconds(jobs)
    size = int(min(predicts, key=taken.__getitem__).split()[1])
    taken["predict"], taken["floor"] = (
        taken[f"predict {size}"],
        min(taken["floor 512"], taken["floor 4096"]),
    )
    taken["predict and sort"] = taken["predict"] + taken["sort"]
    result = {"subject": case.title, "rows": len(x), "predict_batch_size": size, "seconds": taken}
    result["compile_seconds"] = max(first - taken["trace"], 0)
    if name in WITH_RIVALS:
        result["row_by_row"] = row_by_row(case)
        result["rivals"] = rivals(case, size, (x[:1000], labels))
        shards = [traces] * -(-1_000_000 // len(x))  # Repeats, so every rate is tied many times.
        ordering = seconds(partial(choose, Candidates(shards), 100_000, strategy="deepstate"))
        result["ordering_share"] = ordering / (taken["trace"] * len(shards))
    return result


def table(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def report(results: list[dict[str, Any]], machine: str) -> str:
    rows = []
    for result in results:
        taken = result["seconds"]
        rows.append(
            [
                result["subject"],
                *(f"{result['rows'] / taken[key]:,.0f}" for key in ("trace", "predict", "floor")),
                f"{taken['predict'] / taken['trace']:.2f}",
                f"{taken['floor'] / taken['trace']:.0%}",
                f"{taken['predict and sort'] / taken['select']:.2f}",
                f"{taken['calibrated'] / taken['predict and sort']:.2f}",
                f"{result['compile_seconds']:.1f}",
            ]
        )
    header = ["Subject", "`trace`, rows/s", "Best `predict`", "Floor", "`trace` / `predict`"]
    header += ["Share of floor", "`select` speed / `predict` and sort"]
    header += ["`calibrated` time / `predict` and sort", "Compile, s"]
    parts = [machine, table(header, rows)]
    if detailed := [result for result in results if "rivals" in result]:
        rows = [
            [f"Pick 204 of 2,048 rows, s: {key}", *(f"{r['rivals'][key]:.2f}" for r in detailed)]
            for key in detailed[0]["rivals"]
        ]
        rows.append(
            ["The paper's row-by-row trace, rows/s", *(f"{r['row_by_row']:.1f}" for r in detailed)]
        )
        rows.append(
            [
                "Ordering a million rows / tracing them",
                *(f"{r['ordering_share']:.1%}" for r in detailed),
            ]
        )
        parts.append(table(["", *(result["subject"] for result in detailed)], rows))
    return "\n\n".join(parts)


def describe_machine(device: str) -> str:
    info = Path("/proc/cpuinfo").read_text().splitlines() if sys.platform == "linux" else []
    models = (line.partition(":")[2].strip() for line in info if line.startswith("model name"))
    return (
        f"{next(models, platform.processor())}, {os.cpu_count()} cores; Keras {keras.__version__} "
        f"on {backend.NAME}, device {backend.resolve_device(device)}."
    )


def main() -> None:
    names = [subject.name for subject in (*IMAGES, *TEXTS)] + ["long-lstm", "many-classes"]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("subjects", nargs="*", default=names, help=", ".join(names))
    parser.add_argument("--device", choices=["auto", "cpu", "gpu"], default="auto")
    parser.add_argument("--json", type=Path, default=Path("trace_speed.json"))
    arguments = parser.parse_args()
    results = []
    with backend.running_on(backend.resolve_device(arguments.device)):
        for name in arguments.subjects:
            print(f"Measuring {name}", file=sys.stderr)
            results.append(measure(name, arguments.device))
    machine = describe_machine(arguments.device)
    print(report(results, machine))
    arguments.json.write_text(json.dumps({"machine": machine, "results": results}, indent=2))


if __name__ == "__main__":
    main()
