"""Tables from CSV, TSV, xlsx, JSON Lines and Parquet, however saved, with every cell as text."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from deepstate.datasets.options import DataOptions
from deepstate.datasets.problems import Problem
from deepstate.datasets.readers.formats.delimited import Record, delimited_records
from deepstate.datasets.readers.formats.headers import SAMPLE_ROWS, find_start
from deepstate.datasets.readers.formats.records import json_records, parquet_records
from deepstate.datasets.readers.formats.streams import first_bytes, read_lines
from deepstate.datasets.readers.formats.workbooks import workbook_records
from deepstate.datasets.readers.names import name_key
from deepstate.errors import InputError, some


@dataclass(frozen=True)
class Table:
    """`lines` gives each row's line in the file, or its row in the sheet.

    Blank rows are left out, and short ones are filled with empty cells. A row is longer than
    `columns` only when it has something past the last column. Without a `header` in the file,
    the columns are named "1", "2"...
    """

    columns: list[str]
    rows: list[list[str]]
    lines: list[int]
    header: bool = True

    def find(self, name: str) -> int | None:
        """The column of this name, whatever its case and spaces."""
        if name in self.columns:
            return self.columns.index(name)
        keys = [name_key(column) for column in self.columns]
        return keys.index(name_key(name)) if name_key(name) in keys else None


@dataclass(frozen=True)
class TableStream:
    """`top` shows the first rows. `records` yields every row, those too, with its line, once."""

    top: Table
    records: Iterator[Record | Problem]


def read_table(
    path: Path, *, expect: Sequence[str] = (), encoding: str | None = None, sheet: str | None = None
) -> Table:
    """A whole table. `expect` names columns that mark the header, which may lie below a title."""
    options = DataOptions(encoding=encoding, sheet=sheet)
    stream = stream_table(path, options, expect=expect, guess_encoding=True)
    rows, lines, problems = [], [], []
    for record in stream.records:
        if isinstance(record, Problem):
            problems.append(record)
        else:
            lines.append(record[0])
            rows.append(record[1])
    if problems:
        raise InputError(some(problems, separator="\n") + "\nCorrect the file and try again.")
    return Table(stream.top.columns, rows, lines, stream.top.header)


def stream_table(
    path: Path, options: DataOptions, *, expect: Sequence[str] = (), guess_encoding: bool = False
) -> TableStream:
    """A table of any size. Its format is judged by content. An empty file has no columns."""
    records = (
        record
        for record in _records(path, options, expect, guess_encoding)
        if isinstance(record, Problem) or "".join(record[1]).strip()
    )
    top = list(islice(records, SAMPLE_ROWS))
    good = [record for record in top if not isinstance(record, Problem)]
    if not good:
        return TableStream(Table([], [], []), chain(top, records))

    row, header = 0, True
    if good[0][0] > 0:
        start = find_start([cells for _, cells in good], expect, options.header)
        row, header = start.row, start.header
    line, names = good[row]
    width = len(names)
    if header:
        while not names[width - 1].strip():
            width -= 1
        columns = [name.strip() for name in names[:width]]
    else:
        columns = [str(number + 1) for number in range(width)]

    def body(all_records: Iterable[Record | Problem]) -> Iterator[Record | Problem]:
        for record in all_records:
            if isinstance(record, Problem):
                if record.line > line:
                    yield record
            # Files that were joined repeat their header.
            elif record[0] >= line and not (header and record[1] == names):
                yield record if len(record[1]) == width else (record[0], _fit(record[1], width))

    shown = [record for record in body(top) if not isinstance(record, Problem)]
    table = Table(columns, [cells for _, cells in shown], [number for number, _ in shown], header)
    return TableStream(table, body(chain(top, records)))


def _fit(cells: list[str], width: int) -> list[str]:
    end = len(cells)
    while end > width and not cells[end - 1].strip():
        end -= 1
    return cells[:end] + [""] * (width - end)


def _records(
    path: Path, options: DataOptions, expect: Sequence[str], guess_encoding: bool
) -> Iterator[Record | Problem]:
    magic, limit = first_bytes(path, 8), options.max_unpacked_gb
    if magic.startswith(b"PK\x03\x04"):
        return workbook_records(path, options.sheet, expect, limit)
    if magic.startswith(b"PAR1"):
        return parquet_records(path, limit)
    if magic.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(
            f"{path.name} is an old .xls workbook, or has a password. Save it as xlsx or CSV."
        )
    if re.match(rb"\x80[\x02-\x05]", magic):
        raise InputError(
            f"{path.name} is a pickle, which can run code as it loads and is never opened. "
            "Save the data as CSV, Parquet, .npy or .npz."
        )
    lines = read_lines(path, options.encoding, limit, guess=guess_encoding)
    top = list(islice(lines, 20))
    lines = chain(top, lines)
    suffixes = path.name.lower().removesuffix(".gz")
    if suffixes.endswith((".jsonl", ".ndjson", ".json")) or re.match(
        r'\s*(\[\s*)?\{\s*"[^"]*"\s*:', "".join(top)
    ):
        return json_records(lines, path.name)
    plain = suffixes.endswith(".txt")
    return delimited_records(lines, path.name, expect, options.delimiter, plain=plain)
