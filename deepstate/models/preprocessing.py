"""Turn texts, images or series into a model's inputs, as its `preprocessing.json` describes.

This file needs only NumPy, since an exported model takes a copy of it along.
"""

import functools
import re
import unicodedata
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Recipe = Mapping[str, Any]

# Chinese and Japanese have no spaces, so each character stands for a word.
_CHARACTER_WORDS = r"\u3040-\u30ff\u3400-\u9fff"
# Nor have Thai, Lao, Burmese and Khmer.
UNSPACED = rf"{_CHARACTER_WORDS}\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"
# \w leaves out the vowel marks of Hebrew, Arabic and the scripts of India.
_MARKS = r"\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0963\u0966-\u0dff"
WORD = rf"(?:[^\W{_CHARACTER_WORDS}]|[{_MARKS}])+|\S"
_WORD = re.compile(WORD)
_RUN = re.compile(rf"[{UNSPACED}]+|(?:[^\W{UNSPACED}]|[{_MARKS}])+|\S")
_SPACED_WORD = re.compile(rf"[^\W{UNSPACED}]|[{_MARKS}]")
LONGEST_SUBWORD = 20


def words(text: str) -> list[str]:
    """Words and single other characters, in lower case."""
    return _WORD.findall(unicodedata.normalize("NFKC", text).casefold())


def runs(text: str) -> list[str]:
    """As `words`, but a script without spaces stays in one piece."""
    return _RUN.findall(unicodedata.normalize("NFKC", text).casefold())


def joint(run: str) -> str:
    """What marks a subword as lying inside this run. Only a word has a beginning to tell apart."""
    return "##" if _SPACED_WORD.match(run) else ""


def subword_splitter(known: Container[str]) -> Callable[[str], list[str]]:
    """Takes the longest known subword off a word, again and again.

    Where none is known, the rest of a word is one token, and so is a letter of an unspaced script.
    """

    @functools.cache
    def split(run: str) -> list[str]:
        pieces, start, inside = [], 0, joint(run)
        while start < len(run):
            mark, end = inside if start else "", min(start + LONGEST_SUBWORD, len(run))
            while end > start + 1 and mark + run[start:end] not in known:
                end -= 1
            if inside and mark + run[start:end] not in known:
                end = len(run)
            pieces.append(mark + run[start:end])
            start = end
        return pieces

    # A mean over no steps would be NaN, so an empty text is one unknown subword.
    return lambda text: [piece for run in runs(text) for piece in split(run)] or [""]


def encode(recipe: Recipe, rows: Any, lengths: Sequence[int] | None) -> NDArray[Any]:
    """The model's inputs, for a recipe of any kind but a function of the user's."""
    if recipe["kind"] == "strings":
        return np.array(list(rows), object)
    if recipe["kind"] == "text":
        return encode_texts(recipe, list(rows))
    return encode_arrays(recipe, rows, lengths)


def encode_texts(recipe: Recipe, texts: Sequence[str]) -> NDArray[np.int32]:
    """(rows, steps) token ids, padded with 0 unless the recipe has a `padding_id`."""
    ids, unknown = recipe["ids"], recipe["unknown"]
    tokens = map(splitter(recipe), texts)
    if unknown is None:
        rows = [[ids[token] for token in row if token in ids] for row in tokens]
    else:
        rows = [[ids.get(token, unknown) for token in row] for row in tokens]
    steps = _steps(recipe, [len(row) for row in rows])
    encoded = np.full((len(rows), steps), recipe.get("padding_id", 0), np.int32)
    for target, row in zip(encoded, rows, strict=True):
        _place(target, row, recipe)
    return encoded


def splitter(recipe: Recipe) -> Any:
    """The function that turns one text into its tokens."""
    if recipe["split"] == "ascii":
        # Exactly as a TextVectorization, which like `bytes` knows only ASCII's case and spaces.
        marks = recipe["filters"].encode()
        return lambda text: [
            x.decode() for x in text.encode().lower().translate(None, marks).split()
        ]
    if recipe["split"] == "subwords":
        return subword_splitter(recipe["ids"])
    if recipe["split"] == "pattern":
        return _pattern_splitter(recipe)
    return words if recipe["split"] == "words" else _keras_splitter(recipe)


def _pattern_splitter(recipe: Recipe) -> Any:
    token = re.compile(recipe["pattern"])

    def split(text: str) -> list[str]:
        text = text.lower() if recipe["lower"] else text
        return token.findall(re.sub(recipe["deleted"], "", text) if recipe["deleted"] else text)

    return split


def _keras_splitter(recipe: Recipe) -> Any:
    """Split as Keras 2's Tokenizer does or, with no separator, as TextVectorization does."""
    separator = recipe["separator"]
    table = str.maketrans(dict.fromkeys(recipe["filters"], separator))  # None deletes them.

    def split(text: str) -> list[str]:
        text = text.lower() if recipe["lower"] else text
        if recipe["split"] == "characters":
            return list(text)
        found = [word for word in text.translate(table).split(separator) if word]
        if recipe.get("lenient") and not (text.isascii() and text.isprintable()):
            return [part for word in found for part in tidy(word)]
        return found

    def tidy(word: str) -> list[str]:
        """An unknown word may be known ones, joined by another kind of space or decomposed."""
        return [word] if word in recipe["ids"] else unicodedata.normalize("NFC", word).split()

    return split


def encode_arrays(
    recipe: Recipe, values: NDArray[Any], lengths: Sequence[int] | None = None
) -> NDArray[np.float32]:
    """Scaled and reshaped images, or scaled and padded series (rows, steps, width)."""
    values = np.asarray(values)
    series = recipe["kind"] == "series" or lengths is not None
    scale = recipe["scale"]
    if scale is None:
        scale = 1 / 255 if values.dtype == np.uint8 and not series else 1
    scaled: NDArray[np.float32] = np.multiply(
        values, np.asarray(scale, np.float32), dtype=np.float32
    )
    scaled += np.asarray(recipe["offset"], np.float32)
    if series:
        fill = recipe["fill"]
        if recipe["protect"]:
            # A real step must not be taken for padding.
            scaled[(scaled == fill).all(axis=2)] += 1e-6
        counts = [scaled.shape[1]] * len(scaled) if lengths is None else lengths
        steps = _steps(recipe, counts)
        padded = np.full((len(scaled), steps, scaled.shape[2]), fill, np.float32)
        for target, row, count in zip(padded, scaled, counts, strict=True):
            _place(target, row[:count], recipe)
        scaled = padded
    shape = recipe["shape"]
    if shape is not None and _joins_or_splits_axes(scaled.shape[1:], shape):
        scaled = scaled.reshape(len(scaled), *shape)
    return _framed(scaled, recipe) if "frame" in recipe else scaled


def _framed(series: NDArray[np.float32], recipe: Recipe) -> NDArray[np.float32]:
    """With each `frame` of steps side by side, as one step."""
    frame = recipe["frame"]
    if lacking := -series.shape[1] % frame:
        sides = (lacking, 0) if recipe.get("padding") == "pre" else (0, lacking)
        series = np.pad(series, [(0, 0), sides, (0, 0)], constant_values=recipe.get("fill", 0))
    return series.reshape(len(series), series.shape[1] // frame, frame * series.shape[2])


def _steps(recipe: Recipe, lengths: Sequence[int]) -> int:
    """A model with no mask reads the padding, so one long row must not lengthen all the others."""
    if recipe["steps"] or not len(lengths):
        return int(recipe["steps"] or 1)
    share = 0.99 if recipe.get("reads_padding") else 1
    return max(int(np.quantile(lengths, share, method="higher")), 1)


def _joins_or_splits_axes(given: Sequence[int], wanted: Sequence[int]) -> bool:
    """True for (28, 28) and (784, 1). False for (8, 2) and (2, 8), which a reshape would garble."""
    one, other = ({1, *np.cumprod(shape).tolist()} for shape in (given, wanted))
    return max(one) == max(other) and (one <= other or other <= one)


def _place(target: NDArray[Any], row: Any, recipe: Recipe) -> None:
    count = min(len(row), len(target))
    if count:
        kept = row[-count:] if recipe["truncating"] == "pre" else row[:count]
        target[slice(-count, None) if recipe["padding"] == "pre" else slice(count)] = kept
