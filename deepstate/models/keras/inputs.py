"""What callers pass as a model's inputs, checked once and cut into batches."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from numpy.typing import NDArray

from deepstate.errors import InputError, some
from deepstate.models.keras.graph import as_functional

Array = NDArray[Any]


@dataclass(frozen=True)
class Inputs:
    """One array for each of the model's inputs, and the type that each must be given in."""

    arrays: list[Array]
    dtypes: list[np.dtype[Any]]

    def __len__(self) -> int:
        return len(self.arrays[0])

    def batch(self, rows: slice | Array) -> list[Array]:
        """Converted here, so that a large pool is never copied whole."""
        pairs = zip(self.arrays, self.dtypes, strict=True)
        return [np.asarray(array[rows], dtype) for array, dtype in pairs]


def prepare(model: keras.Model, inputs: Any) -> Inputs:
    """Match `inputs` (an array or texts, or a list or dict of them) to the model's inputs."""
    if isinstance(inputs, Inputs):
        return inputs
    if not isinstance(model, keras.Model):
        raise InputError(
            f"The model is a {type(model).__module__}.{type(model).__name__}, not a Keras 3 model. "
            "Open its file with deepstate.load_model(path)."
        )
    functional = as_functional(model)
    specs = functional.inputs if functional is not None else None
    arrays = [_as_array(part) for part in _parts(inputs, specs)]
    if len({len(array) for array in arrays}) > 1:
        raise InputError(f"The inputs differ in their count of rows: {[len(a) for a in arrays]}.")
    if not len(arrays[0]):
        raise InputError("There are no rows to run the model on.")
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
    )


def refuse_non_finite(inputs: Inputs) -> None:
    """Name the rows that hold NaN or infinity, if any do."""
    for array in inputs.arrays:
        if array.dtype.kind == "f":
            totals = array.reshape(len(array), -1).sum(axis=1, dtype=np.float64)
            if len(rows := np.flatnonzero(~np.isfinite(totals))):
                raise InputError(
                    f"The inputs hold NaN or infinity in rows {some(rows.tolist())} (counted from "
                    "0). Fill in those values or leave the rows out."
                )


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


def _as_array(part: Any) -> Array:
    if isinstance(part, Iterable) and not keras.ops.is_tensor(part) and not _is_indexed(part):
        raise InputError(
            f"The inputs are a {type(part).__name__}, whose rows have no positions to pick by. "
            "Give an array, which may be memory-mapped, or a list."
        )
    try:
        array = np.asarray(keras.ops.convert_to_numpy(part) if keras.ops.is_tensor(part) else part)
        if array.dtype.kind == "U" and isinstance(part, list | tuple):
            array = np.array(part, object)  # NumPy would spell a NaN among them as "nan".
        texts = array.dtype == object and any(isinstance(x, str | bytes) for x in array.flat)
        if array.dtype == object and array.size and not texts:
            array = np.array(array.tolist(), np.float32)
    except (ValueError, TypeError):
        raise InputError(
            "The rows differ in length, or are not numbers. Pad them to one length as you did in "
            "training, with keras.utils.pad_sequences for one."
        ) from None
    if array.ndim == 0:
        raise InputError("The inputs must be an array, or a list, with one item for each row.")
    if texts and (gaps := [n for n, x in enumerate(array.flat) if not isinstance(x, str | bytes)]):
        rows = [n // array[:1].size for n in gaps]
        raise InputError(
            f"The inputs hold no text in rows {some(rows)} (counted from 0). Leave those rows out."
        )
    return array.astype(object) if array.dtype.kind in "UST" else array


def _is_indexed(part: Any) -> bool:
    return hasattr(part, "__getitem__") or hasattr(part, "__array__")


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
