"""Train a bare Keras classifier in place, on arrays."""

import math
from typing import Any

import keras
import numpy as np
from numpy.typing import ArrayLike

from deepstate.models.keras import runtime
from deepstate.models.keras.graph import flatten
from deepstate.models.keras.inputs import prepare
from deepstate.models.keras.outputs import class_count, class_output
from deepstate.models.keras.training.trainer import training
from deepstate.models.training import History, Plan, draw_steps, train


def fit(
    model: keras.Model,
    inputs: Any,
    labels: ArrayLike,
    *,
    epochs: int,
    batch_size: int,
    learning_rate: float,
    seed: int = 0,
    device: str = "auto",
) -> History:
    """`labels` are (rows,) class numbers, and `learning_rate` is the peak."""
    rows, classes = prepare(model, inputs), class_count(class_output(flatten(model)))
    alike, count = np.ones(len(rows)), epochs * math.ceil(len(rows) / batch_size)
    steps = draw_steps(alike, alike, count, batch_size, learning_rate, seed)
    targets = np.eye(classes, dtype=np.float32)[np.asarray(labels)]
    plan = Plan(rows, targets, steps, seed, runtime.resolve_device(device))
    with training(model, plan) as trainer:
        return train(trainer, plan)
