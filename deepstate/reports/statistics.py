"""The figures that a round stores: accuracy on the test rows."""

from typing import Any

import pandas as pd

from deepstate.curation.metrics import score_guesses
from deepstate.datasets.task import ONE_CLASS, Task


def accuracies(
    test: pd.DataFrame, guesses: "pd.Series[str]", task: Task = ONE_CLASS
) -> dict[str, Any]:
    """Accuracy on the clean rows, on their variants, and on an even mix; overall and by class."""
    right = guesses == test["label"]

    def three(rows: "pd.Series[bool]") -> dict[str, float]:
        shares = rows.groupby(test["clean"]).mean()
        augmented = {"augmented": float(shares[False])} if False in shares else {}
        return {"clean": float(shares[True]), **augmented, "mixed": float(shares.mean())}

    classes, clean = sorted(task.counts(test["label"])), test["clean"]
    true, given = (task.marks(labels, classes).T for labels in (test["label"], guesses))
    found = zip(classes, given, true, strict=True)
    by_class = {name: three(pd.Series(own, test.index)[rows]) for name, own, rows in found}
    figures: dict[str, Any] = three(right)
    if task.separator:
        figures["micro_f1"] = score_guesses(task, "micro_f1", test["label"][clean], guesses[clean])
    return figures | {"per_class": by_class}
