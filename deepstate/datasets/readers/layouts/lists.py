"""Rows from a table whose cells are lists of numbers."""

import json
import re
from collections.abc import Iterator, Sequence

import numpy as np

from deepstate.datasets.kinds import Kind
from deepstate.datasets.problems import Chunk
from deepstate.datasets.readers.columns import ColumnRoles
from deepstate.datasets.readers.formats.tables import TableStream
from deepstate.datasets.readers.layouts import shapes
from deepstate.datasets.readers.layouts.tables import labeled_blocks
from deepstate.datasets.readers.request import Request


def read_lists(table: TableStream, roles: ColumnRoles, request: Request) -> Iterator[Chunk]:
    """A series or an image in each row's cell; several such columns are a series' channels."""
    content = roles.decided("channels", roles.list_columns)
    turned = len(content) == 1 and bool(request.options.channels_first)
    sample = [a for row in table.top.rows if (a := _nested(row, content, turned)) is not None]
    if not sample:
        raise roles.refusal(
            f"has lists of unequal shapes under {roles.title(content)}",
            "Name those to read in data.channel_columns.",
        )
    even = all(array.shape == sample[0].shape for array in sample)
    alone = (
        len(content) == 1 and table.top.columns[content[0]] != "dim_0" and not roles.dialect.ragged
    )
    hint: Kind | None = None if even and alone and not turned else "series"
    kind = shapes.guess_kind(np.stack(sample) if even else sample[0][None], request, hint)
    if kind == "series" and len(content) == 1:
        shapes.channels_first(sample[0].shape, request)
    fixed = slice(0 if kind == "image" else 1, None)
    for block, known in labeled_blocks(table, roles, request, content):
        arrays, lengths = [sample[0][:0]], np.zeros(len(block.rows), np.int64)
        for row, (line, cells) in enumerate(zip(block.lines, block.rows, strict=True)):
            array = _nested(cells, content, turned)
            if array is None or array.shape[fixed] != sample[0].shape[fixed]:
                reason = "the list is not one of numbers, in the shape of the others"
                table.file.set_aside(line, reason)
            elif len(array) > request.options.max_steps:
                reason = f"the series has {len(array):,} steps, which is over data.max_steps"
                table.file.set_aside(line, reason)
            else:
                arrays.append(array)
                lengths[row] = len(array)
        steps, good = np.concatenate(arrays), np.flatnonzero(lengths)
        for part, values in shapes.padded(steps, lengths, good, request.shard_rows):
            values = values.reshape(len(part), *sample[0].shape) if kind == "image" else values
            yield shapes.array_chunk(request, kind, values, known.iloc[part], lengths[part])


def _nested(cells: Sequence[str], columns: Sequence[int], turned: bool) -> shapes.Array | None:
    try:
        arrays = [np.array(_listed(cells[column]), np.float32, ndmin=1) for column in columns]
        array = arrays[0] if len(arrays) == 1 else np.column_stack(arrays)
    except (ValueError, TypeError, RecursionError):
        return None
    return (array.T if turned else array) if array.size else None


def _listed(cell: str) -> object:
    """As JSON writes a list, or as NumPy prints one, or bare numbers with any gap between."""
    try:
        return json.loads(cell)
    except ValueError:
        if cell.count("[") > 1:
            raise
        return [*map(float, re.findall(r"[^\s,;\[\]]+", cell))]
