"""The first model of a workspace, and each round's next one."""

import math
from dataclasses import replace
from typing import Any

import keras
import numpy as np

from deepstate._plugins import load_object
from deepstate.datasets.rows import Rows
from deepstate.datasets.schema import Schema
from deepstate.errors import DeepStateError, InputError, some
from deepstate.models.encoders import fit_encoder
from deepstate.models.errors import Diverged
from deepstate.models.keras.classifier import Classifier
from deepstate.models.keras.copying import copy_model, reinitialized, with_more_classes
from deepstate.models.keras.tracing.session import Session
from deepstate.models.keras.training.builtin import build_model
from deepstate.models.keras.training.fit import History, fit
from deepstate.models.options import ModelOptions, TrainOptions


def train_first(
    train: Rows, validation: Rows, schema: Schema, options: ModelOptions, seed: int
) -> Classifier:
    """Train a built-in model, and its preprocessing, on the labeled rows."""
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
    batch_size = options.batch_size or _batch_size(len(train))
    fit(
        model,
        inputs,
        classifier.numbers(train),
        validation=_held_out(classifier, validation),
        epochs=options.epochs or _epochs(len(train), batch_size, steps=900, least=4),
        batch_size=batch_size,
        learning_rate=options.learning_rate,
        seed=seed,
    )
    return classifier


def retrain(
    classifier: Classifier,
    rows: Rows,
    validation: Rows,
    options: TrainOptions,
    *,
    classes: list[str],
    seed: int,
) -> tuple[Classifier, History]:
    """A new classifier, trained on `rows`. Any of `classes` that the model lacks join its head."""
    added = [name for name in classes if name not in classifier.classes]
    inputs, model = classifier.encode(rows), classifier.model
    if added:
        count = len(classifier.classes) + len(added)
        model = with_more_classes(model, count, Session(model, inputs).form)
    scratch = options.mode == "scratch"
    model = reinitialized(model, seed) if scratch else copy_model(model)
    result = replace(classifier, model=model, classes=[*classifier.classes, *added])
    labels, held_out = result.numbers(rows), _held_out(result, validation)
    if scratch and (lost := [c for n, c in enumerate(result.classes) if n not in labels]):
        raise InputError(
            f"No labeled row is of class {some(lost)}, so a model trained from scratch would not "
            "know it. Set train.mode to fine_tune."
        )
    if options.function:
        model = _train_their_way(options.function, model, inputs, labels, held_out, seed)
        return replace(result, model=model), History()

    batch_size = options.batch_size or _batch_size(len(rows))
    history = fit(
        model,
        inputs,
        labels,
        # Validation data has no row of a new class, so it would favour never learning it.
        validation=None if _lacks_classes(held_out, labels) else held_out,
        epochs=options.epochs or _epochs(len(rows), batch_size, 900 if scratch else 400, least=4),
        batch_size=batch_size,
        learning_rate=options.learning_rate or (0.005 if scratch else 0.002),
        patience=options.patience,
        seed=seed,
    )
    return result, history


def _batch_size(rows: int) -> int:
    return 32 if rows < 4000 else 64 if rows < 20_000 else 128


def _epochs(rows: int, batch_size: int, steps: int, least: int) -> int:
    """Enough for about `steps` updates, which small data sets need as much as large ones."""
    return min(max(round(steps / math.ceil(rows / batch_size)), least), 40)


def _held_out(classifier: Classifier, rows: Rows) -> tuple[Any, Any] | None:
    return (classifier.encode(rows), classifier.numbers(rows)) if len(rows) else None


def _lacks_classes(held_out: tuple[Any, Any] | None, labels: Any) -> bool:
    return held_out is None or bool(np.setdiff1d(labels, held_out[1]).size)


def _train_their_way(
    reference: str, model: keras.Model, inputs: Any, labels: Any, held_out: Any, seed: int
) -> keras.Model:
    function = load_object(reference)
    keras.utils.set_random_seed(seed % 2**32)
    try:
        returned = function(model, inputs, labels, held_out, seed)
    except DeepStateError:
        raise
    except Exception as error:
        raise InputError(
            f"train.function ({reference}) failed: {type(error).__name__}: {error}. It is called "
            "as f(model, inputs, labels, validation, seed), with labels as class numbers."
        ) from error
    trained = returned if isinstance(returned, keras.Model) else model
    if not all(np.isfinite(weight).all() for weight in trained.get_weights()):
        raise Diverged(f"train.function ({reference}) diverged: it left NaN in the weights.")
    if trained.output_shape != model.output_shape:
        raise InputError(
            f"train.function ({reference}) returned a model with outputs {trained.output_shape}, "
            f"but the classes need {model.output_shape}."
        )
    return trained
