"""The metric that a team cares about: its score, and how much each class counts toward it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from deepstate.curation.options import MetricOptions
from deepstate.datasets.task import Task
from deepstate.errors import InputError, did_you_mean

Array = NDArray[Any]


def score(
    hits: Array, true: Array, guessed: Array, classes: Sequence[str], metric: MetricOptions
) -> float:
    """From each class's count of right guesses, true rows and guesses. Higher is better.

    Counts may be weighted. A class with less than half a row is left out of the mean; NaN if that
    leaves none.
    """
    if metric.name in ("accuracy", "exact_match"):
        return float(hits.sum() / guessed.sum()) if guessed.any() else np.nan
    if metric.name == "micro_f1":
        return float(2 * hits.sum() / (true + guessed).sum()) if (true + guessed).any() else np.nan
    counted = true >= 0.5
    if metric.name == "recall":
        counted &= np.isin(classes, metric.classes)
    among = true if metric.name == "recall" else (true + guessed) / 2
    return float(np.mean(hits[counted] / among[counted])) if counted.any() else np.nan


def score_guesses(task: Task, metric: str | MetricOptions, labels: Any, guesses: Any) -> float:
    """From each row's true and guessed label. Where neither has any class, micro F1 is 1."""
    metric = MetricOptions.model_validate(metric)
    if metric.name in ("accuracy", "exact_match"):
        return float(np.mean(np.asarray(labels, object) == np.asarray(guesses, object)))
    classes = sorted(task.counts([*labels, *guesses]))
    true, given = (task.marks(own, classes) for own in (labels, guesses))
    counts = [marks.sum(axis=0) for marks in (true & given, true, given)]
    return score(counts[0], counts[1], counts[2], classes, metric) if classes else 1.0


def class_weights(shares: Array, classes: Sequence[str], metric: MetricOptions) -> Array:
    """(classes,): how much a row of each class counts, given the classes' shares of traffic.

    The mean over traffic is 1. No class counts more than if it had a twentieth of an even share.
    """
    weights = 1 / np.maximum(shares, 0.05 / len(shares))
    if not metric.is_by_class:
        weights = np.ones(len(shares))
    elif metric.name == "recall":
        weights = np.where(np.isin(classes, metric.classes), 2 * weights, 1)
    return np.asarray(weights / (weights @ shares))


def check_metric(metric: MetricOptions, classes: Sequence[str]) -> None:
    for name in metric.classes:
        if name not in classes:
            raise InputError(
                f'metric.classes names "{name}", which is not a class.{did_you_mean(name, classes)}'
            )
