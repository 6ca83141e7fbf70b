"""Classify with the model in this folder. Needs ONNX Runtime and NumPy, and not DeepState.

    from serve import CLASSES, classify, predict
    classify(rows)                   # texts, or an array as it was in the labeled data
    probabilities = predict(rows)    # a column for each of CLASSES

To mask personal data in texts, it also needs phonenumberslite and python-stdnum.
An export holds this file as `serve.py`.
"""

import functools
import importlib
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

_HERE = Path(__file__).parent
# Rows that run at once, so that memory does not grow with a request.
_BATCH_ROWS = 64


def __getattr__(name: str) -> Any:
    if name == "CLASSES":
        return _read("classes.json")
    raise AttributeError(name)


def classify(rows: Any, lengths: Sequence[int] | None = None) -> Any:
    """For each row its `label`, its `confidence`, and `abstain`: whether the model is not sure."""
    confidence = importlib.import_module("deepstate_confidence")
    return confidence.classify(_HERE, rows, lengths, predict(rows, lengths))


def abstain(rows: Any, lengths: Sequence[int] | None = None) -> Any:
    """A mask of the rows that should go to a person."""
    return np.array([row["abstain"] for row in classify(rows, lengths)], bool)


def predict(rows: Any, lengths: Sequence[int] | None = None) -> Any:
    """(rows, classes) probabilities. `lengths` gives each series' count of real steps."""
    if isinstance(rows, str):
        raise TypeError("predict takes a list of texts, even for one.")
    if not len(rows):
        return np.zeros((0, len(_read("classes.json"))), np.float32)
    session, recipe = _load()
    return run(session, recipe["onnx"], _encode(recipe, rows, lengths), len(rows))


def open_session(folder: Path) -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # It is read as ONNX Runtime is imported.
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # For a program that had imported it already.
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # It warns of how the graph was written, and raises faults.
    # Idle threads would spin on the cores that a server needs for its requests.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(folder / "model.onnx", options, ["CPUExecutionProvider"])


def run(session: Any, feeding: dict[str, Any], given: Any, count: int) -> Any:
    """The probabilities of `count` rows, of which the preprocessing has made `given`."""
    arrays, fixed = _inputs(feeding, given, count), feeding["rows"]
    size, parts = fixed or _BATCH_ROWS, []
    for start in range(0, count, size):
        batch = np.arange(start, min(start + size, count))
        filled = np.resize(batch, fixed or len(batch))
        feeds = {
            spec["name"]: np.moveaxis(array[filled], 0, spec["axis"]).astype(spec["type"], "C")
            for spec, array in zip(feeding["inputs"], arrays, strict=True)
        }
        parts.append(session.run(None, feeds)[0][: len(batch)])
    return np.concatenate(parts)


@functools.cache
def _load() -> tuple[Any, dict[str, Any]]:
    return open_session(_HERE), _read("preprocessing.json")


def _inputs(feeding: dict[str, Any], given: Any, count: int) -> list[Any]:
    """An array for each of the graph's inputs, rows first."""
    if not isinstance(given, Mapping):
        given = dict(enumerate(given if feeding["several"] else [given]))
    arrays: list[Any] = []
    for spec in feeding["inputs"]:
        if "key" in spec:
            array = np.asarray(given[spec["key"]])
            array = array.swapaxes(0, 1) if len(array) != count else array
            arrays.append(array[..., None] if array.ndim == len(spec["shape"]) else array)
        elif spec["role"] == "state":
            arrays.append(np.zeros((count, *(size or 1 for size in spec["shape"]))))
        else:
            steps = arrays[0].reshape(*arrays[0].shape[:2], -1)
            real = (steps != feeding["padding"]).any(axis=2)
            real[~real.any(axis=1), 0] = True
            ends = real.shape[1] - real[:, ::-1].argmax(axis=1)
            arrays.append({"lengths": ends, "mask": real, "padding": ~real}[spec["role"]])
    return arrays


def _encode(recipe: dict[str, Any], rows: Any, lengths: Sequence[int] | None) -> Any:
    if "mask" in recipe:
        rows = importlib.import_module("deepstate_masking").mask_texts(rows, recipe["mask"])
    if recipe["kind"] == "function":
        module, _, name = recipe["function"].partition(":")
        return getattr(importlib.import_module(module), name)(rows)
    if recipe["kind"] == "strings":
        return np.array(rows, object)
    preprocessing = importlib.import_module("deepstate_preprocessing")
    if recipe["kind"] == "text":
        return preprocessing.encode_texts(recipe, rows)
    return preprocessing.encode_arrays(recipe, rows, lengths)


def _read(name: str) -> Any:
    return json.loads((_HERE / name).read_bytes())
