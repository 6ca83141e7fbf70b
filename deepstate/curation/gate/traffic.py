"""Both models on pool rows that training left out.

The rows that were drawn at random have people's labels, but are few. On the probe, a tenth of the
unlabeled rows, the teacher's probabilities stand in for labels.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from deepstate.curation.data import Data
from deepstate.curation.gate.guard import guesses_of
from deepstate.curation.gate.verdict import Change
from deepstate.curation.metrics import score
from deepstate.curation.options import MetricOptions
from deepstate.curation.study import Study
from deepstate.models.protocol import Model

Array = NDArray[Any]

# All guesses together count as at most this many labels, so that enough labels overrule them.
_WORTH_OF_GUESSES = 300
_RESAMPLES = 200


@dataclass(frozen=True)
class Traffic:
    """Arrays have a line for each row.

    Attributes:
        truth: (rows, classes), a person's label as a one-hot row, or the teacher's probabilities.
        before, after, teacher: the class numbers that each of them gives.
    """

    classes: list[str]
    truth: Array
    is_labeled: NDArray[np.bool_]
    weights: Array
    before: Array
    after: Array
    teacher: Array

    def change(self, metric: MetricOptions, level: float, seed: int) -> Change:
        """The candidate's gain, with an interval by the bootstrap. NaN if no row bears on it."""

        def gain(weights: Array) -> float:
            after, before = (self.confusion(side, weights) for side in (self.after, self.before))
            return score(after, self.classes, metric) - score(before, self.classes, metric)

        if np.isnan(mean := gain(self.weights)):
            return Change(mean, mean, mean)
        draws = np.random.default_rng(seed).exponential(size=(_RESAMPLES, len(self.weights)))
        gains = [mean, *map(gain, draws * self.weights)]
        return Change(mean, *map(float, np.nanquantile(gains, [(1 - level) / 2, (1 + level) / 2])))

    def confusion(self, guesses: Array, weights: Array) -> Array:
        """(true, guessed) expected counts."""
        counts = np.zeros((len(self.classes), len(self.classes)))
        np.add.at(counts, guesses, self.truth * weights[:, None])
        return counts.T

    def gains_by_class(self) -> "pd.Series[float]":
        """Each class's part of the change in accuracy."""
        after, before = (self.confusion(side, self.weights) for side in (self.after, self.before))
        return pd.Series(np.diag(after - before) / self.weights.sum(), self.classes)


def traffic_of(model: Model, candidate: Model, data: Data, study: Study, device: str) -> Traffic:
    labels = data.answers.iloc[study.rows]
    places = np.flatnonzero(study.is_probe | labels.notna().to_numpy())
    rows, labels = data.rows(study.rows[places]), labels.iloc[places]
    classes = pd.Index([*study.classes, *labels.dropna()]).unique()
    known, truth = labels.notna().to_numpy(), np.zeros((len(places), len(classes)))
    truth[~known, : len(study.classes)] = study.probabilities[places[~known]]
    truth[known, classes.get_indexer(pd.Index(labels.dropna()))] = 1
    weights = np.full(len(places), min(_WORTH_OF_GUESSES / max((~known).sum(), 1), 1.0))
    if known.any():
        stands_for = rows.table["id"][known].map(data.held).to_numpy(float)
        # Unequal odds of being drawn make a sample worth fewer rows than it has (Kish 1965).
        weights[known] = stands_for * stands_for.sum() / np.square(stands_for).sum()
    before, after = (
        classes.get_indexer(pd.Index(guesses_of(one, rows, device))) for one in (model, candidate)
    )
    teacher = study.alone[places].argmax(axis=1)
    return Traffic(classes.tolist(), truth, known, weights, before, after, teacher)
