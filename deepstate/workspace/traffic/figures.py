"""The figures of a model on traffic. `status`, the report and the notices all take them here."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from deepstate._files import read_json
from deepstate.curation.insights.by_class import Score, mean_score, recall
from deepstate.curation.measure import UNANSWERED, WIDTH, Interval, labels_needed, measure
from deepstate.curation.multi_label.scores import OnTraffic
from deepstate.curation.options import MetricOptions
from deepstate.labeling.resolve import Resolution
from deepstate.workspace.batches import current_batch
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.traffic.measurement import CURVE, Reading, readings


@dataclass(frozen=True)
class Field:
    """A model's error on the pool as one round had it."""

    reading: Reading
    error: Interval

    @property
    def model(self) -> int:
        return self.reading.model

    @property
    def rows(self) -> int:
        """Those that are not retired, with their repeats."""
        stored = self.reading.stored
        return int(stored.counts.sum()) if len(stored.counts) else len(stored.guesses)

    @property
    def unanswered(self) -> int:
        """Rows that were handed out and have no label."""
        sample = self.reading.sample
        return int(((sample.labels == UNANSWERED) & (sample.traffic > 0)).sum())

    @property
    def unreached(self) -> int:
        """Rows that have come in since the last random sample."""
        sample = self.reading.sample
        return int(((sample.inclusion == 0) & (sample.weights == 0) & (sample.traffic > 0)).sum())

    def needed(self, width: float = WIDTH) -> int:
        return labels_needed(self.reading.guesses, self.reading.sample, width)

    def recalls(self, width: float = WIDTH) -> dict[str, Score]:
        if by_class := self._by_class:
            return {name: by_class.recall(n, width) for n, name in enumerate(by_class.classes)}
        guesses, sample = self.reading.guesses.classes, self.reading.sample
        classes = enumerate(self.reading.classes)
        return {name: recall(guesses, sample, number, width) for number, name in classes}

    def score(self, metric: MetricOptions, width: float = WIDTH) -> Score:
        reading, error = self.reading, self.error
        if metric.name in ("accuracy", "exact_match"):
            right = Interval(1 - error.estimate, 1 - error.high, 1 - error.low, error.labels)
            return Score(right if error.labels else None, error.labels, self.needed(width))
        if self._by_class:
            return self._by_class.score(metric, width)
        numbers = np.flatnonzero(np.isin(reading.classes, metric.classes or reading.classes))
        guesses, is_f1 = reading.guesses.classes, metric.name == "macro_f1"
        return mean_score(guesses, reading.sample, numbers.tolist(), width, f1=is_f1)

    @cached_property
    def _by_class(self) -> OnTraffic | None:
        """None where a row has one class."""
        reading, task = self.reading, self.reading.task
        if task.separator is None:
            return None
        classes = list(task.counts(reading.classes))
        marks = task.marks(reading.classes, classes)
        return OnTraffic(marks, classes, reading.guesses.classes, reading.sample)

    def to_json(self) -> dict[str, Any]:
        return {"model": self.model, **interval_json(self.error)}


def interval_json(interval: Interval) -> dict[str, Any]:
    shares = {key: round(getattr(interval, key), 6) for key in ("estimate", "low", "high")}
    return shares | {"labels": interval.labels}


def field_of(
    workspace: WorkspaceFolder, known: Resolution, model: int, until: int | None = None
) -> Field | None:
    """None before any label, and for a model that only an earlier DeepState has measured.

    `until` leaves out the rounds after that one.
    """
    partly = None
    for reading in readings(workspace, known, model):
        has_labels = (reading.sample.labels[reading.stored.places] >= 0).any()
        if reading.round.number <= (until or np.inf) and has_labels:
            field = Field(reading, measure(reading.guesses, reading.sample))
            # Answers that are still to come would only widen the interval.
            if reading.round.cutoff.is_file() or not known.pending(current_batch(reading.round)):
                return field
            partly = field
    return partly


def stored_curve(workspace: WorkspaceFolder) -> dict[str, Any]:
    """The newest `curve` and `saving`, each of which may be None."""
    paths = (round_.measurement / CURVE for round_ in reversed(workspace.closed_rounds()))
    return next((read_json(p) for p in paths if p.is_file()), {"curve": None, "saving": None})
