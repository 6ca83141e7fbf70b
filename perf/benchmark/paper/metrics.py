"""How good a selection is at finding errors."""

import numpy as np
from numpy.typing import ArrayLike


def bug_detection_rate(selected: ArrayLike, misclassified: ArrayLike) -> float:
    """Share of the selected rows that the model gets wrong (Liu et al. 2022). NaN for none.

    `selected` holds positions in `misclassified`, a mask over the pool.
    """
    hits = np.asarray(misclassified, dtype=bool)[np.asarray(selected, dtype=np.intp)]
    return float(hits.mean()) if len(hits) else float("nan")


def inclusiveness(selected: ArrayLike, misclassified: ArrayLike) -> float:
    """Share of the pool's misclassified rows that the selection holds (Liu et al. 2022).

    NaN when the pool has none, so that a perfect model does not read as a failed selection.
    """
    wrong = np.asarray(misclassified, dtype=bool)
    if not wrong.any():
        return float("nan")
    return float(wrong[np.asarray(selected, dtype=np.intp)].sum() / wrong.sum())
