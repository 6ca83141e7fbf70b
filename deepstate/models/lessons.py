"""What a model is to learn, and in which steps, whatever framework trains it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from deepstate.datasets.rows import Rows
from deepstate.models.options import TrainOptions


@dataclass
class History:
    """One figure an epoch, and the epoch (from 1) whose weights the model was left with."""

    loss: list[float] = field(default_factory=list)
    validation_accuracy: list[float] = field(default_factory=list)
    validation_brier: list[float] = field(default_factory=list)
    best_epoch: int = 0


@dataclass(frozen=True)
class Lesson:
    """Rows, and the output that is wanted for each.

    Attributes:
        rows: their `label` is a person's, or missing where the target is a teacher's guess.
        classes: the model's own, then any that join its head.
        targets: (rows, classes) probabilities.
        odds: (rows,), how often each row is drawn, relative to the others.
        validation: labeled rows that are never trained on.
    """

    rows: Rows
    classes: list[str]
    targets: NDArray[np.float32]
    odds: NDArray[np.float32]
    validation: Rows

    @property
    def has_guesses(self) -> bool:
        return bool(self.rows.table["label"].isna().any())

    def steps(self, options: TrainOptions, seed: int) -> Iterator[tuple[NDArray[np.intp], float]]:
        """For each step of Adam, the positions of a batch of rows and the learning rate."""
        size = options.batch_size or 64
        usual = 1500 if self.has_guesses else 400
        count = options.epochs * math.ceil(len(self.rows) / size) if options.epochs else usual
        peak = options.learning_rate or (0.008 if self.has_guesses else 0.002)
        odds = self.odds.astype(np.float64)
        drawn = np.random.default_rng(seed).choice(len(odds), (count, size), p=odds / odds.sum())
        return zip(drawn, (peak * schedule(count)).tolist(), strict=True)


def schedule(steps: int, decay: bool = True) -> NDArray[np.float64]:
    """(steps,): the share of the peak learning rate at each step."""
    # Adam's first steps are as large as they can be, and would undo what a model has learnt.
    step = np.arange(1, steps + 1)
    warm: NDArray[np.float64] = np.minimum(step / min(max(steps // 10, 1), 50), 1)
    if decay:
        warm *= (1 + np.cos(np.pi * (step - 1) / steps)) / 2
    return warm
