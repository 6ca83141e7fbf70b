"""Records of Weka's ARFF."""

import re
from collections.abc import Iterator

import arff

from deepstate.datasets.readers.formats.table_file import Records, TableFile
from deepstate.datasets.readers.names import LABEL, name_key
from deepstate.errors import InputError


def records(file: TableFile) -> Records | None:
    return _rows(file) if re.match(r"(?i)(\s*%.*\n)*\s*@relation\s", file.start) else None


def _rows(file: TableFile) -> Records:
    number = 0

    def counted() -> Iterator[str]:
        nonlocal number
        for line in file.lines():
            number += 1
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
            yield number, ["" if cell is None else str(cell) for cell in cells]
    except arff.ArffException as error:
        raise InputError(
            f"{file.name}, line {number} is not ARFF that DeepState reads "
            f"({type(error).__name__}). Attributes may be numeric, nominal or strings. "
            "For several channels, use a .ts file."
        ) from None
