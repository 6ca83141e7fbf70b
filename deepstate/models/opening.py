"""Open a model with the framework that it belongs to. A framework loads on first use."""

from pathlib import Path

from deepstate.datasets.rows import Rows
from deepstate.datasets.schema import Schema
from deepstate.models.options import ModelOptions
from deepstate.models.protocol import Model


def open_classifier(
    options: ModelOptions, schema: Schema | None = None, rows: Rows | None = None
) -> Model:
    """The user's own model, set up for data of this schema and, if given, these labeled rows."""
    from deepstate.models.keras import classifier

    return classifier.open_classifier(options, schema, rows)


def load_classifier(folder: Path) -> Model:
    """A model that `Model.save` wrote."""
    from deepstate.models.keras import classifier

    return classifier.load_classifier(folder)
