"""Rows held in memory, written as the files that the readers take.

So a DataFrame is read by the same rules as a file, and a workspace has a file to version.
"""

import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from deepstate._files import atomic
from deepstate.api.settings import existing
from deepstate.datasets.options import DataOptions
from deepstate.errors import InputError

_FORMS = (
    "Give a path, a DataFrame, a list of texts, an array with one row an item, "
    "or the pair (rows, labels)."
)


@contextmanager
def as_file(rows: object, options: DataOptions) -> Iterator[tuple[Path, DataOptions]]:
    """The absolute path of these rows, in a temporary file if need be, and how to read it."""
    if isinstance(rows, str | os.PathLike):
        yield existing(rows), options
        return
    if not isinstance(rows[0] if is_pair(rows) else rows, pd.DataFrame | Mapping):  # type: ignore[index]
        # Bare texts and arrays have none of the names that the user's files have.
        names = [name for name in DataOptions.model_fields if name.endswith(("_column", "_key"))]
        options = options.model_copy(update=dict.fromkeys(names))
    with tempfile.TemporaryDirectory() as folder:
        yield store(rows, Path(folder, "rows"), options), options


def is_pair(rows: object) -> bool:
    """Whether this is (rows, labels), and not two texts."""
    return isinstance(rows, tuple) and len(rows) == 2 and not isinstance(rows[0], str)


def store(rows: Any, stem: Path, options: DataOptions) -> Path:
    """Write a new .parquet or .npz file, and return its path."""
    rows, labels = rows if is_pair(rows) else (rows, None)
    try:
        content = _content(rows, options)
        if labels is not None:
            _add_labels(content, labels, options)
        path = stem.with_suffix(".parquet" if isinstance(content, pd.DataFrame) else ".npz")
        if path.exists():
            raise InputError(f"{path} is in the way. Give that file by its path, or move it.")
        with atomic(path) as temporary, temporary.open("wb") as stream:
            if isinstance(content, pd.DataFrame):
                content.apply(_of_one_type).to_parquet(stream, index=False)
            else:
                np.savez(stream, allow_pickle=False, **content)
    except InputError:
        raise
    except (TypeError, ValueError, NotImplementedError) as error:
        raise InputError(f"The {stem.name} cannot be read ({error}). {_FORMS}") from error
    return path


def _content(rows: Any, options: DataOptions) -> pd.DataFrame | dict[str, NDArray[Any]]:
    if isinstance(rows, Mapping):
        return {str(key): _array(value) for key, value in rows.items()}
    if not len(rows):
        raise InputError("There are no rows.")
    if isinstance(rows, pd.DataFrame):
        table = rows
    elif isinstance(next((row for row in rows if not _is_missing(row)), None), str):
        name = options.text_column if isinstance(options.text_column, str) else "text"
        table = pd.Series(rows, dtype=object).to_frame(name)
    else:
        return _arrays(rows, options.values_key or "x")
    # An index that has a name, such as `id`, is a column.
    named = [name for name in table.index.names if name is not None and name not in table.columns]
    return (table.reset_index(named) if named else table).reset_index(drop=True).rename(columns=str)


def _is_missing(cell: Any) -> bool:
    return pd.isna(cell) is True


def _arrays(rows: Any, key: str) -> dict[str, NDArray[Any]]:
    """Series of unequal length are padded, and their lengths kept."""
    if hasattr(rows, "shape") and np.asarray(rows).dtype != object:
        return {key: np.asarray(rows)}
    items = [np.asarray(row) for row in rows]
    lengths = np.array([len(item) for item in items])
    if (lengths == lengths[0]).all():
        return {key: np.stack(items)}
    padded = np.zeros((len(items), lengths.max(), *items[0].shape[1:]), np.result_type(*items))
    for row, item in zip(padded, items, strict=True):
        row[: len(item)] = item
    return {key: padded, "lengths": lengths}


def _array(values: Any) -> NDArray[Any]:
    array = np.asarray(values)
    return np.where(pd.isna(array), "", array).astype(str) if array.dtype == object else array


def _add_labels(
    content: pd.DataFrame | dict[str, NDArray[Any]], labels: Any, options: DataOptions
) -> None:
    count = len(content if isinstance(content, pd.DataFrame) else next(iter(content.values())))
    if len(labels) != count:
        raise InputError(f"There are {count:,} rows but {len(labels):,} labels.")
    # As objects first, or NumPy would write a missing label among texts as "nan".
    cells = np.asarray(labels)
    cells = _array(np.asarray(labels, object) if cells.dtype.kind == "U" else cells)
    if isinstance(content, pd.DataFrame):
        content[options.label_column or "label"] = cells.squeeze()
    else:
        content[options.label_column or "y"] = cells


def _of_one_type(column: "pd.Series[Any]") -> "pd.Series[Any]":
    """Parquet takes neither a column that mixes numbers and texts, nor cells of two dimensions."""
    if column.dtype != object:
        return column
    if any(isinstance(cell, np.ndarray | list) for cell in column):
        return column.map(lambda cell: np.asarray(cell).tolist(), na_action="ignore")
    return column.astype("str") if any(isinstance(cell, str) for cell in column) else column
