"""What the user's model expects of its data, from the settings and from the model itself."""

import logging
import re
from pathlib import Path
from typing import Any

from deepstate.datasets.classes import match_label
from deepstate.datasets.rows import Rows
from deepstate.datasets.schema import BYTE_SCALE, Schema
from deepstate.errors import InputError, did_you_mean, some
from deepstate.models.backend import Expectations
from deepstate.models.encoders import Encoder
from deepstate.models.exports import read_export
from deepstate.models.options import ModelOptions
from deepstate.models.preprocessing import splitter
from deepstate.models.splitting import likely_splittings
from deepstate.models.vocabularies import read_tokenizer, read_vocabulary

log = logging.getLogger(__name__)

_SIDES = {"pre": "in front", "post": "behind"}


def class_names(count: int, options: ModelOptions, schema: Schema) -> list[str]:
    """A name for each of the model's outputs, spelt as the labeled data spells it."""
    if options.classes is None and (export := read_export(options.source)):
        options = options.model_copy(update={"classes": export.classes})
    seen = list(schema.classes)
    numbers = [str(number) for number in range(count)]
    if options.classes is not None:
        if len(options.classes) != count:
            raise InputError(
                f"model.classes has {len(options.classes)} names, but the model has {count} "
                "classes. List one name for each output, in order."
            )
        spelling = {match_label(label, options.classes): label for label in seen}
        if None in spelling:
            raise InputError(
                f'The label "{spelling[None]}" is not in model.classes.'
                f"{did_you_mean(spelling[None], options.classes)} Correct one or the other."
            )
        return [spelling.get(name, name) for name in options.classes]
    if set(seen) <= set(numbers):
        return numbers
    if len(seen) != count:
        raise InputError(
            f"The model has {count} classes, but the labeled data has {len(seen)}: {some(seen)}. "
            "Check that the two belong together. If the data merely lacks some classes, list all "
            "of them in model.classes, in the model's output order."
        )
    return seen


def likely_recipes(
    model: Expectations, options: ModelOptions, schema: Schema, rows: Rows
) -> list[dict[str, Any]]:
    """The ways of preprocessing that agree with the settings, the most usual first."""
    if options.preprocess:
        return [{"kind": "function", "function": options.preprocess}]
    if not (options.tokenizer or options.vocabulary) and (export := read_export(options.source)):
        return [export.recipe_for(options, schema)]
    if model.inputs > 1:
        raise InputError(
            f"The model has {model.inputs} inputs. Set model.preprocess to a `module:function` "
            "that returns a list with one array for each."
        )
    if model.strings:
        return [{"kind": "strings"}]
    shape, masked = list(model.shape), model.masked
    if options.tokenizer or options.vocabulary or schema.kind == "text":
        length = {"steps": shape[0] or options.max_length, "reads_padding": not masked}
        splittings = _text_recipes(model, options, rows)
        return [way for recipe in splittings for way in _with_sides(recipe | length, options)]

    recipe = {
        "kind": schema.kind,
        "shape": None if None in shape else shape,
        "scale": options.scale,
        "offset": options.offset,
        "steps": options.max_length or (shape[0] if _counts_steps(model, shape, schema) else None),
        "fill": model.mask_value,
        "protect": False,
        "reads_padding": not masked,
        "padding": "post",
    }
    recipes = _with_sides(recipe, options)
    if options.scale is not None:
        scales = [options.scale]
    elif schema.kind == "image" and schema.dtype == "uint8":
        scales = (
            [1.0, 1 / 255] if model.scales_itself or (schema.high or 0) <= 1 else [1 / 255, 1.0]
        )
    else:
        scales = [1.0]
    sides = recipes if schema.kind == "series" else recipes[:1]
    return [recipe | {"scale": scale} for recipe in sides for scale in scales]


def with_one_length(recipes: list[dict[str, Any]], rows: Rows) -> list[dict[str, Any]]:
    """Fix the length for a model that reads its padding, so no row's score depends on others."""
    uneven = rows.kind == "text" or ("length" in rows.table and rows.table["length"].nunique() > 1)
    if not uneven or not recipes[0].get("reads_padding") or recipes[0]["steps"]:
        return recipes
    steps = Encoder(recipes[0] | {"shape": None})(rows).shape[1]
    log.warning(
        "The model takes any length and has no mask, so padding changes its answers. Rows are "
        "padded or cut to %d steps. Set model.max_length to the length that it was trained with.",
        steps,
    )
    return [recipe | {"steps": steps} for recipe in recipes]


def announce(
    model: Expectations, recipe: dict[str, Any], options: ModelOptions, rows: Rows
) -> None:
    """Say what was assumed, and warn where it is no more than a guess."""
    if options.scale is None and recipe.get("scale") == 1 / 255:
        log.info("Pixels of 0-255 are scaled to 0-1 for the model. model.scale changes that.")
    if recipe["kind"] == "text" and not (options.padding and options.truncating):
        log.info(
            "Short texts are padded %s, and long ones cut %s. model.padding and model.truncating "
            "change that.",
            *(_SIDES[recipe[key]] for key in ("padding", "truncating")),
        )
    if options.vocabulary and recipe["kind"] == rows.kind == "text" and len(rows):
        # The text with the most kinds of marks shows the rule best.
        text = max(rows.table["text"][:200].str[:80], key=lambda x: len(set(re.findall(r"\W", x))))
        log.info("To fit the vocabulary, texts are split as in %s.", splitter(recipe)(text))
    unchecked = recipe["kind"] == "image" and options.scale is None and "label" not in rows.table
    bright = rows.values is not None and unchecked and rows.values.max() > BYTE_SCALE
    if bright and recipe["scale"] == 1 and not model.scales_itself:
        log.warning(
            "The model gets the pixels unscaled. If it learnt from 0-1, set model.scale to %.8g.",
            1 / 255,
        )


def _text_recipes(model: Expectations, options: ModelOptions, rows: Rows) -> list[dict[str, Any]]:
    if options.tokenizer:
        return [read_tokenizer(Path(options.tokenizer))]
    if options.vocabulary:
        recipe = read_vocabulary(Path(options.vocabulary), model.vocabulary_size)
        if "split" in recipe:
            return [recipe]
        texts = rows.table["text"].tolist() if rows.kind == "text" else []
        return likely_splittings(recipe, texts, options.vocabulary)
    folder = Path(options.path or ".").parent
    beside = sorted([*folder.glob("*token*.json"), *folder.glob("*vocab*")])
    raise InputError(
        "The data is text, but the model reads numbers. Say how texts become its inputs: set "
        "model.tokenizer (a Keras 2 tokenizer's JSON), model.vocabulary (a word a line) or "
        "model.preprocess (`module:function`)."
        + (f" {beside[0]} lies beside the model." if beside else "")
    )


def _with_sides(recipe: dict[str, Any], options: ModelOptions) -> list[dict[str, Any]]:
    usual = recipe["padding"]
    both = [usual, "pre" if usual == "post" else "post"]
    return [
        recipe | {"padding": padding, "truncating": truncating}
        for truncating in ([options.truncating] if options.truncating else both)
        for padding in ([options.padding] if options.padding else both)
    ]


def _counts_steps(model: Expectations, shape: list[Any], schema: Schema) -> bool:
    """Whether the input's first axis is time, to which a series is padded or cut."""
    if len(shape) == 2:
        return schema.shape[-1:] == tuple(shape[-1:])
    return len(shape) == 1 and model.vocabulary_size is not None
