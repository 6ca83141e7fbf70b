"""Rows that a caller holds in memory, as a table or as arrays that the readers take."""

import json
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from deepstate.datasets.options import DataOptions
from deepstate.errors import InputError

# What a Parquet file would hold, or an .npz.
Held: TypeAlias = pa.Table | dict[str, NDArray[Any]]

_FORMS = (
    "Give a path, a DataFrame, a list of texts, an array with one row an item, "
    "or the pair (rows, labels)."
)


def hold(rows: Any, options: DataOptions, name: str = "rows") -> Held:
    """Labels and bare rows get the names that `options` look for."""
    rows, labels = rows if _is_pair(rows) else (rows, None)
    try:
        content = _content(rows, options)
        if labels is not None:
            _add_labels(content, labels, options)
        if isinstance(content, pd.DataFrame):
            return pa.Table.from_pandas(content.apply(_of_one_type), preserve_index=False)
        if any(array.dtype.hasobject for array in content.values()):
            raise TypeError("they hold Python objects")
    except InputError:
        raise
    except (TypeError, ValueError, NotImplementedError) as error:
        raise InputError(f"The {name} cannot be read ({error}). {_FORMS}") from error
    return content


def options_for(rows: Any, options: DataOptions) -> DataOptions:
    """Bare texts and arrays have none of the names that the user's files have."""
    if isinstance(rows[0] if _is_pair(rows) else rows, pd.DataFrame | Mapping):
        return options
    names = [name for name in DataOptions.model_fields if name.endswith(("_column", "_key"))]
    return options.model_copy(update=dict.fromkeys(names))


def _is_pair(rows: object) -> bool:
    """Whether this is (rows, labels), and not two texts."""
    return isinstance(rows, tuple) and len(rows) == 2 and not isinstance(rows[0], str)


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
    if any(
        isinstance(label, list | set | tuple) and all(isinstance(x, str) for x in label)
        for label in labels
    ):
        labels = [label if _is_missing(label) else json.dumps(sorted(label)) for label in labels]
    elif options.multi_label and isinstance(content, pd.DataFrame) and np.ndim(labels) == 2:
        names = getattr(labels, "columns", range(np.shape(labels)[1]))
        labels = [
            json.dumps([str(names[n]) for n in np.flatnonzero(x)]) for x in np.asarray(labels)
        ]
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
