"""Train a classifier in place toward a teacher's probabilities."""

import logging
import math
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import keras
import numpy as np
from keras import losses, ops

from deepstate.models.errors import Diverged
from deepstate.models.keras import backend
from deepstate.models.keras.copying import seeded
from deepstate.models.keras.inputs import Array, Inputs, refuse_non_finite
from deepstate.models.keras.outputs import Form
from deepstate.models.keras.signature import is_plain
from deepstate.models.keras.tracing.session import Session
from deepstate.models.keras.training.fit import classes_only, reseed
from deepstate.models.lessons import History

log = logging.getLogger(__name__)

# Takes a batch's inputs, its targets and the learning rate, and returns the loss.
Step = Callable[[list[Array], Array, float], float]

_STEPS_A_FIGURE = 100
_SECONDS_BETWEEN_NOTICES = 10


def teach(
    model: keras.Model,
    inputs: Any,
    targets: Array,
    steps: Iterable[tuple[Array, float]],
    *,
    seed: int,
    disturb: Callable[[Array], Array] | None = None,
) -> History:
    """Take one step of Adam for each of `steps`: a batch's positions, and a learning rate.

    `targets` is (rows, classes) of probabilities. `disturb` changes a batch of the first input.
    The history has a mean loss for every hundred steps. The same seed gives the same weights.
    """
    session = Session(model, inputs)
    rows, form = session.inputs, session.form
    refuse_non_finite(rows)
    targets = targets[:, 1:] if form in ("sigmoid", "logit") else targets
    network, seen, noticed = classes_only(model), [], time.monotonic()
    with seeded(seed), ThreadPoolExecutor(1) as second_core:
        reseed(model, np.random.default_rng(seed))
        if backend.NAME == "tensorflow" and is_plain(model) and not backend.on_gpu():
            step, crop = _in_halves(network, form, second_core), _cropper(network, rows)
        else:
            step, crop = _whole(network, form), lambda batch: batch
        for batch, rate in steps:
            first, *others = crop(rows.batch(batch))
            seen.append(step([disturb(first) if disturb else first, *others], targets[batch], rate))
            if not math.isfinite(seen[-1]):
                break
            if time.monotonic() - noticed > _SECONDS_BETWEEN_NOTICES:
                noticed = time.monotonic()
                log.info("Training: step %d, loss %.3f", len(seen), np.mean(seen[-50:]))
    if not all(np.isfinite(values).all() for values in (seen, *model.get_weights())):
        raise Diverged(
            f"Training diverged in step {len(seen)}: the loss is not finite. Lower "
            "train.learning_rate, or check how the inputs are scaled."
        )
    starts = range(0, len(seen), _STEPS_A_FIGURE)
    means = [float(np.mean(seen[start : start + _STEPS_A_FIGURE])) for start in starts]
    return History(means, best_epoch=len(means))


def _loss(form: Form) -> Any:
    categorical = form in ("softmax", "logits")
    kind = losses.CategoricalCrossentropy if categorical else losses.BinaryCrossentropy
    return kind(from_logits=form in ("logits", "logit"))


def _whole(network: keras.Model, form: Form) -> Step:
    optimizer = keras.optimizers.Adam(global_clipnorm=1.0)
    network.compile(optimizer, _loss(form), jit_compile=False if backend.on_gpu() else "auto")

    def step(inputs: list[Array], targets: Array, rate: float) -> float:
        optimizer.learning_rate.assign(np.float32(rate))
        batch = [backend.to_tensor(x) for x in inputs]
        return float(network.train_on_batch(batch if len(batch) > 1 else batch[0], targets))

    return step


def _in_halves(network: keras.Model, form: Form, second_core: ThreadPoolExecutor) -> Step:
    """A step's matrix products are too small to share between cores, so each takes half a batch.

    Each half has its own dropout seeds and batch statistics, or it would wait for the other.
    """
    import tensorflow as tf

    loss_of, optimizer = _loss(form), keras.optimizers.Adam(global_clipnorm=1.0)
    weights = network.trainable_variables
    frozen = {id(w) for x in network._flatten_layers() if not x.trainable for w in x.weights}
    moving = [v for v in network.non_trainable_variables if id(v) not in frozen]
    optimizer.build(weights)

    def gradients(inputs: list[Any], targets: Any, state: list[Any]) -> Any:
        scope = keras.StatelessScope(list(zip(moving, state, strict=True)), collect_losses=True)
        with tf.GradientTape() as tape, scope:
            output = network(inputs if len(inputs) > 1 else inputs[0], training=True)
            loss = loss_of(targets, output) + sum(map(ops.sum, network.losses))
        found = tape.gradient(loss, [w.value for w in weights], unconnected_gradients="zero")
        after = [scope.get_current_value(v) for v in moving]
        return loss, list(map(tf.convert_to_tensor, found)), after

    def update(one: list[Any], other: list[Any], rate: Any) -> None:
        optimizer.learning_rate.assign(rate)
        optimizer.apply([(a + b) / 2 for a, b in zip(one, other, strict=True)], weights)

    half, join = (backend.compiled(function, xla=True) for function in (gradients, update))
    states = [[tf.identity(v + side if "int" in v.dtype else v) for v in moving] for side in (0, 1)]
    compiled_for: set[tuple[int, ...]] = set()

    def step(inputs: list[Array], targets: Array, rate: float) -> float:
        def run(side: int) -> Any:
            part = slice(side % len(targets), None, 2)
            with backend.running_on("cpu"):  # The second thread has not been told.
                batch = [x[part] for x in inputs]
                loss, found, states[side] = half(batch, targets[part], states[side])
            return loss, found

        # Keras's layers cannot be traced in two threads at once.
        other = second_core.submit(run, 1) if inputs[0].shape in compiled_for else None
        first, second = run(0), other.result() if other else run(1)
        compiled_for.add(inputs[0].shape)
        join(first[1], second[1], np.float32(rate))
        for variable, value in zip(moving, states[0], strict=True):
            variable.assign(value)
        return float(first[0] + second[0]) / 2

    return step


def _cropper(network: keras.Model, rows: Inputs) -> Callable[[list[Array]], list[Array]]:
    """Cuts a batch's padding off, to one of a few lengths, if the model ignores padding."""
    x, *others = rows.arrays
    if others or x.ndim < 2:
        return lambda batch: batch
    filled = (x != 0).reshape(*x.shape[:2], -1).any(axis=2)
    in_front = filled[:, -1].sum() > filled[:, 0].sum()

    def reach(filled: Array) -> Array:
        return np.asarray(filled.shape[1] - filled[:, :: 1 if in_front else -1].argmax(axis=1))

    def cut(batch: Array, size: int) -> Array:
        return batch[:, -size:] if in_front else batch[:, :size]

    # Each length is compiled apart, which takes seconds.
    lengths = reach(filled)
    usual = np.quantile(lengths, [0.5, 0.88], method="higher")
    sizes = [*np.unique(usual[usual < 0.75 * x.shape[1]]).tolist(), x.shape[1]]
    (sample,) = rows.batch(np.flatnonzero(lengths <= sizes[0])[:16])
    network.input_spec = None
    try:
        same = len(sizes) > 1 and np.allclose(
            network(cut(sample, sizes[0])), network(sample), atol=1e-5
        )
    except Exception:  # noqa: BLE001 - a layer that needs all steps fails in its own way
        same = False

    def crop(batch: list[Array]) -> list[Array]:
        longest = reach((batch[0] != 0).reshape(*batch[0].shape[:2], -1).any(axis=2)).max()
        return [cut(batch[0], next(size for size in sizes if size >= longest))]

    return crop if same else lambda batch: batch
