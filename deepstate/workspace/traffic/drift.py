"""The last word on drift. It quotes rows, so it lies outside git, where an erasure removes it."""

from pathlib import Path

from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.records import Record


class Drift(Record):
    """`share` of the newest traffic is unlike what came before.

    With an `alarm`, the `description` has examples: texts, or else ids.
    """

    share: float
    alarm: bool
    description: str


class Watch(Record):
    """`sources` is a hash of the files that were last looked at."""

    sources: str = ""
    drift: Drift | None = None


def watch_file(workspace: WorkspaceFolder) -> Path:
    return workspace.local / "drift" / "watch.json"


def drift_of(workspace: WorkspaceFolder) -> Drift | None:
    watch = Watch.find(watch_file(workspace))
    return watch.drift if watch else None
