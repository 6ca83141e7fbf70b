"""The built-in model, made to suit a workspace's rows."""

import math
from typing import Any

import numpy as np

from deepstate.datasets.rows import Rows
from deepstate.datasets.schema import Schema
from deepstate.datasets.task import ONE_CLASS, Task
from deepstate.errors import InputError
from deepstate.models.checks import require_classes
from deepstate.models.encoders import fit_encoder
from deepstate.models.keras.backend import KerasBackend
from deepstate.models.keras.training.builtin import build_model
from deepstate.models.model import Model
from deepstate.models.options import ModelOptions, TrainOptions
from deepstate.models.subwords import PretrainedSubwords
from deepstate.models.training import TrainingSet


def untrained(
    rows: Rows,
    classes: list[str],
    options: ModelOptions,
    seed: int,
    pretrained: PretrainedSubwords | None = None,
    task: Task = ONE_CLASS,
) -> Model:
    """Its preprocessing is learnt from `rows`."""
    encoder = fit_encoder(rows, options, pretrained)
    inputs, ids = np.asarray(encoder(rows)), encoder.recipe.get("ids")
    shape: list[int | None] = list(inputs.shape[1:])
    settings: dict[str, Any] = {}
    if ids is not None and pretrained is not None:
        vectors = np.pad(pretrained.embedding(list(ids)), [(2, 0), (0, 0)])
        settings = {"embeddings": vectors, "pooled": True, "dropout": 0.2}
    elif ids is not None:
        settings = {"vocabulary_size": len(ids) + 2, "pooled": True, "dropout": 0.4}
    elif inputs.ndim == 2 and inputs.dtype.kind in "iu":
        size = max(options.vocabulary_size, int(inputs.max()) + 1)
        settings = {"vocabulary_size": size, "dropout": 0.4}
    elif inputs.ndim != 3:
        raise InputError(
            f"model.preprocess gives rows of shape {inputs.shape[1:]}. The built-in model reads "
            "(steps, features), or (steps,) of whole numbers."
        )
    elif rows.kind == "series":
        shape[0], settings = None, {"mask_value": 0.0}
    network = build_model(
        input_shape=shape,
        classes=max(len(classes), 2),
        architecture=options.architecture,
        units=options.units,
        multi_label=task.separator is not None,
        seed=seed,
        **settings,
    )
    return Model(KerasBackend(network), encoder, classes).for_task(task)


def train_first(
    train: Rows, validation: Rows, schema: Schema, options: ModelOptions, seed: int, device: str
) -> Model:
    """With no `validation` rows there are no labels yet, and the model stays untrained."""
    classes = list(options.classes or schema.classes)
    model = untrained(train, classes, options, seed, task=schema.task)
    if not len(validation):
        return model
    require_classes(schema.task.counts(train.table["label"]), classes)
    marks = schema.task.marks(train.table["label"], classes)
    targets = np.pad(marks, [(0, 0), (0, len(classes) < 2)]).astype(np.float16)
    training_set = TrainingSet(train, classes, targets, np.ones(len(train), np.float32), validation)
    effort = _effort(options, train)
    return model.trained(training_set, effort, seed=seed, device=device)[0]


def _effort(options: ModelOptions, train: Rows) -> TrainOptions:
    """By default about 900 updates, which a small data set needs as much as a large one."""
    rows = len(train)
    size = options.batch_size or (32 if rows < 4000 else 64 if rows < 20_000 else 128)
    epochs = options.epochs or min(max(round(900 / math.ceil(rows / size)), 4), 40)
    # A mean over the steps learns slowly at the rate that suits a last state.
    rate = options.learning_rate or (0.015 if train.kind == "text" else 0.005)
    return TrainOptions(epochs=epochs, patience=epochs, batch_size=size, learning_rate=rate)
