"""Reading the answers in a handoff file that people filled in."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

from deepstate.datasets.classes import match_label
from deepstate.datasets.readers.formats.tables import Table
from deepstate.errors import InputError, some
from deepstate.labeling.cells import CellError, IdMatcher, read_label
from deepstate.labeling.entries import Answer

_LABELER_COLUMNS = ("labeler", "labeller", "annotator")


@dataclass
class Reading:
    """The answers in a file, and its `problems`, each of the form "line 14: what is wrong"."""

    answers: list[Answer] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def read_filled(path: Path, table: Table, ids: IdMatcher, classes: Sequence[str]) -> Reading:
    """An answer's labeler is empty where the table names none. Empty labels are passed over."""
    if not table.columns:
        raise InputError(f"{path} is empty. Save it again, and then import it.")
    id_at, label_at = _column(path, table, "id"), _column(path, table, "label")
    labeler_at = next((at for name in _LABELER_COLUMNS if (at := table.find(name)) is not None), -1)
    labelers = [
        " ".join(cells[labeler_at].split()) if labeler_at >= 0 else "" for cells in table.rows
    ]
    times = Counter(zip((cells[id_at] for cells in table.rows), labelers, strict=True))
    understand = cache(partial(read_label, classes=classes))

    reading = Reading()
    found: dict[tuple[str, str], Answer] = {}
    disputed = set()
    for cells, labeler, line in zip(table.rows, labelers, table.lines, strict=True):
        if not cells[label_at].strip():
            beyond = (cell for cell in cells[len(table.columns) :] if match_label(cell, classes))
            reading.problems += [f'line {line}: "{c}" lies past the last column.' for c in beyond]
            continue
        try:
            row = ids.find(cells[id_at])
            if times[cells[id_at], labeler] > 1 and len(alike := ids.alike(row)) > 1:
                raise CellError(
                    f'"{cells[id_at]}" comes twice, and could be any of the ids {some(alike)}. '
                    "Use the xlsx file."
                )
            answer = Answer(row, labeler, *understand(cells[label_at]), line=line)
            first = found.setdefault((row, labeler.casefold()), answer)
            if not answer.says(first):
                disputed.add(first)
                raise CellError(f'row "{row}" has another label on line {first.line}.')
        except CellError as error:
            reading.problems.append(f"line {line}: {error}")
    reading.answers = [answer for answer in found.values() if answer not in disputed]
    return reading


def _column(path: Path, table: Table, name: str) -> int:
    position = table.find(name)
    if position is None:
        found = f"its columns are {some(table.columns)}" if table.header else "it has no header"
        raise InputError(
            f'{path} has no "{name}" column; {found}. '
            'A file of labels needs the columns "id" and "label".'
        )
    if sum(column.strip().casefold() == name for column in table.columns) > 1:
        raise InputError(f'{path} has several "{name}" columns. Rename all but one.')
    return position
