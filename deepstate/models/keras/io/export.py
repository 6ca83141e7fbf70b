"""Write a classifier as a folder that serves with Keras alone."""

import shutil
from pathlib import Path
from typing import TYPE_CHECKING

from deepstate._files import write_json, write_text
from deepstate._plugins import source_file
from deepstate.models import preprocessing
from deepstate.models.keras.io import serving
from deepstate.models.keras.io.saving import save_model
from deepstate.models.keras.tracing.session import output_form

if TYPE_CHECKING:
    from deepstate.models.keras.classifier import Classifier

FORMAT = 1


def export_classifier(classifier: "Classifier", folder: Path) -> None:
    """Write the model, its class names, its preprocessing, and `serve.py`, which joins them.

    The user's own modules, for preprocessing and custom layers, are copied along.
    """
    recipe = classifier.encoder.recipe
    save_model(classifier.model, folder / "model.keras")
    write_json(folder / "classes.json", list(classifier.classes))
    needs = {"custom_objects": classifier.custom_objects, "trust": classifier.trust}
    about = {"format": FORMAT, "output": output_form(classifier.model)} | needs
    write_json(folder / "preprocessing.json", about | recipe)
    # The recipe's code goes under a name that no module of the user's is likely to have.
    write_text(
        folder / "deepstate_preprocessing.py", Path(preprocessing.__file__).read_text("utf-8")
    )
    write_text(folder / "serve.py", Path(serving.__file__).read_text("utf-8"))
    for reference in filter(None, [recipe.get("function"), classifier.custom_objects]):
        _copy_module(reference.partition(":")[0].partition(".")[0], folder)


def _copy_module(name: str, folder: Path) -> None:
    if Path(name).is_dir():
        ignored = shutil.ignore_patterns("__pycache__")
        shutil.copytree(name, folder / name, ignore=ignored, dirs_exist_ok=True)
    elif (source := source_file(name)).name != "__init__.py":  # Not an installed package.
        shutil.copyfile(source, folder / source.name)
