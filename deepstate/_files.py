"""Writes that a crash cannot tear, and content hashes."""

import glob
import hashlib
import json
import os
import secrets
import stat
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from deepstate.errors import DeepStateError

PARTIAL_SUFFIX = ".partial"
_SETTLE_SECONDS = 1.0


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which takes the place of `path` once it is whole and on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{secrets.token_hex(4)}{PARTIAL_SUFFIX}")
    try:
        yield temporary
        sync(temporary)
        temporary.replace(path)
        sync(path.parent)
    finally:
        temporary.unlink(missing_ok=True)


def sync(path: Path) -> None:
    """Flush a file, or a folder's list of names, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 atomically. A file that already holds this text is left untouched."""
    data = text.encode(errors="surrogateescape")
    if path.is_file() and path.read_bytes() == data:
        return
    with atomic(path) as temporary:
        temporary.write_bytes(data)


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    """Read one of our own JSON files."""
    try:
        return json.loads(path.read_bytes())
    except FileNotFoundError:
        raise DeepStateError(
            f"{path} is missing. `dvc pull` or `dvc checkout` restores versioned data."
        ) from None
    except ValueError as error:
        raise DeepStateError(
            f"{path} is damaged ({error}). Restore it with git or `dvc checkout`."
        ) from None


def being_written(files: Sequence[Path]) -> list[Path]:
    """The files that are empty, change or go, or that a program on this Linux has open to write."""
    if not files:
        return []
    before = {path: path.stat() for path in files}
    age = time.time() - max(status.st_mtime for status in before.values())
    time.sleep(min(max(_SETTLE_SECONDS - age, 0), _SETTLE_SECONDS))
    held = set()
    # Unlike Path.glob, this passes over a process that ends meanwhile.
    for link in map(Path, glob.iglob("/proc/[0-9]*/fd/*")):  # noqa: PTH207
        with suppress(OSError):
            if link.lstat().st_mode & stat.S_IWUSR:
                held.add(link.readlink())
    return [path for path in files if path.resolve() in held or not _is_settled(path, before[path])]


def _is_settled(path: Path, old: os.stat_result) -> bool:
    return bool(old.st_size) and path.exists() and path.stat().st_ctime_ns == old.st_ctime_ns


def file_hash(path: Path, algorithm: str = "sha256") -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, algorithm).hexdigest()
