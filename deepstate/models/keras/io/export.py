"""Write a classifier as a folder that serves with Keras alone."""

import shutil
from pathlib import Path

import keras
import numpy as np

from deepstate._files import write_json, write_text
from deepstate._plugins import source_file
from deepstate.models import preprocessing
from deepstate.models.keras.classifier import FORMAT, Classifier
from deepstate.models.keras.graph import as_functional
from deepstate.models.keras.io import serving
from deepstate.models.keras.io.saving import save_model
from deepstate.models.keras.outputs import Form
from deepstate.models.keras.tracing.session import Session


def export_classifier(classifier: Classifier, folder: Path) -> None:
    """Write the model, its class names, its preprocessing, and `serve.py`, which joins them.

    The user's own modules, for preprocessing and custom layers, are copied along.
    """
    recipe = classifier.encoder.recipe
    save_model(classifier.model, folder / "model.keras")
    write_json(folder / "classes.json", list(classifier.classes))
    needs = {"custom_objects": classifier.custom_objects, "trust": classifier.trust}
    about = {"format": FORMAT, "output": _form(classifier.model)} | needs
    write_json(folder / "preprocessing.json", about | recipe)
    # The recipe's code goes under a name that no module of the user's is likely to have.
    write_text(
        folder / "deepstate_preprocessing.py", Path(preprocessing.__file__).read_text("utf-8")
    )
    write_text(folder / "serve.py", Path(serving.__file__).read_text("utf-8"))
    for reference in filter(None, [recipe.get("function"), classifier.custom_objects]):
        _copy_module(reference.partition(":")[0].partition(".")[0], folder)


def _form(model: keras.Model) -> Form:
    functional = as_functional(model)
    if functional is None or functional.inputs[0].dtype == "string":
        return Session(model, ["text"]).form if functional else "softmax"
    shapes = [(8, *(size or 32 for size in x.shape[1:])) for x in functional.inputs]
    return Session(model, [np.ones(shape, np.float32) for shape in shapes]).form


def _copy_module(name: str, folder: Path) -> None:
    if Path(name).is_dir():
        ignored = shutil.ignore_patterns("__pycache__")
        shutil.copytree(name, folder / name, ignore=ignored, dirs_exist_ok=True)
    elif (source := source_file(name)).name != "__init__.py":  # Not an installed package.
        shutil.copyfile(source, folder / source.name)
