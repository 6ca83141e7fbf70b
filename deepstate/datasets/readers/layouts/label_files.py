"""Labels and ids that are kept apart from the rows: in arrays, or in a table of their own."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from deepstate.datasets.problems import Problem, stop_on
from deepstate.datasets.readers import names
from deepstate.datasets.readers.columns import ColumnRoles, expected_names
from deepstate.datasets.readers.formats.arrays import holds_arrays, open_arrays
from deepstate.datasets.readers.formats.tables import stream_table
from deepstate.datasets.readers.reading import Reading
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


def as_labels(array: NDArray[Any], name: str) -> list[str]:
    """Labels from one value a row, or from one-hot rows. A row of zeros has none."""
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
    path: Path, count: int, ids: Sequence[str] | None, reading: Reading
) -> dict[str, list[str]]:
    """The labels of `count` rows, with any id, group and split that a table of them has.

    Rows are matched by id when both sides have one, and else by position.
    """
    if holds_arrays(path):
        arrays = open_arrays(path, reading.options.max_unpacked_gb)
        keys = [key for key in arrays if len(arrays) == 1 or key.casefold() in names.LABEL]
        if not keys:
            raise InputError(f'{path.name} has no array of labels. Save them under the key "y".')
        columns = {"label": as_labels(arrays[keys[0]].load(), arrays[keys[0]].name)}
    else:
        columns = _table_columns(path, count, reading)
    if ids is not None and "id" in columns:
        position = {row_id.strip(): row for row, row_id in enumerate(columns["id"])}
        found = [position.get(row_id) for row_id in ids]
        return {
            role: ["" if row is None else cells[row] for row in found]
            for role, cells in columns.items()
            if role != "id"
        }
    if len(columns["label"]) != count:
        raise InputError(
            f"{path.name} has {len(columns['label']):,} labels for {count:,} rows. "
            "Give one a row, or name the right file in data.labels_path."
        )
    return columns


def _table_columns(path: Path, count: int, reading: Reading) -> dict[str, list[str]]:
    table = stream_table(path, reading.options, expect=expected_names(reading))
    records = list(table.records)
    stop_on([record for record in records if isinstance(record, Problem)])
    rows = [record[1] for record in records if not isinstance(record, Problem)]
    if len(table.top.columns) <= 1:
        labels = [row[0] for row in rows]
        # In a single column, only the count tells an unfamiliar header from a label.
        if not table.top.header and len(labels) == count + 1 and labels[0] not in labels[1:]:
            del labels[0]
        return {"label": labels}
    roles = ColumnRoles(table.top, path.name, reading)
    meta = dict(roles.meta)
    if (series := roles.series_id()) is not None:
        meta["id"] = series
    meta["label"] = roles.label_column(list(meta.values()))
    return {role: [row[column] for row in rows] for role, column in meta.items()}
