"""Do without the kernels, to replay a stage that ran before they existed.

They round otherwise than XLA does, and a replay compares every bit.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

_off = threading.Event()


def kernels_are_on() -> bool:
    return not _off.is_set()


@contextmanager
def without_kernels() -> Iterator[None]:
    """For all threads, since a stage runs its shards in others."""
    _off.set()
    try:
        yield
    finally:
        _off.clear()
