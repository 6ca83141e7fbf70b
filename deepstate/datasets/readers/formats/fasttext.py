"""Records of fastText's lines, such as "__label__spam buy now"."""

import json
import re

from deepstate.datasets.readers.formats.table_file import Records, TableFile

_TAG = re.compile(r"(?<!\S)__label__([^\s,]+)(?: ,)?(?!\S)")


def records(file: TableFile) -> Records | None:
    filled = [line for line in file.start.splitlines() if line.strip()]
    # A table may have such labels too, below a header or beside more columns.
    tabs = bool(filled and _TAG.search(filled[0]))
    tagged = [line for line in filled if _TAG.search(line) and line.count("\t") <= tabs]
    return _rows(file) if len(tagged) > len(filled) / 2 else None


def _rows(file: TableFile) -> Records:
    yield 0, ["text", "label"]
    for number, line in enumerate(file.lines(), 1):
        labels = json.dumps(_TAG.findall(line))
        yield number, [_TAG.sub("", line), labels if line.strip() else ""]
