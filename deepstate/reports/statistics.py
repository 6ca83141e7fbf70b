"""The figures that a round stores: accuracy on the test rows, and drift."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray


def accuracies(test: pd.DataFrame, guesses: "pd.Series[str]") -> dict[str, Any]:
    """Accuracy on the clean rows, on their variants, and on an even mix; overall and by class."""
    right = guesses == test["label"]

    def three(rows: "pd.Series[bool]") -> dict[str, float]:
        shares = rows.groupby(test["clean"]).mean()
        augmented = {"augmented": float(shares[False])} if False in shares else {}
        return {"clean": float(shares[True]), **augmented, "mixed": float(shares.mean())}

    by_class = {str(name): three(rows) for name, rows in right.groupby(test["label"])}
    return {**three(right), "per_class": by_class}


Outputs = tuple[NDArray[Any], NDArray[Any]]


def drift(before: Outputs, after: Outputs, classes: Sequence[str]) -> dict[str, Any]:
    """How one model's predicted classes and confidences differ between two sets of rows.

    The sets have drifted when either difference is both large (0.1) and beyond chance (p < 0.01).
    """
    from scipy.stats import chi2_contingency, ks_2samp

    measured: dict[str, Any] = {"rows_before": len(before[0]), "new_rows": len(after[0])}
    if not len(after[0]):
        return measured
    counts = np.array([np.bincount(side[0], minlength=len(classes)) for side in (before, after)])
    shares = counts / counts.sum(axis=1, keepdims=True)
    distance = float(np.abs(shares[0] - shares[1]).sum() / 2)
    chance = float(chi2_contingency(counts[:, counts.any(axis=0)]).pvalue)
    confidence = ks_2samp(before[1], after[1], method="asymp")
    return measured | {
        "class_shares": dict(zip(classes, shares.T.tolist(), strict=True)),
        "class_distance": distance,
        "mean_confidence": [float(side[1].mean()) for side in (before, after)],
        "confidence_distance": float(confidence.statistic),
        "drifted": bool(
            (distance >= 0.1 and chance < 0.01)
            or (confidence.statistic >= 0.1 and confidence.pvalue < 0.01)
        ),
    }
