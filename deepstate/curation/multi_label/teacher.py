"""The teacher for several labels: the same Gaussian process, with a column for each class.

One class among several often hangs on a single word, which a likeness of whole texts blurs. So for
text, three more clues join the process's score, and a logistic regression over all classes at once
learns from leave-one-out answers how far to believe each.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from deepstate.curation.features.space import Features, unit_length
from deepstate.curation.measure import Mask, fit_logistic
from deepstate.curation.teacher import Teacher, fit_process

Array = NDArray[Any]

# A constant, then the factors on the score and on each clue, and how far labels may move them.
_USUAL, _SPREAD = np.array([-5.0, 11.0, 1.0, 1.0, 1.0]), np.array([2.0, 3.0, 2.0, 2.0, 2.0])
_CELLS_AT_ONCE = 200_000


@dataclass(frozen=True)
class MultiLabelTeacher:
    """Attributes:
    marks: (labeled rows, classes), with the process's own guess where nobody has said.
    names: for text, the features of each class's name.
    """

    process: Teacher
    marks: Array
    names: Features | None
    factors: Array

    def probabilities(self, features: Features, *, traffic: bool = True) -> Array:
        """(rows, classes), each class's own chance."""
        size = max(_CELLS_AT_ONCE // self.marks.shape[1], 1)
        parts = [self.marks[:0]]
        for start in range(0, len(features), size):
            part = features.take(slice(start, start + size))
            clues = self.clues(part, self.process.scores(part, traffic=traffic))
            parts.append(expit(clues @ self.factors))
        return np.vstack(parts)

    def out_of_fold(self) -> Array:
        """(labeled rows, classes): each row's chances, as learnt from all the others."""
        return np.asarray(expit(self.own_clues() @ self.factors))

    def own_clues(self) -> Array:
        return self.clues(self.process.features, self.process.left_out, left_out=True)

    def clues(self, features: Features, scores: Array, *, left_out: bool = False) -> Array:
        """(rows, classes, 5), in the order of `factors`."""
        clues = np.zeros((*scores.shape, len(_USUAL)), np.float32)
        clues[..., 0], clues[..., 1] = 1, scores
        if self.names is not None:
            grams, of_names = features.grams.sign(), self.names.grams.sign()
            clues[..., 2] = self._best_gram(grams, left_out)
            clues[..., 3] = unit_length(features.points) @ unit_length(self.names.points).T
            clues[..., 4] = np.square((grams @ of_names.T).toarray() / of_names.getnnz(axis=1))
        return clues

    def _best_gram(self, grams: Any, left_out: bool) -> Array:
        """(rows, classes): over a row's n-grams, the highest share of their rows with the class."""
        known = self.process.features.grams.sign()
        seen = np.unique(known.indices)
        known, grams = known[:, seen], grams[:, seen]
        rows, lengths = known.getnnz(axis=0)[grams.indices] + (not left_out), grams.getnnz(axis=1)
        best = np.zeros((len(lengths), self.marks.shape[1]), np.float32)
        for column, marks in enumerate(self.marks.T):
            hits = (known.T @ marks)[grams.indices] - (np.repeat(marks, lengths) if left_out else 0)
            best[:, column] = np.maximum.reduceat(np.append(hits / rows, 0), grams.indptr[:-1])
        return np.asarray(best * (lengths > 0)[:, None])


def fit_teacher(
    features: Features,
    marks: Mask,
    is_known: Mask,
    is_name: Mask,
    traffic: Mask,
    ages: Array | None = None,
    trust: Array | None = None,
) -> MultiLabelTeacher:
    """`marks` and `is_known` are (rows, classes). `is_name` marks the classes' names, in order."""
    targets = marks.astype(np.float32)
    for rows in np.unique(is_known, axis=1).T:
        if rows.any() and not rows.all():
            # Labels that lie on the process's own mean tell it nothing, as no labels would.
            columns = (is_known == rows[:, None]).all(axis=0)
            late = fit_process(features.take(rows), targets[rows][:, columns])
            targets[np.ix_(~rows, columns)] = late.scores(features.take(~rows)).clip(0, 1)
    process = fit_process(features, targets, traffic, trust, ages)
    names = features.take(is_name) if is_name.any() else None
    clues = MultiLabelTeacher(process, targets, names, _USUAL).own_clues()
    cells = ~is_name[:, None] & is_known.all(axis=0)
    factors = fit_logistic(clues[cells], marks[cells], _USUAL, _SPREAD)
    return MultiLabelTeacher(process, targets, names, factors)
