"""Rows that cannot be used, and the error that names them."""

from collections.abc import Sequence
from dataclasses import dataclass

from deepstate.datasets.files import sort_of
from deepstate.datasets.rows import Rows
from deepstate.errors import InputError, some


@dataclass(frozen=True, order=True)
class Problem:
    """`line` is a file's line, or a sheet's or an array's row, from 1. 0 is a whole file."""

    source: str
    line: int
    reason: str

    def __str__(self) -> str:
        return f"{place(self.source, self.line)}: {self.reason}"


@dataclass(frozen=True)
class Chunk:
    """The good rows of a stretch of input, and the bad ones."""

    rows: Rows
    problems: list[Problem]


def place(source: str, line: int) -> str:
    """Where a row is, in the words that suit its kind of file."""
    if not line or sort_of(source) == "picture":
        return source
    binary = sort_of(source) == "array" or source.lower().endswith(
        (".parquet", ".xlsx", "database")
    )
    unit = "row" if binary else "line"
    return f"{source}, {unit} {line}"


def stop_on(problems: Sequence[Problem]) -> None:
    """Raise the error that names these rows, if there are any."""
    if problems:
        count = "1 row" if len(problems) == 1 else f"{len(problems):,} rows"
        listed = some(problems, separator="\n  ")
        raise InputError(
            f"{count} cannot be used:\n  {listed}\n"
            "Correct the data, or set data.bad_rows to set_aside to go on without such rows."
        )
