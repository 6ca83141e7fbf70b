"""What a check of the workspace has found, and the check of one versioned path."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from ruamel.yaml.error import YAMLError

from deepstate._files import file_hash
from deepstate.errors import DeepStateError
from deepstate.workspace.versioning import lockfiles
from deepstate.workspace.versioning.cache import Cache
from deepstate.workspace.versioning.lockfiles import FOLDER, Listing

# A damaged file can hold anything, and so fails in any of these ways.
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, YAMLError)
_TEXT_IN_GIT = (".csv", ".json", ".lock", ".yaml")
_LINE_ENDS = "Git has changed the line ends of some files; `deepstate run` changes them back."


class Findings:
    """`damage` and `notes` are lines for the user. `files` counts the files that were hashed."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.damage: list[str] = []
        self.notes: list[str] = []
        self.files = 0
        self._named: set[str] = set()
        # What is wrong with each object of DVC's cache, which is hashed only once.
        self._states: dict[str, str | None] = {}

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

    def matches(self, path: Path, algorithm: str, *digests: str) -> bool:
        """Whether a file has one of these hashes, or would have if git had left its line ends."""
        self.files += 1
        if file_hash(path, algorithm) in digests:
            return True
        if path.suffix not in _TEXT_IN_GIT:
            return False
        restored = hashlib.new(algorithm, path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()
        if restored in digests and _LINE_ENDS not in self.notes:
            self.notes.append(_LINE_ENDS)
        return restored in digests

    def output_faults(self, name: str, md5: str) -> dict[str, str]:
        """Rehash a file or folder. Returns what is wrong, by path."""
        path = self.root / name
        if not path.exists():
            return {name: "is missing"}
        if not path.is_dir():
            return {} if self.matches(path, "md5", md5) else {name: "was changed"}
        found = lockfiles.list_folder(path)
        self.files += len(found)
        if lockfiles.listing_md5(found) == md5:
            return {}
        if self._state(md5):
            return {name: "was changed, and DVC's cache no longer lists its files"}
        faults = lockfiles.differences(self._cache.listing(md5), found)
        return {f"{name}/{file}": what for file, what in faults.items()}

    def check_cached(self, name: str, md5: str) -> Listing:
        """Check the cache's copy of a file or folder. Returns the md5 of each path in it."""
        listing = {} if self._state(md5) else self._cache.listing(md5)
        hashes = {name: md5} | {f"{name}/{file}": own for file, own in listing.items()}
        for owner, digest in hashes.items():
            if state := self._state(digest):
                self.add(self._cache.path(digest), f"{state} (DVC's copy of {owner})")
        return hashes

    def check_pointer(self, name: str) -> str:
        """Check the `.dvc` file of a folder, and the cache's copy. Returns the folder's md5."""
        pointer = self.root / f"{name}.dvc"
        (out,) = lockfiles.load(pointer)["outs"]
        if out["path"] != pointer.stem:
            self.add(pointer, "was changed")
        return self.check_cached(name, out["md5"])[name]

    @cached_property
    def _cache(self) -> Cache:
        from dvc.config import ConfigError

        try:
            return Cache.of(self.root)
        except (ConfigError, ValueError):
            self.add(".dvc/config", "is too damaged to read")
            return Cache(self.root / ".dvc" / "cache")

    def _state(self, md5: str) -> str | None:
        if md5 not in self._states:
            found = lockfiles.md5_of(self._cache.path(md5))
            self.files += found is not None
            state = "was changed" if found else "is missing"
            self._states[md5] = None if found == md5.removesuffix(FOLDER) else state
        return self._states[md5]
