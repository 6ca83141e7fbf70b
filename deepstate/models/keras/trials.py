"""Trace and train small models on one device, so that devices can be compared."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import keras
import numpy as np

from deepstate.models.inputs import Array
from deepstate.models.keras import runtime
from deepstate.models.keras.backend import KerasBackend
from deepstate.models.keras.cudnn import switch_off
from deepstate.models.keras.training.builtin import build_model
from deepstate.models.keras.training.fit import fit

_STEPS, _CLASSES, _WORDS = 24, 4, 200
_COMPARED_ROWS, _EPOCHS, _BATCH, _RATE = 256, 5, 64, 0.003
_TIMED_ROWS = {"cpu": 2**13, "gpu": 2**17}
MODELS = ("LSTM on series", "Masked GRU on text")


@dataclass(frozen=True)
class Outcome:
    """`values` should be the same on every device, and near `expected` where that is known."""

    values: Array
    rows_per_second: float
    expected: Array | None = None


def describe() -> dict[str, str]:
    return {"Keras": keras.__version__, "backend": runtime.NAME}


def devices() -> list[str]:
    return ["cpu", "gpu"] if runtime.has_gpu() else ["cpu"]


def trace_trial(name: str, device: str) -> Outcome:
    with runtime.running_on(runtime.resolve_device(device)):
        model, x, _ = _case(name)
        trace = KerasBackend(model).trace
        traces, many = trace(x), np.resize(x, (_TIMED_ROWS[device], *x.shape[1:]))
        trace(many)  # The first call with a shape compiles.
        seconds = _seconds(lambda: trace(many))
    with runtime.running_on("cpu"), runtime.without_gradients():
        own = runtime.to_numpy(_case(name, cudnn=False)[0](runtime.to_tensor(x)))
    values = np.c_[traces.probabilities, traces.confidences, traces.movement]
    return Outcome(values, len(many) / seconds, own)


def train_trial(name: str, device: str) -> Outcome:
    with runtime.running_on(runtime.resolve_device(device)):
        model, x, labels = _case(name)
        predict, rows = KerasBackend(model).predict, np.arange(len(x))
        before = predict(x)
        seconds = _seconds(
            lambda: fit(model, x, labels, epochs=_EPOCHS, batch_size=_BATCH, learning_rate=_RATE)
        )
        after = predict(x)
    if not after[rows, labels].mean() > before[rows, labels].mean() + 0.02:
        raise ArithmeticError("training did not improve the model")
    return Outcome(after, _EPOCHS * len(x) / seconds)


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
