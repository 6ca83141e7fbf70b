"""`Workspace.serve`: the labeling page."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache, partial
from typing import Self

from deepstate.datasets.classes import match_label
from deepstate.errors import InputError, some
from deepstate.labeling.page.assignments import Assignments
from deepstate.labeling.page.server import PageServer, serving
from deepstate.workspace.batches import open_batches
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.labeled.recovery import keep_settings, version_labels
from deepstate.workspace.labeled.unbatched import unbatched_rows
from deepstate.workspace.layout import PARAMS
from deepstate.workspace.params import read_settings

log = logging.getLogger(__name__)

# So that a page to which the caller keeps no reference is not collected, and thereby stopped.
_running: set["Page"] = set()


class Page:
    """The labeling page at `address`. It is served until `stop`, or the end of a `with` block."""

    def __init__(self, workspace: WorkspaceFolder, port: int) -> None:
        self._stack = ExitStack()
        self._server = self._stack.enter_context(_served(workspace, port))
        self.address = self._server.address
        _running.add(self)

    def wait(self) -> None:
        """Return at Ctrl-C, at SIGTERM, or when the terminal closes."""
        self._server.serve_until_stopped()

    def stop(self) -> None:
        """End the serving, and have DVC version the answers."""
        _running.discard(self)
        self._stack.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        return f"Page({self.address!r})"


@contextmanager
def _served(workspace: WorkspaceFolder, port: int) -> Iterator[PageServer]:
    known = workspace.resolution()
    if not (known.batches or known.listed):
        raise InputError("No rows have been handed out yet. `deepstate run` hands out a batch.")
    # Now, and not at the first answer, if the ledger takes none.
    with workspace.ledger.locked():
        keep_settings(workspace)
    names = known.accepted(workspace.classes())
    if unknown := [
        c for c in workspace.settings.labeling.descriptions if not match_label(c, names)
    ]:
        log.warning("labeling.descriptions names what is no class: %s.", some(unknown))
    path = workspace.root / PARAMS
    options = lru_cache(1)(lambda _content: read_settings(path).labeling)
    assignments = Assignments(
        workspace.ledger,
        lambda: options(path.read_bytes()),
        workspace.first_classes(),
        partial(open_batches, workspace),
        partial(unbatched_rows, workspace),
    )
    with serving(assignments, port) as server:
        yield server
    version_labels(workspace)
