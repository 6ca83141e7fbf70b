"""Classify with the model in this folder. Needs Keras and a backend, and not DeepState.

    from serve import CLASSES, classify, predict
    classify(rows)                   # texts, or an array as it was in the labeled data
    probabilities = predict(rows)    # a column for each of CLASSES

To mask personal data in texts, it also needs phonenumberslite and python-stdnum.
An export holds this file as `serve.py`.
"""

import functools
import importlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

_HERE = Path(__file__).parent


def __getattr__(name: str) -> Any:
    if name == "CLASSES":
        return json.loads((_HERE / "classes.json").read_bytes())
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
    model, recipe = _load()
    scores = model.predict(_encode(recipe, rows, lengths), verbose=0)
    scores = min(keras.tree.flatten(scores), key=lambda x: max(x.ndim, 2))
    scores = scores.reshape(len(scores), -1)
    if recipe["output"] == "logits":
        return keras.ops.convert_to_numpy(keras.ops.softmax(scores))
    if recipe["output"] == "logit":
        scores = keras.ops.convert_to_numpy(keras.ops.sigmoid(scores))
    return np.hstack([1 - scores, scores]) if scores.shape[1] == 1 else scores


@functools.cache
def _load() -> tuple[Any, dict[str, Any]]:
    recipe = json.loads((_HERE / "preprocessing.json").read_bytes())
    custom = _named(recipe["custom_objects"]) if recipe["custom_objects"] else {}
    if not isinstance(custom, dict):
        custom = {custom.__name__: custom} if callable(custom) else vars(custom)
    model = keras.saving.load_model(
        _HERE / "model.keras", custom, compile=False, safe_mode=not recipe["trust"]
    )
    # cuDNN rejects an empty row and padding in front, and Keras does not save `use_cudnn`.
    layers = _layers_in(model)
    if any(isinstance(x, keras.layers.Masking) or getattr(x, "mask_zero", False) for x in layers):
        for layer in layers:
            layer.use_cudnn = False
    return model, recipe


def _layers_in(layer: Any) -> list[Any]:
    wrapped = (getattr(layer, name, None) for name in ("layer", "forward_layer", "backward_layer"))
    parts = [*getattr(layer, "layers", ()), *filter(None, wrapped)]
    return [layer, *(inner for part in parts for inner in _layers_in(part))]


def _encode(recipe: dict[str, Any], rows: Any, lengths: Sequence[int] | None) -> Any:
    if "mask" in recipe:
        rows = _named("deepstate_masking:mask_texts")(rows, recipe["mask"])
    if recipe["kind"] == "function":
        return _named(recipe["function"])(rows)
    if recipe["kind"] == "strings":
        return keras.ops.convert_to_tensor(list(rows), dtype="string")
    if recipe["kind"] == "text":
        return _named("deepstate_preprocessing:encode_texts")(recipe, rows)
    return _named("deepstate_preprocessing:encode_arrays")(recipe, rows, lengths)


def _named(reference: str) -> Any:
    module, _, name = reference.partition(":")
    imported = importlib.import_module(module)
    return getattr(imported, name) if name else imported
