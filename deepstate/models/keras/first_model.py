"""The built-in first model of a workspace."""

from typing import Any

import numpy as np

from deepstate.datasets.rows import Rows
from deepstate.datasets.schema import Schema
from deepstate.errors import InputError
from deepstate.models.checks import class_numbers
from deepstate.models.encoders import fit_encoder
from deepstate.models.keras.classifier import Classifier
from deepstate.models.keras.training.builtin import build_model
from deepstate.models.keras.training.fit import fit
from deepstate.models.keras.training.retraining import batch_size_for, epochs_for
from deepstate.models.options import ModelOptions


def train_first(
    train: Rows, validation: Rows, schema: Schema, options: ModelOptions, seed: int
) -> Classifier:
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
    classifier = Classifier(model, encoder, classes)
    if not len(validation):
        return classifier
    batch_size = options.batch_size or batch_size_for(len(train))
    fit(
        model,
        inputs,
        class_numbers(classes, train),
        validation=(encoder(validation), class_numbers(classes, validation)),
        epochs=options.epochs or epochs_for(len(train), batch_size, steps=900, least=4),
        batch_size=batch_size,
        learning_rate=options.learning_rate,
        quick=True,
        seed=seed,
    )
    return classifier
