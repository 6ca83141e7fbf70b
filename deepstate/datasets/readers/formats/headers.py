"""Where a table starts, below any title, and whether its first line names the columns."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from deepstate.datasets.readers.formats.numbers import is_number
from deepstate.datasets.readers.names import KNOWN, name_key, words

Sample = Sequence[Sequence[str]]

SAMPLE_ROWS = 200
_TITLE_ROWS = 30


@dataclass(frozen=True)
class Start:
    """`row` is the header or the first row of data; `score` counts the names that were known.

    A `doubtful` row could be either: it has short words alone, and no known name.
    """

    row: int
    header: bool
    score: int = 0
    doubtful: bool = False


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
        elif score == 1 and not found & {"text", "label", *expected} and _is_sentence(cells):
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
    cells, rest = sample[first], sample[first : first + 2]
    doubtful = not (
        any(is_number(cell) for row in rest for cell in row)
        or _is_sentence(cells)
        or any(_recurs(sample, first, column) for column in range(len(cells)))
    )
    if header or (header is None and _names_columns(sample[first:])):
        return Start(first, header=True, doubtful=doubtful)
    # With no header to mark the table's start, a short row may be data with cells missing.
    row = first if len(sample[0]) < len(sample[first]) else 0
    return Start(row, header=False, doubtful=doubtful and len(cells) > 1)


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
    if names == [str(number) for number in range(len(names))]:
        # pandas numbers the columns that have no names.
        return len(names) > 2 or not all(is_number(c) for row in sample[1:2] for c in row)
    if any(is_number(name) for name in names):
        # Such as "label,0,1,2": a word above a column of numbers, then numbered columns.
        numbers = [name for name in names if is_number(name)]
        counted = [str(number) for number in range(len(numbers) + 1)]
        return len(numbers) > 3 and numbers in (counted[1:], counted[:-1])
    if any(cell and _recurs(sample, 0, column) for column, cell in enumerate(first)):
        return False
    columns = [(name, [*filter(None, _column(sample[1:], c))]) for c, name in enumerate(first)]
    columns = [(name, cells) for name, cells in columns if name and cells]
    if any(all(map(is_number, cells)) for _, cells in columns):
        return True
    if _is_sentence(first) or any(re.search(r"(?i)\.(png|jpe?g)$", name) for name in names):
        return False
    # Of unfamiliar words, only their form can tell: a header has some form that no row has.
    lower = any(not any(cell[0].isupper() for cell in cells) for _, cells in columns)
    return (
        any(
            len(name.split()) == 1 and sum(" " in cell for cell in cells) > 0.9 * len(cells) > 1
            for name, cells in columns
        )
        or (len(names) > 1 and any(set(words(name)[-1:]) & KNOWN for name in names))
        or (len(names) > 1 and all(n[0].isupper() for n in names) and lower)
        or (len(names) > 1 and any(re.search(r"\d", min(c)) and n.isalpha() for n, c in columns))
    )


def _is_sentence(cells: Sequence[str]) -> bool:
    return any(len(c.split()) > 3 or len(c) > 40 or c.endswith((".", "?", "!")) for c in cells)
