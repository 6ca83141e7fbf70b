"""Rows from a table whose cells are lists of numbers."""

import json
import re
from collections.abc import Iterator, Sequence

import numpy as np

from deepstate.datasets.kinds import Kind
from deepstate.datasets.problems import Chunk, Problem
from deepstate.datasets.readers.columns import ColumnRoles
from deepstate.datasets.readers.formats.tables import TableStream
from deepstate.datasets.readers.layouts import shapes
from deepstate.datasets.readers.layouts.tables import Block, blocks
from deepstate.datasets.readers.request import Request


def read_lists(table: TableStream, roles: ColumnRoles, request: Request) -> Iterator[Chunk]:
    """A series or an image in each row's cell; several such columns are a series' channels."""
    source, meta = roles.source, dict(roles.row_meta)
    content = roles.decided("channels", roles.list_columns)
    if request.labeled:
        meta["label"] = roles.label_column(content)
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
    kind = shapes.guess_kind(np.stack(sample) if even else sample[0][None], request, source, hint)
    if kind == "series" and len(content) == 1:
        shapes.channels_first(sample[0].shape, request, source)
    fixed = slice(0 if kind == "image" else 1, None)
    for block in blocks(table, source, request.shard_rows):
        arrays, faults = [], {}
        for row, cells in enumerate(block.rows):
            array = _nested(cells, content, turned)
            if array is None or array.shape[fixed] != sample[0].shape[fixed]:
                faults[row] = "the list is not one of numbers, in the shape of the others"
            elif len(array) > request.options.max_steps:
                faults[row] = f"the series has {len(array):,} steps, which is over data.max_steps"
            arrays.append(sample[0] if array is None or row in faults else array)
        lengths = np.array([len(array) for array in arrays], np.int64)
        problems = [Problem(source, block.lines[row], reason) for row, reason in faults.items()]
        problems += block.problems
        good = np.delete(np.arange(len(arrays)), list(faults))
        for part in shapes.padded_parts(good, lengths * sample[0][0].size, request.shard_rows):
            steps = len(sample[0]) if kind == "image" else lengths[part].max(initial=1)
            values = np.zeros((len(part), steps, *sample[0].shape[1:]), np.float32)
            for place, row in enumerate(part):
                values[place, : lengths[row]] = arrays[row]
            own = Block(
                [block.lines[row] for row in part], [block.rows[row] for row in part], problems
            )
            if kind == "image":
                chunk = shapes.image_chunk(request, values, source, own.lines, own.columns(meta))
            else:
                chunk = shapes.series_chunk(
                    request, values, source, own.lines, own.columns(meta), lengths=lengths[part]
                )
            yield own.joined(chunk)
            problems = []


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
