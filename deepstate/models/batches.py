"""Running batches: a few fixed shapes, work in flight, and less at once when memory runs out."""

import logging
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from deepstate.errors import DeepStateError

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


def run_batches(
    work: Callable[[Index], Fields],
    order: Index,
    size: int,
    threads: int = 1,
    *,
    fill: bool = True,
) -> Iterator[tuple[Index, Fields]]:
    """Yield each batch's rows and results, in `order`.

    With `fill`, the last batch is filled up with repeats, so that `work` compiles for one shape.
    The first batch then runs alone, since it is the one that compiles.
    """

    def run(start: int, size: int) -> tuple[Index, Fields]:
        rows = order[start : start + size]
        fields = work(np.resize(rows, size) if fill else rows)
        return rows, {name: value[: len(rows)] for name, value in fields.items()}

    done = 0
    while done < len(order):
        try:
            for rows, fields in _in_flight(run, range(done, len(order), size), size, threads, fill):
                done += len(rows)
                yield rows, fields
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            if size == 1:
                raise DeepStateError(
                    "Memory ran out on a single row. Free some, cut the rows, or use device cpu."
                ) from error
            size //= 2
            log.info("Memory ran out; going on with batches of %d rows.", size)


def _in_flight(
    run: Callable[[int, int], tuple[Index, Fields]],
    starts: range,
    size: int,
    threads: int,
    first_alone: bool,
) -> Iterator[tuple[Index, Fields]]:
    if threads == 1 or len(starts) == 1:
        yield from (run(start, size) for start in starts)
        return
    if first_alone:
        yield run(starts[0], size)
    pending: deque[Future[tuple[Index, Fields]]] = deque()
    with ThreadPoolExecutor(threads, thread_name_prefix="deepstate-trace") as pool:
        try:
            for start in starts[1 if first_alone else 0 :]:
                pending.append(pool.submit(run, start, size))
                if len(pending) > 2 * threads:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            for future in pending:
                future.cancel()


def _widen(array: NDArray[Any], width: int, name: str) -> NDArray[Any]:
    extra = width - array.shape[1]
    fill = -1 if name == "labels" else 0
    return np.pad(array, ((0, 0), (0, extra)), constant_values=fill) if extra else array


def gather(batches: Iterable[tuple[Index, Fields]], count: int) -> Fields:
    """Put each batch's results at its rows' places."""
    whole: Fields = {}
    for rows, fields in batches:
        for name, value in fields.items():
            if name not in whole:
                whole[name] = np.empty((count, *value.shape[1:]), value.dtype)
            if value.shape[1:] != whole[name].shape[1:]:
                # A text vectorizer pads each batch to its own longest row.
                width = max(value.shape[1], whole[name].shape[1])
                whole[name], value = _widen(whole[name], width, name), _widen(value, width, name)
            whole[name][rows] = value
    return whole
