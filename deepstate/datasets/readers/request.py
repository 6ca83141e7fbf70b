"""What all readers share: the request, and the last step from content to rows."""

import logging
import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from deepstate.datasets import limits
from deepstate.datasets.classes import answers_in, label_key, labels_in
from deepstate.datasets.content import make_rows
from deepstate.datasets.dialects import Dialect
from deepstate.datasets.files import ending_of, source_name
from deepstate.datasets.kinds import Kind
from deepstate.datasets.options import DataOptions
from deepstate.datasets.problems import Chunk, Problem
from deepstate.datasets.readers.formats.annotations import UNANSWERED
from deepstate.datasets.readers.formats.table_file import TableFile
from deepstate.datasets.readers.memory import Held
from deepstate.datasets.readers.names import SPLIT_OF
from deepstate.datasets.schema import Schema
from deepstate.datasets.task import NO_CLASS, Task
from deepstate.errors import some

logger = logging.getLogger(__name__)

# Long rows come in smaller chunks, so that a chunk stays within about this many values.
CHUNK_VALUES = 16_000_000

# Indexed by the rows' lines: a column of texts for each role that is known, such as id or label.
Cells = pd.DataFrame


@dataclass
class Request:
    """One request to read `root`, now at `file`. `like` is what rows must match, once known."""

    root: Path
    file: Path
    options: DataOptions
    labeled: bool
    like: Schema | None
    shard_rows: int
    # By ending, how the files are written.
    dialects: dict[str, Dialect]
    # The classes that are known beforehand, from `like` or from the settings.
    classes: Collection[str]
    # The label and split that the file's class folder gives it.
    given: Mapping[str, str] = field(default_factory=dict)
    # The file's bad lines that no chunk has reported yet.
    problems: list[Problem] = field(default_factory=list)
    # For each folder, the files in it that may go with an array; see `side_files`.
    neighbours: dict[Path, list[Path]] = field(default_factory=dict)
    # For each file of labels, its columns by role, so that a thousand recordings read it once.
    label_files: dict[Path, dict[str, list[str]]] = field(default_factory=dict)
    # By reason, the labeled rows that were left out through no fault.
    left_out: Counter[str] = field(default_factory=Counter)
    # The files that `deepstate data export` wrote.
    exports: set[Path] = field(default_factory=set)
    # The rows, if they are in memory and `root` is only their name.
    held: Held | None = None
    _told: set[str] = field(default_factory=set)

    @property
    def kind(self) -> Kind | None:
        if self.like is not None:
            return self.like.kind
        return None if self.options.kind == "auto" else self.options.kind

    @property
    def name(self) -> str:
        return self.source(self.file)

    @property
    def dialect(self) -> Dialect:
        return self.dialects.setdefault(ending_of(self.file.name), Dialect())

    def source(self, file: Path) -> str:
        return source_name(file, self.root)

    def at(self, file: Path, given: Mapping[str, str] | None = None) -> "Request":
        return replace(self, file=file, given=given or {}, problems=[])

    def table_file(self, dialect: Dialect | None = None, **changes: object) -> TableFile:
        """The file, under the settings with these `changes`. Their column names mark its header."""
        options, dialect = self.options.model_copy(update=changes), dialect or Dialect()
        texts = options.text_column
        named = [
            *(self.named(role) for role in ("id", "label", "group", "split", "time")),
            *([texts] if isinstance(texts, str) else texts or ()),
            *(options.channel_columns or ()),
            *(name for names in dialect.columns.values() for name in names),
        ]
        expect = [name for name in named if name and not name.isdecimal()]
        return TableFile(self.file, options, dialect, expect, self.classes, problems=self.problems)

    def rows_at_once(self, shape: Sequence[int]) -> int:
        return max(1, min(self.shard_rows, CHUNK_VALUES // max(math.prod(shape), 1)))

    def named(self, role: str) -> str | None:
        """The column that the settings give for a role. "" turns its detection off."""
        name: str | None = getattr(self.options, f"{role}_column", None)
        return name

    def stated(self, labels: Iterable[str]) -> list[str]:
        """Cells of a column of labels. Where a row may have no class, an empty one says so."""
        return [cell.strip() or NO_CLASS if self.options.multi_label else cell for cell in labels]

    def tell(self, guess: str, level: int = logging.INFO) -> None:
        """Say what was guessed, once however many files it holds for."""
        if guess not in self._told:
            self._told.add(guess)
            logger.log(level, "%s: %s", self.name, guess)

    def warn(self, doubt: str) -> None:
        self.tell(doubt, logging.WARNING)

    def chunk(
        self,
        kind: Kind,
        content: Sequence[str] | NDArray[Any],
        known: Cells,
        faults: Mapping[int, str],
        lengths: NDArray[Any] | None = None,
    ) -> Chunk:
        """Rows from content, less those with a fault, which `faults` gives by position.

        Where each row is a file of its own, `known` has their names under "source".
        """
        hidden = ("source",) if self.labeled else ("source", "label", "split", "answer")
        roles = (role for role in known.columns if role not in hidden)
        cells = {role: [cell.strip() for cell in known[role].tolist()] for role in roles}
        faults = _cell_faults(cells, self.options.task) | dict(faults)
        unlabeled = self._unlabeled(cells)
        if "split" in cells:
            cells["split"] = [SPLIT_OF.get(cell.casefold(), "") for cell in cells["split"]]
        sources = known["source"].tolist() if "source" in known else [self.name] * len(known)
        lines = known.index.to_numpy()
        rows = make_rows(kind, content, source=sources, line=lines, length=lengths, **cells)
        if faults or unlabeled:
            rows = rows.take(np.delete(np.arange(len(rows)), [*faults, *unlabeled]))
        bad = [Problem(sources[i], int(lines[i]), faults[i]) for i in faults.keys() - unlabeled]
        problems = sorted([*self.problems, *bad])
        self.problems.clear()
        return Chunk(rows, problems)

    def _unlabeled(self, cells: dict[str, list[str]]) -> set[int]:
        """The rows that the file or the settings say have no label."""
        unanswered = {i for i, cell in enumerate(cells.pop("answer", ())) if cell in UNANSWERED}
        marks = {*map(label_key, self.options.missing_labels)}
        labels = cells.get("label", ()) if marks else ()
        marked = {row for row, label in enumerate(labels) if label_key(label) in marks}
        self.left_out["nobody gave or accepted a label"] += len(unanswered)
        self.left_out["the label is in data.missing_labels"] += len(marked - unanswered)
        return unanswered | marked


def _cell_faults(cells: dict[str, list[str]], task: Task) -> dict[int, str]:
    """What is wrong with ids, labels and splits. Labels are taken out of their lists."""
    faults = {
        row: f'the split "{cell[:60]}" is not train, validation or test'
        for row, cell in enumerate(cells.get("split", ()))
        if cell and cell.casefold() not in SPLIT_OF
    }
    read = {
        cell: _labels(cell, task) if task.separator else _label(cell)
        for cell in set(cells.get("label", ()))
    }
    for row, cell in enumerate(cells.get("label", ())):
        cells["label"][row], fault = read[cell]
        if fault:
            faults[row] = fault
    return faults | {i: "the id is empty" for i, c in enumerate(cells.get("id", ())) if not c}


def _label(cell: str) -> tuple[str, str | None]:
    """The one label of a cell, or what is wrong with it."""
    found = labels_in(cell)
    if found is None:
        return "", f"the label is a JSON object or a list of spans, not a class: {cell[:60]}"
    if len(found) > 1:
        return "", f"the row has several labels ({some(found, 4)[:200]}), where one is needed"
    if found and len(found[0]) > limits.CLASS_NAME:
        return "", f"the label has over {limits.CLASS_NAME} characters (see data.label_column)"
    return (found[0], None) if found else ("", "the label is empty")


def _labels(cell: str, task: Task) -> tuple[str, str | None]:
    """The label of a cell that may hold any number of classes, or what is wrong with it."""
    if not cell:
        return "", f'the label is missing; for a row of no class, write "{NO_CLASS}"'
    labels = []
    for names in map(task.names_in, answers_in(cell)):
        if names is None:
            return _label(cell)
        if NO_CLASS in names and len({*names}) > 1:
            return "", f'the row has "{NO_CLASS}" beside a class'
        if max(map(len, names), default=0) > limits.CLASS_NAME:
            return "", f"a class has over {limits.CLASS_NAME} characters (see data.label_column)"
        labels.append(task.label_of(names))
    label = task.majority(labels, len(labels))
    return (label, None) if label else ("", f"its answers are tied: {some(labels, 4)[:200]}")


def text_chunk(request: Request, written: Iterable[str], cells: Cells) -> Chunk:
    texts = [text.strip().replace("\r\n", "\n") for text in written]
    limit, faults = request.options.max_text_length, {}
    for row, text in enumerate(texts):
        if not text:
            faults[row] = "the text is empty"
        elif (size := len(text)) > limit:
            faults[row] = f"the text has {size:,} characters, and data.max_text_length is {limit:,}"
            texts[row] = ""
    return request.chunk("text", texts, cells, faults)
