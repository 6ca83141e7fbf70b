"""The classes that a model misses most on traffic, where random labels are too few to tell."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from deepstate.curation.measure import Floats, Numbers

# A class with fewer rows in traffic has no recall worth naming.
_LEAST_ROWS = 8


@dataclass(frozen=True)
class WeakClass:
    """`recall` is an estimate. Of `labels` recent ones, the model then in use had `missed`."""

    name: str
    recall: float
    missed: int = 0
    labels: int = 0


def weak_classes(
    classes: Sequence[str], guesses: Numbers, labels: Numbers, chances: Floats
) -> list[WeakClass]:
    """The weakest first, over distinct pool rows.

    A row counts for its label. Where that is negative, it counts by the teacher's `chances`
    (rows, classes), which are squared: else the doubt of many rows would swamp a rare class.
    """
    shares = np.square(chances) / np.square(chances).sum(axis=1, keepdims=True)
    shares[labels >= 0] = np.eye(len(classes))[labels[labels >= 0]]
    rows = shares.sum(axis=0)
    right = np.bincount(guesses, shares[np.arange(len(guesses)), guesses], len(classes))
    common = np.flatnonzero(rows >= _LEAST_ROWS).tolist()
    found = (WeakClass(classes[n], round(float(right[n] / rows[n]), 3)) for n in common)
    return sorted(found, key=lambda one: one.recall)
