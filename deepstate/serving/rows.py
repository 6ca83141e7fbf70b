"""The rows of a request, checked and brought to the form of the labeled data."""

import base64
import binascii
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from deepstate.datasets.kinds import Kind
from deepstate.errors import DeepStateError, InputError

MOST_ROWS = 10_000
MOST_VALUES = 4_000_000
MOST_PIXELS = 4_000_000
# Characters of a text or steps of a series: for a model that reads them all, and for any other.
LONGEST_READ, LONGEST_ROW = 20_000, 100_000

Row = str | NDArray[Any]


class RefusalError(DeepStateError):
    """A request that gets no answer, but this status and the cause."""

    def __init__(self, status: int, cause: str) -> None:
        super().__init__(cause)
        self.status = status


@dataclass(frozen=True)
class Form:
    """What a row is. `shape` is () for text, an image's own, or (most steps, channels).

    `low` and `high` are the extreme values of the labeled rows, and `limits` those that a row in
    the same scale can have.
    """

    kind: Kind
    shape: tuple[int, ...] = ()
    dtype: str = "str"
    low: float | None = None
    high: float | None = None
    limits: tuple[float, float] | None = None


def checked(given: Any, form: Form, *, cut: bool) -> list[Row]:
    """`cut` says that the model reads only so many steps, so that a row may be longer."""
    if not isinstance(given, list | np.ndarray):
        raise RefusalError(400, "The rows must be a list, even if there is only one.")
    if len(given) > MOST_ROWS:
        raise RefusalError(413, f"There are {len(given):,} rows. The most is {MOST_ROWS:,}.")
    if form.kind == "image" and len(given) * math.prod(form.shape) > MOST_VALUES:
        most = MOST_VALUES // math.prod(form.shape)
        raise RefusalError(413, f"There are {len(given):,} images. The most is {most:,}.")
    read, rows = {"text": _text, "series": _series, "image": _image}[form.kind], []
    longest = LONGEST_ROW if cut else LONGEST_READ
    for number, row in enumerate(given):
        try:
            rows.append(read(row, form))
        except InputError as error:
            raise RefusalError(400, f"Row {number}: {error}.") from None
        if len(rows[-1]) > longest:
            length = f"{len(rows[-1]):,}, and the most is {longest:,}"
            raise RefusalError(413, f"Row {number}: its length is {length}.")
    return rows


def _text(row: Any, form: Form) -> Row:
    if not isinstance(row, str):
        raise InputError("the model takes texts, and this is none")
    if not (text := row.strip()):
        raise InputError("the text is empty")
    return text.replace("\r\n", "\n")


def _series(row: Any, form: Form) -> Row:
    values, channels = _numbers(row), form.shape[-1]
    if values.ndim == 1 and channels == 1:
        values = values[:, None]
    if values.shape[1:] != (channels,) or not len(values):
        raise InputError(f"its shape is {values.shape}, and a series has (steps, {channels})")
    return values


def _image(row: Any, form: Form) -> Row:
    values = _picture(row, form) if isinstance(row, str) else _numbers(row)
    sides = tuple(side for side in form.shape if side != 1)
    if values.squeeze().shape not in (sides, (math.prod(sides),)):
        raise InputError(f"its shape is {values.shape}, and an image has {form.shape}")
    low, high = form.limits or (-math.inf, math.inf)
    pixels = values.clip(low, high).astype(form.dtype)
    if not np.allclose(pixels, values, rtol=1e-3, atol=1e-3):
        raise InputError(
            f"its pixels run from {values.min():g} to {values.max():g}, and those of the labeled "
            f"images, of type {form.dtype}, from {form.low} to {form.high}"
        )
    return pixels.reshape(form.shape)


def _numbers(row: Any) -> NDArray[np.float32]:
    try:
        with np.errstate(over="ignore"):
            values = np.asarray(row, np.float32)
    except (TypeError, ValueError):
        raise InputError("the model takes lists of numbers, of one length at each depth") from None
    if not np.isfinite(values).all():
        raise InputError("a value is missing, or too large")
    return values


def _picture(text: str, form: Form) -> NDArray[Any]:
    from deepstate.datasets.readers.formats.pictures import in_scale, load_picture

    try:
        content = base64.b64decode(text.rpartition(",")[2])  # A data URI has its type in front.
    except (binascii.Error, ValueError):
        raise InputError("an image is a list of numbers, or a picture's file in base64") from None
    picture = load_picture(content, form.shape, MOST_PIXELS, form.dtype)
    return in_scale(picture, form.low, form.high, form.dtype)
