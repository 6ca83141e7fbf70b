"""The user's own teacher, `teacher.function`. It may be a paid model, so it is asked once a row."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from deepstate._files import atomic
from deepstate._plugins import load_object
from deepstate.curation.features.space import content_of
from deepstate.datasets.rows import Rows, concat
from deepstate.datasets.task import Task
from deepstate.errors import InputError

Array = NDArray[Any]

_SPOT_CHECKS = 8


@dataclass
class GuessCache:
    """`guesses` are by the row's digest, and were made for these `classes`.

    `labeled` has a digest and label for each row that the function was shown. With a `path`, the
    cache outlives the process.
    """

    path: Path | None = None
    classes: list[str] = field(default_factory=list)
    labeled: set[str] = field(default_factory=set)
    guesses: dict[str, Array] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.path and self.path.is_file():
            with np.load(self.path) as stored:
                self.classes, self.labeled = (
                    stored["classes"].tolist(),
                    {*stored["labeled"].tolist()},
                )
                self.guesses = dict(zip(stored["digests"].tolist(), stored["guesses"], strict=True))

    def probabilities(
        self, function: str, labeled: Rows, rows: Rows, classes: list[str], task: Task
    ) -> Array:
        """(rows, classes). Earlier answers stand unless the function has learnt from new labels."""
        shown = labeled.table["digest"] + " " + labeled.table["label"]
        if classes != self.classes or self._has_learnt(function, labeled, rows, shown, task):
            self.guesses = {}
        self.classes, self.labeled = list(classes), {*shown}
        digests = rows.table["digest"]
        if len(new := rows.take(~digests.isin(self.guesses.keys()))):
            asked = _ask(function, labeled, new, classes, task)
            self.guesses.update(zip(new.table["digest"], asked, strict=True))
        self._save()
        return np.array([self.guesses[digest] for digest in digests]).reshape(-1, len(classes))

    def _has_learnt(
        self, function: str, labeled: Rows, rows: Rows, shown: "pd.Series[str]", task: Task
    ) -> bool:
        """Ask again about the few rows on which a learner would most change its mind.

        Those are the ones whose label is news and, after them, the ones that it was least sure of.
        """
        if {*shown} == self.labeled:
            return False
        news = labeled.take(~shown.isin(self.labeled))
        known = concat([news, rows])
        is_news = np.arange(len(known)) < len(news)
        is_cached = known.table["digest"].isin(self.guesses.keys()).to_numpy()
        known, is_news = known.take(is_cached), is_news[is_cached]
        if not len(known):
            return True
        before = np.array([self.guesses[digest] for digest in known.table["digest"]])
        wanted = before.round()
        wanted[is_news] = task.marks(known.table["label"][is_news], self.classes)
        places = np.lexsort((-np.abs(before - wanted).sum(axis=1), ~is_news))[:_SPOT_CHECKS]
        after = _ask(function, labeled, known.take(places), self.classes, task)
        return not np.allclose(after, before[places], atol=0.01)

    def _save(self) -> None:
        if self.path:
            with atomic(self.path) as temporary, temporary.open("wb") as stream:
                np.savez(
                    stream,
                    classes=self.classes,
                    labeled=sorted(self.labeled),
                    digests=list(self.guesses),
                    guesses=list(self.guesses.values()),
                )


def _ask(reference: str, labeled: Rows, rows: Rows, classes: list[str], task: Task) -> Array:
    function, labels = load_object(reference), labeled.table["label"].tolist()
    try:
        given = function(content_of(labeled), labels, content_of(rows), list(classes))
        guesses = np.asarray(given, np.float32)
    except Exception as error:
        raise InputError(
            f"teacher.function ({reference}) failed: {type(error).__name__}: {error}. It is "
            "called as f(labeled, labels, rows, classes)."
        ) from error
    fits = guesses.shape == (len(rows), len(classes)) and (np.abs(guesses - 0.5) < 0.501).all()
    if not fits or not (task.separator or np.allclose(guesses.sum(axis=1), 1, atol=1e-3)):
        kind = "a probability for each class" if task.separator else "probabilities that sum to 1"
        raise InputError(
            f"teacher.function ({reference}) must give {kind}, of shape "
            f"{len(rows), len(classes)}. It gave an array of {guesses.shape}."
        )
    return guesses.clip(0, 1)
