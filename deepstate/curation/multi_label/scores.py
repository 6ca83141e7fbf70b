"""Figures for labels of several classes on traffic, from a sample."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from deepstate.curation.insights.by_class import LEAST_FOR_MEAN, Score, recall
from deepstate.curation.measure import UNKNOWN, Interval, Numbers, Sample
from deepstate.curation.metrics import score
from deepstate.curation.options import MetricOptions

Array = NDArray[Any]

# With fewer random labels, a bootstrap's interval is too narrow.
_LEAST_LABELS, _RESAMPLES = 30, 1000


@dataclass(frozen=True)
class OnTraffic:
    """`guesses` and the `sample`'s labels are lines of `marks`, which is (labels, classes)."""

    marks: Array
    classes: Sequence[str]
    guesses: Numbers
    sample: Sample

    def recall(self, number: int, width: float) -> Score:
        has, labels = self.marks[:, number].astype(int), self.sample.labels
        sample = replace(self.sample, labels=np.where(labels < 0, labels, has[labels.clip(0)]))
        return recall(has[self.guesses], sample, 1, width)

    def score(self, metric: MetricOptions, width: float) -> Score:
        """A label stands for the traffic that it was drawn from. Unanswered rows are left out."""
        sample = self.sample
        rows = np.flatnonzero((sample.labels >= 0) & (sample.traffic > 0))
        true, given = self.marks[sample.labels[rows]], self.marks[self.guesses[rows]]
        drawn, weights = sample.drawn[rows], (sample.weights * sample.traffic)[rows]
        labels, left = int(drawn.sum()), int((sample.labels == UNKNOWN).sum())
        lacking = max(_LEAST_LABELS - labels, 0)
        if metric.is_by_class:
            counted = np.isin(self.classes, metric.classes or self.classes)
            wanted, met = LEAST_FOR_MEAN * counted.sum(), true[drawn][:, counted].sum()
            lacking = max(lacking, int(np.ceil((wanted - met) * (labels + 1) / (met + 1))))
        if lacking and left:
            return Score(None, labels, min(lacking, left))

        def scored(own: Array) -> float:
            return score(own @ (true & given), own @ true, own @ given, self.classes, metric)

        # A row that stands only for itself is known, and so is not resampled.
        lots = np.random.default_rng(0).exponential(size=(_RESAMPLES, len(rows)))
        lots = np.where(sample.weights[rows] > 1, lots, 1)
        low, high = np.nanquantile([scored(own) for own in lots * weights], [0.025, 0.975])
        needed = int(np.ceil(labels * ((high - low) / width) ** 2)) - labels
        interval = Interval(scored(weights), float(low), float(high), labels)
        return Score(interval, labels, int(np.clip(needed, 0, left)))
