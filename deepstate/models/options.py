"""The `model` and `train` sections of the settings."""

import re
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from deepstate._options import Options

Architecture = Literal["lstm", "gru", "bilstm"]
Device = Literal["auto", "cpu", "gpu"]
Side = Literal["pre", "post"]


def names_code(path: str) -> bool:
    """Whether a model is given as `module:function`, and not as a file."""
    return re.fullmatch(r"[^\W\d][\w.]*:[^\W\d]\w*", path) is not None


class ModelOptions(Options):
    """The user's own model and its preprocessing, or the built-in first model."""

    path: str | None = Field(
        None,
        description="Your model: a Keras or ONNX file, or `module:function` that builds a PyTorch "
        "module or gives probabilities. Empty trains a built-in.",
    )
    weights: str | None = Field(
        None, description="The weights for an architecture JSON or a PyTorch module."
    )
    trained_on_labeled: bool | None = Field(
        None,
        description="Whether your model may have trained on the labeled rows, so that none is "
        "drawn for validation or test. `init` works it out, and empty counts as true.",
    )
    trust: bool = Field(
        False, description="Let the model's file run its own code (Lambda layers, pickles)."
    )
    custom_objects: str | None = Field(
        None, description="A module that defines the custom layers, or `module:name` of a dict."
    )
    classes: list[str] | None = Field(
        None, description="Class names in the model's output order. Empty sorts the labels."
    )
    preprocess: str | None = Field(
        None,
        description="`module:function` that turns a list of texts, or an array, into model inputs.",
    )
    tokenizer: str | None = Field(None, description="A Keras 2 tokenizer's JSON file.")
    vocabulary: str | None = Field(
        None, description="A file with a word a line, in the order of ids, or JSON of word to id."
    )
    max_length: int | None = Field(
        None, ge=1, description="Steps that texts and series are cut to, if the model has no limit."
    )
    padding: Side | None = Field(
        None, description="Where your model expects a short row's padding. Empty works it out."
    )
    truncating: Side | None = Field(
        None, description="Which end of a long row is cut off. Empty works it out."
    )
    scale: float | None = Field(
        None,
        gt=0,
        description="Your model reads value * scale + offset. Empty works it out for 0-255 images.",
    )
    offset: float = Field(0.0, description="Added to each value after `scale`.")

    architecture: Architecture = Field(
        "lstm", description="The built-in model's recurrent layer. Texts are read both ways."
    )
    units: int = Field(128, ge=1, description="The built-in model's hidden width.")
    vocabulary_size: int = Field(
        20_000, ge=3, description="Most words or subwords that a model comes to know."
    )
    epochs: int | None = Field(
        None, ge=1, description="Most epochs for the built-in model. Empty suits the data's size."
    )
    batch_size: int | None = Field(
        None, ge=1, description="Rows a step for the built-in model. Empty suits the data's size."
    )
    learning_rate: float | None = Field(
        None, gt=0, description="The first model's peak rate. Empty is 0.015 for text, else 0.005."
    )

    @property
    def function(self) -> str | None:
        """`path`, if it is a `module:function`."""
        return self.path if self.path and names_code(self.path) else None

    @property
    def file(self) -> str | None:
        """`path`, if it is a file."""
        return None if self.function else self.path

    @property
    def source(self) -> str | None:
        """Where an export would lie that the model comes from: for a module, around its weights."""
        return str(Path(self.weights).parent) if self.function and self.weights else self.file

    @model_validator(mode="after")
    def _agree(self) -> Self:
        given = [name for name in ("preprocess", "tokenizer", "vocabulary") if getattr(self, name)]
        if len(given) > 1:
            raise ValueError(f"{' and '.join(given)} do the same job: keep one")
        if self.classes is not None and len(set(self.classes)) != len(self.classes):
            raise ValueError("classes names a class twice")
        return self


class TrainOptions(Options):
    """How each round retrains."""

    mode: Literal["fine_tune", "scratch"] = Field(
        "fine_tune", description="Go on from the current weights, or start from new ones."
    )
    epochs: int | None = Field(None, ge=1, description="Most epochs. Empty suits the data's size.")
    patience: int = Field(
        5, ge=1, description="Stop after this many epochs with no gain on validation data."
    )
    batch_size: int | None = Field(None, ge=1, description="Rows a step. Empty is 64.")
    learning_rate: float | None = Field(None, gt=0, description="Adam's peak rate. Empty is 0.008.")
    function: str | None = Field(
        None,
        description="`module:function` that trains in our place: "
        "f(model, inputs, labels, validation, seed).",
    )
