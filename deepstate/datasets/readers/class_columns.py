"""A table with a column of 0 and 1 for each class, as one with a column of labels."""

import json
import re
from dataclasses import replace

from deepstate.datasets.classes import mark_of
from deepstate.datasets.readers.columns import ColumnRoles
from deepstate.datasets.readers.formats.numbers import is_number
from deepstate.datasets.readers.formats.table_file import Records
from deepstate.datasets.readers.formats.tables import TableStream
from deepstate.datasets.readers.names import LABEL, TIME
from deepstate.datasets.readers.request import Request


def with_label_column(table: TableStream, request: Request) -> TableStream:
    """The table as it is, unless labels of several classes are wanted and it has them so."""
    if not (request.labeled and request.options.multi_label and table.top.header):
        return table
    names, roles = table.top.columns, ColumnRoles(table, request)
    # A column named "topic" holds the labels, unless it is one more column of marks.
    named = [] if request.named("label") else roles.usual(LABEL)
    is_marks = all(mark_of(cell) is not None for column in named for cell in roles.cells(column))
    is_class = named and is_marks and not roles.usual(["label", "labels"])
    if (roles.has_labels() and not is_class) or len(classes := _classes(roles, request)) < 2:
        return table
    others = sorted({*range(len(names))} - {*classes})
    # A JSON object of marks has become columns such as "labels.spam".
    titles = {column: names[column].strip().removeprefix("labels.") for column in classes}

    def folded(cells: list[str]) -> list[str]:
        label = json.dumps([titles[c] for c in classes if mark_of(cells[c])])
        return [*(cells[c] for c in others), label, *cells[len(names) :]]

    def records() -> Records:
        for line, cells in table.records:
            if odd := [names[c] for c in classes if mark_of(cells[c]) is None]:
                table.file.set_aside(line, f'"{odd[0]}" is neither 0 nor 1')
            else:
                yield line, folded(cells)

    columns = [*(names[c] for c in others), "label"]
    top = replace(table.top, columns=columns, rows=list(map(folded, table.top.rows)))
    return TableStream(top, records(), table.file)


def _classes(roles: ColumnRoles, request: Request) -> list[int]:
    """The columns of marks. One stray cell makes a bad row, and does not cost a class."""
    marked, counting = set(), set()
    for column in range(len(roles.top.columns)):
        cells = [cell for cell in roles.cells(column) if cell]
        odd = [cell for cell in cells if mark_of(cell) is None]
        if len(odd) < len(cells) / 3:
            marked.add(column)
        if any(map(is_number, odd)):
            counting.add(column)
    # A pixel that is always dark is no class: its name is like those of columns that are not.
    stems = [re.sub(r"\d+", "", name) for name in roles.top.columns]
    measured = {stems[c] for c in roles.free if c not in marked or c in counting}
    candidates = marked.intersection([*roles.free, *roles.usual((*TIME, *LABEL))]) - counting
    classes = {column for column in candidates if stems[column] not in measured}
    doubted = [column for column in sorted(marked - classes) if stems.count(stems[column]) == 1]
    if len(classes) > 1 and doubted:
        request.warn(
            f"{roles.title(doubted)} is not read as a class: it has numbers besides 0 and 1, or "
            "the name of another role. If it is a class, correct or rename it."
        )
    return sorted(classes)
