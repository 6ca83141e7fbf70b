"""What callers pass as a model's inputs, checked once and cut into batches."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from deepstate.errors import InputError, some

Array = NDArray[Any]


@dataclass(frozen=True)
class Inputs:
    """One array for each of the model's inputs, and the type that each must be given in.

    `tokens` says that the model reads token ids, of which `padding_id` pads a short row.
    `names` are the model's own for these arrays, where it takes them by name.
    """

    arrays: list[Array]
    dtypes: list[np.dtype[Any]]
    tokens: bool = False
    padding_id: int = 0
    names: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.arrays[0])

    def batch(self, rows: slice | Array) -> list[Array]:
        """Converted here, so that a large pool is never copied whole."""
        pairs = zip(self.arrays, self.dtypes, strict=True)
        return [np.asarray(array[rows], dtype) for array, dtype in pairs]


def repeats_in(inputs: Inputs) -> NDArray[np.int64] | None:
    """(rows,), a number that equal rows share. None if all rows differ."""

    def key(row: Any) -> object:
        row = np.asarray(row)
        return str(row.tolist()) if row.dtype == object else row.tobytes()

    hashes = [hash(tuple(map(key, row))) for row in zip(*inputs.arrays, strict=True)]
    numbers: dict[int, int] = {}
    parents = np.array([numbers.setdefault(own, len(numbers)) for own in hashes])
    return parents if len(numbers) < len(parents) else None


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


def refuse_unknown_tokens(ids: Array, size: int) -> None:
    """The kernels and GPUs would read some other row of the embedding without a word."""
    if not 0 <= ids.min() <= ids.max() < size:
        raise InputError(
            f"The inputs hold token ids from {ids.min():g} to {ids.max():g}, but the model's "
            f"embedding has ids 0 to {size - 1}. Use the vocabulary that it was trained with."
        )


def as_array(part: Any) -> Array:
    if hasattr(part, "detach"):  # NumPy refuses a tensor that has a gradient or lies on a GPU.
        part = part.detach().cpu()
    if isinstance(part, Iterable) and not _is_indexed(part):
        raise InputError(
            f"The inputs are a {type(part).__name__}, whose rows have no positions to pick by. "
            "Give an array, which may be memory-mapped, or a list."
        )
    try:
        array = np.asarray(part)
        if array.dtype.kind == "U" and isinstance(part, list | tuple):
            array = np.array(part, object)  # NumPy would spell a NaN among them as "nan".
        texts = array.dtype == object and any(isinstance(x, str | bytes) for x in array.flat)
        if array.dtype == object and array.size and not texts:
            array = np.array(array.tolist(), np.float32)
    except (ValueError, TypeError):
        raise InputError(
            "The rows differ in length, or are not numbers. Pad them to one length as you did in "
            "training, with pad_sequences in Keras or pad_sequence in PyTorch."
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


def as_arrays(parts: Iterable[Any]) -> list[Array]:
    """An array of numbers or of texts for each part, all with the same count of rows."""
    arrays = [as_array(part) for part in parts]
    if len({len(array) for array in arrays}) > 1:
        raise InputError(f"The inputs differ in their count of rows: {[len(a) for a in arrays]}.")
    if not len(arrays[0]):
        raise InputError("There are no rows to run the model on.")
    return arrays
