"""The figures that a round stores: accuracy on the test rows."""

from typing import Any

import pandas as pd


def accuracies(test: pd.DataFrame, guesses: "pd.Series[str]") -> dict[str, Any]:
    """Accuracy on the clean rows, on their variants, and on an even mix; overall and by class."""
    right = guesses == test["label"]

    def three(rows: "pd.Series[bool]") -> dict[str, float]:
        shares = rows.groupby(test["clean"]).mean()
        augmented = {"augmented": float(shares[False])} if False in shares else {}
        return {"clean": float(shares[True]), **augmented, "mixed": float(shares.mean())}

    by_class = {str(name): three(rows) for name, rows in right.groupby(test["label"])}
    return {**three(right), "per_class": by_class}
