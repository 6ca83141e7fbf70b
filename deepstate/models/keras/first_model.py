"""The built-in first model of a workspace."""

import math
from typing import Any

import numpy as np

from deepstate.datasets.rows import Rows
from deepstate.datasets.schema import Schema
from deepstate.errors import InputError
from deepstate.models.checks import class_numbers
from deepstate.models.encoders import fit_encoder
from deepstate.models.keras.backend import KerasBackend
from deepstate.models.keras.training.builtin import build_model
from deepstate.models.model import Model
from deepstate.models.options import ModelOptions, TrainOptions
from deepstate.models.training import TrainingSet


def train_first(
    train: Rows, validation: Rows, schema: Schema, options: ModelOptions, seed: int, device: str
) -> Model:
    """Train a built-in model, and its preprocessing, on the labeled rows.

    With no `validation` rows there are no labels yet, and the model stays untrained.
    """
    classes = list(options.classes or schema.classes)
    encoder = fit_encoder(train, options)
    inputs = np.asarray(encoder(train))
    shape: list[int | None] = list(inputs.shape[1:])
    settings: dict[str, Any] = {}
    if inputs.ndim == 2 and inputs.dtype.kind in "iu":
        known = encoder.recipe.get("ids")
        size = len(known) + 2 if known is not None else options.vocabulary_size
        settings = {"vocabulary_size": max(size, int(inputs.max()) + 1), "dropout": 0.4}
    elif inputs.ndim != 3:
        raise InputError(
            f"model.preprocess gives rows of shape {inputs.shape[1:]}. The built-in model reads "
            "(steps, features), or (steps,) of whole numbers."
        )
    elif train.kind == "series":
        shape[0], settings = None, {"mask_value": 0.0}
    model = build_model(
        input_shape=shape,
        classes=max(len(classes), 2),
        architecture=options.architecture,
        units=options.units,
        seed=seed,
        **settings,
    )
    untrained = Model(KerasBackend(model), encoder, classes)
    if not len(validation):
        return untrained
    targets = np.eye(max(len(classes), 2), dtype=np.float32)[class_numbers(classes, train)]
    training_set = TrainingSet(train, classes, targets, np.ones(len(train), np.float32), validation)
    effort = _effort(options, len(train))
    return untrained.trained(training_set, effort, seed=seed, device=device)[0]


def _effort(options: ModelOptions, rows: int) -> TrainOptions:
    """By default about 900 updates, which a small data set needs as much as a large one."""
    size = options.batch_size or (32 if rows < 4000 else 64 if rows < 20_000 else 128)
    epochs = options.epochs or min(max(round(900 / math.ceil(rows / size)), 4), 40)
    rate = options.learning_rate
    return TrainOptions(epochs=epochs, patience=epochs, batch_size=size, learning_rate=rate)
