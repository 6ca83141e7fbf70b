"""A model of which there is only a function that gives probabilities, or only those."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from deepstate.errors import DeepStateError, InputError
from deepstate.models.backend import Backend, Expectations
from deepstate.models.errors import UntraceableError, gist
from deepstate.models.generic.outputs import OutputActivation, stand_in_states
from deepstate.models.generic.padding import token_ids
from deepstate.models.inputs import Array, Inputs, as_array, as_arrays
from deepstate.models.records import ModelRecord
from deepstate.models.tracing import summarize
from deepstate.selection.traces import Traces

_BATCH_ROWS = 1024
# Probabilities are often saved with two decimals.
_ROUNDING = 0.05


@dataclass(frozen=True)
class _Table(Inputs):
    table: Any = None


class FunctionBackend(Backend):
    """With nothing to call, the inputs are the probabilities."""

    framework = runtime = "function"
    title = "A function that gives probabilities"
    expectations = Expectations()

    def __init__(self, call: Callable[..., Any] | None) -> None:
        self._function = call
        self.roles = {}

    def prepare(self, inputs: Any) -> Inputs:
        if isinstance(inputs, Inputs):
            return inputs
        if self._function is None:
            return Inputs([read_probabilities(inputs, "The probabilities")], [np.dtype("f")])
        if hasattr(inputs, "iloc") and inputs.ndim == 2:
            # A table's columns keep their names and types, so only its positions are cut.
            return _Table([np.arange(len(inputs))], [np.dtype(np.intp)], table=inputs)
        names = tuple(inputs) if isinstance(inputs, Mapping) else ()
        several = isinstance(inputs, tuple) and not all(isinstance(x, str) for x in inputs)
        parts = list(inputs.values()) if names else list(inputs) if several else [inputs]
        arrays = as_arrays(parts)
        tokens = arrays[0].dtype.kind == "i" and arrays[0].min() >= 0
        return Inputs(arrays, [array.dtype for array in arrays], tokens=tokens, names=names)

    def predict(
        self, inputs: Any, *, batch_size: int | None = None, device: str = "auto"
    ) -> NDArray[np.float32]:
        rows, size = self.prepare(inputs), batch_size or _BATCH_ROWS
        if self._function is None:
            return rows.arrays[0]
        parts = [self._call(rows, slice(n, n + size)) for n in range(0, len(rows), size)]
        found = read_probabilities(np.concatenate(parts), "The function's answers")
        return OutputActivation("probabilities", self.groups)(found)

    def single_step_traces(self, inputs: Any, *, device: str = "auto") -> Traces:
        rows = self.prepare(inputs)
        probabilities = self.predict(rows)
        fields = summarize(probabilities[:, None], np.ones(len(rows), np.int32))
        states = stand_in_states(probabilities)
        return Traces(**fields, states=states, tokens=token_ids(rows), device="cpu")

    def tracer(self, inputs: Inputs, device: str, batch_size: int | None = None) -> NoReturn:
        given = "its probabilities" if self._function is None else "a function"
        raise UntraceableError(f"there is only {given}, which shows no steps")

    def resolve_device(self, device: str) -> str:
        return "cpu"

    def save(self, folder: Path, record: ModelRecord) -> ModelRecord:
        return record

    def _call(self, rows: Inputs, part: slice) -> Array:
        assert self._function is not None
        batch = rows.batch(part)
        try:
            answer = self._function(*_as_given(rows, batch))
        except DeepStateError:
            raise
        except Exception as error:
            raise InputError(f"The model's function fails on its inputs: {gist(error)}") from error
        found = _numbers(answer, "The function's answers")
        if len(found) != len(batch[0]):
            raise InputError(
                f"The model's function was given {len(batch[0]):,} rows, but answered for "
                f"{len(found):,}. It must return one row of probabilities for each."
            )
        return found


def _as_given(rows: Inputs, batch: list[Array]) -> list[Any]:
    """The function's arguments: copies, since it may work in place. Texts go as a list."""
    if isinstance(rows, _Table):
        return [rows.table.iloc[batch[0]]]
    parts = [x.tolist() if x.dtype == object else x.copy() for x in batch]
    return [dict(zip(rows.names, parts, strict=True))] if rows.names else parts


def _numbers(given: Any, what: str) -> Array:
    try:
        values = as_array(given)
    except InputError:
        values = np.array([None])
    if values.dtype.kind not in "fiub" or values.ndim > 2:
        raise InputError(f"{what} must be numbers, with a row of probabilities for each input.")
    return values


def read_probabilities(given: Any, what: str) -> NDArray[np.float32]:
    """(rows, classes), each row summing to 1. One number a row is the second class's chance."""
    values = _numbers(given, what)
    if not values.size:
        raise InputError(f"{what} hold no rows.")
    if values.dtype.kind != "f" and values.size == len(values):
        raise InputError(f"{what} are classes. Give a probability for each class.")
    found = OutputActivation("probabilities")(values.reshape(len(values), -1))
    sums = found.sum(axis=1, keepdims=True)
    good = (found.min(axis=1) >= -1e-6) & (np.abs(sums[:, 0] - 1) <= _ROUNDING)
    if not good.all():
        row = int(good.argmin())
        shown = np.array2string(values[row], precision=3, threshold=8)
        raise InputError(
            f"{what} must lie from 0 to 1 and sum to 1 in each row, but row {row} (counted from 0) "
            f"is {shown}. If those are logits, put them through a softmax."
        )
    return np.asarray(np.maximum(found, 0) / sums, np.float32)
