"""Records of CSV and its kind, and whether a file's lines are divided into columns at all."""

import csv
import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from statistics import mean

from deepstate.datasets import limits
from deepstate.datasets.files import ending_of, sort_of
from deepstate.datasets.readers.formats.headers import Sample, filled, named_header
from deepstate.datasets.readers.formats.numbers import is_number
from deepstate.datasets.readers.formats.ragged import ragged_ends
from deepstate.datasets.readers.formats.streams import too_long
from deepstate.datasets.readers.formats.table_file import Records, TableFile
from deepstate.errors import InputError

logger = logging.getLogger(__name__)

# A table of one column is read with a separator that no text holds.
ONE_COLUMN = "\x1f"
# Some loggers close each line of numbers as they would a statement.
_CLOSED_LINE = re.compile(r"[^;]*,\s*-?[\d.]+([eE][-+]?\d+)?[\s,]*;\s*")
# Read as texts, the lines of these would be markup.
_UNREAD = {
    "YAML": r"(?m)\A(#.*\n|\s)*(---\n)?(version: .*\n\s*)?nlu:$",
    "Rasa's Markdown": r"\s*## intent:",
    "a PDF": r"%PDF-",
    "rich text": r"\{\\rtf",
    "XML": r"\s*<\?xml ",
    "LIBSVM data": r"(\S+( \d+:[-\d.eE+]+)+ ?\n){2}",
    "CoNLL, which labels single words": r"\s*(-DOCSTART-|# sent_id)",
}
_UNREAD_ENDINGS = {
    **{ending: ending.upper() for ending in ("yaml", "toml", "xml", "html", "sql", "srt", "vtt")},
    **{"yml": "YAML", "htm": "HTML", "conll": "CoNLL", "conllu": "CoNLL", "eml": "an e-mail"},
}


def records(file: TableFile) -> Records:
    """Each record with its first line's number. In a plain list of texts, quotes are text."""
    # The limit is global to the csv module, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), 2 * limits.LINE))
    delimiter, top, lines = file.options.delimiter, file.top, file.lines()
    if file.plain and file.options.txt == "lines":
        delimiter = ONE_COLUMN
    else:
        _refuse_markup(file)
    if top and (hint := re.fullmatch(r'"?sep=(.)"?\s*', top[0], re.IGNORECASE)):
        delimiter, top[0] = delimiter or hint[1], "\n"
    closed = sum(bool(_CLOSED_LINE.fullmatch(line)) for line in top)
    if delimiter in (None, ",") and closed > 0.7 * sum(bool(line.strip()) for line in top):
        delimiter, lines = ",", (line.rstrip().removesuffix(";") + "\n" for line in lines)
    file.dialect.delimiter = delimiter = delimiter or _separator(file)
    if file.plain and delimiter == ONE_COLUMN:
        return ((number, [line.rstrip("\n")]) for number, line in enumerate(lines, 1))
    return _parse(lines, file, delimiter)


def _refuse_markup(file: TableFile) -> None:
    form = next((form for form, start in _UNREAD.items() if re.match(start, file.start)), None)
    if sort_of(file.name) is None:
        form = form or _UNREAD_ENDINGS.get(ending_of(file.name)[1:])
    if form:
        raise InputError(
            f"{file.name} is {form}, which DeepState does not read. "
            "Convert it to CSV or JSON Lines, with one row a line."
        )


def _parse(lines: Iterable[str], file: TableFile, delimiter: str) -> Records:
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
                where = f"{file.name}, line {number}: the cell that a quote opens here"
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
            if spaced and line.replace('\\"', "").count('"') % 2:
                file.set_aside(number, "a quote is opened and never closed")
            elif spaced and ('\\"' in line or re.search(f'" +({re.escape(delimiter)}|$)', line)):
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


def _separator(file: TableFile) -> str:
    """The one under which the header has known names, else the source's, else the likeliest."""
    top, plain, text = file.top, file.plain, "".join(file.top)

    def sample(mark: str) -> Sample:
        trial = replace(file, problems=[])
        return [cells for _, cells in _parse(top, trial, mark) if filled(cells)]

    def names(rows: Sample) -> int:
        """How many known names the header has. "Hi, question" is none: rows lack its columns."""
        start = named_header(rows, file.expect)
        if not start or len(rows[start.row]) == 1 or (plain and (start.score < 2 or start.row > 3)):
            return 0
        divided = mean(len(cells) > 1 for cells in rows[start.row :]) > 0.7
        return start.score if divided or (start.score > 1 and not plain) else 0

    samples = {mark: sample(mark) for mark in "\t;|," if mark in text}
    scores = {mark: names(rows) for mark, rows in samples.items()}
    marks = [mark for mark, score in scores.items() if score == max(scores.values()) > 0]
    alone = None if marks else named_header(sample(ONE_COLUMN), file.expect)
    if alone and (alone.score > 1 or top[0].strip().strip('"').casefold() == "text"):
        return ONE_COLUMN
    if not marks and file.dialect.header is not None and file.dialect.delimiter:
        return file.dialect.delimiter
    marks = marks or [m for m, rows in samples.items() if _has_columns(rows, m, file, plain)]
    if marks:
        return "\t" if "\t" in marks else max(marks, key=lambda mark: _evenness(samples[mark]))
    split = [line.split() for line in top if line.strip()]
    if split and (ragged_ends(split) or all(len(c) > 1 and all(map(is_number, c)) for c in split)):
        return " "
    if plain and any(_has_columns(rows, mark, file, False) for mark, rows in samples.items()):
        doubt = "each line is one text. If it has columns, set data.delimiter."
        logger.warning("%s: %s", file.name, doubt)
    return ONE_COLUMN


def _evenness(sample: Sample) -> int:
    """How many rows have the most usual count of cells, if that is more than one."""
    return max((n for width, n in Counter(map(len, sample)).items() if width > 1), default=0)


def _has_columns(sample: Sample, mark: str, file: TableFile, plain: bool) -> bool:
    """Whether the rows divide alike, and not merely as sentences do at their commas."""
    if ragged_ends(sample):
        return True
    width = Counter(map(len, sample)).most_common(1)[0][0] if sample else 1
    if width == 1:
        return False
    body = sample[next(row for row, cells in enumerate(sample) if len(cells) > 1) :]
    regular = [cells for cells in body if len(cells) == width]
    tight = sum(line.count(mark) > line.count(f"{mark} ") for line in file.top) >= 0.9 * len(body)
    if mark == "\t" or (tight and not (plain and file.unlabeled)):
        return len(regular) >= (0.9 if plain else 0.6) * len(body)
    if len(regular) < max(0.9 * len(body), 3):
        return False
    # Otherwise only a column of numbers or of labels tells a table from prose.
    columns = [{cell.strip() for cell in column[1:]} for column in zip(*regular, strict=True)]
    numbers = [all(map(is_number, values)) for values in columns]
    if file.unlabeled:
        # A text may well hold "1,200", so numbers count only as a CSV's ids, or as most of a table.
        numbered = (numbers[0] and not plain) or sum(numbers) > width / 2
        return numbered or any(column <= {*file.classes} for column in columns)
    few = (values for values in columns if len(values) <= len(regular) / 2)
    return any(numbers) or any(all(" " not in value for value in values) for values in few)
