"""What a model is to learn, and the one loop that teaches it, whatever takes the steps."""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from deepstate.datasets.rows import Rows
from deepstate.models.batches import Index
from deepstate.models.errors import Diverged
from deepstate.models.inputs import Array, Inputs
from deepstate.models.options import TrainOptions
from deepstate.models.preprocessing import words
from deepstate.models.subwords import PretrainedSubwords

log = logging.getLogger(__name__)

BATCH_SIZE, LEARNING_RATE = 64, 0.008
# Training has about this many updates times steps of a row, within these bounds on the updates.
# So it takes about as long for short rows as for long ones.
_WORK, _STEPS = 45_000, (500, 1500)
_MOST_PASSES = 30
_BATCHES_SORTED = 8
# The fewest steps that count as an epoch and, with no validation to stop by, the most.
_SHORTEST_EPOCH, _LONGEST_EPOCH = 20, 100
_SECONDS_BETWEEN_NOTICES = 10

# A step of Adam: the positions of a batch of rows, and the learning rate.
Step = tuple[Index, float]


@dataclass(frozen=True)
class TrainingSet:
    """Rows, and the output that is wanted for each.

    Attributes:
        rows: their `label` is a person's, or missing where the target is a teacher's guess.
        classes: the model's own, then any that join its head.
        targets: (rows, classes) probabilities. With many classes, half precision saves much.
        weights: (rows,), how often each row is drawn, relative to the others.
        validation: labeled rows that are never trained on. With any, the best epoch is kept.
        max_vocabulary: the size to which a text model's vocabulary may grow; 0 leaves it as it is.
        vectors: (rows, width), the teacher's features of each row; zeros where unknown.
        pretrained: the subwords of the teacher's sentence encoder.
        spliced: how many of the rows are made of others, and so call for no further steps.
    """

    rows: Rows
    classes: list[str]
    targets: Array
    weights: NDArray[np.float32]
    validation: Rows
    max_vocabulary: int = 0
    vectors: NDArray[np.float32] | None = None
    pretrained: PretrainedSubwords | None = None
    spliced: int = 0

    def steps(self, options: TrainOptions, seed: int, frame: int = 1) -> list[Step]:
        """`frame` is how many of a row's steps the model reads at once."""
        size, lengths = options.batch_size or BATCH_SIZE, -(-self._lengths() // frame)
        rows = len(self.rows) - self.spliced
        if options.epochs:
            count = options.epochs * math.ceil(rows / size)
        else:
            usual = np.clip(_WORK / max(lengths.mean(), 1), *_STEPS) * BATCH_SIZE
            count = math.ceil(min(usual, _MOST_PASSES * rows) / size)
        rate = options.learning_rate or LEARNING_RATE
        return draw_steps(self.weights, lengths, count, size, rate, seed)

    def _lengths(self) -> NDArray[np.int64]:
        """(rows,), about how many steps the model takes through each."""
        table, values = self.rows.table, self.rows.values
        if values is None:
            return np.array([len(words(text)) for text in table["text"]])
        return np.asarray(table.get("length", np.full(len(values), values.shape[1])))


def draw_steps(
    weights: Array, lengths: Array, count: int, size: int, rate: float, seed: int
) -> list[Step]:
    """`count` batches of `size` rows. The rate warms up to `rate`, and then falls to zero.

    Each row is drawn as often as its weight says, to within one time. A batch holds rows of about
    one length, so that little of it is padding.
    """
    rng = np.random.default_rng(seed)
    order, total = rng.permutation(len(weights)), count * size
    bounds = np.cumsum(weights[order], dtype=np.float64)
    points = (np.arange(total) + rng.random()) / total * bounds[-1]
    drawn = rng.permutation(order[np.searchsorted(bounds, points)])
    stretch = np.arange(total) // (_BATCHES_SORTED * size)
    batches = drawn[np.lexsort((lengths[drawn], stretch))].reshape(count, size)

    # Adam's first steps are as large as they can be, and would undo what a model has learnt.
    step = np.arange(count)
    warm_up = np.minimum((step + 1) / np.clip(count // 10, 1, 50), 1)
    rates = rate * warm_up * (1 + np.cos(np.pi * step / count)) / 2
    return list(zip(rng.permutation(batches), rates.tolist(), strict=True))


@dataclass(frozen=True)
class Plan:
    """A training set as a network reads it.

    Attributes:
        noise: changes a batch of the first input.
        vectors: (rows, width), of length 1 or 0: a second target for what the head reads.
        multi_label: whether each target is one class's own probability.
    """

    inputs: Inputs
    targets: Array
    steps: list[Step]
    seed: int
    device: str
    noise: Callable[[Array], Array] | None = None
    vectors: Array | None = None
    multi_label: bool = False

    @property
    def labels(self) -> NDArray[np.int32]:
        """As `Labeled` has them."""
        labels = self.targets >= 0.5 if self.multi_label else self.targets.argmax(axis=1)
        return np.asarray(labels, np.int32)

    def wanted(self, rows: Index) -> NDArray[np.float32]:
        return self.targets[rows].astype(np.float32)

    def noisy(self, batch: list[Array]) -> list[Array]:
        if self.noise is None:
            return batch
        first, *others = batch
        return [np.where(first == self.inputs.padding_id, first, self.noise(first)), *others]


class Labeled(NamedTuple):
    """`labels` are class numbers or, for several a row, marks of (rows, classes)."""

    inputs: Inputs
    labels: Array


class Trainer(Protocol):
    """What a backend gives to the loop, for one `Plan`."""

    def step(self, rows: Index, rate: float) -> float:
        """One step of Adam, with the gradient's norm cut to 1. Returns the mean loss."""

    def predict(self, inputs: Inputs) -> Array:
        """(rows, classes) probabilities, with the present weights."""

    def get_weights(self) -> list[Array]: ...

    def set_weights(self, weights: list[Array]) -> None: ...


@dataclass
class History:
    """One figure an epoch, and the epoch (from 1) whose weights the model was left with."""

    loss: list[float] = field(default_factory=list)
    validation_accuracy: list[float] = field(default_factory=list)
    validation_brier: list[float] = field(default_factory=list)
    best_epoch: int = 0


def train(
    trainer: Trainer, plan: Plan, validation: Labeled | None = None, patience: float = math.inf
) -> History:
    """Take the plan's steps. The same seed gives the same weights.

    With `validation`, the epoch with the best Brier score is kept: unlike the loss, that score is
    not ruled by a few confident mistakes. Training stops after `patience` epochs with no better.
    """
    epoch = max(math.ceil(len(plan.inputs) / len(plan.steps[0][0])), _SHORTEST_EPOCH)
    if validation is None:
        epoch = min(epoch, _LONGEST_EPOCH)
    history, best, noticed = History(), [], time.monotonic()
    for start in range(0, len(plan.steps), epoch):
        losses: list[float] = []
        for rows, rate in plan.steps[start : start + epoch]:
            losses.append(trainer.step(rows, rate))
            if not math.isfinite(losses[-1]):
                break
            if time.monotonic() - noticed > _SECONDS_BETWEEN_NOTICES:
                noticed, done = time.monotonic(), start + len(losses)
                log.info("Training: step %d of %d, loss %.3f", done, len(plan.steps), losses[-1])
        weights = trainer.get_weights()
        if not all(np.isfinite(values).all() for values in [np.array(losses), *weights]):
            raise Diverged(
                f"Training diverged in step {start + len(losses)}: the loss is not finite. Lower "
                "the learning rate (train.learning_rate), or check how the inputs are scaled."
            )
        history.loss.append(float(np.mean(losses)))
        if validation is not None:
            _score(history, trainer.predict(validation.inputs), validation.labels)
        scores = history.validation_brier
        if not scores or scores[-1] <= min(scores):
            best, history.best_epoch = weights, len(history.loss)
        if len(history.loss) - history.best_epoch >= patience:
            break
    trainer.set_weights(best or weights)
    return history


def _score(history: History, probabilities: Array, labels: Array) -> None:
    if labels.ndim == 1:
        truth = labels[:, None] == np.arange(probabilities.shape[1])
        right = probabilities.argmax(axis=1) == labels
    else:
        truth, right = labels, ((probabilities >= 0.5) == labels).all(axis=1)
    history.validation_accuracy.append(float(right.mean()))
    history.validation_brier.append(float(np.square(probabilities - truth).sum(axis=1).mean()))
