"""The text formats of the field's own tools: Weka's ARFF, sktime's .ts and fastText."""

import json
import re
from collections.abc import Iterator

import arff

from deepstate.datasets.files import sort_of
from deepstate.datasets.problems import Problem
from deepstate.datasets.readers.formats.delimited import Record
from deepstate.datasets.readers.names import LABEL, name_key
from deepstate.errors import InputError

_TAG = re.compile(r"(?<!\S)__label__([^\s,]+)(?: ,)?(?!\S)")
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
_BY_ENDING = {
    **{ending: ending.upper() for ending in ("yaml", "toml", "xml", "html", "sql", "srt", "vtt")},
    **{"yml": "YAML", "htm": "HTML", "conll": "CoNLL", "conllu": "CoNLL", "eml": "an e-mail"},
}


def corpus_records(
    start: str, lines: Iterator[str], name: str
) -> Iterator[Record | Problem] | None:
    """The records, with the names as record 0; None if the file's `start` shows another format."""
    if re.match(r"(?i)(\s*%.*\n)*\s*@relation\s", start):
        return _arff(lines, name)
    if re.match(r"(?i)(\s*[#%].*\n)*\s*@(problemname|timestamps|univariate|classlabel)\s", start):
        return _ts(lines, name)
    filled = [line for line in start.splitlines() if line.strip()]
    # A table may have such labels too, below a header or beside more columns.
    tabs = bool(filled and _TAG.search(filled[0]))
    tagged = [line for line in filled if _TAG.search(line) and line.count("\t") <= tabs]
    if len(tagged) > len(filled) / 2:
        return _fasttext(lines)
    form = next((form for form, pattern in _UNREAD.items() if re.match(pattern, start)), None)
    if sort_of(name) is None:
        form = form or _BY_ENDING.get(name.rpartition(".")[2].lower())
    if form:
        raise InputError(
            f"{name} is {form}, which DeepState does not read. "
            "Convert it to CSV or JSON Lines, with one row a line."
        )
    return None


def _fasttext(lines: Iterator[str]) -> Iterator[Record]:
    yield 0, ["text", "label"]
    for number, line in enumerate(lines, 1):
        labels = json.dumps(_TAG.findall(line))
        yield number, [_TAG.sub("", line), labels if line.strip() else ""]


def _arff(lines: Iterator[str], name: str) -> Iterator[Record]:
    last = [0]

    def counted() -> Iterator[str]:
        for last[0], line in enumerate(lines, 1):
            yield line

    try:
        found = arff.load(counted(), return_type=arff.DENSE_GEN)
        names = [attribute for attribute, _ in found["attributes"]]
        # Weka takes the last attribute for the class.
        if isinstance(found["attributes"][-1][1], list) and not {*map(name_key, names)} & {*LABEL}:
            names[-1] = "label"
        yield 0, names
        for row in found["data"]:
            cells = [f"{value:.17g}" if isinstance(value, float) else value for value in row]
            yield last[0], ["" if cell is None else str(cell) for cell in cells]
    except arff.ArffException as error:
        raise InputError(
            f"{name}, line {last[0]} is not ARFF that DeepState reads ({type(error).__name__}). "
            "Attributes may be numeric, nominal or strings. For several channels, use a .ts file."
        ) from None


def _ts(lines: Iterator[str], name: str) -> Iterator[Record | Problem]:
    """A channel is a list of numbers. aeon's reader would bring Numba, and pin NumPy with it."""
    numbered = ((n, line.strip()) for n, line in enumerate(lines, 1) if line.strip())
    header: dict[str, str] = {}
    while "@data" not in header and (first := next(numbered, None)):
        key, value, *_ = [*first[1].lower().split(), ""]
        header[key] = value
    if "true" in (header.get("@timestamps"), header.get("@targetlabel")):
        raise InputError(
            f"{name} is a .ts file with time stamps or a regression's targets, which DeepState "
            "does not read. Convert it to a long table of id, time, channels and label."
        )
    label, named = ["label"] * (header.get("@classlabel") == "true"), False
    for number, line in numbered:
        cells = line.split(":")
        count = len(cells) - len(label)
        if not named:
            yield 0, [*label, *(f"dim_{channel}" for channel in range(count))]
            named = True
        try:
            channels = [
                [*map(float, cell.replace("?", "nan").split(","))] for cell in cells[:count]
            ]
            yield number, [*cells[count:], *map(json.dumps, channels)]
        except ValueError:
            yield Problem(name, number, "a value is no number")
