"""Train a classifier in place toward a teacher's probabilities."""

import logging
import math
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np
from keras import losses

from deepstate.models.errors import Diverged
from deepstate.models.keras import backend
from deepstate.models.keras.copying import seeded
from deepstate.models.keras.inputs import Array, Inputs, refuse_non_finite
from deepstate.models.keras.outputs import Form
from deepstate.models.keras.signature import is_plain
from deepstate.models.keras.tracing.session import Session
from deepstate.models.keras.training.fit import classes_only, reseed
from deepstate.models.keras.training.shapes import shape_of
from deepstate.models.recurrent.training.trainer import Trainer
from deepstate.models.training import History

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
    seen, noticed = [], time.monotonic()
    with _stepping(model, rows, form, seed) as step:
        for batch, rate in steps:
            first, *others = rows.batch(batch)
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


@contextmanager
def _stepping(model: keras.Model, rows: Inputs, form: Form, seed: int) -> Iterator[Step]:
    if shape := shape_of(model, form):
        trainer = Trainer(shape, model.get_weights(), seed)
        with trainer.running() as own_step:
            yield lambda inputs, targets, rate: own_step(inputs[0], targets, rate)
        model.set_weights(trainer.weights)
        return

    network, optimizer = classes_only(model), keras.optimizers.Adam(global_clipnorm=1.0)
    categorical = form in ("softmax", "logits")
    loss = losses.CategoricalCrossentropy if categorical else losses.BinaryCrossentropy
    # On a GPU Keras knows best: XLA would shut out cuDNN.
    xla = is_plain(model) if backend.NAME == "tensorflow" and not backend.on_gpu() else "auto"
    network.compile(optimizer, loss(from_logits=form in ("logits", "logit")), jit_compile=xla)
    crop = _cropper(network, rows)

    def step(inputs: list[Array], targets: Array, rate: float) -> float:
        optimizer.learning_rate.assign(np.float32(rate))
        batch = [backend.to_tensor(x) for x in crop(inputs)]
        return float(network.train_on_batch(batch if len(batch) > 1 else batch[0], targets))

    with seeded(seed):
        reseed(model, np.random.default_rng(seed))
        yield step


def _cropper(network: keras.Model, rows: Inputs) -> Callable[[list[Array]], list[Array]]:
    """Cuts a batch's padding off, to one of a few lengths, if the model ignores padding."""
    x, *others = rows.arrays
    if others or x.ndim < 2 or x.dtype == object:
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
