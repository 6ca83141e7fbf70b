"""Changes to many files that happen together with one entry of the ledger, or not at all.

The new files wait in a folder of their own. Once the ledger has the entry that names the journal's
token they are moved into place, by the next command if this one is cut off.
"""

import secrets
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

from deepstate._files import read_json, sync, write_json
from deepstate.labeling import copies
from deepstate.workspace.folder import WorkspaceFolder

# A file, and a function that writes its new version to the path that it is given.
Rewrite = tuple[Path, Callable[[Path], None]]


class Journal:
    def __init__(self, workspace: WorkspaceFolder) -> None:
        self._workspace = workspace
        self._folder = workspace.local / "journal"
        self._plan = self._folder / "plan.json"
        self.staged: dict[Path, Path] = {}

    def stage(self, target: Path) -> Path:
        """Where to write what is to replace `target`."""
        self._folder.mkdir(parents=True, exist_ok=True)
        return self.staged.setdefault(target, self._folder / f"{len(self.staged)}{target.suffix}")

    def write_plan(self, deletions: Iterable[Path]) -> str:
        """Returns the token for the ledger's entry."""
        name, token = self._workspace.relative, secrets.token_hex(8)
        for path in self.staged.values():
            sync(path)
        moves = {path.name: name(target) for target, path in self.staged.items()}
        write_json(self._plan, {"token": token, "moves": moves, "delete": [*map(name, deletions)]})
        return token

    @property
    def is_due(self) -> bool:
        """Whether the ledger has the entry, while the files may not all have followed."""
        if not self._plan.is_file():
            return False
        token, entries = read_json(self._plan)["token"], self._workspace.unchecked_ledger.read()[0]
        return any(entry.body.get("token") == token for entry in entries)

    def apply(self) -> None:
        """It can be repeated."""
        root, ledger = self._workspace.root, self._workspace.unchecked_ledger
        plan = read_json(self._plan)
        with ledger.locked():
            for name, target in plan["moves"].items():
                if (self._folder / name).exists():
                    shutil.move(self._folder / name, root / target)
                    sync((root / target).parent)
            for name in plan["delete"]:
                (root / name).unlink(missing_ok=True)
            if ledger.backup:
                copies.mirror(ledger.folder, ledger.backup)

    def clear(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
