"""Rows of text, images or series, as every stage passes them on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from deepstate.datasets.kinds import Kind
from deepstate.datasets.task import ONE_CLASS, Task


@dataclass(frozen=True)
class Rows:
    """A table with one line a row and, for images and series, the array that goes with it.

    Columns of `table`, which has a plain range index:

    - always: `id`, `digest` (a hash of the content), `source` (file name), `line` (from 1;
      0 for a document or a recording that is a whole file)
    - text: `text`
    - series: `length`, the count of real steps; the steps behind them are zero
    - where known: `label`, `group`, `split`, all as text
    - as a pool is read, where known: `time`, as the file writes it
    - windows: `recording`, `step` (the first one's, from 0), and the times `start` and `end` of the
      first and the last step, as the file writes them
    - variants: `parent` (an id), `operator`, `seed`

    `values` is (rows, height, width[, channels]) for images, in the type and range that the user
    gave, (rows, steps, channels) for series, and None for text. `channels` names the channels of
    series as they are read from a table, and `classes` are in the order that their file gives, if
    it gives one. `task` says what a `label` is. All three are stored in the schema, not with the
    rows.
    """

    kind: Kind
    table: pd.DataFrame
    values: NDArray[Any] | None = None
    channels: tuple[str, ...] = ()
    classes: tuple[str, ...] = ()
    task: Task = ONE_CLASS

    def __len__(self) -> int:
        return len(self.table)

    def take(self, rows: ArrayLike) -> "Rows":
        """The rows at these positions, or where this mask is true."""
        index = np.asarray(rows)
        index = np.flatnonzero(index) if index.dtype == bool else index.astype(np.intp)
        table = self.table.iloc[index].reset_index(drop=True)
        return replace(
            self, table=table, values=None if self.values is None else self.values[index]
        )

    def assign(self, **columns: object) -> "Rows":
        """The same rows with columns added or replaced."""
        return replace(self, table=self.table.assign(**columns))  # type: ignore[arg-type]


def concat(parts: Sequence[Rows]) -> Rows:
    """Join one or more sets of rows. Series are padded to the longest."""
    filled = [part for part in parts if len(part)] or [parts[0]]
    table = pd.concat([part.table for part in filled], ignore_index=True)
    arrays = [part.values for part in filled if part.values is not None]
    if filled[0].kind == "series":
        steps = max(array.shape[1] for array in arrays)
        arrays = [np.pad(a, ((0, 0), (0, steps - a.shape[1]), (0, 0))) for a in arrays]
    return replace(filled[0], table=table, values=np.concatenate(arrays) if arrays else None)
