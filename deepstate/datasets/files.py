"""Which files of a folder hold data, and of what sort."""

import os
import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from deepstate.errors import InputError, some

Sort = Literal["picture", "array", "table"]

# The modules of `readers.formats` that read tables, in the order tried, with their endings.
TABLE_FORMATS: dict[str, tuple[str, ...]] = {
    "workbooks": (".xlsx", ".xlsm", ".xls"),
    "parquet": (".parquet", ".pq"),
    "json": (".json", ".jsonl", ".ndjson"),
    "arff": (".arff",),
    "sktime": (".ts",),
    "fasttext": (),
    "delimited": (".csv", ".tsv", ".tab", ".txt"),
}
PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp")
_TABLE_SUFFIXES = tuple(ending for endings in TABLE_FORMATS.values() for ending in endings)
_ARRAY = re.compile(r"(\.np[yz]|[.-]idx\d?(-\w+)?|-ubyte)$")
_TEMPORARY = re.compile(
    r"^([.~]|(__macosx|_temporary|_success|thumbs\.db|desktop\.ini)$)"
    r"|\.(tmp|temp|part|partial|crdownload)(\.\w+)?$"
)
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


def ending_of(name: str) -> str:
    """Such as ".csv", also for "a.CSV.gz"."""
    return Path(name.lower().removesuffix(".gz")).suffix


def is_plain(name: str) -> bool:
    """Whether a file's name promises no columns."""
    return ending_of(name) == ".txt" or sort_of(name) is None


def without_ending(name: str) -> str:
    return re.sub(r"\.\w+(\.gz)?$", "", name) if sort_of(name) else name


def list_files(path: Path) -> list[Path]:
    """A file itself, or the data files at any depth of a folder, sorted.

    Hidden and temporary files, notes such as a README, and files of other types are left out.
    """
    return [path] if path.is_file() else _walk(path, holds_data)


def unread_types(folder: Path) -> str:
    """Such as "6 .wav files": what a folder holds that is neither read nor a note."""

    def unread(name: str) -> bool:
        return not (sort_of(name) or _TEMPORARY.search(name) or _NOTES.fullmatch(name))

    files = _walk(folder, lambda name: unread(name.lower())) if folder.is_dir() else []
    counts = Counter(file.suffix.lower() or "unmarked" for file in files).most_common()
    return some([f"{count:,} {ending} file{'s' * (count > 1)}" for ending, count in counts], 5)


def no_data(folder: Path) -> InputError:
    only = f", only {found}" if (found := unread_types(folder)) else ""
    return InputError(
        f"{folder} has no tables, arrays or pictures{only}. DeepState reads "
        f"{', '.join(_TABLE_SUFFIXES)}, .npy, .npz, IDX, PNG and JPEG. Convert the files to one."
    )


def _walk(path: Path, wanted: Callable[[str], bool]) -> list[Path]:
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
        files += (parent / name for name in sorted(names) if wanted(name))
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
