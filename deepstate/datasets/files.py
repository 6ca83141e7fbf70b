"""Which files of a folder hold data, and of what sort."""

import os
import re
from pathlib import Path
from typing import Literal

from deepstate.errors import InputError

Sort = Literal["picture", "array", "table"]

PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp")
_TABLE_SUFFIXES = (
    *(".csv", ".tsv", ".tab", ".txt", ".jsonl", ".ndjson", ".json"),
    *(".parquet", ".pq", ".xlsx", ".xlsm", ".xls"),
)
_ARRAY = re.compile(r"(\.np[yz]|[.-]idx\d?(-\w+)?|-ubyte)$")
_TEMPORARY = re.compile(r"^([.~]|__macosx$|_temporary$)|\.(tmp|temp|part|partial)(\.\w+)?$")
_NOTES = re.compile(
    r"(read_?me|licen[sc]e|copying|changelog|notes?|classes|class_names|dataset_info)(\.\w+)?"
)


def sort_of(name: str) -> Sort | None:
    """What a file's name says that it holds."""
    name = name.lower()
    if name.endswith(PICTURE_SUFFIXES):
        return "picture"
    name = name.removesuffix(".gz")
    if _ARRAY.search(name):
        return "array"
    return "table" if name.endswith(_TABLE_SUFFIXES) else None


def list_files(path: Path) -> list[Path]:
    """A file itself, or the data files at any depth of a folder, sorted.

    Hidden and temporary files, notes such as a README, and files of other types are left out.
    """
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise InputError(f"{path} does not exist. Check the path.")
    files: list[Path] = []
    visited = set()
    for folder, folders, names in os.walk(path, onerror=_unreadable, followlinks=True):
        real = os.path.realpath(folder)
        if real in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not _TEMPORARY.search(name.lower()))
        parent = Path(folder)
        files += (parent / name for name in sorted(names) if holds_data(name))
    return sorted(files, key=lambda file: file.parts)


def source_name(file: Path, root: Path) -> str:
    """A file's name as rows record it: its path within the folder that was read."""
    inside = file != root and file.parts[: len(root.parts)] == root.parts
    name = "/".join(file.parts[len(root.parts) :]) if inside else file.name
    # A name need not be valid Unicode.
    return os.fsencode(name).decode(errors="replace")


def holds_data(name: str) -> bool:
    name = name.lower()
    sort = sort_of(name)
    if sort is None or _TEMPORARY.search(name):
        return False
    return sort == "picture" or not _NOTES.fullmatch(name)


def _unreadable(error: OSError) -> None:
    raise InputError(f"{error.filename} cannot be read: {error.strerror}.") from error
