"""Variants of rows, each recorded with its parent, operator and seed."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from deepstate.augment.custom import custom_arrays, custom_texts
from deepstate.augment.draws import Seeds, variant_seeds
from deepstate.augment.images import augment_images
from deepstate.augment.options import AugmentOptions
from deepstate.augment.series import augment_series
from deepstate.augment.text import augment_texts
from deepstate.datasets.content import array_digests, text_digests
from deepstate.datasets.kinds import Kind
from deepstate.datasets.rows import Rows, concat
from deepstate.datasets.schema import Schema
from deepstate.selection.request import copies_for

ValueRange = tuple[float, float] | None


def augment(
    rows: Rows, options: AugmentOptions, *, seed: int, schema: Schema | None = None
) -> Rows:
    """`options.variants` variants of each row: all the first variants, then all the second...

    A variant depends on the seed, its parent, its number and the options, and not on the other
    rows. It keeps its parent's other columns. Images stay within the schema's range of values.
    """
    value_range: ValueRange = None
    if schema is not None and schema.low is not None and schema.high is not None:
        value_range = (schema.low, schema.high)
    elif rows.values is not None and rows.values.dtype == np.uint8:
        value_range = (0, 255)
    if not options.variants or not len(rows):
        empty = pd.array([], dtype="str")
        return rows.take([]).assign(parent=empty, operator=empty, seed=np.empty(0, np.int64))
    ids = rows.table["id"].tolist()
    parts = [
        _variants(rows, ids, variant_seeds(seed, ids, number), options, value_range)
        for number in range(options.variants)
    ]
    return parts[0] if len(parts) == 1 else concat(parts)


def for_held_out(options: AugmentOptions, rows: int) -> AugmentOptions:
    """With few held-out rows, more variants of each steady both calibration and the gate."""
    enough = copies_for(rows) if options.variants else 0
    return options.model_copy(update={"variants": max(options.variants, enough)})


def augment_array(
    values: Sequence[str] | NDArray[Any], kind: Kind, options: AugmentOptions, *, seed: int
) -> NDArray[Any]:
    """One variant of each row of a bare array or list of texts, in the same shape and type.

    Texts come back as an array of objects. Series are (rows, steps[, channels]).
    """
    ids = [str(row) for row in range(len(values))]
    seeds = variant_seeds(seed, ids, 0)
    if kind == "text":
        given = np.asarray(values, dtype=object)
        texts = [text.decode() if isinstance(text, bytes) else str(text) for text in given.ravel()]
        return np.array(_texts(texts, ids, seeds, options)[0], dtype=object).reshape(given.shape)
    array = np.asarray(values)
    if not len(array):
        return array.copy()
    if kind == "image":
        value_range = (float(array.min()), float(array.max()))
        return _arrays(array, None, ids, seeds, options, value_range)[0]
    series = array.reshape(len(array), array.shape[1], -1)
    lengths = np.full(len(series), series.shape[1])
    return _arrays(series, lengths, ids, seeds, options, None)[0].reshape(array.shape)


def _variants(
    rows: Rows, ids: list[str], seeds: Seeds, options: AugmentOptions, value_range: ValueRange
) -> Rows:
    values = None
    if rows.values is None:
        texts, operators = _texts(rows.table["text"].tolist(), ids, seeds, options)
        content = {"text": texts, "digest": text_digests(texts)}
    else:
        lengths = rows.table["length"].to_numpy() if rows.kind == "series" else None
        values, operators = _arrays(rows.values, lengths, ids, seeds, options, value_range)
        content = {"digest": array_digests(values, lengths)}
    # The seed is part of the id, so that variants from different rounds never share one.
    own_ids = [f"{p}~{s >> 13:010x}" for p, s in zip(ids, seeds.tolist(), strict=True)]
    table = rows.table.assign(
        **content, id=own_ids, parent=rows.table["id"], operator=operators, seed=seeds
    )
    return Rows(rows.kind, table, values, rows.channels)


def _texts(
    texts: list[str], ids: list[str], seeds: Seeds, options: AugmentOptions
) -> tuple[list[str], list[str]]:
    if options.function:
        return custom_texts(options.function, texts, ids, seeds), [options.function] * len(ids)
    return augment_texts(texts, seeds, options.text)


def _arrays(
    values: NDArray[Any],
    lengths: NDArray[Any] | None,
    ids: list[str],
    seeds: Seeds,
    options: AugmentOptions,
    value_range: ValueRange,
) -> tuple[NDArray[Any], list[str]]:
    """Series have lengths; images have none."""
    if options.function:
        variants = custom_arrays(options.function, values, lengths, ids, seeds)
        return variants, [options.function] * len(ids)
    if lengths is None:
        return augment_images(values, seeds, options.image, value_range)
    return augment_series(values, lengths, seeds, options.series)
