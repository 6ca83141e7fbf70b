"""Rows from picture files."""

from collections.abc import Iterator, Sequence

import numpy as np

from deepstate.datasets.problems import Chunk
from deepstate.datasets.readers.formats.pictures import BrokenPictureError, load_picture, usual_form
from deepstate.datasets.readers.layouts.folders import Item, item_columns
from deepstate.datasets.readers.layouts.shapes import Array, by
from deepstate.datasets.readers.reading import Reading
from deepstate.datasets.schema import Schema
from deepstate.errors import InputError


def read_pictures(pictures: Sequence[Item], reading: Reading) -> Iterator[Chunk]:
    if not pictures:
        return
    like, most_pixels = reading.like, reading.options.max_image_pixels
    files = [picture.file for picture in pictures]
    shape, dtype = (like.shape, like.dtype) if like else usual_form(files, most_pixels)
    if not like and reading.options.image_shape:
        shape = tuple(reading.options.image_shape)
    elif not like and shape != (1, 1):
        guess = f"pictures are read as {by(shape)}. data.image_shape sets another shape."
        reading.tell(reading.root.name, guess)
    if len(shape) > 2 and shape[2] > 4:
        raise InputError(f"Pictures cannot be read as {by(shape)}: they have 1 to 4 channels.")
    step = reading.rows_at_once(shape)
    for start in range(0, len(pictures), step):
        part = pictures[start : start + step]
        values = np.zeros((len(part), *shape), dtype)
        faults = {}
        for row, picture in enumerate(part):
            try:
                values[row] = _in_scale(load_picture(picture.file, shape, most_pixels, dtype), like)
            except BrokenPictureError as error:
                faults[row] = str(error)
        sources = [reading.source(picture.file) for picture in part]
        yield reading.chunk("image", values, sources, [1] * len(part), item_columns(part), faults)


def _in_scale(values: Array, like: Schema | None) -> Array:
    """Pictures of 8 bits run from 0 to 255; labeled arrays may run from 0, or from -1, to 1."""
    if values.dtype != np.uint8 or like is None or like.low is None or like.high is None:
        return values
    if like.low < -1 or like.high > 255:
        raise InputError(
            f"The labeled images run from {like.low:g} to {like.high:g}, and it is not known how "
            "to bring pictures of 8 bits to that scale. Give the pool in the same scale."
        )
    if like.high <= 1 and like.dtype[0] == "f":
        return values / 255 if like.low >= 0 else values / 127.5 - 1
    return values
