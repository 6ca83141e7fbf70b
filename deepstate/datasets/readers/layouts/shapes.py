"""Blocks of numbers as images or series: which they are, and how they fit the labeled data."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from deepstate.datasets.kinds import Kind
from deepstate.datasets.problems import Chunk
from deepstate.datasets.readers.request import CHUNK_VALUES, Cells, Request
from deepstate.datasets.schema import Schema
from deepstate.errors import InputError

Array = NDArray[Any]
T = TypeVar("T")


def by(shape: Sequence[int]) -> str:
    return " x ".join(map(str, shape))


def guess_kind(sample: Array, request: Request, hint: Kind | None = None) -> Kind:
    """Whether the first rows of an array are images or series, where nothing has said."""
    if request.kind == "text":
        raise InputError(f"{request.name} holds numbers, but the data is text. Check the path.")
    known = request.kind or ("image" if request.options.image_shape else hint)
    if known:
        return known
    shape = sample.shape[1:]
    if len(shape) == 1:
        image = _looks_folded(sample)
    elif len(shape) == 2:
        image = min(shape) >= 8 and (shape[0] == shape[1] or sample.dtype == np.uint8)
    else:
        return "image"
    request.tell(
        f"rows of {by(shape)} values are read as {'images' if image else 'series'}. "
        "data.kind says otherwise.",
    )
    return "image" if image else "series"


def _looks_folded(sample: Array) -> bool:
    """In a flattened square image, a pixel is more like the one below than one half a row on."""
    side = math.isqrt(sample.shape[1])
    if side * side != sample.shape[1] or side < 8:
        return False
    values = np.nan_to_num(sample[:500].astype(np.float32))
    below, along = (np.abs(values[:, gap:] - values[:, :-gap]).mean() for gap in (side, side // 2))
    return side == 28 or bool(values.min() >= 0 and below < 0.7 * along)


def channels_first(shape: Sequence[int], request: Request) -> bool:
    """Whether the settings swap the axes of these series. Warns if it seems that they should."""
    told = request.options.channels_first
    if len(shape) == 2 and told is None and request.like is None and shape[0] < shape[1]:
        request.warn(
            f"rows of {by(shape)} are read as {shape[0]} steps of {shape[1]} channels. If the "
            "channels come before the steps, as in aeon, sktime and tsai, set data.channels_first "
            "to true; false says that they do not."
        )
    return len(shape) == 2 and bool(told)


def check_size(kind: Kind, shape: Sequence[int], request: Request) -> None:
    """Refuse rows of this shape if they are past the limits, before any is read."""
    options, source = request.options, request.name
    if kind == "series" and shape[0] > options.max_steps:
        raise InputError(
            f"{source} has series of {shape[0]:,} steps, and data.max_steps is "
            f"{options.max_steps:,}. Cut them into windows, or raise the limit."
        )
    if math.prod(shape) > options.max_image_pixels * (shape[-1] if shape[-1] in (3, 4) else 1):
        raise InputError(
            f"{source} has rows of {by(shape)} values, and data.max_image_pixels is "
            f"{options.max_image_pixels:,}. Make them smaller, or raise the limit."
        )


def array_chunk(
    request: Request,
    kind: Kind,
    values: Array,
    cells: Cells,
    lengths: Array | None = None,
    *,
    nan_padding: bool = False,
) -> Chunk:
    """Images or series in the shape and type of the labeled data. Only series have `lengths`."""
    like, source = request.like, request.name
    faults: dict[int, str] = {}
    if kind == "image":
        wanted = like.shape if like else request.options.image_shape
        values, lengths = _as_images(values, wanted, source), None
    else:
        values = _as_series(values, like, source)
        lengths, faults = _real_lengths(values, lengths, nan_padding)
        values = _pad_behind(values, lengths)
        codes = values.dtype.kind in "iu" and values.shape[2] == 1
        if not codes and (like is None or np.dtype(like.dtype).kind == "f"):
            with np.errstate(over="ignore"):
                values = values.astype(np.float32)
    values, missing = _finite(values)
    if like:
        values = _as_type(values, like, source)
    return request.chunk(kind, values, cells, missing | faults, lengths)


def _as_images(values: Array, wanted: Sequence[int] | None, source: str) -> Array:
    values = values.astype(np.uint8) if values.dtype == bool else values
    shape = values.shape[1:]
    if len(shape) == 3 and shape[0] in (1, 3, 4) and shape[2] > 4:
        values = np.moveaxis(values, 1, -1)
        shape = values.shape[1:]
    if wanted is not None:
        same = [n for n in shape if n > 1] == [n for n in wanted if n > 1]
        if not same and shape != (math.prod(wanted),):
            raise InputError(
                f"{source} has rows of {by(shape)} values, but the images are {by(wanted)}. "
                "Resize them, or give them as PNG or JPEG files, which are resized for you."
            )
        return values.reshape(len(values), *wanted)
    if len(shape) == 1 and math.isqrt(shape[0]) ** 2 == shape[0]:
        return values.reshape(len(values), math.isqrt(shape[0]), -1)
    if len(shape) == 2 or (len(shape) == 3 and shape[2] <= 4):
        return values
    raise InputError(
        f"{source} has rows of {by(shape)} values, which are not height x width x channels. "
        "Reshape them, or set data.image_shape if they are flat."
    )


def _as_type(values: Array, like: Schema, source: str) -> Array:
    target = np.dtype(like.dtype)
    if values.dtype == target or not values.size:
        return values.astype(target, copy=False)
    if target.kind in "iu":
        low, high, limits = values.min(), values.max(), np.iinfo(target)
        rounded = np.rint(values) if values.dtype.kind == "f" else values
        shares = (high <= 1 or like.kind == "series") and (rounded != values).any()
        if shares or low < limits.min or high > limits.max:
            raise InputError(
                f"{source} has values from {low:g} to {high:g}, but the labeled data has whole "
                f"numbers ({like.dtype}) from {like.low or 0:g} to {like.high or 0:g}. "
                "Save both in the same scale and type."
            )
        values = rounded
    return values.astype(target)


def _finite(values: Array) -> tuple[Array, dict[int, str]]:
    """The values with NaN and infinity zeroed, and the rows that had any."""
    if values.dtype.kind != "f" or not values.size:
        return values, {}
    finite = np.isfinite(values)
    bad = np.flatnonzero(~finite.reshape(len(values), -1).all(axis=1)).tolist()
    faults = dict.fromkeys(bad, "a value is missing, NaN or infinite")
    return (np.where(finite, values, 0) if bad else values), faults


def padded_with_nan(sample: Array) -> bool:
    """Whether NaN at the end of series is padding, which many rows have, and not a fault."""
    if sample.dtype.kind != "f" or not sample.size:
        return False
    ends = np.asarray(np.isnan(sample.reshape(len(sample), sample.shape[1], -1)).all(axis=2))
    return bool((ends[:, -1] & ~ends[:, 0]).sum() >= max(2, len(sample) / 5))


def _real_lengths(
    values: Array, lengths: Array | None, nan_padding: bool
) -> tuple[Array, dict[int, str]]:
    """Each series' count of real steps, and the rows whose given length cannot be one."""
    count, steps = values.shape[:2]
    if lengths is None and nan_padding:
        lengths = steps - np.flip(np.isnan(values).all(axis=2), axis=1).argmin(axis=1)
    if lengths is None:
        lengths = np.full(count, steps)
    wrong = ~((lengths >= 1) & (lengths <= steps) & (lengths % 1 == 0))
    faults = {
        row: f"the length {lengths[row]} is not from 1 to {steps}"
        for row in np.flatnonzero(wrong).tolist()
    }
    return np.where(wrong, steps, lengths).astype(np.int64), faults


def _as_series(values: Array, like: Schema | None, source: str) -> Array:
    if values.ndim == 2:
        flat = like is not None and values.shape[1] == math.prod(like.shape)
        values = values.reshape(len(values), *like.shape) if like and flat else values[..., None]
    if values.ndim != 3:
        raise InputError(
            f"{source} has rows of {by(values.shape[1:])} values, but a series is "
            "steps x channels. Reshape them."
        )
    if like and values.shape[2] != like.shape[1]:
        raise InputError(
            f"{source} has series of {values.shape[2]} channels, but the labeled data has "
            f"{like.shape[1]}. Save both as rows x steps x channels, or see data.channels_first."
        )
    return values


def _pad_behind(values: Array, lengths: Array) -> Array:
    """Zeros after each row's real steps. A row that was padded in front is moved up."""
    steps = np.arange(values.shape[1])
    real = steps < lengths[:, None]
    if real.all():
        return values
    used = np.nan_to_num(values).any(axis=2)
    in_front = (used & ~real).any(axis=1) & ~(used & ~real[:, ::-1]).any(axis=1)
    if in_front.any():
        moved = (steps + ((len(steps) - lengths) * in_front)[:, None]) % len(steps)
        values = values[np.arange(len(values))[:, None], moved]
    return np.where(real[..., None], values, 0).astype(values.dtype, copy=False)


def padded(
    steps: Array, lengths: Array, numbers: Array, most_rows: int
) -> Iterator[tuple[Array, Array]]:
    """Runs of these `numbers`, each with its series. In `steps`, all series lie end to end."""
    starts = np.cumsum(lengths) - lengths
    sizes = (lengths * math.prod(steps.shape[1:])).tolist()
    for listed in runs(numbers.tolist(), lambda number: (1, sizes[number]), most_rows):
        run = np.array(listed, np.intp)
        offsets = np.arange(lengths[run].max(initial=1))
        real = offsets < lengths[run, None]
        values = np.zeros((*real.shape, *steps.shape[1:]), np.float32)
        values[real] = steps[(starts[run, None] + offsets)[real]]
        yield run, values


def runs(
    items: Iterable[T], size: Callable[[T], tuple[int, int]], most_rows: int
) -> Iterator[list[T]]:
    """Runs of items that are of bounded size once all their rows are padded to the longest.

    `size` gives an item's count of rows, and of values in a row. No items make one empty run.
    """
    run: list[T] = []
    total = widest = 0
    for item in items:
        count, width = size(item)
        total, widest = total + count, max(widest, width)
        if run and (total > most_rows or total * widest > CHUNK_VALUES):
            yield run
            run, total, widest = [], count, width
        run.append(item)
    yield run
