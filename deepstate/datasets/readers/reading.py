"""What all readers share: the request, and the last step from content to rows."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from deepstate.datasets.content import make_rows
from deepstate.datasets.files import source_name
from deepstate.datasets.kinds import Kind
from deepstate.datasets.options import DataOptions
from deepstate.datasets.problems import Chunk, Problem
from deepstate.datasets.readers.names import SPLIT_OF
from deepstate.datasets.schema import Schema

logger = logging.getLogger(__name__)

# Long rows come in smaller chunks, so that a chunk stays within about this many values.
CHUNK_VALUES = 16_000_000

# For each of id, label, group and split that is known: its text in each row.
Columns = Mapping[str, Sequence[str]]


@dataclass
class Reading:
    """One request to read `root`. `like` is what rows must match, once that is known."""

    root: Path
    options: DataOptions
    labeled: bool
    like: Schema | None
    shard_rows: int
    # For each folder, the files in it that may go with an array; see `side_files`.
    neighbours: dict[Path, list[Path]] = field(default_factory=dict)
    _told: set[str] = field(default_factory=set)

    @property
    def kind(self) -> Kind | None:
        if self.like is not None:
            return self.like.kind
        return None if self.options.kind == "auto" else self.options.kind

    def source(self, file: Path) -> str:
        return source_name(file, self.root)

    def rows_at_once(self, shape: Sequence[int]) -> int:
        return max(1, min(self.shard_rows, CHUNK_VALUES // max(math.prod(shape), 1)))

    def named(self, role: str) -> str | None:
        """The column that the settings give for a role. "" turns its detection off."""
        name: str | None = getattr(self.options, f"{role}_column", None)
        return name

    def tell(self, source: str, guess: str) -> None:
        """Say what was guessed, once however many files it holds for."""
        if guess not in self._told:
            self._told.add(guess)
            logger.info("%s: %s", source, guess)

    def chunk(
        self,
        kind: Kind,
        content: Sequence[str] | NDArray[Any],
        source: str | Sequence[str],
        lines: Sequence[int],
        columns: Columns,
        faults: Mapping[int, str],
        lengths: NDArray[Any] | None = None,
    ) -> Chunk:
        """Rows from content, less those with a fault, which `faults` gives by position."""
        roles = ("id", "label", "group", "split") if self.labeled else ("id", "group")
        cells = {r: [cell.strip() for cell in columns[r]] for r in roles if r in columns}
        faults = _cell_faults(cells) | dict(faults)
        if "split" in cells:
            cells["split"] = [SPLIT_OF.get(cell.casefold(), "") for cell in cells["split"]]
        sources = [source] * len(lines) if isinstance(source, str) else source
        rows = make_rows(kind, content, source=sources, line=lines, length=lengths, **cells)
        if faults:
            rows = rows.take(np.delete(np.arange(len(rows)), list(faults)))
        return Chunk(rows, [Problem(sources[i], int(lines[i]), faults[i]) for i in sorted(faults)])


def _cell_faults(cells: Columns) -> dict[int, str]:
    faults = {
        row: f'the split "{cell}" is not train, validation or test'
        for row, cell in enumerate(cells.get("split", ()))
        if cell and cell.casefold() not in SPLIT_OF
    }
    for role in ("label", "id"):
        faults |= {i: f"the {role} is empty" for i, c in enumerate(cells.get(role, ())) if not c}
    return faults


def text_chunk(
    reading: Reading, texts: Sequence[str], source: str, lines: Sequence[int], columns: Columns
) -> Chunk:
    texts = [text.strip() for text in texts]
    texts = [text.replace("\r\n", "\n") if "\r" in text else text for text in texts]
    limit = reading.options.max_text_length
    faults = {
        row: f"the text has {len(text):,} characters, and data.max_text_length is {limit:,}"
        if text
        else "the text is empty"
        for row, text in enumerate(texts)
        if not 0 < len(text) <= limit
    }
    return reading.chunk("text", texts, source, lines, columns, faults)
