"""Set a user's network up as a `Model`: find the preprocessing and the class names that suit it."""

from contextlib import suppress
from typing import Any

import numpy as np

from deepstate.datasets.rows import Rows
from deepstate.datasets.schema import Schema
from deepstate.errors import InputError
from deepstate.models import conventions
from deepstate.models.backend import Backend, Expectations
from deepstate.models.checks import check_vocabulary, most_accurate
from deepstate.models.encoders import Encoder
from deepstate.models.exports import read_export
from deepstate.models.generic.functions import FunctionBackend
from deepstate.models.model import Model
from deepstate.models.options import ModelOptions

_PADS = ("<pad>", "<PAD>", "[PAD]", "[pad]", "_PAD", "_pad_", "PAD")


def set_up(backend: Backend, options: ModelOptions, schema: Schema, rows: Rows) -> Model:
    """What the settings leave open is chosen by the rows' labels, and without any is the usual."""
    if schema.shape[:1] == (1,):
        backend = backend.for_single_steps()
    few = rows.take(np.arange(min(len(rows), 8)))
    recipes = _likely_recipes(backend, options, schema, rows, few)
    usual = Model(backend, Encoder(recipes[0]), [])
    check_vocabulary(usual)
    probabilities = usual.predict(few, device="cpu")
    if schema.separator and np.allclose(probabilities.sum(axis=1), 1, 0, 1e-4):
        raise InputError(
            "The model's outputs add up to 1, so it gives each row one class. With "
            "data.multi_label it must end in a sigmoid for each class."
        )
    classes = conventions.class_names(probabilities.shape[1], options, schema)
    choices = [
        Model(backend, Encoder(recipe), classes).for_task(schema.task)
        for recipe in conventions.with_one_length(recipes, rows)
    ]
    chosen = most_accurate(choices, rows)
    conventions.announce(backend.expectations, chosen.encoder.recipe, options, rows)
    return chosen


def _likely_recipes(
    backend: Backend, options: ModelOptions, schema: Schema, rows: Rows, few: Rows
) -> list[dict[str, Any]]:
    """What the network's layers do not declare is found by trying a `few` rows."""
    expected = backend.expectations

    def model(recipe: dict[str, Any]) -> Model:
        return Model(backend, Encoder(recipe), [])

    if isinstance(backend, FunctionBackend):
        # It gets the rows as they are in the user's files, unless the settings say otherwise.
        options = options.model_copy(update={"scale": options.scale or 1.0})
        numbers = options.tokenizer or options.vocabulary or schema.kind != "text"
        expected = Expectations(strings=not numbers)
    recipes = conventions.likely_recipes(expected, options, schema, rows)
    if expected.declared:
        return recipes
    if read_export(options.source) and not (options.tokenizer or options.vocabulary):
        return recipes
    if "ids" in recipes[0]:
        ids = recipes[0]["ids"]
        pad = next((ids[word] for word in _PADS if word in ids), expected.padding_id)
        recipes = [recipe | {"padding_id": pad} for recipe in recipes]
        check_vocabulary(model(recipes[0]))
    if schema.kind == "image" and "shape" in recipes[0] and recipes[0]["shape"] is None:
        shape = _image_shape(model(recipes[0]), few)
        recipes = [recipe | {"shape": shape} for recipe in recipes]
    elif recipes[0]["kind"] in ("text", "series"):
        masked = _ignores_padding(model(recipes[0]), few)
        if masked or backend.roles:
            side, told = options.padding or "post", {"reads_padding": not masked, "protect": True}
            recipes = [recipe | told for recipe in recipes if recipe["padding"] == side]
    return recipes


def _image_shape(model: Model, rows: Rows) -> list[int] | None:
    """The first of the usual shapes that the model runs on; None for the images' own."""
    assert rows.values is not None
    height, size = rows.values.shape[1], rows.values[0].size
    lines = [height, size // height]
    for shape in (None, lines, [1, *lines], [size, 1], [size]):
        with suppress(InputError):
            model.with_recipe(shape=shape).predict(rows, device="cpu")
            return shape
    return None


def _ignores_padding(model: Model, rows: Rows) -> bool:
    """Whether more padding behind the rows leaves the answers as they were."""
    behind = model.with_recipe(padding="post", reads_padding=False, protect=True, steps=None)
    steps = behind.encoder(rows).shape[1]
    with suppress(InputError):
        short = behind.with_recipe(steps=steps).predict(rows, device="cpu")
        long = behind.with_recipe(steps=steps + 5).predict(rows, device="cpu")
        return bool(np.allclose(short, long, 0, 1e-6))
    return False
