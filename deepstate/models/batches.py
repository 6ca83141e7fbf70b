"""Running batches: a few fixed shapes, work in flight, and less at once when memory runs out."""

import logging
import os
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from deepstate.errors import DeepStateError, InputError
from deepstate.models.errors import gist

log = logging.getLogger(__name__)

Index = NDArray[np.intp]
Fields = dict[str, NDArray[Any]]

# TensorFlow, JAX, PyTorch, ONNX Runtime and the CUDA libraries each have their own words for it.
_OUT_OF_MEMORY = (
    "resourceexhausted",
    "resource_exhausted",
    "outofmemory",
    "out of memory",
    "dst tensor is not initialized",
    "can't allocate memory",
    "failed to allocate memory",
    "alloc_failed",
    "bad_alloc",
)


def is_out_of_memory(error: BaseException) -> bool:
    text = f"{type(error).__name__} {error}".lower()
    return isinstance(error, MemoryError) or any(words in text for words in _OUT_OF_MEMORY)


def cores() -> int:
    """Batches to keep in flight on a CPU."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(count or 1, 16)


@dataclass(frozen=True)
class Method:
    """One way to get a batch's fields from the positions of its rows.

    Attributes:
        fixed: whether every batch must be full, as where each new shape is compiled. The last is
            then filled up with repeats, and the first runs alone, since it is the one to compile.
        lengths: (all rows,), by which like rows are put in one batch.
    """

    run: Callable[[Index], Fields]
    batch_size: int
    threads: int = 1
    fixed: bool = False
    lengths: NDArray[Any] | None = None

    def on(self, rows: Index) -> Fields:
        """The fields of all these rows."""
        whole: Fields = {}
        for places, fields in self.batches(rows):
            for name, value in fields.items():
                if name not in whole:
                    whole[name] = np.empty((len(rows), *value.shape[1:]), value.dtype)
                if value.shape[1:] != whole[name].shape[1:]:
                    # A text vectorizer pads each batch to its own longest row.
                    width = max(value.shape[1], whole[name].shape[1])
                    whole[name] = _widen(whole[name], width, name)
                    value = _widen(value, width, name)
                whole[name][places] = value
        return whole

    def batches(self, rows: Index) -> Iterator[tuple[Index, Fields]]:
        """Each batch's places among `rows`, and its fields."""
        waiting, size = np.arange(len(rows)), self.batch_size
        if self.lengths is not None:
            waiting = np.argsort(-self.lengths[rows], kind="stable")
        while len(waiting):
            try:
                for fields in self._in_flight(rows[waiting], size):
                    places, waiting = waiting[:size], waiting[size:]
                    yield places, {name: value[: len(places)] for name, value in fields.items()}
            except Exception as error:
                if not is_out_of_memory(error):
                    if isinstance(error, DeepStateError):
                        raise
                    raise InputError(f"The model fails on these inputs: {gist(error)}") from error
                if size == 1:
                    raise DeepStateError(
                        "Memory ran out on a single row. Free some, cut the rows, or use device "
                        "cpu."
                    ) from error
                size //= 2
                log.info("Memory ran out; going on with batches of %d rows.", size)

    def _in_flight(self, rows: Index, size: int) -> Iterator[Fields]:
        parts = np.split(rows, range(size, len(rows), size))
        if self.fixed:
            parts[-1] = np.resize(parts[-1], size)
        if self.threads == 1 or len(parts) == 1:
            yield from map(self.run, parts)
            return
        if self.fixed:
            yield self.run(parts.pop(0))
        pending: deque[Future[Fields]] = deque()
        pool = ThreadPoolExecutor(self.threads, thread_name_prefix="deepstate-trace")
        try:
            for part in parts:
                pending.append(pool.submit(self.run, part))
                if len(pending) > 2 * self.threads:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)


def _widen(array: NDArray[Any], width: int, name: str) -> NDArray[Any]:
    extra = width - array.shape[1]
    fill = -1 if name == "labels" else 0
    return np.pad(array, ((0, 0), (0, extra)), constant_values=fill) if extra else array
