"""Rows from a table with one line a row: a text, or a flat image or series."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

import pandas as pd

from deepstate.datasets.problems import Chunk
from deepstate.datasets.readers import names
from deepstate.datasets.readers.columns import ColumnRoles
from deepstate.datasets.readers.formats.numbers import Numbers, holds_numbers, is_whole, is_word
from deepstate.datasets.readers.formats.table_file import Records
from deepstate.datasets.readers.formats.tables import Table, TableStream
from deepstate.datasets.readers.layouts import shapes
from deepstate.datasets.readers.layouts.label_files import labels_from_file
from deepstate.datasets.readers.request import CHUNK_VALUES, Cells, Request, text_chunk

_BLOCK_CELLS = 1_000_000
_TOTALS = ("total", "totals", "grand total", "sum")
_TWO_MARKS = re.compile(r'^\s*\[("?[01](\.0?)?"?[, ]+"?[01](\.0?)?"?)\]\s*$')


def blocks(table: TableStream, most_rows: int) -> Iterator[Table]:
    """The table's rows, a bounded amount at a time. A row with too many cells is set aside."""
    width = len(table.top.columns)
    most_rows = max(1, min(most_rows, _BLOCK_CELLS // width))
    block, count, size = replace(table.top, rows=[], lines=[]), 0, 0
    for line, cells in table.records:
        if count == most_rows or size > 2 * CHUNK_VALUES:
            yield block
            block, count, size = replace(block, rows=[], lines=[]), 0, 0
        count, size = count + 1, size + sum(map(len, cells))
        if len(cells) > width:
            mend = "a cell that holds the separator needs quotes"
            table.file.set_aside(line, f"the line has {len(cells)} cells, not {width}; {mend}")
        else:
            block.lines.append(line)
            block.rows.append(cells)
    yield block


def numbers_in(block: Table, columns: Sequence[int], numbers: Numbers) -> shapes.Array:
    """(rows, columns)."""
    cells = [row[column] for row in block.rows for column in columns]
    return numbers.read(cells, block.lines).reshape(len(block.rows), len(columns))


def without_units(table: TableStream, numeric: Sequence[int]) -> TableStream:
    """Skip a line such as "s, m/s, m/s" between the header and the numbers."""
    top = table.top
    cells = [top.rows[0][column].strip() for column in numeric]
    units = any(map(is_word, cells)) or set(cells) == {"-"}
    if not top.header or not units or any(holds_numbers([cell]) for cell in cells):
        return table
    records = islice(table.records, 1, None)
    return TableStream(replace(top, rows=top.rows[1:], lines=top.lines[1:]), records, table.file)


def _without_totals(records: Records, request: Request) -> Records:
    """A spreadsheet's last line of sums would pass for a row, and its sum of labels for a class."""
    for line, cells in records:
        if cells[0].strip().casefold() not in _TOTALS:
            yield line, cells
        elif following := next(records, None):
            # Above other lines, the word is an id or a class.
            yield from chain([(line, cells), following], records)
        else:
            request.warn(f"line {line} seems to hold totals, and is left out.")


def read_texts(table: TableStream, roles: ColumnRoles, request: Request) -> Iterator[Chunk]:
    content = roles.text_columns()
    _warn_of_texts(roles, content, request)
    for block, cells in labeled_blocks(table, roles, request, content):
        if len(content) == 1:
            texts = [row[content[0]] for row in block.rows]
        else:
            texts = [" ".join(row[column].strip() for column in content) for row in block.rows]
        yield text_chunk(request, texts, cells)


def _warn_of_texts(roles: ColumnRoles, content: Sequence[int], request: Request) -> None:
    cells = roles.cells(content[0])
    if sum(bool(re.match(r'\[[\[{]*".*\]$', cell)) for cell in cells) > len(cells) / 2:
        request.warn(
            "the texts are JSON lists, and are read with their brackets. Save each as a string."
        )
    if roles.top.header or request.options.text_column:
        return
    others = [c for c in roles.worded if c not in content and roles.repeats(c)]
    if request.labeled and not request.options.labels_path:
        lost = [c for c in others if c != roles.label_column(content)]
    else:
        classes = request.like.classes if request.like else ()
        lost = [c for c in others if classes and not {*roles.cells(c)} & {*classes}]
    if lost:
        request.warn(
            f"the column {roles.title(lost)}, with no class in it, is left out of the text. "
            "If it belongs there, list it in data.text_column."
        )


def labeled_blocks(
    table: TableStream,
    roles: ColumnRoles,
    request: Request,
    content: Sequence[int],
    label: int | None = None,
) -> Iterator[tuple[Table, Cells]]:
    """Each block with its columns by role. Labels come from a column, or from their own file."""
    meta, parts = dict(roles.row_meta), blocks(table, request.shard_rows)
    apart = request.labeled and not roles.has_labels() and request.options.labels_path
    if apart:
        held = list(parts)
        known = pd.concat(block.by_role(meta) for block in held)
        ids = known["id"].str.strip().tolist() if "id" in meta else None
        found = labels_from_file(Path(apart), known.index.tolist(), ids, request)
        known = known.assign(**{role: cells for role, cells in found.items() if role not in meta})
        yield from ((block, known.loc[block.lines]) for block in held)
        return
    if request.labeled:
        meta["label"] = roles.label_column(content) if label is None else label
    for block in parts:
        cells = block.by_role(meta)
        if request.labeled:
            cells["label"] = request.stated(cells["label"])
            if all(map(_TWO_MARKS.fullmatch, roles.cells(meta["label"]))):
                # Alone, [1, 0] could name two classes. With a third place it can only be marks.
                cells["label"] = cells["label"].str.replace(_TWO_MARKS, r"[\1, 0]", regex=True)
        yield block, cells


def read_wide(table: TableStream, roles: ColumnRoles, request: Request) -> Iterator[Chunk]:
    """One column a pixel or a step, as in the CSV forms of MNIST and of the UCR archive."""
    channels = _named_channels(roles, request)
    content = [c for step in zip(*channels.values(), strict=True) for c in step]
    content = content or _value_columns(roles, request)
    label = _unnamed_label(roles, content, request)
    content = [column for column in content if column != label]
    numbered = [column for column in content if re.search(r"\d", roles.top.columns[column])]
    fits = request.like is not None and len(content) == math.prod(request.like.shape)
    if (
        not fits
        and roles.numbered
        and len(numbered) > 0.7 * len(content)
        and not request.options.channel_columns
    ):
        # Beside "t0" to "t99", a column such as "created" is no step.
        if others := sorted({*content} - {*numbered}):
            request.warn(f"{roles.title(others)} is no step, and is left out.")
        content = numbered
    told = request.options.channel_columns or request.options.kind != "auto"
    # Columns such as "ax" and "ay" are the channels of a long table, and not steps.
    if len(content) < 2 or (len(numbered) < len(content) / 2 and not told):
        raise roles.refusal(
            "is not plainly a table of texts, series or images",
            "Name its columns in data.text_column, or in data.id_column and data.time_column.",
        )
    table = without_units(table, content)
    table = replace(table, records=_without_totals(table.records, request))
    shape = (len(content) // len(channels), len(channels)) if channels else (len(content),)
    sample = numbers_in(table.top, content, roles.numbers).reshape(-1, *shape)
    kind = shapes.guess_kind(sample, request, "series" if channels else None)
    shapes.check_size(kind, shape, request)
    nan_padding = shapes.padded_with_nan(sample)
    for block, cells in labeled_blocks(table, roles, request, content, label):
        values = numbers_in(block, content, roles.numbers).reshape(-1, *shape)
        values = values.astype("float32") if kind == "image" else values
        yield shapes.array_chunk(request, kind, values, cells, nan_padding=nan_padding)


def _named_channels(roles: ColumnRoles, request: Request) -> dict[str, list[int]]:
    """The columns of each channel in the settings, where they are named as "ax_0" and "ay_0"."""
    steps: dict[str, dict[int, int]] = {}
    for column in roles.free:
        if found := re.fullmatch(r"(.*?)(\d{1,9})(\D*)", roles.top.columns[column]):
            name = (found[1] + found[3]).strip("_-. ")
            steps.setdefault(name, {})[int(found[2])] = column
    if len({frozenset(own) for own in steps.values()}) != 1:
        return {}
    wanted = request.options.channel_columns
    if wanted and steps.keys() >= {*wanted}:
        return {name: [column for _, column in sorted(steps[name].items())] for name in wanted}
    if not wanted and not request.like and 1 < len(steps) < len(roles.numeric) / 2:
        request.warn(
            "each column is read as a step of one channel. If there are several, set "
            f"data.channel_columns to {json.dumps([*steps])}."
        )
    return {}


def _value_columns(roles: ColumnRoles, request: Request) -> list[int]:
    if request.options.channel_columns:
        return [roles.require(name, "channel_columns") for name in request.options.channel_columns]
    if not roles.numeric:
        return []
    # The last steps of series of unequal length may be empty in all the first rows.
    filled = set(roles.numeric)
    later = (c for c in roles.free if c > roles.numeric[0] and not any(roles.cells(c)))
    unused = [c for c in later if roles.top.columns[c][-1].isdecimal()]
    columns = sorted(filled.union(unused).difference(roles.usual(["y"])))
    # Some programs sort columns by name, which puts pixel10 before pixel2.
    numbered = [re.fullmatch(r"(\D*)(\d{1,9})", roles.top.columns[column]) for column in columns]
    if len({match and match[1] for match in numbered}) == 1:
        places = [int(match[2]) if match else 0 for match in numbered]
        columns = [column for _, column in sorted(zip(places, columns, strict=True))]
    return columns


def _unnamed_label(roles: ColumnRoles, content: Sequence[int], request: Request) -> int | None:
    """The first or the last of the numbers, if that is where the table keeps its labels."""
    if not content or request.options.channel_columns or roles.usual(names.LABEL):
        return None
    if request.labeled:
        if request.named("label") or roles.worded or request.options.labels_path:
            return None
    elif request.like and len(content) == math.prod(request.like.shape):
        return None
    elif (named := request.named("label")) is not None:
        return roles.lookup(named) if roles.lookup(named) in content else None
    elif request.like is None or len(content) != math.prod(request.like.shape) + 1:
        return _stray_label(roles, content, request)
    ends = [
        column
        for column in (content[0], content[-1])
        if roles.repeats(column)
        and all(is_whole(cell) for cell in roles.cells(column))
        and set(roles.cells(column)) != {"0"}
    ]
    if not ends:
        return None
    counts = {column: len(set(roles.cells(column))) for column in ends}
    label = min(ends, key=lambda column: (counts[column] == 1, counts[column]))
    return roles.decided("label", lambda: [label])[0] if request.labeled else label


def _stray_label(roles: ColumnRoles, content: Sequence[int], request: Request) -> int | None:
    """In a pool of unknown width, an end column of whole numbers beside fractions is no step."""
    middle = roles.cells(content[len(content) // 2])
    for column in (content[0], content[-1]):
        if not all(map(is_whole, cells := roles.cells(column))):
            continue
        title = roles.title([column])
        if any(map(float, cells)) and not all(map(is_whole, middle)):
            request.warn(
                f"the column {title} seems to hold labels, and is left out. "
                'If it is a step, set data.label_column to "".'
            )
            return column
        # Padding, and the corner of an image, look the same.
        square = math.isqrt(len(content)) ** 2 == len(content)
        if not roles.top.header and not square and 3 * len({*cells}) <= len({*middle}):
            doubt = f"the column {title} is read as a step. If it holds labels, name it in "
            request.warn(f"{doubt}data.label_column.")
    return None
