"""Rows from picture files."""

from collections.abc import Iterator, Sequence

import numpy as np

from deepstate.datasets.problems import Chunk
from deepstate.datasets.readers.formats.pictures import (
    BrokenPictureError,
    in_scale,
    load_picture,
    usual_form,
)
from deepstate.datasets.readers.layouts.folders import Item, item_columns
from deepstate.datasets.readers.layouts.shapes import by
from deepstate.datasets.readers.request import Request
from deepstate.errors import InputError


def read_pictures(pictures: Sequence[Item], request: Request) -> Iterator[Chunk]:
    if not pictures:
        return
    like, most_pixels = request.like, request.options.max_image_pixels
    files = [picture.file for picture in pictures]
    shape, dtype = (like.shape, like.dtype) if like else usual_form(files, most_pixels)
    if not like and request.options.image_shape:
        shape = tuple(request.options.image_shape)
    elif not like and shape != (1, 1):
        guess = f"pictures are read as {by(shape)}. data.image_shape sets another shape."
        request.tell(request.root.name, guess)
    if len(shape) > 2 and shape[2] > 4:
        raise InputError(f"Pictures cannot be read as {by(shape)}: they have 1 to 4 channels.")
    step = request.rows_at_once(shape)
    for start in range(0, len(pictures), step):
        part = pictures[start : start + step]
        values = np.zeros((len(part), *shape), dtype)
        faults = {}
        for row, picture in enumerate(part):
            try:
                pixels = load_picture(picture.file, shape, most_pixels, dtype)
                values[row] = in_scale(pixels, like.low, like.high, dtype) if like else pixels
            except BrokenPictureError as error:
                faults[row] = str(error)
        sources = [request.source(picture.file) for picture in part]
        yield request.chunk("image", values, sources, [1] * len(part), item_columns(part), faults)
