"""Which classes a model mistakes for which."""

from dataclasses import dataclass

import pandas as pd

from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.records import Cutoff, Metrics

_MOST_CLASSES = 12
_MOST_PAIRS = 4


@dataclass(frozen=True)
class Confusion:
    """`counts[i][j]` rows of class `shown[i]`, which has `totals[i]`, were called `shown[j]`."""

    shown: list[str]
    hidden: int
    counts: list[list[int]]
    totals: list[int]
    pairs: list[tuple[str, str, int]]


def confusion_of(workspace: WorkspaceFolder, model: int) -> Confusion | None:
    """On the test rows and their variants. None until a closed round has evaluated the model."""
    for round_ in reversed(workspace.closed_rounds()):
        cutoff = Cutoff.read(round_.cutoff)
        tested = Metrics.read(round_.metrics).accuracy_before
        if tested and model in (round_.number, cutoff.model):
            side = "after" if model == round_.number else "before"
            table = pd.read_parquet(round_.predictions, columns=["label", side])
            names = workspace.resolution().renames(cutoff.entries)
            table = table.replace(names)
            return count_confusion(table["label"], table[side], workspace.classes())
    return None


def count_confusion(
    labels: "pd.Series[str]", guesses: "pd.Series[str]", classes: list[str]
) -> Confusion:
    """Of many classes, the matrix keeps those that take part in the commonest mistakes."""
    counts = pd.crosstab(labels, guesses).reindex(index=classes, columns=classes, fill_value=0)
    matrix = counts.to_numpy()
    mistakes = [
        (classes[i], classes[j], int(matrix[i, j]))
        for i, j in zip(*matrix.nonzero(), strict=True)
        if i != j
    ]
    mistakes.sort(key=lambda pair: -pair[2])
    worst = dict.fromkeys([*(name for pair in mistakes for name in pair[:2]), *classes])
    shown = sorted(list(worst)[:_MOST_CLASSES], key=classes.index)
    return Confusion(
        shown,
        len(classes) - len(shown),
        counts.loc[shown, shown].to_numpy().tolist(),
        counts.loc[shown].sum(axis=1).tolist(),
        mistakes[:_MOST_PAIRS],
    )
