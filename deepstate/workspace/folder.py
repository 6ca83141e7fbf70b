"""A workspace: its settings, rounds, ledger and lock. Nothing here imports a heavy library."""

import logging
import os
import subprocess
from collections.abc import Iterator
from contextlib import chdir, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock, Timeout

from deepstate._files import read_json
from deepstate._plugins import importable
from deepstate.errors import DeepStateError, InputError
from deepstate.labeling.ledger import Ledger
from deepstate.labeling.resolve import Resolution, resolve
from deepstate.workspace import layout
from deepstate.workspace.layout import Base, RoundFolder
from deepstate.workspace.params import read_settings
from deepstate.workspace.records import Exports, LedgerHead, Marker, Training
from deepstate.workspace.settings import Settings

if TYPE_CHECKING:
    from deepstate.datasets.schema import Schema

log = logging.getLogger(__name__)


class BusyError(DeepStateError):
    """Another process holds the workspace."""


class WorkspaceFolder:
    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        self.base = Base(self.root)
        self.handoff = self.root / layout.HANDOFF
        self.local = self.root / layout.LOCAL
        self.exports_file = self.local / "exports.json"

    @classmethod
    def find(cls, folder: Path) -> "WorkspaceFolder":
        """The workspace that `folder` is, or lies in."""
        start = folder.resolve()
        for root in (start, *start.parents) if start.is_dir() else ():
            if (root / layout.MARKER).is_file():
                stored = Marker.read(root / layout.MARKER).format
                if stored > layout.FORMAT:
                    raise DeepStateError(
                        f"{root} has workspace format {stored}, from a newer DeepState; this one "
                        f"reads up to {layout.FORMAT}. Upgrade DeepState. Nothing was changed."
                    )
                return cls(root)
        if start.is_dir() and cls(start).unchecked_ledger.lost():
            raise InputError(
                f"{start} is no longer a workspace, but a copy of its labels is left. "
                "`deepstate labels restore` brings them back."
            )
        raise InputError(
            f"{start} is not a workspace. Make one with `deepstate init`, or name one with -C DIR."
        )

    @cached_property
    def settings(self) -> Settings:
        return read_settings(self.root / layout.PARAMS)

    @cached_property
    def backups(self) -> Path:
        """Where copies of the ledger lie: inside git's own folder, which nothing cleans."""
        command = ["git", "-C", str(self.root), "rev-parse", "--absolute-git-dir", "--show-prefix"]
        with suppress(OSError, subprocess.CalledProcessError):
            found = subprocess.run(command, capture_output=True, check=True).stdout
            home, prefix = os.fsdecode(found).splitlines()
            return Path(home, "deepstate", prefix, ".ledgers")
        return self.local / "ledgers"

    @property
    def ledger_backup(self) -> Path:
        return self.backups / "spare"

    @cached_property
    def unchecked_ledger(self) -> Ledger:
        """The ledger as it lies there, for whoever looks for damage or mends it."""
        return Ledger(self.root / layout.LEDGER, self.ledger_backup)

    @property
    def in_conflict(self) -> bool:
        """Whether git has stopped in a merge of two clones that both took labels."""
        head = self.root / layout.LEDGER_HEAD
        return head.is_file() and b"<<<<<<<" in head.read_bytes()

    @cached_property
    def ledger(self) -> Ledger:
        """The ledger, checked to be no older than the rest of the workspace."""
        ledger, head = self.unchecked_ledger, self.root / layout.LEDGER_HEAD
        if self.in_conflict:
            raise DeepStateError(
                "Two clones have both taken labels, and git cannot merge them. "
                "`deepstate labels join` keeps the answers of both."
            )
        if known := LedgerHead.find(head):
            count = known.entries
            if len(ledger.entries()) < count or ledger.head(count)[1] != known.hash:
                raise DeepStateError(
                    f"{ledger.folder} lacks entries that it once had. Bring them back with "
                    "`deepstate labels restore` or, after a clone or a `git pull`, `dvc pull`."
                )
        if message := ledger.behind():
            log.warning("%s", message)
        return ledger

    def resolution(self) -> Resolution:
        known = resolve(self.ledger.entries(), self.settings.labeling)
        if known.batches and self.base.schema.is_file():
            separator = read_json(self.base.schema).get("separator")
            if separator != known.task.separator:
                was = f'true, with data.label_separator "{separator}"' if separator else "false"
                raise InputError(
                    f"Rows were handed out while data.multi_label was {was}, and that fixes what "
                    "a label means. Set it back in params.yaml, or start a new workspace."
                )
        return known

    def rounds(self) -> list[RoundFolder]:
        """Every round, oldest first. Only the last can be open."""
        return layout.rounds_up_to_last(self.root, "opening.json")

    def closed_rounds(self) -> list[RoundFolder]:
        return [round_ for round_ in self.rounds() if round_.closed]

    def classes(self) -> list[str]:
        """Today's classes: those of the first model in its output order, then those added."""
        return self.resolution().classes(self.first_classes())

    def first_classes(self) -> list[str]:
        if not self.base.training.is_file():
            raise DeepStateError("No batch has been handed out yet. Run `deepstate run` first.")
        return Training.read(self.base.training).classes

    def schema(self) -> "Schema":
        from deepstate.datasets.schema import Schema

        return Schema.from_json(read_json(self.base.schema))

    def exports(self) -> Exports:
        return Exports.find(self.exports_file) or Exports()

    def relative(self, path: Path) -> str:
        """How stored files name a path, so that the workspace can be moved."""
        return (path.relative_to(self.root) if path.is_relative_to(self.root) else path).as_posix()

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Make the paths and the `module:function` names in the settings resolve."""
        with chdir(self.root), importable(self.root):
            yield

    @contextmanager
    def locked(self, wait: float = 3) -> Iterator[None]:
        """Keep other writers out. The operating system frees the lock if this process dies."""
        self.local.mkdir(exist_ok=True)
        lock = FileLock(self.local / "lock")
        try:
            lock.acquire(timeout=wait)
        except Timeout:
            raise BusyError(
                f"Another run is at work in {self.root}. Try again when it has ended."
            ) from None
        try:
            yield
        finally:
            lock.release()

    def busy(self) -> bool:
        # Whoever may only read the workspace cannot take its lock.
        if not os.access(self.local / "lock", os.W_OK):
            return False
        try:
            with self.locked(wait=0):
                return False
        except BusyError:
            return True
        except OSError:
            return False
