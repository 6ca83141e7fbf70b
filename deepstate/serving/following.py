"""Keeping a server on a workspace's current model."""

import logging
import math
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from deepstate.errors import DeepStateError
from deepstate.serving.engine import Engine
from deepstate.workspace import history, layout
from deepstate.workspace.folder import WorkspaceFolder

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LOOKS = 0.25
# After a failure. Each further one doubles the wait.
_LEAST_WAIT, _MOST_WAIT = 5, 1800


class Follower:
    """`engine` is replaced only by a model that has loaded, so requests always have one."""

    def __init__(self, root: Path) -> None:
        self._root, self._wait, self._retry_at = root, _LEAST_WAIT, math.inf
        self._seen = self._state()
        self.engine = self._load(self._seen[0])

    @contextmanager
    def following(self) -> Iterator[None]:
        stopped = threading.Event()

        def follow() -> None:
            while not stopped.wait(_SECONDS_BETWEEN_LOOKS):
                self._refresh()

        thread = threading.Thread(target=follow, daemon=True)
        thread.start()
        try:
            yield
        finally:
            stopped.set()
            thread.join()

    def _refresh(self) -> None:
        before, is_due = self.engine.number, time.monotonic() >= self._retry_at
        try:
            if (state := self._state()) == self._seen and not is_due:
                return
            self._seen, is_due = state, True
            self.engine = self._load(state[0])
        except Exception as error:  # noqa: BLE001 - whatever fails, the following must go on
            if is_due or self._retry_at == math.inf:
                log.warning("Model %s stays in service. %s", before, error)
                self._retry_at = time.monotonic() + self._wait
                self._wait = min(2 * self._wait, _MOST_WAIT)
            return
        self._wait, self._retry_at = _LEAST_WAIT, math.inf
        if self.engine.number != before:
            log.info("Model %s is now in service.", self.engine.number)

    def _state(self) -> tuple[int, ...]:
        """The current model, then what changes when its class names or its cut may have."""
        workspace = WorkspaceFolder(self._root)
        files = [self._root / name for name in (layout.PARAMS, layout.LEDGER_HEAD)]
        times = [file.stat().st_mtime_ns if file.exists() else 0 for file in files]
        return history.current_model(workspace), len(workspace.closed_rounds()), *times

    def _load(self, number: int) -> Engine:
        # Converting takes TensorFlow or PyTorch, which would stay in memory for good.
        command = [sys.executable, "-Pm", "deepstate.serving.copies", str(self._root), str(number)]
        done = subprocess.run(command, capture_output=True, text=True, start_new_session=True)
        if done.returncode:
            cause = done.stderr.strip().rpartition("\n")[2]
            raise DeepStateError(f"Model {number} cannot be served. {cause}")
        return Engine(Path(done.stdout.splitlines()[-1]), self._root)
