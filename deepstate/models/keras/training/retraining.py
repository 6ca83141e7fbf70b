"""A round's next model."""

import math
from typing import Any

import keras
import numpy as np

from deepstate._plugins import load_object
from deepstate.errors import DeepStateError, InputError, some
from deepstate.models.checks import class_numbers
from deepstate.models.encoders import Encoder, new_words, word_dropout
from deepstate.models.errors import Diverged
from deepstate.models.keras.copying import copy_model, reinitialized, with_more_classes
from deepstate.models.keras.tracing.session import Session
from deepstate.models.keras.training.fit import fit
from deepstate.models.keras.training.teaching import teach
from deepstate.models.keras.training.vocabulary import with_more_words, word_embedding
from deepstate.models.options import TrainOptions
from deepstate.models.training import History, TrainingSet


def retrain(
    model: keras.Model,
    encoder: Encoder,
    classes: list[str],
    training_set: TrainingSet,
    options: TrainOptions,
    seed: int,
) -> tuple[keras.Model, Encoder, History]:
    """A new model, and its preprocessing, from one that knows `classes`."""
    if len(training_set.classes) > len(classes):
        form = Session(model, encoder(training_set.rows)).form
        model = with_more_classes(model, len(training_set.classes), form)
    if training_set.max_vocabulary and (embedding := word_embedding(model)):
        size = embedding.input_dim
        if words := new_words(encoder, training_set.rows)[
            : max(training_set.max_vocabulary - size, 0)
        ]:
            model = with_more_words(model, len(words), encoder.recipe["unknown"])
            ids = encoder.recipe["ids"] | {word: n for n, word in enumerate(words, size)}
            encoder = Encoder(encoder.recipe | {"ids": ids})
    scratch, inputs = options.mode == "scratch", encoder(training_set.rows)
    model = reinitialized(model, seed) if scratch else copy_model(model)
    labels = training_set.targets.argmax(axis=1).astype(np.int32)
    if not (options.function or len(training_set.validation)):
        steps, disturb = training_set.steps(options, seed), word_dropout(encoder, inputs, seed)
        history = teach(model, inputs, training_set.targets, steps, seed=seed, disturb=disturb)
        return model, encoder, history

    validation, held_out = training_set.validation, None
    if len(validation):
        held_out = encoder(validation), class_numbers(training_set.classes, validation)
    if scratch and (lost := [c for n, c in enumerate(training_set.classes) if n not in labels]):
        raise InputError(
            f"No labeled row is of class {some(lost)}, so a model trained from scratch would not "
            "know it. Set train.mode to fine_tune."
        )
    if options.function:
        model = _train_their_way(options.function, model, inputs, labels, held_out, seed)
        return model, encoder, History()

    batch_size = options.batch_size or batch_size_for(len(labels))
    history = fit(
        model,
        inputs,
        labels,
        # Validation data has no row of a new class, so it would favour never learning it.
        validation=None if _lacks_classes(held_out, labels) else held_out,
        epochs=options.epochs or epochs_for(len(labels), batch_size, 900 if scratch else 400, 4),
        batch_size=batch_size,
        learning_rate=options.learning_rate or (0.005 if scratch else 0.002),
        patience=options.patience,
        seed=seed,
    )
    return model, encoder, history


def batch_size_for(rows: int) -> int:
    return 32 if rows < 4000 else 64 if rows < 20_000 else 128


def epochs_for(rows: int, batch_size: int, steps: int, least: int) -> int:
    """Enough for about `steps` updates, which small data sets need as much as large ones."""
    return min(max(round(steps / math.ceil(rows / batch_size)), least), 40)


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
