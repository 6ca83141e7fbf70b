"""Labels of several classes that are likely wrong: the other rows make one class improbable."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from deepstate.curation.features.space import Features
from deepstate.curation.measure import Mask
from deepstate.curation.multi_label.teacher import fit_teacher
from deepstate.datasets.task import MultiLabel

_PART, _LEAST_ROWS, _IMPROBABLE = 4000, 3, 0.1


def suspects(
    task: MultiLabel,
    table: pd.DataFrame,
    features: Features,
    classes: Sequence[str],
    is_known: Mask,
    traffic: Mask,
) -> pd.DataFrame:
    """As `wrong_labels.table`, for a `table` of `id` and `label`. Many rows are judged in parts.

    `score` is the other rows' chance against the least likely class that the label has or lacks.
    """
    marks, count = task.marks(table["label"], classes), len(table)
    is_known, chances = is_known | marks, np.zeros(marks.shape)
    for rows in np.array_split(np.random.default_rng(0).permutation(count), -(-count // _PART)):
        own = features.take(rows), marks[rows], is_known[rows], np.zeros(len(rows), bool)
        chances[rows] = fit_teacher(*own, traffic[rows]).out_of_fold()
    # A class with few rows has too few others to speak for each.
    against = np.abs(marks - chances) * is_known * (marks.sum(axis=0) >= _LEAST_ROWS)
    flipped, worst, scores = against > 1 - _IMPROBABLE, against.argmax(axis=1), against.max(axis=1)
    reasons = [f'"{classes[c]}" has a chance of {chances[n, c]:.0%}' for n, c in enumerate(worst)]
    found: pd.DataFrame = table[["id", "label"]].assign(
        suggested=task.labels_from(marks ^ flipped, classes),
        score=scores,
        reason=reasons,
        conflict=None,
    )
    return found.iloc[np.flatnonzero(flipped.any(axis=1))].sort_values(
        "score", ascending=False, kind="stable"
    )
