"""Records of CSV and its copy_groups, with the separator found by trial."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

from deepstate.datasets.problems import Problem
from deepstate.datasets.readers.formats.headers import (
    SAMPLE_ROWS,
    Sample,
    filled,
    is_number,
    named_header,
)
from deepstate.datasets.readers.formats.streams import MAX_LINE

Record = tuple[int, list[str]]

# A table of one column is read with a separator that no text holds.
_ONE_COLUMN = "\x1f"
_DELIMITERS = "\t;|,"
_SAMPLE_LINES = 2 * SAMPLE_ROWS


def delimited_records(
    lines: Iterator[str], source: str, expect: Sequence[str], delimiter: str | None, *, plain: bool
) -> Iterator[Record | Problem]:
    """Each record with its first line's number. In a `plain` list of texts, quotes are text."""
    # The limit is global to the csv module, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    top = list(islice(lines, _SAMPLE_LINES))
    if top and (hint := re.fullmatch(r'"?sep=(.)"?\s*', top[0], re.IGNORECASE)):
        delimiter, top[0] = delimiter or hint[1], "\n"
    delimiter = delimiter or _find_delimiter(top, expect)
    if plain and delimiter == _ONE_COLUMN:
        return ((number, [line.rstrip("\n")]) for number, line in enumerate(chain(top, lines), 1))
    return _parse(chain(top, lines), source, delimiter)


def _parse(lines: Iterable[str], source: str, delimiter: str) -> Iterator[Record | Problem]:
    """Strict CSV. A line with stray quotes is read alone, so that it swallows no others."""
    rest = iter(lines)
    again: list[str] = []
    taken: list[str] = []

    def feed() -> Iterator[str]:
        while (line := again.pop() if again else next(rest, None)) is not None:
            taken.append(line)
            yield line

    dialect: dict[str, Any] = {"delimiter": delimiter, "skipinitialspace": delimiter == " "}
    number = 1
    while True:
        try:
            for cells in csv.reader(feed(), strict=True, **dialect):
                if f'{delimiter} "' in taken[0] and len(taken) == 1:
                    cells = _spaced(taken[0], delimiter) or cells
                elif len(taken) > 1 and delimiter == "\t" and _each_whole(taken, len(cells)):
                    raise csv.Error
                yield number, cells
                number += len(taken)
                taken.clear()
        except csv.Error:
            loose = _loose(taken[0].rstrip("\n"), delimiter)
            reason = "a quote is opened and never closed"
            yield Problem(source, number, reason) if loose is None else (number, loose)
            number += 1
            again.extend(reversed(taken[1:]))
            taken.clear()
        else:
            return


def _each_whole(lines: list[str], width: int) -> bool:
    """TSV often has no quoting, and two stray quotes would then join the rows between them."""
    return width > 1 and all(line.count("\t") == width - 1 for line in lines)


def _spaced(line: str, delimiter: str) -> list[str] | None:
    """The cells of `a, "b, c"`, which has a space after each separator."""
    if delimiter == _ONE_COLUMN or not _all_spaced(re.sub(r'"[^"]*"', "", line), delimiter):
        return None
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        return None


def _all_spaced(line: str, delimiter: str) -> bool:
    return line.count(delimiter) == line.count(delimiter + " ")


def _loose(line: str, delimiter: str) -> list[str] | None:
    mark = re.escape(delimiter)
    if '\\"' in line or re.search(f'" +({mark}|$)', line):
        mended = re.sub(f'" +(?={mark}|$)', '"', line.replace('\\"', '""'))
        try:
            return next(csv.reader([mended], delimiter=delimiter, strict=True))
        except csv.Error:
            pass
    if line.count('"') % 2 and delimiter not in ("\t", _ONE_COLUMN):
        return None
    return line.split(delimiter)


def _find_delimiter(top: list[str], expect: Sequence[str]) -> str:
    samples = {}
    for delimiter in (*_DELIMITERS, _ONE_COLUMN):
        if delimiter == _ONE_COLUMN or any(delimiter in line for line in top):
            records = (r for r in _parse(top, "", delimiter) if not isinstance(r, Problem))
            samples[delimiter] = [cells for _, cells in records if filled(cells)]

    headed = {}
    for delimiter, sample in samples.items():
        start = named_header(sample, expect)
        if start and len(sample[start.row]) > 1:
            # A text such as "Hi, question" is no header: the rows below lack its columns.
            below = sample[start.row :]
            if start.score > 1 or sum(len(cells) > 1 for cells in below) > 0.7 * len(below):
                headed[delimiter] = (start.score, len(sample[start.row]))
    if headed:
        return max(headed, key=headed.__getitem__)

    alone = named_header(samples.pop(_ONE_COLUMN), expect)
    if alone and (alone.score > 1 or top[0].strip().strip('"').casefold() == "text"):
        return _ONE_COLUMN
    for delimiter, sample in samples.items():
        if _has_columns(sample):
            return delimiter
    spaced = [line.split() for line in top if line.strip()]
    if spaced and all(len(cells) > 1 and all(map(is_number, cells)) for cells in spaced):
        return " "
    return _ONE_COLUMN


def _has_columns(sample: Sample) -> bool:
    """Whether the rows divide alike, and not merely as sentences do at their commas."""
    if not sample:
        return False
    width = Counter(map(len, sample)).most_common(1)[0][0]
    first = next(row for row, cells in enumerate(sample) if len(cells) > 1 or width == 1)
    body = sample[first:]
    regular = [cells for cells in body if len(cells) == width]
    if width == 1 or len(regular) < 0.6 * len(body):
        return False
    tight = sum(any(not cell.startswith(" ") for cell in cells[1:]) for cells in body)
    if tight >= 0.9 * len(body):
        return True
    # With a space after each separator, only a column of labels or numbers tells it from prose.
    return len(regular) >= 0.9 * len(body) and any(
        all(map(is_number, column[1:]))
        or (len(set(column)) <= len(column) / 2 and all(len(c.split()) == 1 for c in column))
        for column in zip(*regular, strict=True)
        if len(column) > 2
    )
