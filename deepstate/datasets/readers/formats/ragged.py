"""Series of unequal length, one a line, as a table with each line's steps in one cell."""

from collections import Counter
from collections.abc import Sequence

from deepstate.datasets.readers.formats.headers import Sample, named_header
from deepstate.datasets.readers.formats.numbers import is_whole, is_word
from deepstate.datasets.readers.formats.table_file import TableFile

# So many cells at either end of a line may be its id, its group or its label.
_MOST_BESIDE = 3


def trimmed(cells: Sequence[str]) -> list[str]:
    """Without the empty cells at the end."""
    end = len(cells)
    while end and not cells[end - 1].strip():
        end -= 1
    return list(cells[:end])


def is_ragged(file: TableFile, sample: Sample) -> bool:
    """Whether these are such lines, and no header names each step. The dialect then says how."""
    options, dialect, first = file.options, file.dialect, trimmed(sample[0])
    if options.kind == "text" or options.window or dialect.layout not in (None, "lists"):
        return False
    header = len(sample) > 1 and options.header is not False and all(map(is_word, first))
    if not header and named_header(sample, file.expect):
        return False
    named = (options.label_column, options.id_column, options.group_column)
    ends = dialect.ragged or ragged_ends(sample[1:] if header else sample, named)
    if ends is None or (header and len(first) > sum(ends) + 1):
        return False
    dialect.ragged, dialect.header = ends, header
    return True


def ragged_ends(sample: Sample, named: Sequence[str | None] = ()) -> tuple[int, int] | None:
    """The counts of cells before and after the steps, if these are such lines.

    `named` are columns that the settings give another role, by number.
    """
    rows = [cells for cells in map(trimmed, sample) if cells]
    widths = Counter(map(len, rows))
    if len(rows) < 2 or len(widths) < 2 or max(widths) < 5:
        return None
    # A few odd lines among many of one length are damaged ones.
    if len(rows) - widths.most_common(1)[0][1] < min(2, len(rows) / 5):
        return None
    fractions = sum(not is_whole(cells[len(cells) // 2]) for cells in rows) > len(rows) / 2

    def no_step(place: int) -> bool:
        column = [cells[place] for cells in rows if len(cells) > abs(place)]
        codes = fractions and all(map(is_whole, column)) and any(map(float, column))
        return codes or str(place + 1) in named or sum(map(is_word, column)) > len(rows) / 2

    before = next((n for n in range(_MOST_BESIDE) if not no_step(n)), _MOST_BESIDE)
    after = next((n for n in range(_MOST_BESIDE) if not no_step(-n - 1)), _MOST_BESIDE)
    steps = [cell for cells in rows for cell in cells[before : len(cells) - after][:20]]
    numeric = len(steps) > 2 * len(rows) and sum(map(is_word, steps)) < len(steps) / 20
    return (before, after) if numeric else None


def gathered(cells: Sequence[str], before: int, after: int) -> list[str]:
    cells = trimmed(cells)
    end = max(before, len(cells) - after)
    steps = ",".join(cell.strip().replace(",", ".") or "nan" for cell in cells[before:end])
    return [*cells[:before], f"[{steps}]", *cells[end:]]
