"""Corruptions of kinds that no augmentation makes, so calibration never sees them.

Each row gets one of three kinds.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage


def shift_images(images: NDArray[np.uint8], rng: np.random.Generator) -> NDArray[np.uint8]:
    """Gaussian noise, blur, or a blacked-out square, on (rows, height, width)."""
    count, height, width = images.shape
    kinds = rng.integers(3, size=count)
    shifted = images.astype(np.float32)
    noisy, blurred = kinds == 0, kinds == 1
    spread = rng.uniform(0.1, 0.35, (noisy.sum(), 1, 1)) * 255
    shifted[noisy] += rng.standard_normal(shifted[noisy].shape) * spread
    shifted[blurred] = ndimage.gaussian_filter(shifted[blurred], (0, height / 18, width / 18))
    side = round(0.4 * min(height, width))
    for row in np.flatnonzero(kinds == 2):
        top, left = rng.integers([height - side + 1, width - side + 1])
        shifted[row, top : top + side, left : left + side] = 0
    return np.asarray(shifted.clip(0, 255).round(), dtype=np.uint8)


def shift_series(series: NDArray[Any], rng: np.random.Generator) -> NDArray[Any]:
    """A drift, one channel leaking into the next, or a spike, on (rows, steps, channels)."""
    count, steps, channels = series.shape
    kinds = rng.integers(3, size=(count, 1, 1))
    sizes = rng.standard_normal((count, 1, channels))
    centred = series - series.mean(axis=1, keepdims=True)
    drift = np.linspace(-1, 1, steps)[:, None] * series.std() * 0.6
    leak = np.roll(centred, 1, axis=2) * 0.4
    spike = (np.arange(steps)[:, None] == rng.integers(steps, size=(count, 1, 1))) * series.std()
    return np.asarray(series + sizes * np.choose(kinds, [drift, leak, spike]), dtype=series.dtype)


def shift_texts(texts: Sequence[str], rng: np.random.Generator) -> list[str]:
    """Dropped letters, lost spaces, or stray words from other rows, at three words in ten."""
    strays = [word for text in texts for word in text.split()]

    def change(word: str, kind: int) -> str:
        if kind == 0:
            place = rng.integers(len(word))
            return f"{word[:place]}{word[place + 1 :]} "
        return word if kind == 1 else f"{word} {strays[rng.integers(len(strays))]} "

    return [
        "".join(change(w, kind) if rng.random() < 0.3 else f"{w} " for w in text.split()).strip()
        for text, kind in zip(texts, rng.integers(3, size=len(texts)), strict=True)
    ]
