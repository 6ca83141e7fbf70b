"""Reading the answers in a handoff file that people filled in."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

from deepstate.datasets.classes import labels_in, match_label
from deepstate.datasets.readers.formats.tables import Table
from deepstate.errors import InputError, some
from deepstate.labeling.cells import CellError, IdMatcher, quoted, read_label
from deepstate.labeling.entries import GIVEN, Answer, Entry
from deepstate.labeling.resolve import Resolution
from deepstate.labeling.slips import Content

_LABELER_COLUMNS = ("labeler", "labeller", "annotator")
# A column with no name, or one such as "label 2".
_FURTHER = re.compile(r"|label[ _.-]?\d+", re.IGNORECASE)


@dataclass
class Reading:
    """The answers in a file, and its `problems`, each of the form "line 14: what is wrong".

    `slipped` counts the lines whose content is not their id's. `erased` counts those of erased
    rows, which are passed over. `shared` are ids that were taken for a pool row's, though a given
    row has them too. `aliases` maps further names of people to their own.
    """

    answers: list[Answer] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    slipped: int = 0
    erased: int = 0
    shared: list[str] = field(default_factory=list)
    aliases: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Stored:
    """What a workspace holds, by key: the label of each given row, and the text of any row.

    `current_id` gives the id that an erasure has put in the place of one. `as_exported` gives,
    for the name of an export, the labels in it of the rows that have been answered since.
    """

    given: Mapping[str, str | None] = field(default_factory=dict)
    texts: Mapping[str, str] = field(default_factory=dict)
    current_id: Callable[[str], str] = str
    as_exported: Callable[[str], Mapping[str, str]] = lambda name: {}


class Answerable:
    """The rows that a file may answer: those handed out and, in a review, those given."""

    def __init__(
        self, known: Resolution, entries: Sequence[Entry], stored: Stored, *, review: bool
    ) -> None:
        self.known, self.review = known, review
        self._current_id = stored.current_id
        self.content = Content(stored.texts, entries)
        keys = [key for key in (*stored.given, *known.erased) if known.is_given(key)]
        self._given = {key.removeprefix(GIVEN): key for key in keys} | {key: key for key in keys}
        self.ids = IdMatcher(known.batch_of)
        if review:
            self.ids = IdMatcher({**self._given, **known.batch_of}, "is labeled or was handed out")

    def find(self, cell: str, text: str = "") -> str:
        """The key of the row that a cell names. Where two rows have the id, `text` decides."""
        try:
            name = self.ids.find(cell)
        except CellError:
            if cell.strip() in self._given and not self.review:
                raise CellError(
                    f"row {quoted(cell)} came with its label. Add --review to correct it."
                ) from None
            raise
        if name not in self.known.batch_of:
            return self._given[name]
        fits = partial(self.content.is_text_of, cell=text)
        if self.is_shared(name) and fits(self._given[name]) and not fits(name):
            return self._given[name]
        # A row of the batch that arrived labeled goes on as the added row.
        if self.review and name in self.known.covered and name not in self.known.erased:
            return name if self.known.outcome(name).label else self.known.covered[name]
        return name

    def is_shared(self, row: str) -> bool:
        both = row in self._given and row in self.known.batch_of
        return self.review and both and row not in self.known.covered

    def is_erased(self, cell: str, text: str) -> bool:
        try:
            return bool(self.known.erased) and self.find(cell, text) in self.known.erased
        except CellError:
            row = self._current_id(cell.strip())
            return self._given.get(row, row) in self.known.erased


def read_filled(path: Path, table: Table, rows: Answerable, classes: Sequence[str]) -> Reading:
    """An answer's labeler is empty where the table names none. Empty labels are passed over."""
    if not table.columns:
        raise InputError(f"{path} is empty. Save it again, and then import it.")
    id_at, label_at = _column(path, table, "id"), _column(path, table, "label")
    labeler_at = next((at for name in _LABELER_COLUMNS if (at := table.find(name)) is not None), -1)
    labelers = [
        " ".join(cells[labeler_at].split()) if labeler_at >= 0 else "" for cells in table.rows
    ]
    times = Counter(zip((cells[id_at] for cells in table.rows), labelers, strict=True))
    understand = cache(
        partial(read_label, classes=classes, former=rows.known.former, task=rows.known.task)
    )
    shown_at = [table.find(name) for name in ("text", "picture")]
    separator = rows.known.task.separator

    reading = Reading()
    found: dict[tuple[str, str], Answer] = {}
    disputed = set()
    for cells, labeler, line in zip(table.rows, labelers, table.lines, strict=True):
        text, picture = ("" if at is None else cells[at] for at in shown_at)
        if rows.is_erased(cells[id_at], text):
            reading.erased += 1
            continue
        is_empty = labels_in(cells[label_at]) == []
        if is_empty or separator:
            strays = [c for c in _beside_label(table, cells, label_at) if match_label(c, classes)]
            reading.problems += [f"line {line}: {_astray(cell, separator)}" for cell in strays]
            if is_empty or strays:
                continue
        try:
            row = rows.find(cells[id_at], text)
            if times[cells[id_at], labeler] > 1 and len(alike := rows.ids.alike(row)) > 1:
                raise CellError(
                    f'"{cells[id_at]}" comes twice, and could be any of the ids {some(alike)}. '
                    "Use the xlsx file."
                )
            if slip := rows.content.slip(row, text, picture):
                reading.slipped += 1
                raise CellError(slip)
            if rows.is_shared(row) and not (text or picture):
                reading.shared.append(row)
            answer = Answer(row, labeler, *understand(cells[label_at]), line=line)
            first = found.setdefault((row, labeler.casefold()), answer)
            if not answer.says(first):
                disputed.add(first)
                raise CellError(f'row "{row}" has another label on line {first.line}.')
        except CellError as error:
            reading.problems.append(f"line {line}: {error}")
    reading.answers = [answer for answer in found.values() if answer not in disputed]
    return reading


def _beside_label(table: Table, cells: list[str], label_at: int) -> list[str]:
    """The cells after the label in which a class would be an answer that is not read.

    A comma too many moves all later cells, so in a row that is too long, each of them may be one.
    """
    columns, later = table.columns[label_at + 1 :], cells[label_at + 1 :]
    if len(later) > len(columns):
        return later
    return [cell for name, cell in zip(columns, later, strict=True) if _FURTHER.fullmatch(name)]


def _astray(cell: str, separator: str | None) -> str:
    mend = f' Join a row\'s classes with "{separator}" in its label cell.' if separator else ""
    return f"{quoted(cell)} lies past the last column, or beside the label.{mend}"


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
