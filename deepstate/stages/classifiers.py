"""The workspace's models, each loaded once a process."""

from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from deepstate._files import read_json
from deepstate.stages.shards import fingerprint

if TYPE_CHECKING:
    from deepstate.models.keras.classifier import Classifier


def model_key(folder: Path) -> tuple[str, ...]:
    """Changes whenever the model, or the user's code that it runs, does."""
    code = (
        read_json(folder / "classifier.json")["custom_objects"],
        read_json(folder / "preprocessing.json").get("function"),
    )
    return tuple(fingerprint([folder], code))


def classifier_in(folder: Path, key: tuple[str, ...] | None = None) -> "Classifier":
    """The classifier is shared, so callers must not train it in place."""
    return _load(folder, key or model_key(folder))


@lru_cache(maxsize=2)
def _load(folder: Path, key: tuple[str, ...]) -> "Classifier":
    from deepstate.models.keras.classifier import load_classifier

    return load_classifier(folder)
