"""What a model is to learn, and in which steps, whatever framework trains it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from deepstate.datasets.rows import Rows
from deepstate.models.options import TrainOptions
from deepstate.models.preprocessing import words

# Training has about this many updates times steps of a row, within these bounds on the
# updates. So it takes about as long for short rows as for long ones.
_WORK, _STEPS = 45_000, (500, 1500)
_MOST_PASSES = 30
_BATCHES_SORTED = 8


@dataclass
class History:
    """One figure an epoch, and the epoch (from 1) whose weights the model was left with."""

    loss: list[float] = field(default_factory=list)
    validation_accuracy: list[float] = field(default_factory=list)
    validation_brier: list[float] = field(default_factory=list)
    best_epoch: int = 0


@dataclass(frozen=True)
class TrainingSet:
    """Rows, and the output that is wanted for each.

    Attributes:
        rows: their `label` is a person's, or missing where the target is a teacher's guess.
        classes: the model's own, then any that join its head.
        targets: (rows, classes) probabilities.
        weights: (rows,), how often each row is drawn, relative to the others.
        validation: labeled rows that are never trained on. With any, the best epoch is kept.
        max_vocabulary: the size to which a text model's vocabulary may grow; 0 leaves it as it is.
    """

    rows: Rows
    classes: list[str]
    targets: NDArray[np.float32]
    weights: NDArray[np.float32]
    validation: Rows
    max_vocabulary: int = 0

    def steps(self, options: TrainOptions, seed: int) -> Iterator[tuple[NDArray[np.intp], float]]:
        """For each step of Adam, the positions of a batch of rows and the learning rate.

        A batch holds rows of about one length, so that little of it is padding.
        """
        size, lengths = options.batch_size or 64, self._lengths()
        if options.epochs:
            count = options.epochs * math.ceil(len(self.rows) / size)
        else:
            usual = np.clip(_WORK / lengths.mean(), *_STEPS) * 64
            count = math.ceil(min(usual, _MOST_PASSES * len(self.rows)) / size)
        peak = options.learning_rate or 0.008
        rng, weights = np.random.default_rng(seed), self.weights.astype(np.float64)
        drawn = rng.choice(len(weights), count * size, p=weights / weights.sum())
        stretch = np.arange(len(drawn)) // (_BATCHES_SORTED * size)
        batches = drawn[np.lexsort((lengths[drawn], stretch))].reshape(count, size)
        return zip(rng.permutation(batches), (peak * schedule(count)).tolist(), strict=True)

    def _lengths(self) -> NDArray[np.int64]:
        """(rows,), about how many steps the model takes through each."""
        table, values = self.rows.table, self.rows.values
        if values is None:
            return np.array([len(words(text)) for text in table["text"]])
        return np.asarray(table.get("length", np.full(len(values), values.shape[1])))


def schedule(steps: int, decay: bool = True) -> NDArray[np.float64]:
    """(steps,): the share of the peak learning rate at each step."""
    # Adam's first steps are as large as they can be, and would undo what a model has learnt.
    step = np.arange(1, steps + 1)
    warm: NDArray[np.float64] = np.minimum(step / min(max(steps // 10, 1), 50), 1)
    if decay:
        warm *= (1 + np.cos(np.pi * (step - 1) / steps)) / 2
    return warm
