"""How a source's files are written. Its first read works that out, and later reads follow it."""

from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, JsonValue

from deepstate._files import write_json
from deepstate.datasets.options import DataOptions

Layout = Literal["text", "long", "wide", "lists", "pictures"]

# These settings say what becomes of rows, and not how a file is written.
_AFTER_READING = ("bad_rows", "mask", "missing_labels", "max_")


class Dialect(BaseModel):
    """What is known of a source's files of one type. Readers fill in what is still None.

    Attributes:
        encoding: the code page of files that are not Unicode.
        width: the count of columns, where no header names them.
        ragged: for series of unequal length, one a line: the cells before and after the steps.
        thousands: whether numbers are known to have thousands separators.
        columns: by role, such as text or channels, the names of the columns.
        class_names: by column or array of numbered labels, the names that the file gives them.
    """

    layout: Layout | None = None
    encoding: str | None = None
    delimiter: str | None = None
    header: bool | None = None
    width: int | None = None
    ragged: tuple[int, int] | None = None
    decimal: str | None = None
    thousands: bool = False
    day_first: bool | None = None
    columns: dict[str, list[str]] = {}
    class_names: dict[str, list[str]] = {}


class Dialects(BaseModel):
    """By source and then by the files' ending. They hold under these `settings` alone."""

    settings: dict[str, JsonValue] = {}
    sources: dict[str, dict[str, Dialect]] = {}

    @classmethod
    def under(cls, options: DataOptions, *files: Path) -> Self:
        """Those of the first of these files that exists and was written under these options."""
        given = options.model_dump(mode="json", exclude_defaults=True)
        settings = {
            key: value for key, value in given.items() if not key.startswith(_AFTER_READING)
        }
        stored = (cls.model_validate_json(file.read_bytes()) for file in files if file.is_file())
        return next((own for own in stored if own.settings == settings), cls(settings=settings))

    def of(self, source: str) -> dict[str, Dialect]:
        return self.sources.setdefault(source, {})

    def write(self, path: Path) -> None:
        write_json(path, self.model_dump(mode="json", exclude_defaults=True))
