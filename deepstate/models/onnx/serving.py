"""Run an export's `model.onnx`. The export holds this file, so it needs nothing of DeepState."""

import functools
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

# Rows that run at once, so that memory does not grow with a request.
_BATCH_ROWS = 64


def load(folder: Path, recipe: dict[str, Any]) -> Callable[[Any, int], Any]:
    return functools.partial(run, open_session(folder), recipe["onnx"])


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
