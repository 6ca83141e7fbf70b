"""The workspace's models, each loaded once a process."""

from functools import lru_cache
from pathlib import Path

from deepstate.models.model import Model
from deepstate.models.opening import load_classifier
from deepstate.models.records import ModelRecord, read_recipe
from deepstate.stages.shards import fingerprint


def model_key(folder: Path) -> tuple[str, ...]:
    """Changes whenever the model, or the user's code that it runs, does."""
    record = ModelRecord.read(folder)
    code = record.custom_objects, record.function, read_recipe(folder).get("function")
    return tuple(fingerprint([folder], code))


def classifier_in(folder: Path, key: tuple[str, ...] | None = None) -> Model:
    """The classifier is shared, so callers must not train it in place."""
    return _load(folder, key or model_key(folder))


@lru_cache(maxsize=2)
def _load(folder: Path, key: tuple[str, ...]) -> Model:
    return load_classifier(folder)
