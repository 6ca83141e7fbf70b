"""Tables in any format, however saved, with every cell as text."""

import logging
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from urllib.parse import unquote

from deepstate.datasets import limits
from deepstate.datasets.files import is_plain
from deepstate.datasets.options import DataOptions
from deepstate.datasets.problems import Problem
from deepstate.datasets.readers.formats.annotations import QUESTION, without_rejected
from deepstate.datasets.readers.formats.corpora import corpus_records
from deepstate.datasets.readers.formats.delimited import ONE_COLUMN, Record, delimited_records
from deepstate.datasets.readers.formats.headers import SAMPLE_ROWS, Start, find_start
from deepstate.datasets.readers.formats.records import json_records, parquet_records
from deepstate.datasets.readers.formats.streams import first_bytes, read_lines
from deepstate.datasets.readers.formats.workbooks import workbook_records
from deepstate.datasets.readers.names import LABEL, TEXT, name_key
from deepstate.errors import InputError, some

logger = logging.getLogger(__name__)

_JSON = r'\s*(\[\s*)?\{\s*"[^"]*"\s*:'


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

    def whole(self) -> tuple[list[int], list[list[str]]]:
        """The lines and the cells of all rows, of which none may be bad."""
        records = list(self.records)
        if problems := [record for record in records if isinstance(record, Problem)]:
            raise InputError(some(problems, separator="\n") + "\nCorrect the file and try again.")
        good = [record for record in records if not isinstance(record, Problem)]
        return [line for line, _ in good], [cells for _, cells in good]


def read_table(
    path: Path, *, expect: Sequence[str] = (), encoding: str | None = None, sheet: str | None = None
) -> Table:
    """A whole table. `expect` names columns that mark the header, which may lie below a title."""
    try:
        options = DataOptions(encoding=encoding, sheet=sheet)
    except ValueError:
        raise InputError(f'"{encoding}" is not an encoding such as cp1251 or shift_jis.') from None
    stream = stream_table(path, options, expect=expect, guess_encoding=True)
    lines, rows = stream.whole()
    columns = stream.top.columns
    if len(asked := [name for name in columns if name.startswith(QUESTION)]) == 1:
        columns = ["label" if name in asked else name for name in columns]
    return Table(columns, rows, lines, stream.top.header)


def stream_table(
    path: Path,
    options: DataOptions,
    *,
    expect: Sequence[str] = (),
    guess_encoding: bool = False,
    classes: Collection[str] | None = None,
    within: str = "",
) -> TableStream:
    """A table of any size. Its format is judged by content. An empty file has no columns.

    `classes` are given for a table that need have no labels. `within` is the file's path in a
    folder, where a part such as "label=cat" adds a column.
    """
    records = _filled(_records(path, options, expect, guess_encoding, classes), path.name)
    top = list(islice(records, SAMPLE_ROWS))
    good = [record for record in top if not isinstance(record, Problem)]
    if not good:
        return TableStream(Table([], [], []), chain(top, records))

    start = Start(0, header=True)
    if good[0][0] and is_plain(path.name) and all(len(cells) == 1 for _, cells in good):
        # In a list of texts, any short first line would pass for a header.
        first = name_key(good[0][1][0])
        named = first in map(name_key, (*TEXT, *LABEL, *expect))
        doubtful = first in map(name_key, TEXT[2:]) and first not in map(name_key, expect)
        start = Start(0, named if options.header is None else options.header, doubtful=doubtful)
    elif good[0][0]:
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

    if start.doubtful and options.header is None:
        taken = "the names of the columns" if header else "a row"
        logger.warning(
            "%s, line %d (%s) is read as %s. If it is not, set data.header to %s.",
            *(path.name, line, some(names, 3), taken, str(not header).lower()),
        )
    parts = [part.partition("=") for part in within.split("/")[:-1]] if header else []
    added = {key: unquote(value) for key, sign, value in parts if sign and key not in columns}
    more = [value.replace("__HIVE_DEFAULT_PARTITION__", "") for value in added.values()]
    columns += added

    def body(all_records: Iterable[Record | Problem]) -> Iterator[Record | Problem]:
        for record in all_records:
            if isinstance(record, Problem):
                if record.line > line:
                    yield record
            # Files that were joined repeat their header.
            elif record[0] >= line and not (header and record[1] == names):
                cells = record[1] if len(record[1]) == width else _fit(record[1], width)
                yield record[0], cells + more if more else cells

    shown = [record for record in body(top) if not isinstance(record, Problem)]
    table = Table(columns, [cells for _, cells in shown], [number for number, _ in shown], header)
    return TableStream(table, without_rejected(columns, table.rows, body(chain(top, records))))


def _filled(records: Iterable[Record | Problem], name: str) -> Iterator[Record | Problem]:
    blank = 0
    for record in records:
        if isinstance(record, Problem) or any(map(str.strip, record[1])):
            # Some files have blank lines between all their rows.
            blank -= 10
            yield record
        elif (blank := max(blank, 0) + 1) > limits.BLANK_ROWS:
            raise InputError(f"{name} has over {limits.BLANK_ROWS:,} blank rows. Remove them.")


def _fit(cells: list[str], width: int) -> list[str]:
    end = len(cells)
    while end > width and not cells[end - 1].strip():
        end -= 1
    return cells[:end] + [""] * (width - end)


def _records(
    path: Path,
    options: DataOptions,
    expect: Sequence[str],
    guess_encoding: bool,
    classes: Collection[str] | None,
) -> Iterator[Record | Problem]:
    magic, limit, name = first_bytes(path), options.max_unpacked_gb, path.name
    if magic.startswith(b"PK\x03\x04"):
        return workbook_records(path, options.sheet, expect, limit)
    if magic.startswith(b"PAR1"):
        return parquet_records(path, limit)
    # Tools write a whole JSON list on one line.
    longest = limits.JSON_LINE if re.search(r"(?i)\.json(\.gz)?$", name) else limits.LINE
    lines = read_lines(path, options.encoding, limit, guess=guess_encoding, longest=longest)
    top = list(islice(lines, 200))
    lines, start = chain(top, lines), "".join(line[:2000].rstrip("\n") + "\n" for line in top)
    plain = is_plain(name)
    if plain and options.txt == "lines":
        return delimited_records(lines, name, expect, ONE_COLUMN, plain=True, classes=classes)
    if re.search(r"(?i)\.(jsonl?|ndjson)(\.gz)?$", name) or re.match(_JSON, start):
        return json_records(lines, name)
    return corpus_records(start, lines, name) or delimited_records(
        lines, name, expect, options.delimiter, plain=plain, classes=classes
    )
