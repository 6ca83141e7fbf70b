"""Records of CSV and its kind, and whether a file's lines are divided into columns at all."""

import csv
import logging
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, islice
from statistics import mean

from clevercsv import Detector

from deepstate.datasets import limits
from deepstate.datasets.problems import Problem
from deepstate.datasets.readers.formats.headers import SAMPLE_ROWS, Sample, filled, named_header
from deepstate.datasets.readers.formats.numbers import is_number
from deepstate.datasets.readers.formats.streams import too_long

logger = logging.getLogger(__name__)

Record = tuple[int, list[str]]

# A table of one column is read with a separator that no text holds.
ONE_COLUMN = "\x1f"


def delimited_records(
    lines: Iterator[str],
    source: str,
    expect: Sequence[str],
    delimiter: str | None,
    *,
    plain: bool,
    classes: Collection[str] | None,
) -> Iterator[Record | Problem]:
    """Each record with its first line's number. In a `plain` list of texts, quotes are text.

    `classes` are given for a pool, whose lines may as well be whole texts.
    """
    # The limit is global to the csv module, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), 2 * limits.LINE))
    top = list(islice(lines, 2 * SAMPLE_ROWS))
    if top and (hint := re.fullmatch(r'"?sep=(.)"?\s*', top[0], re.IGNORECASE)):
        delimiter, top[0] = delimiter or hint[1], "\n"
    delimiter = delimiter or _separator(top, source, expect, plain, classes)
    if plain and delimiter == ONE_COLUMN:
        return ((number, [line.rstrip("\n")]) for number, line in enumerate(chain(top, lines), 1))
    return _parse(chain(top, lines), source, delimiter)


def _parse(lines: Iterable[str], source: str, delimiter: str) -> Iterator[Record | Problem]:
    """Strict CSV. A line with stray quotes is read alone, so that it swallows no others."""
    rest, number, spaced = iter(lines), 1, delimiter not in ("\t", ONE_COLUMN)
    again: list[str] = []
    taken: list[str] = []

    def feed() -> Iterator[str]:
        size = 0
        while (line := again.pop() if again else next(rest, None)) is not None:
            size = len(line) + (size if taken else 0)
            taken.append(line)
            if size > limits.LINE:
                if delimiter == "\t" and _each_whole(taken, taken[0].count("\t") + 1):
                    raise csv.Error
                where = f"{source}, line {number}: the cell that a quote opens here"
                raise too_long(where, limits.LINE)
            yield line

    while True:
        try:
            for row in csv.reader(
                feed(), delimiter=delimiter, skipinitialspace=spaced, strict=True
            ):
                if len(taken) > 1 and delimiter == "\t" and _each_whole(taken, len(row)):
                    raise csv.Error
                yield number, row
                number += len(taken)
                taken.clear()
        except csv.Error:
            line = taken[0].rstrip("\n")
            if not spaced:
                yield number, line.split(delimiter)
            elif line.replace('\\"', "").count('"') % 2:
                yield Problem(source, number, "a quote is opened and never closed")
            elif '\\"' in line or re.search(f'" +({re.escape(delimiter)}|$)', line):
                cells = [line.replace('\\"', '""')]
                yield number, next(csv.reader(cells, delimiter=delimiter, skipinitialspace=True))
            else:
                yield number, line.split(delimiter)
            number += 1
            again.extend(reversed(taken[1:]))
            taken.clear()
        else:
            return


def _each_whole(lines: list[str], width: int) -> bool:
    """TSV often has no quoting, and stray quotes would then join the rows between them."""
    return width > 1 and all(line.count("\t") == width - 1 for line in lines)


def _separator(
    top: list[str], source: str, expect: Sequence[str], plain: bool, classes: Collection[str] | None
) -> str:
    def sample(mark: str) -> Sample:
        return [r[1] for r in _parse(top, source, mark) if isinstance(r, tuple) and filled(r[1])]

    def names(rows: Sample) -> int:
        """How many known names the header has. "Hi, question" is none: rows lack its columns."""
        start = named_header(rows, expect)
        if not start or len(rows[start.row]) == 1 or (plain and (start.score < 2 or start.row > 3)):
            return 0
        divided = mean(len(cells) > 1 for cells in rows[start.row :]) > 0.7
        return start.score if divided or (start.score > 1 and not plain) else 0

    text = "".join(top)
    samples = {mark: sample(mark) for mark in "\t;|," if mark in text}
    scores = {mark: names(rows) for mark, rows in samples.items()}
    marks = [mark for mark, score in scores.items() if score == max(scores.values()) > 0]
    alone = None if marks else named_header(sample(ONE_COLUMN), expect)
    if alone and (alone.score > 1 or top[0].strip().strip('"').casefold() == "text"):
        return ONE_COLUMN
    marks = marks or [m for m in samples if _has_columns(samples[m], m, top, plain, classes)]
    if len(marks) > 1 and "\t" not in marks:
        dialect = Detector().detect(text[:20_000], delimiters=marks)
        return str(dialect.delimiter) if dialect and dialect.delimiter else marks[0]
    if marks:
        return marks[0]
    if text.strip() and all(len(c) != 1 and all(map(is_number, c)) for c in map(str.split, top)):
        return " "
    if plain and any(_has_columns(samples[mark], mark, top, False, ()) for mark in samples):
        logger.warning("%s: each line is one text. If it has columns, set data.delimiter.", source)
    return ONE_COLUMN


def _has_columns(
    sample: Sample, mark: str, top: list[str], plain: bool, classes: Collection[str] | None
) -> bool:
    """Whether the rows divide alike, and not merely as sentences do at their commas."""
    width = Counter(map(len, sample)).most_common(1)[0][0] if sample else 1
    if width == 1:
        return False
    body = sample[next(row for row, cells in enumerate(sample) if len(cells) > 1) :]
    regular = [cells for cells in body if len(cells) == width]
    tight = sum(line.count(mark) > line.count(f"{mark} ") for line in top) >= 0.9 * len(body)
    if mark == "\t" or (tight and not (plain and classes is not None)):
        return len(regular) >= (0.9 if plain else 0.6) * len(body)
    if len(regular) < max(0.9 * len(body), 3):
        return False
    # Otherwise only a column of numbers or of labels tells a table from prose.
    columns = [{cell.strip() for cell in column[1:]} for column in zip(*regular, strict=True)]
    numbers = [all(map(is_number, values)) for values in columns]
    if classes is not None:
        # A text may well hold "1,200", so numbers count only as a CSV's ids, or as most of a table.
        numbered = (numbers[0] and not plain) or sum(numbers) > width / 2
        return numbered or any(column <= {*classes} for column in columns)
    few = (values for values in columns if len(values) <= len(regular) / 2)
    return any(numbers) or any(all(" " not in value for value in values) for values in few)
