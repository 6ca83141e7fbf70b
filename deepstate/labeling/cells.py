"""How ids and labels are written into cells, and recognized after a spreadsheet had its way."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from decimal import Decimal
from functools import cached_property

from deepstate.datasets.classes import mark_of, match_label
from deepstate.datasets.task import NO_CLASS, ONE_CLASS, Task
from deepstate.errors import did_you_mean, some
from deepstate.labeling.entries import Verdict

CANNOT_TELL = "cannot tell"
SKIP = "skip"

_WORDS: dict[str, Verdict] = {
    CANNOT_TELL: "cannot_tell",
    "can't tell": "cannot_tell",
    "can\N{RIGHT SINGLE QUOTATION MARK}t tell": "cannot_tell",
    "?": "cannot_tell",
    SKIP: "skip",
    "skipped": "skip",
}
_NUMBER = re.compile(r"[+-]?\d{1,40}(?:[.,]\d{1,40})?(?:[eE][+-]?\d{1,3})?")


class CellError(Exception):
    """Why a cell cannot be understood, as a sentence."""


def verdict_in(cell: str) -> Verdict | None:
    """What one of our own words, such as "skip", stands for."""
    return _WORDS.get(" ".join(cell.replace("_", " ").casefold().split()))


def read_label(
    cell: str,
    classes: Sequence[str],
    former: Mapping[str, str] | None = None,
    task: Task = ONE_CLASS,
) -> tuple[Verdict, str | None]:
    """The verdict and label in a cell that is not empty.

    A class beats a name that one had `former`ly, and both beat our own words.
    """
    marks = re.findall(r"[\w.]+", cell) if cell.lstrip().startswith("[") else []
    places = {str(place) for place in range(len(marks))}
    if len(marks) > 2 and None not in map(mark_of, marks) and not places <= {*classes}:
        raise CellError(f"{quoted(cell)} does not say which class each mark is for. Give names.")
    # Labeling tools write a list, even of one class.
    listed = ([] if cell.strip() in classes else task.names_in(cell)) or [cell]
    if task.separator is None and len(listed) > 1:
        raise CellError(f"several classes were chosen ({quoted(some(listed))}), not one.")
    if task.separator and listed == [NO_CLASS]:
        return "label", NO_CLASS
    if task.separator and NO_CLASS in listed:
        raise CellError(f'{quoted(cell)} has "{NO_CLASS}" beside a class.')
    said = [_read_name(name, classes, former, task) for name in listed]
    names = [name for _, name in said if name is not None]
    if len(names) == len(said):
        return "label", task.label_of(names)
    if len(said) > 1:
        raise CellError(f'{quoted(cell)} has more than "{CANNOT_TELL}" or "{SKIP}" alone.')
    return said[0]


def _read_name(
    cell: str, classes: Sequence[str], former: Mapping[str, str] | None, task: Task
) -> tuple[Verdict, str | None]:
    for names in ({name: name for name in classes}, former or {}):
        for text in (cell, cell.removeprefix("'")):
            if (label := match_label(text, list(names))) is not None:
                return "label", names[label]
    if verdict := verdict_in(cell):
        return verdict, None
    hint = did_you_mean(cell.strip(), [*classes, CANNOT_TELL])
    hint = hint or f" The classes are {some(classes)}."
    if task.separator and sum(name.casefold() in cell.casefold() for name in classes) > 1:
        hint += f' Join several classes with "{task.separator}".'
    raise CellError(f"{quoted(cell)} is not a class.{hint}")


class IdMatcher:
    """Finds the row that a cell names, also after `007` has become `7`."""

    def __init__(self, ids: Collection[str], which: str = "was handed out") -> None:
        self._ids, self._which = ids, which

    @cached_property
    def _by_key(self) -> dict[object, list[str]]:
        groups: dict[object, list[str]] = {}
        for row in self._ids:
            groups.setdefault(loose(row), []).append(row)
        return groups

    def alike(self, cell: str) -> list[str]:
        """The ids that a spreadsheet could have turned into this cell."""
        return self._by_key.get(loose(cell), [])

    def find(self, cell: str) -> str:
        for text in (cell, cell.strip(), cell.strip().removeprefix("'")):
            if text in self._ids:
                return text
        if not cell.strip():
            raise CellError("there is a label but no id.")
        if re.fullmatch(r"\d([.,]\d+)?E\+\d+", cell.strip(), re.IGNORECASE):
            raise CellError(f'a spreadsheet has rounded the id to "{cell}". Use the xlsx file.')
        alike = self.alike(cell)
        if len(alike) > 1:
            raise CellError(f'"{cell}" could be any of the ids {some(alike)}. Use the xlsx file.')
        if not alike:
            raise CellError(f"{quoted(cell)} is not the id of a row that {self._which}.")
        return alike[0]


def quoted(cell: str) -> str:
    """A cell for a message: on one line, short, and with no control codes for the terminal."""
    return json.dumps(cell if len(cell) <= 60 else f"{cell[:57]}...", ensure_ascii=False)


def loose(cell: str) -> object:
    """What a cell has in common with the forms that a spreadsheet gives it."""
    text = cell.strip().removeprefix("'")
    return Decimal(text.replace(",", ".")) if _NUMBER.fullmatch(text) else text.casefold()
