"""Whether a user's model may have trained on the labeled rows, which then cannot judge it."""

import numpy as np
from scipy.stats import mannwhitneyu

from deepstate.curation.gate.contest import predicted_classes
from deepstate.datasets.rows import Rows
from deepstate.models.model import Model

_MOST_ROWS = 1000
# It shows in this accuracy, or this chance of being surer of a labeled row than of a pool row.
_FLAWLESS, _SURER = 0.99, 0.54


def may_have_learnt(model: Model, labeled: Rows, pool: Rows) -> bool:
    """A model is surer of rows that it has learnt.

    It is also surer of the labeled rows where traffic is unlike them, but then they could say
    little of a new model anyway.
    """
    labeled, pool = (
        rows.take(np.random.default_rng(0).permutation(len(rows))[:_MOST_ROWS])
        for rows in (labeled, pool)
    )
    accuracy = (predicted_classes(model, labeled, "cpu") == labeled.table["label"]).mean()
    ours, theirs = (model.predict(rows, device="cpu").max(axis=1) for rows in (labeled, pool))
    surer = mannwhitneyu(ours, theirs).statistic / (len(ours) * len(theirs))
    return bool(accuracy >= _FLAWLESS or surer > _SURER)
