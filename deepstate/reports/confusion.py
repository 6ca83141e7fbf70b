"""Which classes labelers found the model to mistake for which."""

from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import pandas as pd

from deepstate.datasets.store import StoredRows
from deepstate.labeling.resolve import Resolution
from deepstate.workspace.batches import current_batch
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.layout import RoundFolder
from deepstate.workspace.records import Opening

_MOST_CLASSES = 12
_MOST_PAIRS = 5
_RECENT_BATCHES = 3


class Tally(NamedTuple):
    errors: int
    rows: int


@dataclass(frozen=True)
class Confusion:
    """`counts[i][j]` rows of class `shown[i]`, which has `totals[i]`, were called `shown[j]`."""

    shown: list[str]
    hidden: int
    counts: list[list[int]]
    totals: list[int]
    pairs: list[tuple[str, str, int]]


def answered_rows(round_: RoundFolder, known: Resolution) -> pd.DataFrame:
    """The batch's rows that have a `label`: `id`, `sampled`, and the picking model's `guess`."""
    picks = pd.read_parquet(round_.picks, columns=["id", "sampled"])
    rows = picks.merge(StoredRows(round_.batch).table(["id", "guess"]).astype("str"), on="id")
    names = known.renames(Opening.read(round_.opening).entries)
    labels = pd.array([known.outcome(row).label for row in rows["id"]], dtype="str")
    guesses = known.task.relabeled(rows["guess"], names)
    return rows.assign(guess=guesses, label=labels).dropna(subset="label")


def errors_found(round_: RoundFolder, known: Resolution) -> tuple[Tally, Tally]:
    """Among the round's labeled picks, and in its random sample."""
    rows = answered_rows(round_, known)
    wrong = rows["label"] != rows["guess"]
    picked, sampled = wrong[~rows["sampled"]], wrong[rows["sampled"]]
    return Tally(int(picked.sum()), len(picked)), Tally(int(sampled.sum()), len(sampled))


def recent_answers(workspace: WorkspaceFolder, known: Resolution) -> pd.DataFrame:
    """Those of the last batches that have any, each row once, with its first guess."""
    batches = (answered_rows(r, known) for r in reversed(workspace.rounds()) if current_batch(r))
    recent = list(islice((rows for rows in batches if len(rows)), _RECENT_BATCHES))
    if not recent:
        return pd.DataFrame(columns=["id", "guess", "label"])
    return pd.concat(recent, ignore_index=True).drop_duplicates("id", keep="last")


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
