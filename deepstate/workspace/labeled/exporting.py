"""The curated rows as a table, with their arrays and pictures beside it."""

import shlex
import shutil
from collections.abc import Container
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from deepstate._files import atomic, file_hash
from deepstate.datasets.formulas import escaped
from deepstate.datasets.rows import Rows
from deepstate.errors import InputError
from deepstate.workspace import layout
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.records import Exports
from deepstate.workspace.sources import collected_path

_SUFFIXES = (".csv", ".xlsx", ".parquet", ".jsonl")
_CELL_CHARACTERS, _SHEET_ROWS = 32_767, 1_048_575


def table_of(rows: Rows) -> pd.DataFrame:
    names = ("id", "text", "label", "split", "origin", "group")
    return rows.table[[name for name in names if name in rows.table]].astype("str")


def export_rows(workspace: WorkspaceFolder, rows: Rows, path: Path) -> pd.DataFrame:
    """Write the rows, over nothing but an earlier export whose every edit is in the ledger."""
    _check_place(workspace, path)
    written = workspace.exports()
    files = [path] if rows.values is None else [path, path.with_suffix(".npz")]
    imported = {entry.body.get("sha256") for entry in workspace.ledger.entries()}
    for file in files:
        _require_free(file, written.files.get(str(file)), imported)
    table = write_export(rows, path)
    # A workspace that can only be read still exports. Its files are then never overwritten.
    with suppress(OSError):
        hashes = {str(file): file_hash(file) for file in files}
        entries = written.entries | {path.name: workspace.ledger.head()[0]}
        Exports(files=written.files | hashes, entries=entries).write(workspace.exports_file)
    return table


def _check_place(workspace: WorkspaceFolder, path: Path) -> None:
    """An export must not be read back as data."""
    if path.suffix.lower() not in _SUFFIXES:
        raise InputError(f"Name a .csv, .xlsx, .parquet or .jsonl file, such as {path.stem}.csv.")
    settings = workspace.settings
    inputs = filter(None, (settings.labeled.path, settings.pool.path))
    own = (layout.LEDGER, layout.ROUNDS, str(workspace.base.folder), layout.HANDOFF, layout.INBOX)
    for name in (*inputs, *own, str(collected_path(workspace))):
        if path.is_relative_to((workspace.root / Path(name).expanduser()).resolve()):
            raise InputError(f"{path} is among the workspace's own files. Name another place.")


def write_export(rows: Rows, path: Path) -> pd.DataFrame:
    """Returns the table. It is written last, and names the files beside it."""
    if not len(rows):
        raise InputError("No row has a label yet, so there is nothing to export.")
    table = table_of(rows)
    if rows.values is not None:
        arrays, pictures = path.with_suffix(".npz"), path.with_name(f"{path.stem}-pictures")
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
        elif suffix == ".xlsx":
            _write_workbook(table, temporary)
        else:
            cells = table.map(escaped, na_action="ignore")
            # With these line ends, a lone carriage return in a text is quoted too.
            cells.to_csv(temporary, index=False, lineterminator="\r\n")
    return table


def _require_free(path: Path, written: str | None, imported: Container[object]) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file.")
    if not path.exists() or not path.stat().st_size:
        return
    if written is None:
        raise InputError(
            f"{path} exists, and is not known as an export of this workspace. Name another file, "
            "or delete it."
        )
    if (digest := file_hash(path)) != written and digest not in imported:
        raise InputError(
            f"{path} was edited since it was exported. Take in its labels with `deepstate labels "
            f"import {shlex.quote(str(path))} --review`, or name another file."
        )


def _write_workbook(table: pd.DataFrame, path: Path) -> None:
    import xlsxwriter

    longest = max(map(len, table.fillna("").to_numpy().flat))
    if len(table) > _SHEET_ROWS or longest > _CELL_CHARACTERS:
        raise InputError(
            f"A sheet holds {_SHEET_ROWS:,} rows, and a cell {_CELL_CHARACTERS:,} characters. "
            "These rows need more: export them as .csv or .parquet."
        )
    with path.open("wb") as stream, xlsxwriter.Workbook(stream, {"in_memory": True}) as book:
        sheet, as_text = book.add_worksheet("labels"), book.add_format({"num_format": "@"})
        sheet.freeze_panes(1, 0)
        for column, name in enumerate(table.columns):
            sheet.set_column(column, column, 80 if name == "text" else 20, as_text)
            for row, cell in enumerate([name, *table[name].fillna("")]):
                if cell.startswith("<r>"):
                    # Whole, XlsxWriter would take it for ready-made XML.
                    sheet.write_rich_string(row, column, cell[:1], cell[1:2], cell[2:])
                else:
                    sheet.write_string(row, column, cell)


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
