"""Picture files as arrays of one shape, upright, whatever their size, mode and depth."""

import warnings
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, ImageStat

from deepstate.errors import InputError

# Formats that Pillow decodes by itself; for some others it starts a program.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP")
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
_SAMPLE = 100
_LONGEST_SIDE = 256


class BrokenPictureError(InputError):
    """The message is the reason, without the file's name."""


def load_picture(path: Path, shape: Sequence[int], most_pixels: int) -> NDArray[np.uint8]:
    """The picture in `shape`: (height, width) for gray, or (height, width, channels)."""
    mode = _MODES[shape[2] if len(shape) > 2 else 1]
    picture = _open(path, most_pixels, max(shape[:2]))
    picture = (picture if mode.endswith("A") else _opaque(picture)).convert(mode)
    if picture.size != (shape[1], shape[0]):
        picture = picture.resize((shape[1], shape[0]), Image.Resampling.BILINEAR)
    return np.asarray(picture).reshape(shape)


def usual_shape(files: Sequence[Path], most_pixels: int) -> tuple[int, ...]:
    """A sample's most frequent size, made smaller if it is large; gray if the pictures are."""
    sizes: Counter[tuple[int, int]] = Counter()
    coloured = 0
    for file in files[:: max(1, len(files) // _SAMPLE)]:
        try:
            picture = _opaque(_open(file, most_pixels, _LONGEST_SIDE))
        except BrokenPictureError:
            continue
        sizes[picture.height, picture.width] += 1
        small = picture.resize((32, 32), Image.Resampling.NEAREST).convert("RGB")
        coloured += bool(np.ptp(np.asarray(small), axis=2).max() > 8)
    height, width = sizes.most_common(1)[0][0] if sizes else (1, 1)
    scale = min(1, _LONGEST_SIDE / max(height, width))
    size = (max(1, round(height * scale)), max(1, round(width * scale)))
    return (*size, 3) if coloured > sizes.total() / 10 else size


def _open(path: Path, most_pixels: int, side: int) -> Image.Image:
    """Decoded and upright, with 8 bits a value. A JPEG far above `side` is decoded smaller."""
    too_large = f"the picture has over {most_pixels:,} pixels, which is data.max_image_pixels"
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=_FORMATS) as file:
            if file.width * file.height > most_pixels:
                raise BrokenPictureError(too_large)
            file.draft(None, (2 * side, 2 * side))
            picture = ImageOps.exif_transpose(file)
    except BrokenPictureError:
        raise
    except Image.DecompressionBombError:
        raise BrokenPictureError(too_large) from None
    except (FileNotFoundError, PermissionError) as error:
        raise BrokenPictureError(f"the picture cannot be opened ({error.strerror})") from None
    except Exception as error:
        # Pillow's decoders raise errors of many types on damaged files.
        raise BrokenPictureError("the picture is broken, or not yet whole") from error
    if picture.mode.startswith("I"):
        # Pillow's own conversion clips at 255 and does not scale.
        return Image.fromarray(np.rint(np.asarray(picture) / 257).clip(0, 255).astype(np.uint8))
    return picture


def _opaque(picture: Image.Image) -> Image.Image:
    """What is transparent becomes white, or black behind a picture that is itself light."""
    if not picture.has_transparency_data:
        return picture
    picture = picture.convert("RGBA")
    alpha = picture.getchannel("A")
    light = alpha.getbbox() and ImageStat.Stat(picture.convert("L"), alpha).mean[0] > 160
    backdrop = Image.new("RGBA", picture.size, "black" if light else "white")
    return Image.alpha_composite(backdrop, picture).convert("RGB")
