"""`serve --collect`: the rows that a server answers, as files for the next round."""

import logging
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from deepstate._files import atomic, write_text
from deepstate.datasets.masking import mask_texts
from deepstate.serving.rows import Form, Row
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.sources import collected_path

log = logging.getLogger(__name__)

# What is held at most, in bytes. A file is written at half of that, or after a time.
_MOST_HELD = 16 * 2**20
_ROW_BYTES = 200
_LEAST_SECONDS, _MOST_SECONDS = 1, 600

Timed = tuple[float, Row]


class Collector:
    """A thread of its own writes, so a slow or full disk costs rows and never an answer."""

    def __init__(self, workspace: WorkspaceFolder, form: Form) -> None:
        self._folder, self._options = collected_path(workspace), workspace.settings.data
        self._form = form
        self._held: list[Timed] = []
        self._bytes, self._failing = 0, False
        self._lock, self._due = threading.Lock(), threading.Event()

    @contextmanager
    def writing(self) -> Iterator[Callable[[list[Row]], None]]:
        started, stopped = time.monotonic(), threading.Event()

        def write() -> None:
            while not stopped.is_set():
                # The first rows show at once, and a server that runs for weeks writes few files.
                seconds = (time.monotonic() - started) / 20
                self._due.wait(min(max(seconds, _LEAST_SECONDS), _MOST_SECONDS))
                self._due.clear()
                self._flush()
            self._flush()

        thread = threading.Thread(target=write, daemon=True)
        thread.start()
        try:
            yield self._add
        finally:
            stopped.set()
            self._due.set()
            thread.join()

    def _add(self, rows: list[Row]) -> None:
        now = time.time()
        with self._lock:
            if self._bytes < _MOST_HELD:
                self._held += ((now, row) for row in rows)
                sizes = (len(row) if isinstance(row, str) else row.nbytes for row in rows)
                self._bytes += sum(sizes) + _ROW_BYTES * len(rows)
            if self._bytes > _MOST_HELD / 2:
                self._due.set()

    def _flush(self) -> None:
        with self._lock:
            held, self._held, self._bytes = self._held, [], 0
        if not (held := [(when, row) for when, row in held if self._fits(row)]):
            return
        try:
            write_text(self._folder / ".gitignore", "*\n")
            if self._form.kind == "text":
                self._write_texts(held)
            else:
                # Series of like length share a file, so that padding at most doubles it.
                held.sort(key=lambda timed: len(timed[1]))
                for _, alike in groupby(held, lambda timed: len(timed[1]).bit_length()):
                    self._write_arrays(list(alike))
        except OSError as error:
            if not self._failing:
                log.warning("Rows are not collected while %s fails: %s", self._folder, error)
            self._failing = True
        else:
            self._failing = False

    def _fits(self, row: Row) -> bool:
        """A row that the pool would refuse must not come in, or one request stops every round."""
        if isinstance(row, str):
            return len(row) <= self._options.max_text_length // 2  # A mask may lengthen it.
        low, high = self._form.limits or (-np.inf, np.inf)
        return bool(len(row) <= self._options.max_steps and low <= row.min() <= row.max() <= high)

    def _write_texts(self, held: list[Timed]) -> None:
        path, ids = self._named(held, ".jsonl")
        texts = mask_texts((str(text) for _, text in held), self._options.mask)
        with atomic(path) as temporary, temporary.open("wb") as stream:
            for row, (when, _), text in zip(ids, held, texts, strict=True):
                stream.write(orjson.dumps({"id": row, "time": _iso(when), "text": text}) + b"\n")

    def _write_arrays(self, held: list[Timed]) -> None:
        path, ids = self._named(held, ".npz")
        rows = [np.asarray(row) for _, row in held]
        values = np.zeros((len(rows), *rows[-1].shape), rows[-1].dtype)
        for target, row in zip(values, rows, strict=True):
            target[: len(row)] = row
        arrays: dict[str, Any] = {"x": values, "ids": ids, "time": [_iso(x) for x, _ in held]}
        if self._form.kind == "series":
            arrays["lengths"] = [len(row) for row in rows]
        with atomic(path) as temporary, temporary.open("wb") as stream:
            np.savez(stream, allow_pickle=False, **arrays)

    def _named(self, held: list[Timed], suffix: str) -> tuple[Path, list[str]]:
        """A new file, and an id for each row. No other server takes the same."""
        mark = secrets.token_hex(6)
        name = f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}-{mark}{suffix}"
        return self._folder / name, [f"served-{mark}-{number}" for number in range(len(held))]


def _iso(when: float) -> str:
    return datetime.fromtimestamp(when, UTC).isoformat(timespec="seconds")
