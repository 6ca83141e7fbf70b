"""Trace and train small models on one device, so that devices can be compared."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from deepstate.models.inputs import Array
from deepstate.models.keras import backend, tracing
from deepstate.models.keras.cudnn import switch_off
from deepstate.models.keras.training.builtin import build_model
from deepstate.models.keras.training.fit import fit
from deepstate.models.keras.training.teaching import teach

_STEPS, _CLASSES, _WORDS = 24, 4, 200
_COMPARED_ROWS, _BATCH, _RATE = 256, 64, 0.003
_TIMED_ROWS = {"cpu": 2**13, "gpu": 2**17}
MODELS = ("LSTM on series", "Masked GRU on text")


@dataclass(frozen=True)
class Outcome:
    """`values` should be the same on every device, and near `expected` where that is known."""

    values: Array
    rows_per_second: float
    expected: Array | None = None


def describe() -> dict[str, str]:
    return {"Keras": keras.__version__, "backend": backend.NAME}


def devices() -> list[str]:
    return ["cpu", "gpu"] if backend.has_gpu() else ["cpu"]


def trace_trial(name: str, device: str) -> Outcome:
    with backend.running_on(backend.resolve_device(device)):
        model, x, _ = _case(name)
        traces = tracing.trace(model, x)
        many = np.resize(x, (_TIMED_ROWS[device], *x.shape[1:]))
        tracing.trace(model, many)  # The first call with a shape compiles.
        seconds = _seconds(lambda: tracing.trace(model, many))
    with backend.running_on("cpu"), backend.without_gradients():
        own = backend.to_numpy(_case(name, cudnn=False)[0](backend.to_tensor(x)))
    values = np.c_[traces.probabilities, traces.confidences, traces.movement]
    return Outcome(values, len(many) / seconds, own)


def train_trial(name: str, device: str) -> Outcome:
    """Series are trained as a first model is, and text as a round's next one is."""
    with backend.running_on(backend.resolve_device(device)):
        model, x, labels = _case(name)
        before, rows = tracing.predict(model, x), np.arange(len(x))
        batches = np.split(np.tile(rows, 5), 5 * len(x) // _BATCH)

        def train() -> None:
            if x.ndim == 3:
                effort: dict[str, Any] = {"epochs": 5, "batch_size": _BATCH}
                fit(model, x, labels, validation=(x, labels), learning_rate=_RATE, **effort)
            else:
                targets = np.eye(_CLASSES, dtype=np.float32)[labels]
                teach(model, x, targets, [(batch, _RATE) for batch in batches], seed=0)

        seconds = _seconds(train)
        after = tracing.predict(model, x)
    if not after[rows, labels].mean() > before[rows, labels].mean() + 0.02:
        raise ArithmeticError("training did not improve the model")
    return Outcome(after, len(batches) * _BATCH / seconds)


def _case(name: str, cudnn: bool = True) -> tuple[keras.Model, Array, Array]:
    random = np.random.default_rng(0)
    labels = random.integers(_CLASSES, size=_COMPARED_ROWS)
    if name == MODELS[0]:
        model = build_model(input_shape=(_STEPS, _CLASSES), classes=_CLASSES)
        noise = random.normal(size=(len(labels), _STEPS, _CLASSES))
        x = (noise + np.eye(_CLASSES)[labels, None]).astype(np.float32)
    else:
        model = build_model(
            input_shape=(_STEPS,), classes=_CLASSES, architecture="gru", vocabulary_size=_WORDS
        )
        words = random.integers(1, _WORDS // _CLASSES, (len(labels), _STEPS))
        # Padding in front, and a first row of nothing else: cuDNN can take neither.
        lengths = np.r_[0, random.integers(20, _STEPS + 1, len(labels) - 1)]
        real = np.arange(_STEPS) >= _STEPS - lengths[:, None]
        x = ((words * _CLASSES + labels[:, None]) * real).astype(np.int32)
    if not cudnn:
        switch_off(model)
    return model, x, labels


def _seconds(job: Callable[[], object]) -> float:
    start = time.perf_counter()
    job()
    return time.perf_counter() - start
