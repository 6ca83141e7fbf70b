"""Find the class scores among a model's outputs, and read them as probabilities."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, softmax

from deepstate.models.errors import INDEPENDENT_SIGMOIDS, not_a_classifier
from deepstate.models.inputs import Array

Form = Literal["logits", "probabilities", "independent logits"]


@dataclass(frozen=True)
class OutputActivation:
    """How scores become probabilities. A single score stands for two classes.

    Attributes:
        form: log-probabilities count as logits.
        groups: each output's class, where classes have been merged.
    """

    form: Form
    groups: tuple[int, ...] | None = None

    def __call__(self, scores: Array) -> NDArray[np.float32]:
        """(..., classes) from (..., outputs)."""
        values, single = scores.astype(np.float32, copy=False), scores.shape[-1] == 1
        if self.form == "logits":
            values = expit(values) if single else softmax(values, axis=-1)
        elif self.form == "independent logits":
            values = expit(values)
        if single:
            values = np.concatenate([1 - values, values], axis=-1)
        return values if self.groups is None else values @ membership(self.groups)


def membership(groups: Sequence[int]) -> NDArray[np.float32]:
    """(outputs, classes), 1 where the output belongs to the class."""
    return np.eye(max(groups) + 1, dtype=np.float32)[list(groups)]


def form_of(scores: Array, squashed: bool | None, multi_label: bool = False) -> Form:
    """Judged by a sample, and by whether the model is seen to end in a sigmoid."""
    bounded, sums = scores.min() >= 0 and scores.max() <= 1 + 1e-4, scores.sum(axis=1)
    if scores.shape[1] == 1:
        return "probabilities" if bounded and squashed is not False else "logits"
    if multi_label:
        return "probabilities" if bounded and squashed is not False else "independent logits"
    if squashed and abs(np.median(sums) - 1) >= 0.25:
        raise not_a_classifier(INDEPENDENT_SIGMOIDS)
    return "probabilities" if squashed or (bounded and np.allclose(sums, 1, 0, 5e-3)) else "logits"


def find_scores(shapes: Sequence[Sequence[int]], rows: int, width: int | None) -> int | None:
    """The place of the output that has one line a row, best one as wide as the last layer."""
    widths = {}
    for place, shape in enumerate(shapes):
        sizes = [size for size in shape if size != 1]
        if rows == 1 and len(sizes) <= 1:
            widths[place] = max(sizes, default=1)
        elif sizes[:1] == [rows] and len(sizes) <= 2 and rows > 1:
            widths[place] = max(sizes[1:], default=1)
    return min(widths, key=lambda place: widths[place] != width, default=None)


def stand_in_states(probabilities: Array) -> Array:
    """Where no state shows, the logarithm of the output stands in for it."""
    logs = np.log(np.maximum(probabilities, 1e-12))
    return np.asarray(logs - logs.mean(axis=1, keepdims=True), np.float32)
