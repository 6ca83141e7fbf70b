"""Match what callers pass to a Keras model's inputs."""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np

from deepstate.errors import InputError, some
from deepstate.models.inputs import Array, Inputs, as_arrays
from deepstate.models.keras.internals import as_functional


def prepare(model: keras.Model, inputs: Any) -> Inputs:
    """Match `inputs` (an array or texts, or a list or dict of them) to the model's inputs."""
    if isinstance(inputs, Inputs):
        return inputs
    if not isinstance(model, keras.Model):
        raise InputError(
            f"The model is a {type(model).__module__}.{type(model).__name__}, not a Keras 3 model. "
            "Open its file with deepstate.load_model(path)."
        )
    if "preprocess" in vars(model) and _are_texts(inputs):
        inputs = model.preprocess(list(inputs))  # An export brings its own.
    functional = as_functional(model)
    specs = functional.inputs if functional is not None else None
    arrays = as_arrays(
        keras.ops.convert_to_numpy(part) if keras.ops.is_tensor(part) else part
        for part in _parts(inputs, specs)
    )
    if specs is None:
        kinds = [{"O": "O", "i": "int32"}.get(array.dtype.kind, "float32") for array in arrays]
        result = Inputs(arrays, [np.dtype(kind) for kind in kinds])
        if not model.built:
            first = [keras.ops.convert_to_tensor(x) for x in result.batch(slice(1))]
            model(first[0] if len(first) == 1 else first)
            if as_functional(model) is not None:
                return prepare(model, inputs)
        return result
    return Inputs(
        [_conform(array, spec) for array, spec in zip(arrays, specs, strict=True)],
        [np.dtype("O" if spec.dtype == "string" else spec.dtype) for spec in specs],
        names=tuple(spec.name for spec in specs) if isinstance(inputs, Mapping) else (),
    )


def _are_texts(inputs: Any) -> bool:
    listed = isinstance(inputs, list | tuple) or getattr(inputs, "ndim", 0) == 1
    return listed and len(inputs) > 0 and all(isinstance(text, str) for text in inputs)


def _parts(inputs: Any, specs: list[Any] | None) -> list[Any]:
    if isinstance(inputs, Mapping):
        names = [spec.name for spec in specs] if specs else list(inputs)
        if set(names) != set(inputs):
            raise InputError(f"The model's inputs are {names}, but {list(inputs)} were given.")
        return [inputs[name] for name in names]
    count = len(specs) if specs else 1
    listed = isinstance(inputs, list | tuple)
    if count == 1:
        # [x], as Keras takes it, differs from a list that holds one row by its rank.
        if listed and len(inputs) == 1 and specs and np.ndim(inputs[0]) == len(specs[0].shape):
            return list(inputs)
        return [inputs]
    if not listed or len(inputs) != count:
        raise InputError(
            f"The model has {count} inputs ({some([spec.name for spec in specs or []])}). Give a "
            "list with one array for each; in a workspace, return it from `model.preprocess`."
        )
    return list(inputs)


def _conform(array: Array, spec: Any) -> Array:
    if array.dtype == object and spec.dtype != "string":
        raise InputError("The inputs are texts, but the model reads numbers. Tokenize them first.")
    if array.dtype != object and spec.dtype == "string":
        raise InputError("The inputs are numbers, but the model reads texts.")
    wanted = tuple(spec.shape[1:])
    given = array.shape[1:]
    # Keras, too, forgives a last axis of size one.
    if len(given) == len(wanted) + 1 and given[-1] == 1:
        array = array[..., 0]
    elif len(given) == len(wanted) - 1 and wanted[-1] == 1:
        array = array[..., None]
    if array.ndim != len(wanted) + 1 or any(
        size == 0 or want not in (None, size)
        for want, size in zip(wanted, array.shape[1:], strict=True)
    ):
        raise InputError(
            f"The model reads rows of shape {wanted}, but these have shape {given}. "
            "Reshape or pad them as you did in training."
        )
    return array
