"""A window of a recording among the steps around it."""

from collections.abc import Iterable
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from deepstate.datasets.rows import Rows


def surroundings(batch: Rows, shards: Iterable[Rows]) -> dict[str, tuple[NDArray[Any], int]]:
    """By id, (steps, channels) of up to a window's length either side, and the window's first step.

    They are pieced together from the other windows in `shards`. Steps that none has are NaN.
    """
    if batch.values is None or "recording" not in batch.table:
        return {}
    size, wanted = batch.values.shape[1], batch.table.dropna(subset="recording")
    around = np.full((len(batch), 3 * size, batch.values.shape[2]), np.nan, np.float32)
    for rows in chain(shards, [batch]):
        if rows.values is None or "recording" not in rows.table:
            continue
        of = rows.table.groupby("recording").indices
        steps, lengths = rows.table["step"].to_numpy(), rows.table["length"].to_numpy()
        for row, name, first in zip(wanted.index, wanted["recording"], wanted["step"], strict=True):
            others = np.asarray(of.get(name, ()), np.intp)
            for other in others[np.abs(steps[others] - first) < 2 * size]:
                places = np.arange(lengths[other]) + int(steps[other] - first) + size
                inside = np.flatnonzero((places >= 0) & (places < 3 * size))
                around[row, places[inside]] = rows.values[other, inside]
    found = {}
    for row, row_id in zip(wanted.index, wanted["id"], strict=True):
        known = np.flatnonzero(np.isfinite(around[row, :, 0]))
        found[row_id] = around[row, known[0] : known[-1] + 1], size - int(known[0])
    return found
