"""Tables in any format, however saved, with every cell as text."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib import import_module
from itertools import chain, islice
from pathlib import Path
from urllib.parse import unquote

from deepstate.datasets import limits
from deepstate.datasets.files import TABLE_FORMATS
from deepstate.datasets.formulas import is_export, unescaped
from deepstate.datasets.options import DataOptions
from deepstate.datasets.problems import Problem
from deepstate.datasets.readers import formats
from deepstate.datasets.readers.formats.annotations import QUESTION, without_rejected
from deepstate.datasets.readers.formats.headers import SAMPLE_ROWS, Start, find_start, named_header
from deepstate.datasets.readers.formats.numbers import is_word
from deepstate.datasets.readers.formats.ragged import gathered, ragged_ends, trimmed
from deepstate.datasets.readers.formats.table_file import Record, Records, TableFile
from deepstate.datasets.readers.names import LABEL, TEXT, name_key
from deepstate.errors import InputError, some

logger = logging.getLogger(__name__)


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
    records: Records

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
    stream = stream_table(TableFile(path, options, expect=expect, lenient=True))
    lines, rows = stream.whole()
    columns = stream.top.columns
    if len(asked := [name for name in columns if name.startswith(QUESTION)]) == 1:
        columns = ["label" if name in asked else name for name in columns]
    return Table(columns, rows, lines, stream.top.header)


def stream_table(file: TableFile, within: str = "") -> TableStream:
    """A table of any size. Its format is judged by content. An empty file has no columns.

    `within` is the file's path in a folder, where a part such as "label=cat" adds a column.
    """
    modules = (import_module(f"{formats.__name__}.{name}") for name in TABLE_FORMATS)
    records = _filled(next(filter(None, (m.records(file) for m in modules))), file.name)
    top = list(islice(records, SAMPLE_ROWS))
    good = [record for record in top if not isinstance(record, Problem)]
    if not good:
        return TableStream(Table([], [], []), chain(top, records))
    if good[0][0] and (ragged := _ragged_table(file, good, chain(top, records))):
        return ragged

    start = _start(file, good) if good[0][0] else Start(0, header=True)
    (line, names), header = good[start.row], start.header
    columns = [name.strip() for name in trimmed(names)] if header else _numbered(len(names))
    width = len(columns)
    parts = [part.partition("=") for part in within.split("/")[:-1]] if header else []
    added = {key: unquote(value) for key, sign, value in parts if sign and key not in columns}
    more = [value.replace("__HIVE_DEFAULT_PARTITION__", "") for value in added.values()]
    columns += added
    escapes = file.dialect.delimiter is not None and is_export(columns)

    def body(all_records: Iterable[Record | Problem]) -> Records:
        for record in all_records:
            if isinstance(record, Problem):
                if record.line > line:
                    yield record
            # Files that were joined repeat their header.
            elif record[0] >= line and not (header and record[1] == names):
                cells = record[1] if len(record[1]) == width else _fit(record[1], width)
                cells = list(map(unescaped, cells)) if escapes else cells
                yield record[0], cells + more if more else cells

    table = _table(columns, body(top), header)
    return TableStream(table, without_rejected(columns, table.rows, body(chain(top, records))))


def _start(file: TableFile, top: Sequence[Record]) -> Start:
    """Where the table starts. A header is there if the settings or the earlier files say so."""
    sample, told, earlier = [cells for _, cells in top], file.options.header, file.dialect.header
    if file.plain and all(len(cells) == 1 for cells in sample):
        # In a list of texts, any short first line would pass for a header.
        first = name_key(sample[0][0])
        sure = first in map(name_key, (*TEXT[:2], *file.expect))
        likely = earlier is not False and first in map(name_key, (*TEXT, *LABEL))
        start = Start(0, sure or likely if told is None else told, doubtful=likely and not sure)
    else:
        named = named_header(sample, file.expect) if told is None and earlier is False else None
        if named and (named.score > 1 or sample[named.row] == ["text"]):
            raise InputError(
                f"{file.name} has a header, and the files before it have none. Write it like them."
            )
        start = find_start(sample, file.expect, earlier if told is None else told)
    if start.doubtful and told is None and earlier is None:
        line, cells = top[start.row]
        taken = "the names of the columns" if start.header else "a row"
        logger.warning(
            "%s, line %d (%s) is read as %s. If it is not, set data.header to %s.",
            *(file.name, line, some(cells, 3), taken, str(not start.header).lower()),
        )
    if earlier is None:
        file.dialect.header = start.header
    return start


def _ragged_table(file: TableFile, top: list[Record], records: Records) -> TableStream | None:
    """The table of series of unequal length, if it is one and no header names each step."""
    options, (line, first) = file.options, top[0]
    header = len(top) > 1 and options.header is not False and all(map(is_word, trimmed(first)))
    rows = top[1:] if header else top
    sample = [cells for _, cells in rows]
    if options.kind == "text" or options.window or file.dialect.layout not in (None, "lists"):
        return None
    if named_header([cells for _, cells in top], file.expect) and not header:
        return None
    named = (options.label_column, options.id_column, options.group_column)
    ends = file.dialect.ragged or ragged_ends(sample, named)
    if ends is None or (header and len(trimmed(first)) > sum(ends) + 1):
        return None
    file.dialect.ragged, file.dialect.header, width = ends, header, sum(ends) + 1
    columns = _numbered(width)
    if header:
        columns[: len(trimmed(first))] = [name.strip() for name in trimmed(first)]
    body = (r for r in records if isinstance(r, Problem) or not (header and r[0] == line))
    table = _table(columns, (_gathered(record, ends) for record in rows), header)
    return TableStream(table, (_gathered(record, ends) for record in body))


def _gathered(record: Record | Problem, ends: tuple[int, int]) -> Record | Problem:
    if isinstance(record, Problem):
        return record
    return record[0], _fit(gathered(record[1], *ends), sum(ends) + 1)


def _table(columns: list[str], records: Records, header: bool) -> Table:
    good = [record for record in records if not isinstance(record, Problem)]
    return Table(columns, [cells for _, cells in good], [line for line, _ in good], header)


def _numbered(width: int) -> list[str]:
    return [str(number + 1) for number in range(width)]


def _filled(records: Records, name: str) -> Records:
    blank = 0
    for record in records:
        if isinstance(record, Problem) or any(map(str.strip, record[1])):
            # Some files have blank lines between all their rows.
            blank -= 10
            yield record
        elif (blank := max(blank, 0) + 1) > limits.BLANK_ROWS:
            raise InputError(f"{name} has over {limits.BLANK_ROWS:,} blank rows. Remove them.")


def _fit(cells: list[str], width: int) -> list[str]:
    filled = cells[:width] + trimmed(cells[width:])
    return filled + [""] * (width - len(filled))
