"""Tables in any format, however saved, with every cell as text."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from itertools import chain, islice
from pathlib import Path
from urllib.parse import unquote

import pandas as pd

from deepstate.datasets import limits
from deepstate.datasets.files import TABLE_FORMATS
from deepstate.datasets.formulas import is_export, unescaped
from deepstate.datasets.options import DataOptions
from deepstate.datasets.readers import formats
from deepstate.datasets.readers.formats.annotations import QUESTION, answer_column, without_rejected
from deepstate.datasets.readers.formats.headers import SAMPLE_ROWS, Start, find_start, named_header
from deepstate.datasets.readers.formats.ragged import gathered, is_ragged, trimmed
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

    def holding(self, records: Sequence[Record]) -> "Table":
        """A table with the same columns, and these rows."""
        rows, lines = [cells for _, cells in records], [line for line, _ in records]
        return replace(self, rows=rows, lines=lines)

    def by_role(self, roles: Mapping[str, int]) -> pd.DataFrame:
        """These columns under the names of their roles, indexed by line."""
        cells = {role: [row[column] for row in self.rows] for role, column in roles.items()}
        return pd.DataFrame(cells, self.lines, dtype=object)


@dataclass(frozen=True)
class TableStream:
    """`top` shows the first rows. `records` yields every good row, those too, once."""

    top: Table
    records: Records
    file: TableFile

    def whole(self) -> Table:
        """All the rows, of which none may be bad."""
        records = list(self.records)
        if problems := self.file.problems:
            raise InputError(some(problems, separator="\n") + "\nCorrect the file and try again.")
        return self.top.holding(records)


def read_table(
    path: Path, *, expect: Sequence[str] = (), encoding: str | None = None, sheet: str | None = None
) -> Table:
    """A whole table. `expect` names columns that mark the header, which may lie below a title."""
    try:
        options = DataOptions(encoding=encoding, sheet=sheet)
    except ValueError:
        raise InputError(f'"{encoding}" is not an encoding such as cp1251 or shift_jis.') from None
    table = stream_table(TableFile(path, options, expect=expect, lenient=True)).whole()
    if len(asked := [name for name in table.columns if name.startswith(QUESTION)]) == 1:
        return replace(table, columns=["label" if n in asked else n for n in table.columns])
    return table


def stream_table(file: TableFile) -> TableStream:
    """A table of any size. Its format is judged by content. An empty file has no columns."""
    modules = (import_module(f"{formats.__name__}.{name}") for name in TABLE_FORMATS)
    records = _filled(next(filter(None, (m.records(file) for m in modules))), file.name)
    top = list(islice(records, SAMPLE_ROWS))
    if not top:
        return TableStream(Table([], [], []), records, file)
    ends = None
    if top[0][0] == 0:
        start = Start(0, header=True)
    elif is_ragged(file, [cells for _, cells in top]):
        start, ends = Start(0, bool(file.dialect.header)), file.dialect.ragged
    else:
        start = _start(file, top)
    (first_line, names), header = top[start.row], start.header
    if header or start.row:
        # What stands above the table is its title.
        file.problems[:] = [problem for problem in file.problems if problem.line > first_line]

    columns = [name.strip() for name in trimmed(names)] if header else []
    width = sum(ends) + 1 if ends else len(columns or names)
    columns += [str(column + 1) for column in range(len(columns), width)]
    parts = [part.partition("=") for part in file.within.split("/")[:-1]] if header else []
    added = {key: unquote(value) for key, sign, value in parts if sign and key not in columns}
    more = [value.replace("__HIVE_DEFAULT_PARTITION__", "") for value in added.values()]
    columns += added
    escapes = file.dialect.delimiter is not None and is_export(columns)

    def body(all_records: Iterable[Record]) -> Records:
        for line, cells in all_records:
            # Files that were joined repeat their header.
            if line >= first_line and not (header and cells == names):
                row = _fit(gathered(cells, *ends) if ends else cells, width) + more
                yield line, list(map(unescaped, row)) if escapes else row

    table = Table(columns, [], [], header).holding(list(body(top)))
    rows = body(chain(top, records))
    if (answer := answer_column(columns, table.rows)) is not None:
        rows = without_rejected(columns, answer, rows)
    return TableStream(table, rows, file)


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


def _filled(records: Records, name: str) -> Records:
    blank = 0
    for record in records:
        if any(map(str.strip, record[1])):
            # Some files have blank lines between all their rows.
            blank -= 10
            yield record
        elif (blank := max(blank, 0) + 1) > limits.BLANK_ROWS:
            raise InputError(f"{name} has over {limits.BLANK_ROWS:,} blank rows. Remove them.")


def _fit(cells: list[str], width: int) -> list[str]:
    if len(cells) == width:
        return cells
    filled = cells[:width] + trimmed(cells[width:])
    return filled + [""] * (width - len(filled))
