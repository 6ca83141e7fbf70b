"""Classify with the model in this folder. Needs NumPy and its runtime, and not DeepState.

    from serve import CLASSES, classify, predict
    classify(rows)                   # texts, or an array as it was in the labeled data
    probabilities = predict(rows)    # a column for each of CLASSES

The runtime is ONNX Runtime for `model.onnx`, and Keras with a backend for `model.keras`. To mask
personal data in texts, it also needs phonenumberslite and python-stdnum. Each export has a copy.
"""

import functools
import json
from collections.abc import Sequence
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any

import numpy as np

_HERE = Path(__file__).parent


def __getattr__(name: str) -> Any:
    if name == "CLASSES":
        return list(_read("classes.json"))
    raise AttributeError(name)


def classify(rows: Any, lengths: Sequence[int] | None = None) -> Any:
    """For each row its `label`, its `confidence`, and `abstain`: whether the model is not sure."""
    return _beside("deepstate_confidence").classify(_HERE, rows, lengths, predict(rows, lengths))


def abstain(rows: Any, lengths: Sequence[int] | None = None) -> Any:
    """A mask of the rows that should go to a person."""
    return np.array([row["abstain"] for row in classify(rows, lengths)], bool)


def predict(rows: Any, lengths: Sequence[int] | None = None) -> Any:
    """(rows, classes) probabilities. `lengths` gives each series' count of real steps."""
    if isinstance(rows, str):
        raise TypeError("predict takes a list of texts, even for one.")
    if not len(rows):
        return np.zeros((0, len(_read("classes.json"))), np.float32)
    recipe = _read("preprocessing.json")
    if "mask" in recipe:
        rows = _beside("deepstate_masking").mask_texts(rows, recipe["mask"])
    if recipe["kind"] == "function":
        module, _, name = recipe["function"].partition(":")
        given = getattr(import_module(module), name)(rows)
    else:
        given = _beside("deepstate_preprocessing").encode(recipe, rows, lengths)
    return _model()(given, len(rows))


@functools.cache
def _model() -> Any:
    recipe = _read("preprocessing.json")
    runtime = _beside("deepstate_onnx" if "onnx" in recipe else "deepstate_keras")
    return runtime.load(_HERE, recipe)


@functools.cache
def _beside(name: str) -> Any:
    """By its path, since an export of another release may have been imported under this name."""
    spec = spec_from_file_location(name, _HERE / f"{name}.py")
    assert spec and spec.loader
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@functools.cache
def _read(name: str) -> Any:
    return json.loads((_HERE / name).read_bytes())
