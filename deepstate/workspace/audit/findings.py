"""What a check of the workspace has found, and the check of one versioned path."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from deepstate._files import file_hash, read_json
from deepstate.errors import DeepStateError
from deepstate.workspace.versioning import lockfiles
from deepstate.workspace.versioning.lockfiles import FOLDER, Listing

# A damaged file can hold anything, and so fails in any of these ways.
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, yaml.YAMLError)


class Findings:
    """`damage` and `notes` are lines for the user. `files` counts the files that were hashed."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.damage: list[str] = []
        self.notes: list[str] = []
        self.files = 0
        self._named: set[str] = set()

    def add(self, path: Path | str, what: str) -> None:
        """Record damage to a file, unless another check has named it already."""
        name = self.shorten(str(path))
        if name not in self._named:
            self._named.add(name)
            self.damage.append(f"{name} {what}")

    def shorten(self, text: str) -> str:
        return text.replace(f"{self.root}{os.sep}", "")

    @contextmanager
    def reading(self, path: Path) -> Iterator[None]:
        """Take a failure to make sense of this file as damage to it, and go on after the block."""
        try:
            yield
        except (DeepStateError, OSError, *_MALFORMED):
            self.add(path, "is too damaged to read" if path.exists() else "is missing")


class Cache:
    """DVC's cache, in which each object is named by its md5."""

    def __init__(self, findings: Findings) -> None:
        from dvc.config import Config, ConfigError

        self._findings, home = findings, findings.root / ".dvc"
        options: dict[str, Any] = {}
        try:
            options = Config(str(home))["cache"]
        except (ConfigError, ValueError):
            findings.add(home / "config", "is too damaged to read")
        self.folder = Path(options.get("dir") or home / "cache") / "files" / "md5"
        self._states: dict[str, str | None] = {}

    def listing(self, md5: str) -> Listing | None:
        """The files of the folder with this hash, if the cache still knows them."""
        if not md5.endswith(FOLDER) or self._state(md5):
            return None
        return {entry["relpath"]: entry["md5"] for entry in read_json(self._path(md5))}

    def check(self, name: str, md5: str) -> None:
        """Check the cache's copy of the file or folder `name`."""
        inside = {f"{name}/{file}": own for file, own in (self.listing(md5) or {}).items()}
        for owner, digest in {name: md5, **inside}.items():
            if state := self._state(digest):
                self._findings.add(self._path(digest), f"{state} (DVC's copy of {owner})")

    def _path(self, md5: str) -> Path:
        return self.folder / md5[:2] / md5[2:]

    def _state(self, md5: str) -> str | None:
        if md5 not in self._states:
            found = file_hash(self._path(md5), "md5") if self._path(md5).is_file() else None
            self._findings.files += found is not None
            state = "was changed" if found else "is missing"
            self._states[md5] = None if found == md5.removesuffix(FOLDER) else state
        return self._states[md5]


def output_faults(findings: Findings, cache: Cache, name: str, md5: str) -> dict[str, str]:
    """Rehash a file or folder. Returns what is wrong, by path."""
    path = findings.root / name
    if not path.exists():
        return {name: "is missing"}
    if not path.is_dir():
        findings.files += 1
        return {} if file_hash(path, "md5") == md5 else {name: "was changed"}
    found = lockfiles.list_folder(path)
    findings.files += len(found)
    if lockfiles.listing_md5(found) == md5:
        return {}
    if (recorded := cache.listing(md5)) is None:
        return {name: "was changed, and DVC's cache no longer lists its files"}
    return {f"{name}/{file}": what for file, what in lockfiles.differences(recorded, found).items()}
