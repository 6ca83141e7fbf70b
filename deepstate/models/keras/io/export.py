"""Write a classifier as a folder that serves with Keras alone."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from deepstate.models.exports import write_export
from deepstate.models.keras.io import serving
from deepstate.models.keras.io.saving import save_model
from deepstate.models.keras.tracing.session import output_form

if TYPE_CHECKING:
    from deepstate.models.keras.classifier import Classifier


def export_classifier(classifier: "Classifier", folder: Path) -> None:
    """Write the model, its class names, its preprocessing, and `serve.py`, which joins them.

    The user's own modules, for preprocessing and custom layers, are copied along.
    """
    recipe, custom = classifier.encoder.recipe, classifier.custom_objects
    save_model(classifier.model, folder / "model.keras")
    about: dict[str, Any] = {"output": output_form(classifier.model), "custom_objects": custom}
    about |= {"trust": classifier.trust} | recipe
    write_export(folder, classifier.classes, about, serving, [recipe.get("function"), custom])
