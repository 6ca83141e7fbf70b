"""Train a classifier in place: seeded, with a decaying rate and early stopping."""

import logging
import math
import threading
import time
from collections.abc import Hashable
from contextlib import ExitStack
from typing import Any

import keras
import numpy as np
from cachetools import LRUCache, cached
from keras import losses
from numpy.typing import ArrayLike

from deepstate.errors import DeepStateError, InputError
from deepstate.models.errors import Diverged
from deepstate.models.keras import backend, cudnn
from deepstate.models.keras.copying import copy_model, seeded
from deepstate.models.keras.graph import as_functional, flatten
from deepstate.models.keras.inputs import Array, Inputs, prepare, refuse_non_finite
from deepstate.models.keras.outputs import Form, class_count, class_tensor
from deepstate.models.keras.signature import is_plain, signature
from deepstate.models.keras.tracing import predict
from deepstate.models.keras.tracing.session import Session
from deepstate.models.keras.training.shapes import shape_of
from deepstate.models.recurrent.training.trainer import Shape, Trainer
from deepstate.models.training import History, schedule

__all__ = ["Diverged", "History", "copy_model", "fit"]

log = logging.getLogger(__name__)

# XLA halves the time of a step on a CPU, but takes seconds to compile.
_STEPS_WORTH_XLA = 150
_SECONDS_BETWEEN_NOTICES = 10


def fit(
    model: keras.Model,
    inputs: Any,
    labels: ArrayLike,
    *,
    validation: tuple[Any, ArrayLike] | None = None,
    epochs: int,
    batch_size: int,
    learning_rate: float,
    patience: int | None = None,
    sample_weight: ArrayLike | None = None,
    seed: int = 0,
    decay: bool = True,
    quick: bool = False,
) -> History:
    """Train with Adam. The same seed gives the same weights.

    Args:
        labels: (rows,) class numbers.
        validation: inputs and labels. The epoch with the best Brier score on them is kept; unlike
            the loss, that score is not ruled by a few confident mistakes.
        learning_rate: the peak, reached after a short warm-up. With `decay` it then falls to zero.
        patience: stop after this many epochs with no better score.
        quick: use our own trainer if it can take the model. Its weights differ from those of
            Keras, with which stored rounds must replay.

    Raises:
        Diverged: if the loss is not finite. The model then keeps the weights that it came with.
    """
    session = Session(model, inputs)
    rows, classes = session.inputs, class_count(session.program.output)
    refuse_non_finite(rows)
    targets = _targets(labels, len(rows), classes, session.form)
    weights = np.ones(len(rows), np.float32)
    weights *= 1 if sample_weight is None else np.asarray(sample_weight, np.float32)
    held = None if validation is None else prepare(model, validation[0])
    steps = math.ceil(len(rows) / batch_size)
    rates = iter(learning_rate * schedule(epochs * steps, decay))
    random = np.random.default_rng(seed)
    history, noticed = History(), time.monotonic()

    trainer: _Trainer | _OwnTrainer
    if shape := quick and shape_of(model, session.form):
        trainer = _OwnTrainer(model, shape, classes)
    else:
        trainer = _trainer_for(model, rows, session.form, epochs * steps >= _STEPS_WORTH_XLA)
    with trainer.lock, seeded(seed):
        best = original = model.get_weights()
        trainer.reset(original, random)
        for epoch in range(1, epochs + 1):
            order, total = random.permutation(len(rows)), 0.0
            for start in range(0, len(rows), batch_size):
                # A short last batch is filled up with weightless rows, to keep one compiled shape.
                places = np.arange(start, start + batch_size)
                batch = order[places % len(rows)]
                weight = weights[batch] * (places < len(rows))
                total += trainer.step(rows.batch(batch), targets[batch], weight, next(rates))
                if not math.isfinite(total):
                    break
            current = trainer.weights()
            if not (math.isfinite(total) and all(np.isfinite(w).all() for w in current)):
                model.set_weights(original)
                raise Diverged(
                    f"Training diverged in epoch {epoch}: the loss is not finite. Lower the "
                    f"learning rate (it is {learning_rate:g}), or check how the inputs are scaled."
                )
            history.loss.append(total * batch_size / len(rows))
            if validation is not None:
                _score(history, predict(trainer.model, held), np.asarray(validation[1]))
            scores = history.validation_brier
            if not scores or scores[-1] <= min(scores):
                best, history.best_epoch = current, epoch
            if time.monotonic() - noticed > _SECONDS_BETWEEN_NOTICES:
                noticed = time.monotonic()
                log.info("Training: epoch %d of %d, loss %.3f", epoch, epochs, history.loss[-1])
            if patience is not None and epoch - history.best_epoch >= patience:
                break
        model.set_weights(best)
    return history


def _targets(labels: ArrayLike, rows: int, classes: int, form: Form) -> Array:
    numbers = np.asarray(labels)
    if numbers.shape != (rows,) or not np.isin(numbers, np.arange(classes)).all():
        raise InputError(f"Training needs {rows:,} labels, each a number from 0 to {classes - 1}.")
    if form == "sigmoids":
        return np.asarray(numbers[:, None] == np.arange(classes), np.float32)
    binary = form in ("sigmoid", "logit")
    return numbers.astype(np.float32)[:, None] if binary else numbers.astype(np.int32)


def _score(history: History, probabilities: Array, labels: Array) -> None:
    truth = labels[:, None] == np.arange(probabilities.shape[1])
    history.validation_accuracy.append(float(np.mean(probabilities.argmax(axis=1) == labels)))
    history.validation_brier.append(float(np.square(probabilities - truth).sum(axis=1).mean()))


def classes_only(model: keras.Model) -> keras.Model:
    """A model that shares this one's layers, to train: it gives the class scores alone."""
    functional = as_functional(model)
    if functional is None:
        raise DeepStateError(
            "A subclassed model cannot be retrained here. Name your own training function "
            "in `train.function`."
        )
    if cudnn.would_fail(model):
        cudnn.switch_off(model)
    inputs = functional.inputs
    return keras.Model(inputs[0] if len(inputs) == 1 else inputs, class_tensor(model))


def reseed(model: keras.Model, random: np.random.Generator) -> None:
    """Draw new seeds for the model's dropout."""
    for layer in model._flatten_layers():
        for generator in layer._seed_generators:
            state = generator.state
            state.assign(np.array([random.integers(2**31 - 1), 0], state.dtype))


class _OwnTrainer:
    """The same calls, around the trainer that needs no framework. Leaving `lock` stops it."""

    def __init__(self, model: keras.Model, shape: Shape, classes: int) -> None:
        self.model, self._shape, self._classes, self.lock = model, shape, classes, ExitStack()

    def reset(self, weights: list[Array], random: np.random.Generator) -> None:
        self._trainer = Trainer(self._shape, weights, int(random.integers(2**31)))
        self._step = self.lock.enter_context(self._trainer.running())

    def weights(self) -> list[Array]:
        self.model.set_weights(self._trainer.weights)
        return list(self.model.get_weights())

    def step(self, inputs: list[Array], targets: Array, weights: Array, rate: float) -> float:
        wanted = (targets[:, None] == np.arange(self._classes)) * weights[:, None]
        return self._step(inputs[0], wanted, rate)


class _Trainer:
    """A compiled training step around `model`, which leaves the model's own `compile` alone."""

    def __init__(self, model: keras.Model, form: Form, xla: bool) -> None:
        self.model = model
        self.lock = threading.Lock()
        self._wrapper = classes_only(model)
        self._single = len(self._wrapper.inputs) == 1
        categorical = form in ("softmax", "logits")
        loss = losses.SparseCategoricalCrossentropy if categorical else losses.BinaryCrossentropy
        self._optimizer = keras.optimizers.Adam(global_clipnorm=1.0)
        # On a GPU Keras knows best: XLA would shut out cuDNN.
        forced = backend.NAME == "tensorflow" and not backend.on_gpu()
        self._wrapper.compile(
            self._optimizer,
            loss(from_logits=form in ("logits", "logit")),
            jit_compile=xla if forced else "auto",
        )
        self._optimizer.build(self._wrapper.trainable_variables)

    def reset(self, weights: list[Array], random: np.random.Generator) -> None:
        self.model.set_weights(weights)
        for variable in self._optimizer.variables:
            variable.assign(np.zeros(variable.shape, variable.dtype))
        reseed(self.model, random)

    def weights(self) -> list[Array]:
        return list(self.model.get_weights())

    def step(self, inputs: list[Array], targets: Array, weights: Array, rate: float) -> float:
        self._optimizer.learning_rate.assign(np.float32(rate))
        batch = [backend.to_tensor(x) for x in inputs]
        return float(
            self._wrapper.train_on_batch(batch[0] if self._single else batch, targets, weights)
        )


def _trainer_for(model: keras.Model, rows: Inputs, form: Form, xla: bool) -> _Trainer:
    """Models of one architecture take turns in one private copy, which compiles once."""
    if not is_plain(model):
        return _Trainer(model, form, xla=False)
    shape = signature(model, flatten(model, rows.batch(slice(1))))
    return _shared_trainer((shape, form, xla, backend.on_gpu()), model, form, xla)


@cached(LRUCache(4), lambda key, *_: key, threading.Lock())
def _shared_trainer(key: Hashable, model: keras.Model, form: Form, xla: bool) -> _Trainer:
    return _Trainer(copy_model(model), form, xla)
