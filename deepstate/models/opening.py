"""Open a model with the framework that it belongs to. A framework loads on first use."""

import logging
from pathlib import Path

from deepstate.datasets.rows import Rows
from deepstate.datasets.schema import Schema
from deepstate.models.options import ModelOptions
from deepstate.models.protocol import Model

log = logging.getLogger(__name__)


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


def placement(model: Model, device: str) -> dict[str, str]:
    """The `backend` that runs the model, and the `device` that this setting means to it."""
    from deepstate.models.keras import backend

    return {"backend": backend.NAME, "device": backend.resolve_device(device)}


def load_classifier(folder: Path) -> Model:
    """A model that `Model.save` wrote."""
    from deepstate.models.keras import classifier

    return classifier.load_classifier(folder)
