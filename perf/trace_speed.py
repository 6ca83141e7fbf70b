"""Tracing against Keras, PyTorch, ONNX Runtime, the matrix-product floor and scikit-activeml.

Run: python perf/trace_speed.py [--json FILE] [--device gpu] [--selection] [SUBJECT ...]
Needs the `torch` and `onnx` extras, and `benchmark` for --selection. It goes on where the JSON
file ends, so delete that to measure afresh. KERAS_BACKEND chooses the backend.

The models have the subjects' shapes and random weights, on which speed does not depend. Images are
noise, and texts have the lengths of the real sets. All contenders take turns within one run.
"""

import argparse
import json
import platform
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import deepstate  # Before Keras, to quieten TensorFlow.

# isort: split
import keras
import torch
import trace_rivals
from threadpoolctl import threadpool_limits

from deepstate._files import write_json
from deepstate.models.batches import cores
from deepstate.models.keras import runtime
from deepstate.models.keras.tracing.description import describe
from deepstate.models.keras.training.builtin import build_model
from deepstate.selection.choose import Candidates, choose
from perf.benchmark.paper.subjects import IMAGES, TEXT_STEPS, TEXTS

ROUNDS, ROWS = 9, 4096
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
        return Case(
            "LSTM, 500 steps", model, random.random((ROWS // 8 * scale, 500, 8), np.float32)
        )
    if name == "many-classes":
        model = build_model(input_shape=(28, 28), classes=200, architecture="gru", units=64)
        return Case("GRU 64, 200 classes", model, random.random((ROWS * scale, 28, 28), np.float32))
    (subject,) = (subject for subject in (*IMAGES, *TEXTS) if subject.name == name)
    build = partial(
        build_model,
        classes=CLASSES[subject.data],
        architecture=subject.architecture,
        dense=subject.dense,
    )
    if subject.data not in WORDS:
        images = random.random((ROWS * scale, 28, 28), np.float32)
        return Case(subject.title, build(input_shape=(28, 28)), images)
    steps = TEXT_STEPS[subject.data]
    rows = ROWS * scale
    lengths = random.normal(*WORDS[subject.data], rows).round().clip(1, steps)
    ids = (VOCABULARY ** random.random((rows, steps))).astype(np.int32)  # Zipf's law.
    ids[np.arange(steps) < steps - lengths[:, None]] = 0
    vectors = random.normal(size=(VOCABULARY, EMBEDDING)).astype(np.float32)
    return Case(subject.title, build(input_shape=(steps,), embeddings=vectors, mask=False), ids)


clock = time.perf_counter


def seconds(job: Callable[[], object]) -> float:
    time.sleep(0.05)  # The last job's threads spin for a while.
    start = clock()
    job()
    return clock() - start


def best_seconds(jobs: Jobs, rounds: int = ROUNDS) -> dict[str, float]:
    times = [{name: seconds(job) for name, job in jobs.items()} for _ in range(rounds)]
    return {name: min(taken[name] for taken in times) for name in jobs}


def in_batches(predict: trace_rivals.Predict, size: int, streams: int, x: Array) -> Array:
    with ThreadPoolExecutor(streams) as pool:
        batches = np.split(x, range(size, len(x), size))
        return np.concatenate(list((pool.map if streams > 1 else map)(predict, batches)))


def ways(case: Case, device: str) -> dict[str, dict[str, Callable[[Array], Array]]]:
    """For each rival, the settings to try. One batch may use all cores, or each core a batch."""
    network = describe(case.model, "softmax")
    assert network is not None
    module, rows = trace_rivals.Classifier(network).eval(), len(case.inputs)
    sizes = [32, 128, 512] if device == "cpu" else [1024, 8192, 32_768]
    threads = dict.fromkeys([(cores(), 1), (1, cores())] if device == "cpu" else [(1, 1)])
    engines = {}
    if device == "cpu":
        graph = trace_rivals.as_onnx(module, case.inputs[:2])
        engines["ONNX Runtime"] = partial(trace_rivals.in_onnx_runtime, graph)
    if device == "cpu" or torch.cuda.is_available():
        place = "cpu" if device == "cpu" else "cuda"
        engines["PyTorch"] = partial(trace_rivals.in_pytorch, module.to(place), device=place)
    found: dict[str, dict[str, Callable[[Array], Array]]] = {
        name: {
            f"{streams} x {size} rows x {count} threads": partial(in_batches, run, size, streams)
            for count, streams in threads
            for run in [engine(count)]
            for size in sizes
            if size * streams <= rows
        }
        for name, engine in engines.items()
    }
    found["Keras"] = {
        f"{size} rows": partial(case.model.predict, batch_size=size, verbose=0)
        for size in ([256, 1024, 4096] if device == "cpu" else sizes)
        if size <= rows
    }
    return found


def best_ways(case: Case, device: str, expected: Array) -> tuple[Jobs, dict[str, str]]:
    """Each rival at its best setting, which must give the same answers as the trace."""
    jobs: Jobs = {}
    chosen = {}
    for name, settings in ways(case, device).items():
        x = case.inputs if name == "Keras" or device != "cpu" else case.inputs[: ROWS // 4]
        if name == "Keras":
            case.model.predict(x[:2], verbose=0)  # After two shapes it compiles for any.
        tries = {setting: partial(run, x) for setting, run in settings.items()}
        np.testing.assert_allclose(next(iter(tries.values()))(), expected[: len(x)], atol=1e-3)
        taken = best_seconds(tries, rounds=1 if name == "Keras" else 3)
        chosen[name] = min(taken, key=taken.__getitem__)
        jobs[name] = partial(settings[chosen[name]], case.inputs)
    return jobs, chosen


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
    case = make_case(name, scale=1 if device == "cpu" else 64)
    trace = partial(deepstate.trace, case.model, case.inputs, device=device)
    first = seconds(trace)
    jobs, settings = best_ways(case, device, trace().probabilities)
    floors: Jobs = {f"floor {size}": floor(case, size, device) for size in (512, 4096)}
    taken = best_seconds({"trace": trace} | jobs | floors)
    taken["floor"] = min(taken.pop(key) for key in floors)
    result = {"subject": case.title, "rows": len(case.inputs), "seconds": taken}
    return result | {"settings": settings, "first_call_seconds": max(first - taken["trace"], 0)}


def measure_selection(name: str, size: int) -> dict[str, float]:
    """Whole selections, the paper's way to trace, and ordering a million rows."""
    case = make_case(name, scale=1)
    trace = partial(deepstate.trace, case.model, case.inputs)
    traces = trace()
    known = traces.probabilities[:1000]
    labels = known.argmax(axis=1)
    unsure = known.max(axis=1) < np.quantile(known.max(axis=1), 0.2)
    labels[unsure] = (labels[unsure] + 1) % known.shape[1]
    taken = rivals(case, size, (case.inputs[:1000], labels))
    found = {f"Pick 204 of 2,048 rows, s: {key}": value for key, value in taken.items()}
    found["The paper's row-by-row trace, rows/s"] = row_by_row(case)
    shards = [traces] * -(-1_000_000 // len(traces))  # Repeats, so every rate is tied many times.
    ordering = seconds(partial(choose, Candidates(shards), 100_000, strategy="deepstate"))
    found["Ordering a million rows / tracing them"] = ordering / (seconds(trace) * len(shards))
    return found


def table(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def report(results: dict[str, dict[str, Any]], machine: str) -> str:
    measured = list(results.values())
    others = [x for x in ("ONNX Runtime", "PyTorch", "Keras") if x in measured[0]["seconds"]]
    rows = [
        [
            result["subject"],
            *(f"{result['rows'] / taken[key]:,.0f}" for key in ("trace", *others, "floor")),
            *(f"{taken[key] / taken['trace']:.2f}" for key in others),
            f"{taken['floor'] / taken['trace']:.0%}",
            f"{result['first_call_seconds']:.1f}",
        ]
        for result in measured
        for taken in [result["seconds"]]
    ]
    header = ["Subject", "`trace`, rows/s", *others, "Floor", *(f"`trace` / {x}" for x in others)]
    parts = [machine, table([*header, "Share of floor", "First call, extra s"], rows)]
    if papers := [results[x.name]["seconds"] for x in (*IMAGES, *TEXTS) if x.name in results]:
        ratios = [taken[others[0]] / taken["trace"] for taken in papers]
        parts.append(
            f"On {len(ratios)} of the paper's subjects, `trace` is at least {min(ratios):.2f} "
            f"times as fast as {others[0]}, and {np.exp(np.log(ratios).mean()):.2f} times in the "
            "geometric mean."
        )
    if detailed := [result for result in measured if "selection" in result]:
        keys = detailed[0]["selection"]
        rows = [[key, *(f"{r['selection'][key]:.2f}" for r in detailed)] for key in keys]
        parts.append(table(["", *(result["subject"] for result in detailed)], rows))
    return "\n\n".join(parts)


def describe_machine(device: str) -> str:
    info = Path("/proc/cpuinfo").read_text().splitlines() if sys.platform == "linux" else []
    models = (line.partition(":")[2].strip() for line in info if line.startswith("model name"))
    return (
        f"{next(models, platform.processor())}, {cores()} cores; Keras {keras.__version__} "
        f"on {runtime.NAME}, device {runtime.resolve_device(device)}."
    )


def main() -> None:
    names = [subject.name for subject in (*IMAGES, *TEXTS)] + ["long-lstm", "many-classes"]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("subjects", nargs="*", default=names, help=", ".join(names))
    parser.add_argument("--device", choices=["auto", "cpu", "gpu"], default="auto")
    parser.add_argument("--json", type=Path, default=Path("trace_speed.json"))
    parser.add_argument("--selection", action="store_true", help="time whole selections too")
    parser.add_argument("--cpu-time", action="store_true", help="for one core of a busy machine")
    arguments = parser.parse_args()
    if arguments.cpu_time:
        global clock
        clock = time.process_time
    device, machine = runtime.resolve_device(arguments.device), describe_machine(arguments.device)
    machine += " By CPU time." * arguments.cpu_time
    stored = json.loads(arguments.json.read_text()) if arguments.json.exists() else {}
    results = stored["results"] if stored.get("machine") == machine else {}
    with runtime.running_on(device), threadpool_limits(cores()):
        for name in arguments.subjects:
            print(f"Measuring {name}", file=sys.stderr)
            result = results[name] = results.get(name) or measure(name, device[:3])
            if arguments.selection and name in WITH_RIVALS and "selection" not in result:
                size = int(result["settings"]["Keras"].split()[0])
                result["selection"] = measure_selection(name, size)
            write_json(arguments.json, {"machine": machine, "results": results})
    print(report(results, machine))


if __name__ == "__main__":
    main()
