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
from deepstate.datasets.readers.layouts.folders import Item, in_parts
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
        request.tell(f"pictures are read as {by(shape)}. data.image_shape sets another shape.")
    if len(shape) > 2 and shape[2] > 4:
        raise InputError(f"Pictures cannot be read as {by(shape)}: they have 1 to 4 channels.")
    for files, cells in in_parts(pictures, request.rows_at_once(shape), 1, request):
        values = np.zeros((len(files), *shape), dtype)
        faults = {}
        for row, file in enumerate(files):
            try:
                pixels = load_picture(file, shape, most_pixels, dtype)
                values[row] = in_scale(pixels, like.low, like.high, dtype) if like else pixels
            except BrokenPictureError as error:
                faults[row] = str(error)
        yield request.chunk("image", values, cells, faults)
