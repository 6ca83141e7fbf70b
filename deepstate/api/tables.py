"""Results as CSV, which no spreadsheet runs as formulas."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from deepstate._files import atomic
from deepstate.datasets.formulas import escaped
from deepstate.errors import InputError

if TYPE_CHECKING:
    import pandas as pd


def csv_text(table: "pd.DataFrame", *, header: bool = True, ending: str = "\n") -> str:
    texts = table.select_dtypes(exclude="number").astype("str").map(escaped, na_action="ignore")
    # The writer quotes only the line breaks that its own ending has. Even parts are outside quotes.
    text = table.assign(**texts).to_csv(header=header, index=False, lineterminator="\r\n")
    parts = text.split('"')
    parts[::2] = [part.replace("\r\n", ending) for part in parts[::2]]
    return '"'.join(parts)


@contextmanager
def replacing(path: Path, header: str, content: str) -> Iterator[TextIO]:
    """A CSV that appears whole or not at all.

    It replaces only a file whose first line fits the pattern `header`, and so no input, and no
    result to which somebody has added columns.
    """
    if path.suffix.lower() != ".csv":
        raise InputError(f"The file is written as CSV. Name it {path.with_suffix('.csv')}.")
    if path.is_file() and path.stat().st_size:
        with path.open(encoding="utf-8", errors="replace") as old:
            if not re.fullmatch(header, old.readline(200).strip()):
                raise InputError(f"{path} holds something other than {content}. Name another file.")
    with atomic(path) as temporary, temporary.open("w", encoding="utf-8", newline="") as stream:
        yield stream
