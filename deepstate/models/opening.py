"""Open a model with the framework that it belongs to. A framework loads on first use."""

import logging
from pathlib import Path
from typing import Any

from deepstate.datasets.rows import Rows
from deepstate.datasets.schema import Schema
from deepstate.models.options import ModelOptions
from deepstate.models.predictor import Predictor
from deepstate.models.protocol import Model

log = logging.getLogger(__name__)


def adopt(model: Any) -> Predictor:
    """What runs this model on bare arrays."""
    from deepstate.models.keras.predictor import KerasPredictor

    return KerasPredictor(model)


def open_classifier(
    options: ModelOptions, schema: Schema | None = None, rows: Rows | None = None
) -> Model:
    """The user's own model, set up for data of this schema and, if given, these labeled rows."""
    from deepstate.models.keras import classifier

    return classifier.open_classifier(options, schema, rows)


def open_checked(options: ModelOptions, schema: Schema, rows: Rows) -> Model:
    """The user's model, once it is seen to fit these labeled rows."""
    from deepstate.models.keras import classifier

    opened = classifier.open_classifier(options, schema, rows)
    accuracy = classifier.check_classifier(opened, rows)
    log.info("  your model is right on %.1f%% of the rows tried", 100 * accuracy)
    return opened


def train_first(
    train: Rows, validation: Rows, schema: Schema, options: ModelOptions, seed: int, device: str
) -> Model:
    """The built-in model, trained on `train`; untrained if `validation` is empty."""
    from deepstate.models.keras import backend, first_model

    with backend.running_on(backend.resolve_device(device)):
        return first_model.train_first(train, validation, schema, options, seed)


def placement(model: Model, device: str) -> dict[str, str]:
    """The `backend` that runs the model, and the `device` that this setting means to it."""
    from deepstate.models.keras import backend

    return {"backend": backend.NAME, "device": backend.resolve_device(device)}


def load_classifier(folder: Path) -> Model:
    """A model that `Model.save` wrote."""
    from deepstate.models.keras import classifier

    return classifier.load_classifier(folder)
