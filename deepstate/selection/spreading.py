"""A greedy batch: valuable rows, each discounted by how well the batch already covers it."""

import numpy as np
from numpy.typing import NDArray

from deepstate.selection.features import Matrix
from deepstate.selection.geometry import rbf_kernel
from deepstate.selection.request import Indices, Scores

_GAMMA = 2.0
_SAME = 0.99999
_LEADERS = 256


def spread(values: Scores, points: Matrix, classes: Indices, count: int) -> tuple[Indices, Scores]:
    """Up to `count` rows, and each one's gain when it was picked.

    A row's gain is its value, times 1 minus its closeness to the nearest picked row, times a
    factor that falls from 1 towards 1/2 as rows of its class are picked. Gains only fall, so
    many picks can be made among the leaders before all rows are looked at again.

    Args:
        values, classes: (rows,)
        points: (rows, dimensions), with a mean square distance of 1 from their centre.
    """
    close = np.zeros(len(values), dtype=np.float32)
    open_rows = np.ones(len(values), dtype=bool)
    taken = np.zeros(classes.max() + 1)
    picked: list[int] = []
    gains: list[float] = []

    def gain(rows: Indices | slice, nearest: NDArray[np.float32]) -> Scores:
        rarity = (1 + 1 / (1 + taken)) / 2
        # Rounding must not leave a duplicate a little gain, or each would need a round of its own.
        apart = (1 - nearest) * (nearest < _SAME)
        return np.where(open_rows[rows], values[rows] * apart * rarity[classes[rows]], -1)

    while len(picked) < count and open_rows.any():
        current = gain(slice(None), close)
        order = np.argsort(-current, kind="stable")
        leaders = order[:_LEADERS]
        bar = max(current[order[_LEADERS]], 0) if len(order) > _LEADERS else 0
        between, nearest = rbf_kernel(points[leaders], points[leaders], _GAMMA), close[leaders]
        before = len(picked)
        while len(picked) < count:
            standing = gain(leaders, nearest)
            best = int(standing.argmax())
            if standing[best] < bar:
                break
            row = int(leaders[best])
            picked.append(row)
            gains.append(float(standing[best]))
            taken[classes[row]] += 1
            open_rows[row] = False
            np.maximum(nearest, between[best], out=nearest)
        latest = picked[before:]
        np.maximum(close, rbf_kernel(points[latest], points, _GAMMA).max(axis=0), out=close)
    return np.array(picked, dtype=np.int64), np.minimum.accumulate(gains)
