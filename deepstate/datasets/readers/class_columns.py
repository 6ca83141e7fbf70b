"""A table with a column of 0 and 1 for each class, as one with a column of labels."""

import json
import re
from dataclasses import replace

from deepstate.datasets.classes import MARKS
from deepstate.datasets.readers.columns import ColumnRoles
from deepstate.datasets.readers.formats.table_file import Records
from deepstate.datasets.readers.formats.tables import TableStream
from deepstate.datasets.readers.request import Request


def with_label_column(table: TableStream, request: Request) -> TableStream:
    """The table as it is, unless labels of several classes are wanted and it has them so."""
    if not (request.labeled and request.options.multi_label and table.top.header):
        return table
    names, roles = table.top.columns, ColumnRoles(table, request)
    if roles.has_labels() or len(classes := _classes(roles)) < 2:
        return table
    others = sorted({*range(len(names))} - {*classes})

    def folded(cells: list[str]) -> list[str]:
        label = json.dumps([names[c].strip() for c in classes if _mark(cells[c])])
        return [*(cells[c] for c in others), label, *cells[len(names) :]]

    def records() -> Records:
        for line, cells in table.records:
            if odd := [names[c] for c in classes if _mark(cells[c]) is None]:
                table.file.set_aside(line, f'"{odd[0]}" is neither 0 nor 1')
            else:
                yield line, folded(cells)

    columns = [*(names[c] for c in others), "label"]
    top = replace(table.top, columns=columns, rows=list(map(folded, table.top.rows)))
    return TableStream(top, records(), table.file)


def _classes(roles: ColumnRoles) -> list[int]:
    """A pixel that is always dark is no class: its name is like those of columns that are not."""
    stems = [re.sub(r"\d+", "", name) for name in roles.top.columns]
    marked = {
        column
        for column in roles.free
        if {*map(_mark, filter(None, roles.cells(column)))} in ({True}, {False}, {True, False})
    }
    measured = {stems[column] for column in roles.free if column not in marked}
    return sorted(column for column in marked if stems[column] not in measured)


def _mark(cell: str) -> bool | None:
    return MARKS.get(cell.strip().capitalize())
