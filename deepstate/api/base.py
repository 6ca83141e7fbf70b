"""What every part of `Workspace` stands on."""

from pathlib import Path

from deepstate.workspace.folder import WorkspaceFolder


class WorkspaceBase:
    """`path` is the workspace's folder."""

    def __init__(self, path: str | Path = ".") -> None:
        self.path = WorkspaceFolder.find(Path(path).expanduser()).root

    def _folder(self) -> WorkspaceFolder:
        """A fresh view for each call, since people edit the settings between calls."""
        return WorkspaceFolder.find(self.path)
