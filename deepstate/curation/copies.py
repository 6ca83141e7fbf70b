"""Augmented copies of labeled rows, where no workspace says how to make them."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import normalize

from deepstate.augment.options import (
    PAPER,
    AugmentOptions,
    ImageOptions,
    SeriesOptions,
    TextOptions,
)
from deepstate.augment.variants import augment, augment_array
from deepstate.datasets.content import array_digests
from deepstate.datasets.languages import terms
from deepstate.datasets.rows import Rows, concat
from deepstate.datasets.schema import Schema
from deepstate.models.inputs import Array, Inputs

# Copies are there to show how the model fails, so many are changed more than training would like.
_STRENGTHS = tuple(
    AugmentOptions(
        image=image.model_copy(update={"fill": "background"}),
        series=SeriesOptions(jitter=0.3 * size, scaling=0.3 * size, time_warp=0.4 * size),
        text=TextOptions(word_share=0.3 * size),
    )
    for image, size in (
        (ImageOptions(), 0.4),
        (PAPER["fashion"].image, 0.6),
        *[(PAPER["mnist"].image, 1.0)] * 2,
    )
)
_SKETCH_WIDTH = 256
_NEAR_COPY = 0.45


def _main_input(rows: Inputs) -> int:
    """Of several inputs, the text, or else the largest."""
    ranks = [(array.dtype == object, array.size) for array in rows.arrays]
    return ranks.index(max(ranks))


def _are_tokens(rows: Inputs, values: Array) -> bool:
    return rows.tokens and values.ndim == 2 and values.dtype != object


def copy_groups(rows: Inputs, labels: Array) -> Array:
    """(rows,), a number that labeled rows share when they are copies of one another.

    Users often give their own augmented copies, and a copy in another fold would give a label
    away. Texts count as copies when many of their words agree; other rows, when they are equal.
    """
    values = np.asarray(rows.arrays[_main_input(rows)])
    if values.dtype == object:
        bags = [terms(str(text)) or [""] for text in values]
    elif _are_tokens(rows, values):
        bags = [row[row != rows.padding_id].tolist() or [0] for row in values]
    else:
        return np.unique(array_digests(values), return_inverse=True)[1]
    weighted = TfidfVectorizer(analyzer=list, dtype=np.float32).fit_transform(bags)
    directions = np.random.default_rng(0).standard_normal((weighted.shape[1], _SKETCH_WIDTH), "f")
    sketches = normalize(weighted @ directions)
    nearest = np.arange(len(values))
    for label in np.unique(labels):
        members = np.flatnonzero(labels == label)
        for part in np.array_split(members, -(-len(members) // 1000)):
            alike = sketches[part] @ sketches[members].T * (part[:, None] != members)
            close = alike.max(axis=1) > _NEAR_COPY
            nearest[part[close]] = members[alike.argmax(axis=1)[close]]
    count = len(nearest)
    links = sparse.csr_array((np.ones(count), nearest, np.arange(count + 1)), (count, count))
    return np.asarray(connected_components(links, directed=False)[1])


def augmented_copies(rows: Inputs, count: int, seed: int) -> Iterator[Inputs]:
    """`count` copies of bare inputs, whose kind is guessed. Of several, the largest changes."""
    main = _main_input(rows)
    values, rng = np.asarray(rows.arrays[main]), np.random.default_rng(seed)
    if values.dtype != object and values.ndim == 1:
        return
    tokens = _are_tokens(rows, values)
    for _ in range(count):
        changed = (
            _change_tokens(values, rows.padding_id, rng) if tokens else _change_content(values, rng)
        )
        yield replace(rows, arrays=[*rows.arrays[:main], changed, *rows.arrays[main + 1 :]])


def augmented_rows(rows: Rows, count: int, seed: int, schema: Schema) -> Iterator[Rows]:
    """The same for rows that were read from files, whose kind is known."""
    rng = np.random.default_rng(seed)
    for _ in range(count):
        strengths = rng.integers(len(_STRENGTHS), size=len(rows))
        parts = [
            augment(
                rows.take(strengths == n),
                _STRENGTHS[n],
                seed=int(rng.integers(2**31)),
                schema=schema,
            )
            for n in np.unique(strengths)
        ]
        yield concat(parts).take(np.argsort(np.argsort(strengths, kind="stable")))


def _change_content(values: Array, rng: np.random.Generator) -> Array:
    shape = values.shape
    if values.dtype == object:
        kind: Any = "text"
    elif (images := _as_images(values)) is not None:
        kind, values = "image", images
    else:
        kind = "series"
    changed = values.copy()
    strengths = rng.integers(len(_STRENGTHS), size=len(values))
    for strength in np.unique(strengths):
        rows, seed = strengths == strength, int(rng.integers(2**31))
        changed[rows] = augment_array(values[rows], kind, _STRENGTHS[strength], seed=seed)
    return changed.reshape(shape)


def _as_images(values: Array) -> Array | None:
    """The rows as pictures, if they are about square and neighbours are alike both ways."""
    if values.ndim == 2 and (side := round(values.shape[1] ** 0.5)) ** 2 == values.shape[1]:
        values = values.reshape(-1, side, side)
    sides = values.shape[1:3]
    if values.ndim not in (3, 4) or min(sides) < 8 or max(sides) > 2 * min(sides):
        return None
    sample = values[:200].astype(np.float32)
    sample -= sample.mean(axis=0)
    smooth = all(np.diff(sample, axis=axis).var() < 1.7 * sample.var() for axis in (1, 2))
    return values if smooth else None


def _change_tokens(tokens: Array, padding: int, rng: np.random.Generator) -> Array:
    """Drop some token ids, replace some by others, and move some. Padding stays put."""
    real = tokens != padding
    if not real.any():
        return tokens
    draws = rng.random(tokens.shape) / rng.uniform(0.1, 0.4, (len(tokens), 1))
    strays = rng.choice(tokens[real], tokens.shape)
    changed = np.where(real & (draws < 0.3), strays, tokens)
    dropped = (draws >= 0.3) & (draws < 0.7)
    dropped[(dropped | ~real).all(axis=1)] = False
    kept = real & ~dropped
    in_front = real[:, -1].sum() > real[:, 0].sum()
    places = np.arange(tokens.shape[1]) + 1.5 * ((draws >= 0.7) & (draws < 1))
    order = np.argsort(np.where(kept, places, -1 if in_front else np.inf), axis=1, kind="stable")
    return np.take_along_axis(np.where(kept, changed, padding), order, 1).astype(tokens.dtype)
