"""A PyTorch module, an ONNX graph or a function, with its preprocessing and class names."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from deepstate._files import write_json
from deepstate.datasets.rows import Rows
from deepstate.datasets.schema import Schema
from deepstate.errors import InputError
from deepstate.models import conventions
from deepstate.models.checks import check_vocabulary, most_accurate
from deepstate.models.encoders import Encoder, unknown_words
from deepstate.models.exports import read_export
from deepstate.models.generic.functions import FunctionPredictor
from deepstate.models.generic.padding import with_derived
from deepstate.models.inputs import Inputs
from deepstate.models.options import ModelOptions, TrainOptions
from deepstate.models.predictor import Expectations, Predictor
from deepstate.models.training import History, TrainingSet
from deepstate.selection.traces import Traces

FORMAT = 1
_PADS = ("<pad>", "<PAD>", "[PAD]", "[pad]", "_PAD", "_pad_", "PAD")


@runtime_checkable
class Storable(Predictor, Protocol):
    """A predictor that a workspace can keep. `function` is the user's code that gives it."""

    backend: str
    function: str | None
    expectations: Expectations
    roles: dict[str, str]
    groups: tuple[int, ...] | None

    def resolve_device(self, device: str) -> str: ...

    def trained(
        self,
        encoder: Encoder,
        training_set: TrainingSet,
        options: TrainOptions,
        seed: int,
        device: str,
        /,
    ) -> tuple["Storable", Encoder, History]: ...

    def save(self, folder: Path) -> dict[str, Any]:
        """Write its files, and return what opens them again."""


@dataclass(frozen=True)
class Classifier:
    """A `Model`."""

    predictor: Storable
    encoder: Encoder
    classes: list[str]

    @property
    def expectations(self) -> Expectations:
        return self.predictor.expectations

    def encode(self, rows: Rows) -> Inputs:
        return encode(self.predictor, self.encoder, rows)

    def predict(self, rows: Rows, *, device: str = "auto") -> NDArray[np.float32]:
        if not len(rows):
            return np.zeros((0, len(self.classes)), np.float32)
        return self.predictor.predict(self.encode(rows), device=device)

    def trace(self, rows: Rows, *, device: str = "auto") -> Traces:
        return self.predictor.trace(self.encode(rows), device=device)

    def single_step_traces(self, rows: Rows, *, device: str = "auto") -> Traces:
        return self.predictor.single_step_traces(self.encode(rows), device=device)

    def hidden_states(
        self, rows: Rows, *, device: str = "auto"
    ) -> Iterator[tuple[NDArray[np.float32], NDArray[np.int32]]]:
        return self.predictor.hidden_states(self.encode(rows), device=device)

    def unknown_words(self, rows: Rows) -> float | None:
        return unknown_words(self.encoder, rows)

    def trained(
        self, training_set: TrainingSet, options: TrainOptions, *, seed: int, device: str = "auto"
    ) -> tuple["Classifier", History]:
        predictor, encoder, history = self.predictor.trained(
            self.encoder, training_set, options, seed, device
        )
        return Classifier(predictor, encoder, list(training_set.classes)), history

    def renamed(self, names: Mapping[str, str]) -> "Classifier":
        renamed = [names.get(name, name) for name in self.classes]
        classes, predictor = list(dict.fromkeys(renamed)), copy.copy(self.predictor)
        if len(classes) < len(renamed):
            before = predictor.groups or range(len(renamed))
            predictor.groups = tuple(classes.index(renamed[number]) for number in before)
        return Classifier(predictor, self.encoder, classes)

    def save(self, folder: Path) -> None:
        about = {"format": FORMAT, "classes": self.classes}
        about |= {"groups": self.predictor.groups, "function": self.predictor.function}
        write_json(folder / "preprocessing.json", {"format": FORMAT} | self.encoder.recipe)
        write_json(folder / "classifier.json", about | self.predictor.save(folder))


def encode(predictor: Storable, encoder: Encoder, rows: Rows) -> Inputs:
    inputs = predictor.prepare(encoder(rows))
    inputs = replace(inputs, padding_id=encoder.recipe.get("padding_id", inputs.padding_id))
    # The padding is ours, so the model is told of it even where it could run without.
    padded = encoder.recipe["kind"] in ("text", "series")
    return with_derived(inputs, predictor.roles) if padded else inputs


def set_up(predictor: Storable, options: ModelOptions, schema: Schema, rows: Rows) -> Classifier:
    """The preprocessing and class names that agree with the settings, and suit the rows best."""
    few = rows.take(np.arange(min(len(rows), 8)))
    recipes = _likely_recipes(predictor, options, schema, few)
    count = Classifier(predictor, Encoder(recipes[0]), []).predict(few, device="cpu").shape[1]
    classes = conventions.class_names(count, options, schema)
    choices = [
        Classifier(predictor, Encoder(recipe), classes)
        for recipe in conventions.with_one_length(recipes, rows)
    ]
    chosen = most_accurate(choices, rows)
    conventions.announce(predictor.expectations, chosen.encoder.recipe, options, rows)
    return chosen


def _likely_recipes(
    predictor: Storable, options: ModelOptions, schema: Schema, few: Rows
) -> list[dict[str, Any]]:
    """What a Keras model shows in its layers is found here by trying a `few` rows."""
    expected = predictor.expectations

    def classifier(recipe: dict[str, Any]) -> Classifier:
        return Classifier(predictor, Encoder(recipe), [])

    if isinstance(predictor, FunctionPredictor):
        # It gets the rows as they are in the user's files, unless the settings say otherwise.
        options = options.model_copy(update={"scale": options.scale or 1.0})
        numbers = options.tokenizer or options.vocabulary or schema.kind != "text"
        expected = Expectations(strings=not numbers)
    recipes = conventions.likely_recipes(expected, options, schema)
    if read_export(options.source) and not (options.tokenizer or options.vocabulary):
        return recipes
    if "ids" in recipes[0]:
        ids = recipes[0]["ids"]
        pad = next((ids[word] for word in _PADS if word in ids), expected.padding_id)
        recipes = [recipe | {"padding_id": pad} for recipe in recipes]
        check_vocabulary(classifier(recipes[0]), few, warn=False)
    if schema.kind == "image" and "shape" in recipes[0] and recipes[0]["shape"] is None:
        shape = _image_shape(classifier(recipes[0]), few)
        recipes = [recipe | {"shape": shape} for recipe in recipes]
    elif recipes[0]["kind"] in ("text", "series"):
        masked = _ignores_padding(classifier(recipes[0]), few)
        if masked or predictor.roles:
            side, told = options.padding or "post", {"reads_padding": not masked, "protect": True}
            recipes = [recipe | told for recipe in recipes if recipe["padding"] == side]
    return recipes


def _with(classifier: Classifier, **settings: Any) -> Classifier:
    return replace(classifier, encoder=Encoder(classifier.encoder.recipe | settings))


def _image_shape(classifier: Classifier, rows: Rows) -> list[int] | None:
    """The first of the usual shapes that the model runs on; None for the images' own."""
    assert rows.values is not None
    height, size = rows.values.shape[1], rows.values[0].size
    lines = [height, size // height]
    for shape in (None, lines, [1, *lines], [size, 1], [size]):
        with suppress(InputError):
            _with(classifier, shape=shape).predict(rows, device="cpu")
            return shape
    return None


def _ignores_padding(classifier: Classifier, rows: Rows) -> bool:
    """Whether more padding behind the rows leaves the answers as they were."""
    behind = _with(classifier, padding="post", reads_padding=False, protect=True, steps=None)
    steps = behind.encoder(rows).shape[1]
    with suppress(InputError):
        short, long = (_with(behind, steps=steps + n).predict(rows, device="cpu") for n in (0, 5))
        return bool(np.allclose(short, long, 0, 1e-6))
    return False
