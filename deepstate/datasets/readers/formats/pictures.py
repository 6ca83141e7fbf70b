"""Picture files as arrays of one shape, upright, whatever their size, mode and depth."""

import io
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, ImageStat

from deepstate.datasets.readers.formats.streams import first_bytes
from deepstate.errors import InputError

# Formats that Pillow decodes by itself; for some others it starts a program.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP")
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
_SAMPLE = 100
_LONGEST_SIDE = 256
# Cameras of 10 to 14 bits save into 16, and never reach this.
_DIM = 1 << 14


class BrokenPictureError(InputError):
    """The message is the reason, without the file's name."""


def load_picture(
    path: Path | bytes, shape: Sequence[int], most_pixels: int, dtype: str
) -> NDArray[Any]:
    """The picture in `shape`: (height, width) for gray, or (height, width, channels).

    It has 8 bits, unless it is deeper and the images are of a `dtype` that can hold its values.
    """
    mode = _MODES[shape[2] if len(shape) > 2 else 1]
    picture = _decoded(path, most_pixels, max(shape[:2]))
    kind = np.dtype(dtype).kind
    if picture.mode in ("F", "I") if kind == "f" else dtype != "uint8" and _is_deep(picture):
        picture = Image.fromarray(np.asarray(picture, np.float32))
    else:
        picture = _in_bytes(picture)
        picture = (picture if mode.endswith("A") else _opaque(picture)).convert(mode)
    if picture.size != (shape[1], shape[0]):
        picture = picture.resize((shape[1], shape[0]), Image.Resampling.BILINEAR)
    values = np.atleast_3d(np.asarray(picture)).repeat(len(mode) // len(picture.mode), axis=2)
    if picture.mode == "F" and not np.isfinite(values).all():
        raise BrokenPictureError("a value is NaN or infinite")
    return (np.rint(values) if picture.mode == "F" and kind != "f" else values).reshape(shape)


def in_scale(
    values: NDArray[Any], low: float | None, high: float | None, dtype: str
) -> NDArray[Any]:
    """Pictures of 8 bits run from 0 to 255; labeled arrays may run from 0, or from -1, to 1."""
    if values.dtype != np.uint8 or low is None or high is None:
        return values
    if low < -1 or high > 255:
        raise InputError(
            f"The labeled images run from {low:g} to {high:g}, and it is not known how "
            "to bring pictures of 8 bits to that scale. Give the pool in the same scale."
        )
    if high <= 1 and dtype[0] == "f":
        return np.asarray(values / 255 if low >= 0 else values / 127.5 - 1)
    return values


def usual_form(files: Sequence[Path], most_pixels: int) -> tuple[tuple[int, ...], str]:
    """A sample's shape and type: its most frequent size, made smaller if it is large, and gray
    if the pictures are. The type is uint8, unless all are deeper and would lose their range."""
    sizes: Counter[tuple[int, int]] = Counter()
    coloured, modes, brightest = 0, set(), 0
    for file in files[:: max(1, len(files) // _SAMPLE)]:
        try:
            picture = _opaque(_decoded(file, most_pixels, _LONGEST_SIDE))
        except BrokenPictureError:
            continue
        sizes[picture.height, picture.width] += 1
        modes.add(picture.mode[:4])
        if _is_deep(picture):
            brightest = max(brightest, np.asarray(picture).max())
        else:
            small = picture.resize((32, 32), Image.Resampling.NEAREST).convert("RGB")
            coloured += bool(np.ptp(np.asarray(small), axis=2).max() > 8)
    height, width = sizes.most_common(1)[0][0] if sizes else (1, 1)
    scale = min(1, _LONGEST_SIDE / max(height, width))
    size = (max(1, round(height * scale)), max(1, round(width * scale)))
    dim = modes == {"I;16"} and brightest < _DIM
    dtype = "float32" if modes and modes <= {"F", "I"} else "uint16" if dim else "uint8"
    return (*size, 3) if coloured > sizes.total() / 10 else size, dtype


@contextmanager
def opened(path: Path | bytes, most_pixels: int) -> Iterator[Image.Image]:
    """The picture, not yet decoded. What goes wrong with it raises `BrokenPictureError`."""
    too_large = f"the picture has over {most_pixels:,} pixels, which is data.max_image_pixels"
    try:
        # Given a path, Pillow maps a plain TIFF into memory and then turns it wrongly.
        stream = io.BytesIO(path) if isinstance(path, bytes) else path.open("rb")
        with warnings.catch_warnings(action="ignore"), stream:
            file = Image.open(stream, formats=_FORMATS)
            if file.width * file.height > most_pixels:
                raise Image.DecompressionBombError
            yield file
    except Image.DecompressionBombError:
        raise BrokenPictureError(too_large) from None
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise BrokenPictureError(f"the picture cannot be opened ({error.strerror})") from None
    except Exception as error:
        # Pillow's decoders raise errors of many types on damaged files, and on pointers to files.
        if isinstance(path, Path):
            first_bytes(path)
        raise BrokenPictureError("the picture is broken, or not yet whole") from error


def _decoded(path: Path | bytes, most_pixels: int, side: int) -> Image.Image:
    """Upright. A JPEG far above `side` is decoded smaller."""
    with opened(path, most_pixels) as file:
        file.draft(None, (2 * side, 2 * side))
        return ImageOps.exif_transpose(file)


def _is_deep(picture: Image.Image) -> bool:
    return picture.mode[0] in "FI"


def _in_bytes(picture: Image.Image) -> Image.Image:
    """Pillow's own conversion clips at 255 and does not scale."""
    if not _is_deep(picture):
        return picture
    values = np.asarray(picture)
    low, high, white = values.min(), values.max(), 1 if picture.mode == "F" else 65535
    if not 0 <= low <= high <= white:
        raise BrokenPictureError(
            f"the picture has values from {low:g} to {high:g}, and the other images have 8 bits"
        )
    return Image.fromarray(np.rint(values / white * 255).astype(np.uint8))


def _opaque(picture: Image.Image) -> Image.Image:
    """What is transparent becomes white, or black behind a picture that is itself light."""
    if not picture.has_transparency_data:
        return picture
    picture = picture.convert("RGBA")
    alpha = picture.getchannel("A")
    light = alpha.getbbox() and ImageStat.Stat(picture.convert("L"), alpha).mean[0] > 160
    backdrop = Image.new("RGBA", picture.size, "black" if light else "white")
    return Image.alpha_composite(backdrop, picture).convert("RGB")
