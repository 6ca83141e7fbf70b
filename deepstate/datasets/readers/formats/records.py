"""Records of JSON Lines and Parquet, whose columns come with names. The names are record 0."""

import json
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from deepstate.datasets import limits
from deepstate.datasets.problems import Problem
from deepstate.datasets.readers.formats.annotations import as_row
from deepstate.datasets.readers.formats.delimited import Record
from deepstate.datasets.readers.formats.numbers import is_number
from deepstate.datasets.readers.formats.streams import check_unpacked, damaged, too_long
from deepstate.datasets.readers.names import TEXT
from deepstate.errors import InputError

_KEY_ROWS = 10_000
_BATCH_CELLS = 500_000
# Numbers stay as typed: an id of 1.10 is not 1.1.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None)


def json_records(lines: Iterator[str], source: str) -> Iterator[Record | Problem]:
    """One object a line, or one JSON list of objects. Nested keys are joined with a dot."""
    items = _json_items(lines, source)
    top = list(islice(items, _KEY_ROWS))
    keys = list(dict.fromkeys(k for item in top if not isinstance(item, Problem) for k in item[1]))
    yield 0, keys
    for item in chain(top, items):
        if isinstance(item, Problem):
            yield item
        else:
            yield item[0], [item[1].get(key, "") for key in keys]


def _json_items(
    lines: Iterator[str], source: str
) -> Iterator[tuple[int, dict[str, str]] | Problem]:
    numbered = ((number, line) for number, line in enumerate(lines, 1) if line.strip())
    for first in numbered:
        if first[1].lstrip().startswith("[") or first[1].strip() == "{":
            yield from _document("".join([first[1], *lines]), source)
            return
        second = list(islice(numbered, 1))
        if not second and ".jsonl" not in source.lower():
            yield from _document(first[1], source)
            return
        for number, line in chain([first], second, numbered):
            try:
                yield number, _flatten(as_row(_DECODER.decode(line)))
            except (ValueError, RecursionError):
                yield Problem(source, number, "the line is not valid JSON")


def _document(text: str, source: str) -> Iterable[tuple[int, dict[str, str]]]:
    try:
        items = _DECODER.decode(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{source} is not valid JSON ({error}). Export it again.") from None
    if isinstance(items, dict) and not _is_row(items):
        lists = [value for value in items.values() if isinstance(value, list)]
        if len(lists) != 1:
            raise InputError(
                f"{source} holds no one list of rows. Save it with one object a row, "
                'as pandas does with orient="records".'
            )
        items = lists[0]
    rows = items if isinstance(items, list) else [items]
    return enumerate((_flatten(as_row(item)) for item in rows), 1)


def _is_row(item: dict[str, Any]) -> bool:
    """Whether a file's only object is one row, and no wrapper around rows or columns."""
    row = as_row(item)
    texts = {*TEXT} - {"description", "title"}
    if "answer" in row or any(isinstance(row.get(name), str) for name in texts):
        return True
    firsts = [v[0] for k, v in row.items() if isinstance(v, list) and v and k != "label"]
    listed = any(isinstance(v, dict) or (isinstance(v, str) and not is_number(v)) for v in firsts)
    return not listed and not all(isinstance(value, dict) for value in item.values())


def _flatten(item: Any, prefix: str = "") -> dict[str, str]:
    if not isinstance(item, dict):
        return {"text": _cell(item)}
    cells = {}
    for key, value in item.items():
        # Label Studio's JSON-MIN has several choices so.
        if isinstance(value, dict) and "choices" not in value:
            cells.update(_flatten(value, f"{prefix}{key}."))
        else:
            cells[prefix + key] = _cell(value)
    return cells


def _cell(value: Any) -> str:
    if isinstance(value, str):
        # JSON can hold half of a surrogate pair, which UTF-8 cannot.
        return value if value.isascii() else value.encode(errors="replace").decode()
    if value is None:
        return ""
    if isinstance(value, UUID):
        return str(value)
    if isinstance(value, bytes):
        # Bytes that are no text, such as a picture's, make an empty cell.
        return "" if b"\0" in value else value.decode(errors="replace")
    if isinstance(value, dict) and any(isinstance(part, bytes) for part in value.values()):
        return ""
    if isinstance(value, list) and len(value) == 1:
        return _cell(value[0])
    return json.dumps(value, ensure_ascii=False, default=str)


def parquet_records(path: Path, limit: float) -> Iterator[Record]:
    def cells(column: Any) -> list[str]:
        if pa.types.is_dictionary(column.type):
            # A text that a million rows share is then held once.
            shared = [*cells(column.dictionary), ""]
            return [shared[at] for at in column.indices.fill_null(len(shared) - 1).to_pylist()]
        if column.type == pa.binary(16):
            column = pa.ExtensionArray.from_storage(pa.uuid(), column)
        if pa.types.is_floating(column.type):
            # Whole numbers, as ids with a gap among them, are written out in full.
            numbers = column.to_numpy(zero_copy_only=False)
            column = pa.array(numbers, from_pandas=True)
            whole = (np.abs(numbers) < 2**62) & (np.rint(numbers) == numbers)
            digits = pa.array(np.where(whole, numbers, 0).astype(np.int64)).cast(pa.string())
            column = pc.if_else(whole, digits, column.cast(pa.string()))
        try:
            texts: list[str] = column.cast(pa.large_string()).fill_null("").to_pylist()
        except pa.ArrowException:
            texts = []
        if not texts or isinstance(column.type, pa.BaseExtensionType):
            texts = [_cell(value) for value in column.to_pylist()]
        if max(map(len, texts), default=0) > limits.LINE:
            raise too_long(f"A cell of {path.name}", limits.LINE)
        return texts

    try:
        leaves = range(pq.read_metadata(path).num_columns)
        with pq.ParquetFile(path, read_dictionary=leaves) as file:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            size = sum(group.total_byte_size for group in groups)
            check_unpacked(path.name, size, path.stat().st_size, limit)
            names = [name for name in file.schema_arrow.names if not name.startswith("__index_")]
            yield 0, names
            batches = file.iter_batches(_BATCH_CELLS // (len(names) + 20) + 1, columns=names)
            rows = (row for b in batches for row in zip(*map(cells, b.columns), strict=True))
            yield from enumerate(map(list, rows), 1)
    except (pa.ArrowException, OSError) as error:
        raise damaged(path.name, error) from error
