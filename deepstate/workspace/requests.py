"""A request for a batch other than the strategy's. It waits here until a round opens with it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from deepstate.errors import InputError
from deepstate.workspace.batches import batch_is_fixed
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.records import Request

_FILE = "request.json"


@contextmanager
def requesting(workspace: WorkspaceFolder, asked: dict[str, Any]) -> Iterator[None]:
    """Have the run inside hand out `{"measure": count}` or `{"ids": [...]}`.

    It replaces a batch that nobody has begun. A round that already has this request goes on.
    """
    request = Request(**asked)
    waiting = [round_ for round_ in workspace.rounds()[-1:] if not round_.closed]
    if not request or (waiting and waiting[0].request == request):
        yield
        return
    with workspace.locked():
        if waiting and batch_is_fixed(workspace, waiting[0]):
            raise InputError(
                f"People have begun the batch of {waiting[0]}. Finish that round first: "
                "`deepstate run --proceed` goes on with the labels that are in."
            )
        request.write(workspace.local / _FILE)
    try:
        yield
    finally:
        clear(workspace)


def pending(workspace: WorkspaceFolder) -> Request:
    return Request.find(workspace.local / _FILE) or Request()


def clear(workspace: WorkspaceFolder) -> None:
    (workspace.local / _FILE).unlink(missing_ok=True)
