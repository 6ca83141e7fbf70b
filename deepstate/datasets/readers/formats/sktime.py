"""Records of sktime's .ts, with a list of numbers a channel.

aeon's own reader would bring its pins of Numba and NumPy.
"""

import json
import re

from deepstate.datasets.readers.formats.table_file import Records, TableFile
from deepstate.errors import InputError

_START = re.compile(r"(?i)(\s*[#%].*\n)*\s*@(problemname|timestamps|univariate|classlabel)\s")


def records(file: TableFile) -> Records | None:
    return _rows(file) if _START.match(file.start) else None


def _rows(file: TableFile) -> Records:
    numbered = ((n, line.strip()) for n, line in enumerate(file.lines(), 1) if line.strip())
    header: dict[str, str] = {}
    while "@data" not in header and (first := next(numbered, None)):
        key, value, *_ = [*first[1].lower().split(), ""]
        header[key] = value
    if "true" in (header.get("@timestamps"), header.get("@targetlabel")):
        raise InputError(
            f"{file.name} is a .ts file with time stamps or a regression's targets, which "
            "DeepState does not read. Convert it to a long table of id, time, channels and label."
        )
    label = ["label"] if header.get("@classlabel") == "true" else []
    for row, (number, line) in enumerate(numbered):
        cells = line.split(":")
        count = len(cells) - len(label)
        if row == 0:
            yield 0, [*label, *(f"dim_{channel}" for channel in range(count))]
        try:
            channels = [
                [*map(float, cell.replace("?", "nan").split(","))] for cell in cells[:count]
            ]
            yield number, [*cells[count:], *map(json.dumps, channels)]
        except ValueError:
            file.set_aside(number, "a value is no number")
