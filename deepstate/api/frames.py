"""The rows that a call is given: from memory as a file, and from a file without the bad ones."""

import logging
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from deepstate._files import atomic
from deepstate.api.settings import existing
from deepstate.datasets.options import DataOptions
from deepstate.datasets.problems import Problem, stop_on
from deepstate.datasets.readers.memory import Held, hold, options_for
from deepstate.datasets.readers.read import read_rows
from deepstate.datasets.rows import Rows
from deepstate.errors import InputError, some

log = logging.getLogger(__name__)


def good_rows(source: Path | Held, options: DataOptions, **how: Any) -> Iterator[Rows]:
    """The shards of `read_rows`. A bad row stops them or is set aside, as `options` say."""
    problems: list[Problem] = []
    found = False
    for chunk in read_rows(source, options, **how):
        problems += chunk.problems
        if options.bad_rows == "stop":
            stop_on(problems)
        if len(chunk.rows):
            found = True
            yield chunk.rows
    if not found:
        stop_on(problems)
        raise InputError(f"There are no rows in {source}. Check the path.")
    if problems:
        log.warning("%d rows were set aside: %s", len(problems), some(problems, separator="; "))


@contextmanager
def as_file(rows: object, options: DataOptions) -> Iterator[tuple[Path, DataOptions]]:
    """The absolute path of these rows, in a temporary file if need be, and how to read it."""
    if isinstance(rows, str | os.PathLike):
        yield existing(rows), options
        return
    options = options_for(rows, options)
    with tempfile.TemporaryDirectory() as folder:
        yield store(rows, Path(folder, "rows"), options), options


def store(rows: Any, stem: Path, options: DataOptions) -> Path:
    """Write a new .parquet or .npz file, and return its path."""
    held = hold(rows, options, stem.name)
    path = stem.with_suffix(".npz" if isinstance(held, dict) else ".parquet")
    if path.exists():
        raise InputError(f"{path} is in the way. Give that file by its path, or move it.")
    with atomic(path) as temporary, temporary.open("wb") as stream:
        if isinstance(held, dict):
            np.savez(stream, allow_pickle=False, **held)
        else:
            pq.write_table(held, stream)
    return path
