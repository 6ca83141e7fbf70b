"""The curated rows as a table, with their arrays and pictures beside it."""

import logging
import shutil
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
from PIL import Image

from deepstate._files import atomic
from deepstate.datasets.rows import Rows
from deepstate.errors import InputError
from deepstate.workspace import layout
from deepstate.workspace.folder import WorkspaceFolder

log = logging.getLogger(__name__)

_SUFFIXES = (".csv", ".parquet", ".jsonl")


def table_of(rows: Rows) -> pd.DataFrame:
    names = ("id", "text", "label", "split", "origin", "group")
    return rows.table[[name for name in names if name in rows.table]].astype("str")


def check_target(workspace: WorkspaceFolder, path: Path) -> None:
    """An export replaces nothing but an earlier export, and must not be read back as data."""
    if path.suffix.lower() not in _SUFFIXES:
        raise InputError(f"Name a .csv, .parquet or .jsonl file, such as {path.stem}.csv.")
    settings = workspace.settings
    inputs = filter(None, (settings.labeled.path, settings.pool.path))
    for name in (*inputs, layout.LEDGER, layout.ROUNDS, str(workspace.base.folder), layout.HANDOFF):
        if path.is_relative_to((workspace.root / Path(name).expanduser()).resolve()):
            raise InputError(f"{path} is among the workspace's own files. Name another place.")
    _require_free(path)


def write_export(rows: Rows, path: Path) -> pd.DataFrame:
    """Returns the table. It is written last, and names the files beside it."""
    if not len(rows):
        raise InputError("No row has a label yet, so there is nothing to export.")
    table = table_of(rows)
    if rows.values is not None:
        arrays, pictures = path.with_suffix(".npz"), path.with_name(f"{path.stem}-pictures")
        _require_free(arrays)
        channels = rows.values.shape[3:] or (1,)
        if rows.kind == "image" and channels[0] <= 4:
            table["picture"] = _write_pictures(rows.values, pictures, replace=arrays.exists())
        _write_arrays(rows, table, arrays)
        table["array"] = arrays.name
    suffix = path.suffix.lower()
    with atomic(path) as temporary:
        if suffix == ".parquet":
            table.to_parquet(temporary, index=False)
        elif suffix == ".jsonl":
            table.to_json(temporary, orient="records", lines=True)
        else:
            # With these line ends, a lone carriage return in a text is quoted too.
            table.to_csv(temporary, index=False, lineterminator="\r\n")
    if suffix == ".csv" and table.apply(lambda c: c.str.match(r"\s*[=+@-]\D")).any(axis=None):
        log.warning(
            "Texts are written exactly, and some start as a formula does. In a spreadsheet, "
            "import the file with its columns as text, and do not just open it."
        )
    return table


def _require_free(path: Path) -> None:
    if path.exists() and (path.is_dir() or (path.stat().st_size and not _is_export(path))):
        raise InputError(f"{path} holds something other than an export. Name another file.")


def _is_export(path: Path) -> bool:
    try:
        if path.suffix == ".npz":
            with zipfile.ZipFile(path) as archive:
                return "origin.npy" in archive.namelist()
        if path.suffix.lower() == ".parquet":
            return "origin" in pq.read_schema(path).names
    except (ValueError, zipfile.BadZipFile):
        return False
    with path.open("rb") as stream:
        first = stream.readline(1_000_000)
    return b",label,split,origin" in first or (
        first.startswith(b'{"id":') and b'"origin":' in first
    )


def _write_arrays(rows: Rows, table: pd.DataFrame, path: Path) -> None:
    names = {
        "id": "ids",
        "label": "labels",
        "split": "split",
        "origin": "origin",
        "group": "groups",
    }
    arrays: dict[str, Any] = {"images" if rows.kind == "image" else "series": rows.values}
    arrays |= {key: table[c].fillna("").to_numpy(str) for c, key in names.items() if c in table}
    if rows.kind == "series":
        arrays["lengths"] = rows.table["length"].to_numpy(np.int64)
    with atomic(path) as temporary, temporary.open("wb") as stream:
        np.savez(stream, allow_pickle=False, **arrays)


def _write_pictures(images: Any, folder: Path, *, replace: bool) -> list[str]:
    if folder.exists() and not replace:
        raise InputError(f"{folder} is in the way. Move it, or name another file.")
    # An earlier export may have had more rows, and among them some that are erased by now.
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    if images.dtype != np.uint8:
        low, high = min(float(images.min()), 0), float(images.max())
        images = np.rint((images - np.float32(low)) * (255 / ((high - low) or 1))).astype(np.uint8)
    # Named by position, since users' ids may hold anything.
    names = [f"{folder.name}/{number:06d}.png" for number in range(1, len(images) + 1)]
    for name, image in zip(names, images, strict=True):
        pixels = image[..., 0] if image.shape[2:] == (1,) else image
        Image.fromarray(pixels).save(folder.parent / name, compress_level=3)
    return names
