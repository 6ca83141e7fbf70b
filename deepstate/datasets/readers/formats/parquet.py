"""Records of Parquet."""

import json
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from deepstate.datasets import limits
from deepstate.datasets.classes import takes_names
from deepstate.datasets.readers.formats.json import as_cell
from deepstate.datasets.readers.formats.streams import check_unpacked, damaged, too_long
from deepstate.datasets.readers.formats.table_file import Records, TableFile

_BATCH_CELLS = 500_000


def records(file: TableFile) -> Records | None:
    if file.held is not None:
        return _rows(file.held.to_batches(_batch_rows(file.held.schema)), file.held.schema, file)
    return _stored_rows(file) if file.magic.startswith(b"PAR1") else None


def _stored_rows(file: TableFile) -> Records:
    try:
        leaves = range(pq.read_metadata(file.path).num_columns)
        with pq.ParquetFile(file.path, read_dictionary=leaves) as table:
            groups = map(table.metadata.row_group, range(table.num_row_groups))
            size = sum(group.total_byte_size for group in groups)
            check_unpacked(file.name, size, file.path.stat().st_size, file.options.max_unpacked_gb)
            batches = table.iter_batches(_batch_rows(table.schema_arrow))
            yield from _rows(batches, table.schema_arrow, file)
    except (pa.ArrowException, OSError) as error:
        raise damaged(file.name, error) from error


def _batch_rows(schema: pa.Schema) -> int:
    return _BATCH_CELLS // (len(schema) + 20) + 1


def _rows(batches: Iterable[pa.RecordBatch], schema: pa.Schema, file: TableFile) -> Records:
    names = {at: name for at, name in enumerate(schema.names) if not name.startswith("__index_")}
    classes = _class_names(schema, file)
    file.dialect.class_names |= classes
    yield 0, list(names.values())
    line = 1
    for batch in batches:
        columns = [
            _named(batch[at], classes[name]) if name in classes else _cells(batch[at], file.name)
            for at, name in names.items()
        ]
        yield from enumerate(map(list, zip(*columns, strict=True)), line)
        line += len(batch)


def _class_names(schema: pa.Schema, file: TableFile) -> dict[str, list[str]]:
    """By column, the names that Hugging Face's `datasets` keeps for its numbered labels."""
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        # The feature of a list of labels lies one level down.
        own = {c: f[0] if isinstance(f, list) else f.get("feature", f) for c, f in features.items()}
        found = {
            c: [*map(str, f["names"])] for c, f in own.items() if f.get("_type") == "ClassLabel"
        }
    except (TypeError, LookupError, ValueError, AttributeError):
        return {}
    return {column: names for column, names in found.items() if takes_names(names, file.classes)}


def _named(column: pa.Array, names: list[str]) -> list[str]:
    """-1 stands for no label."""
    name_of = {-1: "", **dict(enumerate(names))}
    return [
        as_cell(
            [name_of.get(n, n) for n in cell] if isinstance(cell, list) else name_of.get(cell, cell)
        )
        for cell in column.to_pylist()
    ]


def _cells(column: pa.Array, source: str) -> list[str]:
    if pa.types.is_dictionary(column.type):
        # A text that a million rows share is then held once.
        shared = [*_cells(column.dictionary, source), ""]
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
        texts = [as_cell(value) for value in column.to_pylist()]
    if max(map(len, texts), default=0) > limits.LINE:
        raise too_long(f"A cell of {source}", limits.LINE)
    return texts
