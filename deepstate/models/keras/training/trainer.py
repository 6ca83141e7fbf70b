"""The steps of training for a Keras model: on the kernels if they can take it, or else by Keras."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np
from keras import losses

from deepstate.models.batches import Fields, Index, Method
from deepstate.models.errors import NotTrainableError
from deepstate.models.inputs import Array, Inputs
from deepstate.models.keras import cudnn, runtime
from deepstate.models.keras.copying import seeded, suits_xla
from deepstate.models.keras.internals import as_functional, seed_states
from deepstate.models.keras.outputs import Form, as_probabilities, class_tensor
from deepstate.models.keras.tracing.tracer import KerasTracer
from deepstate.models.keras.training.shapes import shape_of
from deepstate.models.recurrent.training.trainer import on_kernels
from deepstate.models.training import Plan, Trainer

# XLA halves the time of a step on a CPU, but each shape takes seconds to compile.
_STEPS_WORTH_COMPILING = 150


@contextmanager
def training(model: keras.Model, plan: Plan) -> Iterator[Trainer]:
    """The model is left with the trainer's weights."""
    with runtime.running_on(plan.device), seeded(plan.seed):
        form = KerasTracer(model, plan.inputs, plan.device).form
        # Only the kernels know the second target, which for text is worth more than a GPU's speed.
        on_cpu = plan.device == "cpu" or (plan.vectors is not None and plan.inputs.tokens)
        # On the kernels, sigmoids are each for itself and all else is a softmax.
        if on_cpu and (form == "sigmoids") == plan.multi_label and (shape := shape_of(model, form)):
            with on_kernels(shape, model.get_weights(), plan) as trainer:
                yield trainer
            model.set_weights(trainer.get_weights())
        else:
            yield KerasTrainer(model, form, plan)


class KerasTrainer:
    """A `Trainer`. It leaves the model's own `compile` alone."""

    def __init__(self, model: keras.Model, form: Form, plan: Plan) -> None:
        if (functional := as_functional(model)) is None:
            raise NotTrainableError(
                "A subclassed model cannot be retrained here. Name your own training function "
                "in `train.function`."
            )
        if not model.trainable_weights:
            raise NotTrainableError("Every weight of the model is frozen. Let some learn.")
        if cudnn.would_fail(model):
            cudnn.switch_off(model)
        random = np.random.default_rng(plan.seed)
        for state in seed_states(model):
            state.assign(np.array([random.integers(2**31 - 1), 0], state.dtype))
        self._plan, self._form = plan, form
        self._columns = slice(1 if form in ("sigmoid", "logit") else 0, None)
        self._network = keras.Model(_single(functional.inputs), class_tensor(model))
        self._adam = keras.optimizers.Adam(global_clipnorm=1.0)
        categorical = form in ("softmax", "logits")
        loss = losses.CategoricalCrossentropy if categorical else losses.BinaryCrossentropy
        long = len(plan.steps) >= _STEPS_WORTH_COMPILING
        # On a GPU Keras knows best: XLA would shut out cuDNN.
        ours_to_say = runtime.NAME == "tensorflow" and plan.device == "cpu"
        self._network.compile(
            self._adam,
            loss(from_logits=form in ("logits", "logit")),
            jit_compile=long and suits_xla(model) if ours_to_say else "auto",
        )
        self._crop = _cropper(self._network, plan.inputs) if long else list

    def step(self, rows: Index, rate: float) -> float:
        self._adam.learning_rate.assign(np.float32(rate))
        batch = self._crop(self._plan.noisy(self._plan.inputs.batch(rows)))
        tensors = _single([runtime.to_tensor(x) for x in batch])
        return float(
            self._network.train_on_batch(tensors, self._plan.wanted(rows)[:, self._columns])
        )

    def predict(self, inputs: Inputs) -> Array:
        def work(rows: Index) -> Fields:
            tensors = _single([runtime.to_tensor(x) for x in inputs.batch(rows)])
            return {"output": self._network.predict_on_batch(tensors)}

        method = Method(work, min(len(inputs), 256), fixed=True)
        output = method.on(np.arange(len(inputs)))["output"]
        return runtime.to_numpy(as_probabilities(output, self._form))

    def get_weights(self) -> list[Array]:
        return list(self._network.get_weights())

    def set_weights(self, weights: list[Array]) -> None:
        self._network.set_weights(weights)


def _single(parts: list[Any]) -> Any:
    return parts[0] if len(parts) == 1 else parts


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
