"""CAM: the greedy cover, over one bit for each row and item, kept on disk."""

import math
import tempfile
from collections.abc import Iterable
from typing import IO

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from deepstate.selection.request import Candidates, Indices

_RECOUNT_ROWS = 256


class _Bits:
    """Rows of bits, each batch as wide as it needs, appended to a file."""

    def __init__(self, file: IO[bytes], batches: Iterable[NDArray[np.bool_]]) -> None:
        totals, widths = [], []
        for covered in batches:
            packed = np.packbits(covered, axis=1)
            file.write(packed.tobytes())
            totals.append(np.bitwise_count(packed).sum(axis=1, dtype=np.int64))
            widths.append(np.full(len(packed), packed.shape[1]))
        self.totals, self._widths = np.concatenate(totals), np.concatenate(widths)
        self._offsets = np.cumsum(self._widths) - self._widths
        self.width = int(self._widths.max())
        file.write(bytes(self.width))
        file.flush()
        self._windows = sliding_window_view(np.memmap(file, mode="r"), self.width)

    def read(self, rows: Indices) -> NDArray[np.uint8]:
        """(rows, width)"""
        bits: NDArray[np.uint8] = self._windows[self._offsets[rows]]
        if self._widths[rows].min() < self.width:
            bits *= np.arange(self.width) < self._widths[rows, None]
        return bits


def greedy_cover(
    batches: Iterable[NDArray[np.bool_]], candidates: Candidates, budget: int
) -> Indices:
    """(rows,), how many new items each row covered when it was taken; 0 if it was not taken.

    `batches` are masks of (rows, items). The row that covers most of what is still uncovered is
    taken, ties by position, until the budget is spent or nothing new can be covered.
    """
    with tempfile.TemporaryFile() as file:
        bits = _Bits(file, batches)
        # A row's gain only falls, so an old count bounds it, and only the leaders need a recount.
        bounds = bits.totals * (True if candidates.eligible is None else candidates.eligible)
        gains = np.zeros(len(bounds), dtype=np.int64)
        uncovered = np.full(bits.width, 255, dtype=np.uint8)
        for _ in range(budget):
            stale, reach = bounds > 0, _RECOUNT_ROWS
            while stale[row := int(bounds.argmax())]:
                rows = np.flatnonzero(stale)
                leaders = rows[np.argsort(-bounds[rows], kind="stable")[:reach]]
                for part in np.array_split(leaders, math.ceil(len(leaders) / _RECOUNT_ROWS)):
                    bounds[part] = np.bitwise_count(bits.read(part) & uncovered).sum(axis=1)
                stale[leaders], reach = False, 2 * reach
            if not bounds[row]:
                break
            gains[row], bounds[row] = bounds[row], 0
            uncovered &= ~bits.read(np.array([row]))[0]
            if candidates.parents is not None:
                bounds[candidates.parents == candidates.parents[row]] = 0
    return gains


def first_cover(items: Indices, candidates: Candidates) -> Indices:
    """The same for rows that each cover one item, where the greedy rule needs one scan."""
    gains = np.zeros(len(items), dtype=np.int64)
    rows = np.arange(len(items))
    parents = rows if candidates.parents is None else candidates.parents
    if candidates.eligible is not None:
        rows = rows[candidates.eligible]
    covered: set[int] = set()
    paid: set[int] = set()
    for row, item, parent in zip(rows, items[rows].tolist(), parents[rows].tolist(), strict=True):
        if item not in covered and parent not in paid:
            covered.add(item)
            paid.add(parent)
            gains[row] = 1
    return gains
