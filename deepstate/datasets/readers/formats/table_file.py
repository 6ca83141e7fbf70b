"""What a format's reader is given, and what it yields."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, islice
from pathlib import Path

import pyarrow as pa

from deepstate.datasets import limits
from deepstate.datasets.dialects import Dialect
from deepstate.datasets.files import ending_of, is_plain
from deepstate.datasets.options import DataOptions
from deepstate.datasets.problems import Problem
from deepstate.datasets.readers.formats.headers import SAMPLE_ROWS
from deepstate.datasets.readers.formats.streams import first_bytes, read_lines, text_encoding

# A row's line in the file, from 1, and its cells.
Record = tuple[int, list[str]]
Records = Iterator[Record]


@dataclass
class TableFile:
    """A file to be read as a table, once.

    Attributes:
        expect: column names that mark the header.
        classes: those that are known already.
        unlabeled: whether the table need have no labels, so that its lines may be whole texts.
        lenient: whether to take the likeliest encoding where that is unsure.
        held: the table, if it is in memory and `path` is only its name.
        within: the file's path in a folder, where a part such as "label=cat" adds a column.
        problems: the bad lines that reading has met so far.
    """

    path: Path
    options: DataOptions
    dialect: Dialect = field(default_factory=Dialect)
    expect: Sequence[str] = ()
    classes: Collection[str] = ()
    unlabeled: bool = False
    lenient: bool = False
    held: pa.Table | None = None
    within: str = ""
    problems: list[Problem] = field(default_factory=list)

    def set_aside(self, line: int, reason: str) -> None:
        self.problems.append(Problem(self.within or self.name, line, reason))

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def plain(self) -> bool:
        return is_plain(self.name)

    @cached_property
    def magic(self) -> bytes:
        return first_bytes(self.path) if self.held is None else b""

    @cached_property
    def top(self) -> list[str]:
        """The first lines."""
        return list(islice(self._unread, 2 * SAMPLE_ROWS))

    @cached_property
    def start(self) -> str:
        """Enough text to tell the format by. Empty where the settings say "lines" outright."""
        if self.plain and self.options.txt == "lines":
            return ""
        return "".join(line[:2000].rstrip("\n") + "\n" for line in self.top[:SAMPLE_ROWS])

    def lines(self) -> Iterator[str]:
        return chain(self.top, self._unread)

    @cached_property
    def _unread(self) -> Iterator[str]:
        encoding = text_encoding(self.path, self.options, self.dialect, lenient=self.lenient)
        # Tools write a whole JSON list on one line.
        longest = limits.JSON_LINE if ending_of(self.name) == ".json" else limits.LINE
        limit = self.options.max_unpacked_gb
        return read_lines(self.path, encoding, limit, longest, lenient=self.lenient)
