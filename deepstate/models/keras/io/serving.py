"""Run an export's `model.keras`. The export holds this file, so it needs nothing of DeepState."""

import functools
import pkgutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np


def load(folder: Path, recipe: dict[str, Any]) -> Callable[[Any, int], Any]:
    custom = pkgutil.resolve_name(recipe["custom_objects"]) if recipe["custom_objects"] else {}
    if not isinstance(custom, dict):
        custom = {custom.__name__: custom} if callable(custom) else vars(custom)
    model = keras.saving.load_model(
        folder / "model.keras", custom, compile=False, safe_mode=not recipe["trust"]
    )
    # cuDNN rejects an empty row and padding in front, and Keras does not save `use_cudnn`.
    layers = _layers_in(model)
    if any(isinstance(x, keras.layers.Masking) or getattr(x, "mask_zero", False) for x in layers):
        for layer in layers:
            layer.use_cudnn = False
    return functools.partial(_run, model, recipe)


def _run(model: Any, recipe: dict[str, Any], given: Any, count: int) -> Any:
    """The probabilities of `count` rows, of which the preprocessing has made `given`."""
    if recipe["kind"] == "strings":
        given = keras.ops.convert_to_tensor(list(given), dtype="string")
    outputs = keras.tree.flatten(model.predict(given, verbose=0))
    scores = outputs[recipe["scores"]].reshape(count, -1)
    if recipe["output"] == "logits":
        return keras.ops.convert_to_numpy(keras.ops.softmax(scores))
    if recipe["output"] == "logit":
        scores = keras.ops.convert_to_numpy(keras.ops.sigmoid(scores))
    return np.hstack([1 - scores, scores]) if scores.shape[1] == 1 else scores


def _layers_in(layer: Any) -> list[Any]:
    wrapped = (getattr(layer, name, None) for name in ("layer", "forward_layer", "backward_layer"))
    parts = [*getattr(layer, "layers", ()), *filter(None, wrapped)]
    return [layer, *(inner for part in parts for inner in _layers_in(part))]
