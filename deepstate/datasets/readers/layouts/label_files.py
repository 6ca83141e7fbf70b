"""Labels and ids that are kept apart from the rows: in arrays, or in a table of their own."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from deepstate.datasets.files import without_ending
from deepstate.datasets.readers import names
from deepstate.datasets.readers.class_columns import with_label_column
from deepstate.datasets.readers.columns import ColumnRoles
from deepstate.datasets.readers.formats.arrays import holds_arrays, open_arrays
from deepstate.datasets.readers.formats.tables import stream_table
from deepstate.datasets.readers.request import Request
from deepstate.datasets.task import NO_CLASS, MultiLabel, Task
from deepstate.errors import InputError


def as_cells(array: NDArray[Any], name: str) -> list[str]:
    """One text a row, as a table would hold it: 3.0 is "3", and NaN is empty."""
    if array.ndim > 1 and array.size != len(array):
        raise InputError(f"{name} has the shape {array.shape}, but needs one value a row.")
    values = array.reshape(-1).tolist()
    if array.dtype.kind == "S":
        return [value.decode(errors="replace") for value in values]
    if array.dtype.kind == "f":
        return ["" if v != v else str(int(v)) if v.is_integer() else str(v) for v in values]
    return [str(value) for value in values]


def as_labels(array: NDArray[Any], name: str, task: Task) -> list[str]:
    """Labels from one value a row, or from one-hot rows. A row of zeros has none."""
    if isinstance(task, MultiLabel) and array.ndim == 2 and np.isin(array, (0, 1)).all():
        return task.labels_from(array, [*map(str, range(array.shape[1]))])
    if task.separator and array.dtype.kind in "US":
        return [cell or NO_CLASS for cell in as_cells(array, name)]
    if array.ndim == 2 and array.shape[1] > 1 and array.dtype.kind in "biuf":
        sums = array.sum(axis=1)
        marked = np.isclose(sums, 1, atol=0.01)
        if array.min(initial=0) < 0 or not (marked | (sums == 0)).all():
            raise InputError(
                f"{name} has several values a row and is not one-hot. Give each row one class."
            )
        return as_cells(np.where(marked, array.argmax(axis=1), np.nan), name)
    if array.dtype.kind == "f" and (np.nan_to_num(array) % 1 != 0).any():
        raise InputError(f"{name} holds fractions, which are not classes. Check data.label_column.")
    return as_cells(array.astype(np.uint8) if array.dtype == bool else array, name)


def labels_from_file(
    path: Path, lines: Sequence[int], ids: Sequence[str] | None, request: Request
) -> dict[str, list[str]]:
    """The labels of the rows on these lines, with any id, group and split that their table has.

    Rows are matched by id or file name when both sides have one, and else by position.
    """
    columns = dict(label_columns(path, request))
    own = [int(line) for line in columns.pop("line", ())]
    ranges = [columns.pop(role) for role in ("start", "end") if role in columns]
    if ranges and len({*columns.get("id", ())}) < len(ranges[0]) != len(lines):
        raise InputError(f"{path.name} has time ranges. Set data.window to cut the recordings.")
    found: list[int | None]
    if ids is not None and "id" in columns:
        listed = rows_of(ids, columns.pop("id"))
        found = [rows[-1] if rows else None for rows in listed]
        if any(len({columns["label"][row] for row in rows}) > 1 for rows in listed):
            request.warn(f"{path.name} gives some ids several labels, of which the last counts.")
    elif own and lines and own[-1] - own[0] == lines[-1] - lines[0]:
        # A blank line in one file must not shift the labels of all below it.
        position = {line - own[0] + lines[0]: row for row, line in enumerate(own)}
        found = [position.get(line) for line in lines]
    else:
        labels = columns["label"]
        # In a single column, only the count tells an unfamiliar header from a label.
        header = len(columns) == 1 and len(labels) == len(lines) + 1 and labels[0] not in labels[1:]
        if len(labels) - header != len(lines):
            raise InputError(
                f"{path.name} has {len(labels):,} labels for {len(lines):,} rows. "
                "Give one a row, or name the right file in data.labels_path."
            )
        found = list(range(header, len(labels)))
    return {role: ["" if r is None else cells[r] for r in found] for role, cells in columns.items()}


def rows_of(ids: Sequence[str], listed: Sequence[str]) -> list[list[int]]:
    """For each id, where it is listed. That of a file may be listed without its folder."""
    wanted = {*ids, *(name.rpartition("/")[2] for name in ids)}
    rows: dict[str, list[int]] = {}
    for row, name in enumerate(listed):
        if name in wanted:
            rows.setdefault(name, []).append(row)
    return [rows.get(name) or rows.get(name.rpartition("/")[2], []) for name in ids]


def label_columns(path: Path, request: Request) -> dict[str, list[str]]:
    """By role, the columns of a file of labels. Labeled time ranges have a start and an end."""
    if path not in request.label_files:
        read = _array_columns if holds_arrays(path) else _table_columns
        request.label_files[path] = read(request.at(path))
    return request.label_files[path]


def _array_columns(request: Request) -> dict[str, list[str]]:
    arrays = open_arrays(request.file, request.options.max_unpacked_gb)
    keys = [key for key in arrays if len(arrays) == 1 or key.casefold() in names.LABEL]
    if not keys:
        raise InputError(f'{request.name} has no array of labels. Save them under the key "y".')
    return {"label": as_labels(arrays[keys[0]].load(), arrays[keys[0]].name, request.options.task)}


def _table_columns(request: Request) -> dict[str, list[str]]:
    # These settings describe the file of rows.
    file = request.table_file(txt="auto", header=None)
    table = stream_table(replace(file, expect=[*file.expect, "start", "end"]))
    table = with_label_column(table, request)
    whole = table.whole()
    if len(whole.columns) <= 1:
        return {"label": [row[0] for row in whole.rows], "line": [*map(str, whole.lines)]}
    roles = ColumnRoles(table, request)
    meta = {role: column for role, column in roles.meta.items() if role != "answer"}
    files = roles.usual((*names.PICTURE, *names.RECORDING))
    if (series := files[0] if files and "id" not in meta else roles.series_id()) is not None:
        meta["id"] = series
    if (starts := roles.usual(names.START)) and (ends := roles.usual(names.END)):
        meta |= {"start": starts[0], "end": ends[0]}
    meta["label"] = roles.label_column(list(meta.values()))
    columns = {role: [row[column].strip() for row in whole.rows] for role, column in meta.items()}
    columns["label"] = request.stated(columns["label"])
    if request.root.is_dir() and "id" in meta:
        columns["id"] = [without_ending(name.replace("\\", "/")) for name in columns["id"]]
    return columns
