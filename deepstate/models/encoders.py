"""What stands between rows and a model: a stored recipe, or the user's own function."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from deepstate._plugins import load_object
from deepstate.datasets.rows import Rows
from deepstate.errors import InputError
from deepstate.models.options import ModelOptions
from deepstate.models.preprocessing import encode, splitter, subword_splitter
from deepstate.models.subwords import PretrainedSubwords, learnt_inventory, used_subwords

_LONGEST_TEXT = 256
_FRAMES, _WIDEST_FRAME = 8, 128


@dataclass(frozen=True)
class Encoder:
    """`recipe` is plain JSON. Its `kind` is text, strings, image, series, array or function."""

    recipe: dict[str, Any]

    def __call__(self, rows: Rows) -> Any:
        kind = self.recipe["kind"]
        if kind == "function":
            return _call_users(self.recipe["function"], rows)
        if (rows.kind == "text") != (kind in ("text", "strings")):
            raise InputError(
                f"The model was set up for {kind} data, but these rows are {rows.kind}."
            )
        given = rows.table["text"] if rows.values is None else rows.values
        lengths = rows.table["length"].tolist() if "length" in rows.table else None
        return encode(self.recipe, given, lengths)


def _call_users(reference: str, rows: Rows) -> Any:
    function = load_object(reference)
    # A copy, since preprocessing often works in place.
    given = rows.table["text"].tolist() if rows.values is None else np.array(rows.values)
    try:
        result = function(given)
    except Exception as error:
        raise InputError(
            f"model.preprocess ({reference}) failed: {type(error).__name__}: {error}. It is given "
            + ("a list of texts." if rows.values is None else f"an array of {rows.values.shape}.")
        ) from error
    if result is None:
        raise InputError(f"model.preprocess ({reference}) must return the model's inputs.")
    return result


def fit_encoder(
    rows: Rows, options: ModelOptions, pretrained: PretrainedSubwords | None = None
) -> Encoder:
    """The built-in model's preprocessing, learnt from its training rows."""
    if options.preprocess:
        return Encoder({"kind": "function", "function": options.preprocess})
    sides = {"padding": "post", "truncating": "post"}
    if rows.values is None:
        return Encoder(_fit_subwords(_original_texts(rows), options, pretrained) | sides)
    sample = rows.take(np.unique(np.linspace(0, len(rows) - 1, 5000, dtype=int)))
    assert sample.values is not None
    values, recipe = sample.values.astype(np.float64), {"frame": frame_of(sample, options)}
    if rows.kind == "image":
        shape = [values.shape[1], int(np.prod(values.shape[2:]))]
        return Encoder(recipe | {"kind": "image", "shape": shape} | _standardize(values.ravel()))
    real = np.arange(values.shape[1]) < sample.table["length"].to_numpy()[:, None]
    series = {"kind": "series", "shape": None, "steps": options.max_length, "protect": True}
    return Encoder(recipe | series | {"fill": 0.0} | sides | _standardize(values[real]))


def frame_of(rows: Rows, options: ModelOptions) -> int:
    """How many steps of these series, or lines of these images, the built-in model reads at once.

    An LSTM learns a shape far sooner from ten wide steps than from a hundred narrow ones.
    """
    assert rows.values is not None
    steps = rows.values.shape[1]
    if rows.kind == "series":
        steps = min(int(rows.table["length"].median()), options.max_length or steps)
    return max(min(steps // _FRAMES, _WIDEST_FRAME // int(np.prod(rows.values.shape[2:]))), 1)


def _standardize(values: Any) -> dict[str, Any]:
    spread = values.std(axis=0)
    scale = 1 / np.where(spread > 0, spread, 1)
    return {"scale": scale.tolist(), "offset": (-values.mean(axis=0) * scale).tolist()}


def _fit_subwords(
    texts: list[str], options: ModelOptions, pretrained: PretrainedSubwords | None
) -> dict[str, Any]:
    if pretrained is None:
        pieces = used_subwords(texts, learnt_inventory(texts))
    else:
        pieces = used_subwords(texts, pretrained.inventory) + pretrained.common(texts)
    kept = list(dict.fromkeys(pieces))[: options.vocabulary_size - 2]
    ids = {piece: number for number, piece in enumerate(kept, start=2)}
    usual = int(np.percentile(list(map(len, map(subword_splitter(ids), texts))), 99)) + 2
    return {
        "kind": "text",
        "split": "subwords",
        "encoder": pretrained and pretrained.name,
        "ids": ids,
        "unknown": 1,
        "steps": options.max_length or min(usual, _LONGEST_TEXT),
    }


def _original_texts(rows: Rows) -> list[str]:
    """Variants hold misspellings, which belong in no vocabulary."""
    table = rows.table
    return list(table["text"][table["parent"].isna()] if "parent" in table else table["text"])


def new_words(encoder: Encoder, rows: Rows, pretrained: PretrainedSubwords | None) -> list[str]:
    """The words or subwords of these rows that a text model lacks, commonest first."""
    texts, ids = _original_texts(rows), encoder.recipe["ids"]
    if encoder.recipe["split"] == "subwords":
        inventory = pretrained.inventory if pretrained else learnt_inventory(texts).union(ids)
        return [piece for piece in used_subwords(texts, inventory) if piece not in ids]
    split = splitter(encoder.recipe)
    counts = Counter(word for text in texts for word in split(text) if word not in ids)
    return sorted(counts, key=lambda word: (-counts[word], word))


def unknown_words(encoder: Encoder, rows: Rows) -> float | None:
    """The share of these rows' words that the recipe lacks, if it has a vocabulary."""
    if encoder.recipe["kind"] != "text":
        return None
    split, ids = splitter(encoder.recipe), encoder.recipe["ids"]
    unknown = [word not in ids for text in rows.table["text"] for word in split(text)]
    return float(np.mean(unknown)) if unknown else None


def word_dropout(encoder: Encoder, inputs: Any, seed: int) -> Callable[[Any], Any] | None:
    """Now and then hides a word of a batch, a rare one most often (Kiperwasser and Goldberg 2016).

    So a model that knows every word of its training rows still learns to read around unknown ones.
    """
    unknown = encoder.recipe.get("unknown")
    if encoder.recipe["kind"] != "text" or unknown is None:
        return None
    chances, rng = 0.08 + 0.5 / (1 + np.bincount(inputs.ravel())), np.random.default_rng(seed)
    if encoder.recipe.get("encoder"):  # A rare subword's pretrained vector is as good as any.
        chances[:] = 0.05
    return lambda ids: np.where(rng.random(ids.shape) < chances[ids.astype(int)], unknown, ids)
