"""A model together with its preprocessing and class names."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import keras
import numpy as np
from numpy.typing import NDArray

from deepstate._files import read_json, write_json
from deepstate.datasets.rows import Rows
from deepstate.datasets.schema import Schema
from deepstate.errors import DeepStateError, InputError
from deepstate.models.checks import check_classifier, class_numbers, most_accurate
from deepstate.models.conventions import announce, class_names, likely_recipes, with_one_length
from deepstate.models.encoders import Encoder, unknown_words
from deepstate.models.keras import backend, tracing
from deepstate.models.keras.copying import with_merged_classes, with_one_step
from deepstate.models.keras.graph import as_functional, flatten
from deepstate.models.keras.io.loading import load_model
from deepstate.models.keras.io.saving import save_model
from deepstate.models.keras.outputs import class_count, class_output
from deepstate.models.keras.predictor import expectations
from deepstate.models.keras.tracing.session import Session, output_form
from deepstate.models.keras.training.retraining import retrain
from deepstate.models.options import ModelOptions, TrainOptions
from deepstate.models.predictor import Expectations
from deepstate.models.training import History, TrainingSet
from deepstate.selection.traces import Traces

__all__ = [
    "Classifier",
    "check_classifier",
    "load_classifier",
    "open_classifier",
    "save_classifier",
]

FORMAT = 1


@dataclass(frozen=True)
class Classifier:
    """`classes` is in the model's output order. `custom_objects` and `trust` are the settings
    that the model was opened with, and that opening it again will need."""

    model: keras.Model
    encoder: Encoder
    classes: list[str]
    custom_objects: str | None = field(default=None, kw_only=True)
    trust: bool = field(default=False, kw_only=True)

    @property
    def expectations(self) -> Expectations:
        return expectations(self.model)

    def encode(self, rows: Rows) -> Any:
        """The model's inputs for these rows."""
        return self.encoder(rows)

    def numbers(self, rows: Rows) -> NDArray[np.int32]:
        """(rows,): each row's label as its place in `classes`."""
        return class_numbers(self.classes, rows)

    def predict(self, rows: Rows, *, device: str = "auto") -> NDArray[np.float32]:
        """(rows, classes) probabilities."""
        if not len(rows):
            return np.zeros((0, len(self.classes)), np.float32)
        probabilities = tracing.predict(self.model, self.encode(rows), device=device)
        return probabilities[:, :1] if len(self.classes) == 1 else probabilities

    def trace(self, rows: Rows, *, device: str = "auto", batch_size: int | None = None) -> Traces:
        return tracing.trace(self.model, self.encode(rows), device=device, batch_size=batch_size)

    def single_step_traces(self, rows: Rows, *, device: str = "auto") -> Traces:
        """What stands in for `trace` when that raises `UntraceableError`."""
        return tracing.single_step_traces(self.model, self.encode(rows), device=device)

    def hidden_states(
        self, rows: Rows, *, device: str = "auto"
    ) -> Iterator[tuple[NDArray[np.float32], NDArray[np.int32]]]:
        return tracing.hidden_states(self.model, self.encode(rows), device=device)

    def unknown_words(self, rows: Rows) -> float | None:
        if self.encoder.recipe["kind"] != "strings" or not len(rows):
            return unknown_words(self.encoder, rows)
        # A TextVectorization pads with 0, and gives 1 for a word that it lacks.
        tokens = Session(self.model, self.encode(rows)).tokens()
        return float(np.mean(tokens[tokens != 0] == 1)) if tokens.any() else None

    def trained(
        self, training_set: TrainingSet, options: TrainOptions, *, seed: int, device: str = "auto"
    ) -> tuple["Classifier", History]:
        with backend.running_on(backend.resolve_device(device)):
            model, encoder, history = retrain(
                self.model, self.encoder, self.classes, training_set, options, seed
            )
        return replace(self, model=model, encoder=encoder, classes=training_set.classes), history

    def save(self, folder: Path) -> None:
        save_classifier(self, folder)

    def renamed(self, names: Mapping[str, str]) -> "Classifier":
        """A merged class has the sum of its members' probabilities, and the place of the first."""
        wanted = [names.get(name, name) for name in self.classes]
        classes, model = list(dict.fromkeys(wanted)), self.model
        if len(classes) < len(wanted):
            members = np.array([[a == b for b in classes] for a in wanted], np.float32)
            model = with_merged_classes(model, members, output_form(model))
        return replace(self, model=model, classes=classes)


def open_classifier(
    options: ModelOptions, schema: Schema | None = None, rows: Rows | None = None
) -> Classifier:
    """The user's own model, set up for data of this schema.

    If `rows` are labeled, the sides to pad and cut and the scale of 8-bit images, where the
    settings leave them empty, are those with which the model does best. Else they are the usual.
    """
    if options.path is None:
        raise InputError("Set model.path to the model's file.")
    model = load_model(options.path, options.custom_objects, options.trust, weights=options.weights)
    if schema and schema.shape[:1] == (1,):
        model = with_one_step(model)
    count = None if as_functional(model) is None else class_count(class_output(flatten(model)))
    classes, expected = class_names(count, options, schema), expectations(model)
    recipes = likely_recipes(expected, options, schema)
    choices = [
        Classifier(
            model,
            Encoder(recipe),
            classes,
            custom_objects=options.custom_objects,
            trust=options.trust,
        )
        for recipe in (recipes if rows is None else with_one_length(recipes, rows))
    ]
    chosen = choices[0] if rows is None else most_accurate(choices, rows)
    announce(expected, chosen.encoder.recipe, options, rows)
    return chosen


def save_classifier(classifier: Classifier, folder: Path) -> None:
    """Write model.keras, preprocessing.json and classifier.json. Same weights, same bytes."""
    save_model(classifier.model, folder / "model.keras")
    write_json(folder / "preprocessing.json", {"format": FORMAT} | classifier.encoder.recipe)
    write_json(
        folder / "classifier.json",
        {
            "format": FORMAT,
            "classes": list(classifier.classes),
            "custom_objects": classifier.custom_objects,
            "trust": classifier.trust,
        },
    )


def load_classifier(folder: Path) -> Classifier:
    about, recipe = read_json(folder / "classifier.json"), read_json(folder / "preprocessing.json")
    if max(about["format"], recipe.pop("format")) > FORMAT:
        raise DeepStateError(f"{folder} was written by a newer DeepState. Upgrade to read it.")
    custom, trust = about["custom_objects"], about["trust"]
    model = load_model(folder / "model.keras", custom, trust)
    return Classifier(model, Encoder(recipe), about["classes"], custom_objects=custom, trust=trust)
