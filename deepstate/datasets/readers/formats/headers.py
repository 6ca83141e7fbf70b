"""Where a table starts, below any title, and whether its first line names the columns."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from deepstate.datasets.readers.names import KNOWN, name_key

Sample = Sequence[Sequence[str]]

SAMPLE_ROWS = 200
_TITLE_ROWS = 30
_NUMBER = re.compile(r"\s*[-+\u2212]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?\s*")


@dataclass(frozen=True)
class Start:
    """`row` is the header or the first row of data; `score` counts the names that were known."""

    row: int
    header: bool
    score: int = 0


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def filled(cells: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def named_header(sample: Sample, expect: Sequence[str]) -> Start | None:
    """The row with most known column names, among rows (none blank) from the top of a table."""
    expected = set(map(name_key, expect))
    best = None
    for row, cells in enumerate(sample[:_TITLE_ROWS]):
        keys = [name_key(cell) if len(cell) < 200 else "" for cell in cells]
        found = {
            key
            for column, key in enumerate(keys)
            if key in expected or (key in KNOWN and not _recurs(sample, row, column))
        }
        score = len(found) + len(found & expected)
        if score == 1 and (row or len(next(iter(found))) == 1):
            # One familiar word may as well be a text or a label.
            narrower = max(filled(cells) - 1, 1 if row < 4 else 0)
            below_title = all(filled(above) <= narrower for above in sample[:row])
            if not (found == {"text"} and row < 5) and not (
                below_title and _names_columns(sample[row:])
            ):
                continue
        if score > (best.score if best else 0):
            best = Start(row, header=True, score=score)
    if best and best.score == 1 and filled(sample[best.row]) == 1:
        # A title such as "Query", above a header of unfamiliar names.
        below = [cells for cells in sample[best.row + 1 :] if filled(cells) > 1]
        if len(below) > 0.9 * (len(sample) - best.row - 1) and len(sample[best.row]) > 1:
            return None if _names_columns(below) else best
    return best


def find_start(sample: Sample, expect: Sequence[str], header: bool | None) -> Start:
    if header is not False and (named := named_header(sample, expect)):
        return named
    width = Counter(map(filled, sample)).most_common(1)[0][0]
    first = next(row for row, cells in enumerate(sample) if filled(cells) >= max(width - 1, 1))
    if width > 1 and filled(sample[first]) < width:
        first = next(row for row, cells in enumerate(sample) if filled(cells) > 1)
    if header or (header is None and _names_columns(sample[first:])):
        return Start(first, header=True)
    # With no header to mark the table's start, a short row may be data with cells missing.
    return Start(first if len(sample[0]) < len(sample[first]) else 0, header=False)


def _column(sample: Sample, column: int) -> list[str]:
    return [cells[column].strip() for cells in sample if column < len(cells)]


def _recurs(sample: Sample, row: int, column: int) -> bool:
    """Whether a cell's value is also found in other rows, as labels are and names are not."""
    others = [cells for cells in sample if cells != sample[row]]
    return sample[row][column].strip() in _column(others, column)


def _names_columns(sample: Sample) -> bool:
    """Whether the first row differs from the rest as a header does."""
    first = [cell.strip() for cell in sample[0]]
    names = [cell for cell in first if cell]
    if len(names) > 2 and names == [str(number) for number in range(len(names))]:
        return True
    if any(is_number(name) for name in names):
        # Such as "label,0,1,2": a word above a column of numbers, then numbered columns.
        numbers = [name for name in names if is_number(name)]
        counted = [str(number) for number in range(len(numbers) + 1)]
        return len(numbers) > 3 and numbers in (counted[1:], counted[:-1])
    if any(cell and _recurs(sample, 0, column) for column, cell in enumerate(first)):
        return False
    for column, name in enumerate(first):
        below = [cell for cell in _column(sample[1:], column) if cell]
        if name and below and all(map(is_number, below)):
            return True
    if any(len(name.split()) > 3 or len(name) > 40 or name[-1] in ".?!" for name in names):
        return False
    if len(first) > 1:
        return not any(re.search(r"\.(png|jpe?g)$", name, re.IGNORECASE) for name in names)
    lengths = [len(cell.split()) for cell in _column(sample[1:], 0)]
    return (
        len(names[0].split()) == 1 and len(lengths) > 3 and min(lengths) > 1 and median(lengths) > 2
    )
