"""What the labeled data looks like, so that pools and variants can be held to it."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from pydantic import TypeAdapter

from deepstate.datasets.classes import sort_classes
from deepstate.datasets.content import make_rows
from deepstate.datasets.kinds import Kind
from deepstate.datasets.rows import Rows
from deepstate.datasets.task import Task, task_of
from deepstate.errors import DeepStateError

FORMAT = 1
# Values above this are on a scale of 0-255.
BYTE_SCALE = 32


@dataclass(frozen=True)
class Schema:
    """`shape` is one row's: () for text, (height, width[, channels]), or (most steps, channels).

    `low` and `high` are the extreme values seen, None for text. `channels` names the channels of
    series that came from a table. With `whole_files`, each row was a file of its own.
    `separator` joins the classes of a row, if it may have several.
    """

    kind: Kind
    shape: tuple[int, ...] = ()
    dtype: str = "str"
    low: float | None = None
    high: float | None = None
    classes: tuple[str, ...] = ()
    channels: tuple[str, ...] = ()
    whole_files: bool = False
    separator: str | None = None

    @property
    def task(self) -> Task:
        return task_of(self.separator)

    @property
    def beyond_unit(self) -> bool:
        """Whether values run so high that a pool of 0 to 1 must be in another scale."""
        return (self.high or 0) > 4

    def limits(self) -> tuple[float, float] | None:
        """The values that a pool may hold: room for a wider spread, and not for another scale."""
        if self.low is None or self.high is None or not np.isfinite([self.low, self.high]).all():
            return None
        room = (self.high - self.low) * (10 if self.kind == "series" else 1)
        return min(self.low - room, 0), max(self.high + room, 255 if self.high > BYTE_SCALE else 1)

    def to_json(self) -> dict[str, object]:
        unset = None if self.separator else {"separator"}
        fields = TypeAdapter(Schema).dump_python(self, mode="json", exclude=unset)
        return {"format": FORMAT, **fields}

    @staticmethod
    def from_json(stored: Mapping[str, object]) -> "Schema":
        if stored["format"] != FORMAT:
            raise DeepStateError("The schema was written by a newer DeepState. Upgrade to read it.")
        return TypeAdapter(Schema).validate_python(stored)


def describe(rows: Rows) -> Schema:
    """The schema of these rows, with the classes in their file's order or the natural one."""
    labels = rows.table["label"].dropna().unique() if "label" in rows.table else []
    present, separator = set(rows.task.counts(labels)), rows.task.separator
    order = rows.classes if present <= {*rows.classes} else sort_classes(present)
    classes = tuple(name for name in order if name in present)
    values, whole = rows.values, "line" in rows.table and bool((rows.table["line"] == 0).any())
    if values is None:
        return Schema(rows.kind, classes=classes, whole_files=whole, separator=separator)
    low, high = (float(np.min(values)), float(np.max(values))) if values.size else (None, None)
    form = values.shape[1:], values.dtype.name
    return Schema(rows.kind, *form, low, high, classes, rows.channels, whole, separator)


def no_rows(like: Schema) -> Rows:
    return make_rows(
        like.kind, [] if like.kind == "text" else np.empty((0, *like.shape), like.dtype)
    )
