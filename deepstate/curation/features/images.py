"""Images as the pooled answers of filters cut from their own patches (Coates et al. 2011)."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from deepstate.datasets.rows import Rows

_FILTERS, _GRID, _LONGEST_SIDE, _BATCH = 96, 4, 32, 32

Array = NDArray[Any]


def image_features(reference: Rows, seed: int) -> Callable[[Rows], Array]:
    """The filters, and the scale of the pixels, come from the `reference` rows."""
    assert reference.values is not None
    rng = np.random.default_rng(seed)
    down, across = (_means(side, min(side, _LONGEST_SIDE)) for side in reference.values.shape[1:3])
    size = [min(max(len(side) // 4 - 1, 3), len(side)) for side in (down, across)]
    spread = float(reference.values[:64].std()) or 1.0

    def patches(images: Array) -> Array:
        """(images, down, across, pixels), each patch with its contrast evened out."""
        scaled = np.asarray(images, np.float32).reshape(*images.shape[:3], -1) / spread
        small = (down @ scaled.transpose(0, 3, 1, 2) @ across.T).transpose(0, 2, 3, 1)
        cut = sliding_window_view(small, size, axis=(1, 2))
        cut = cut.reshape(*cut.shape[:3], -1)
        cut = cut - 0.9 * cut.mean(axis=3, keepdims=True)
        return np.asarray(cut / np.sqrt(np.square(cut).mean(axis=3, keepdims=True) + 0.1))

    seen = patches(reference.values[:128])
    pools = [_means(side, min(side, _GRID)) for side in seen.shape[1:3]]
    pool = np.kron(*pools)
    seen = seen.reshape(-1, seen.shape[3])
    energy = np.square(seen).sum(axis=1, dtype=np.float64) + 1e-9
    filters = seen[rng.choice(len(seen), _FILTERS, p=energy / energy.sum())]
    filters /= np.linalg.norm(filters, axis=1, keepdims=True) + 1e-9
    threshold = 0.4 * np.sqrt(seen.shape[1], dtype=np.float32)

    def describe(images: Array) -> Array:
        answers = patches(images).reshape(-1, filters.shape[1]) @ filters.T
        fired = np.maximum(answers - threshold, 0).reshape(len(images), -1, _FILTERS)
        return np.asarray(np.sqrt(pool @ fired).reshape(len(images), -1))

    def features(rows: Rows) -> Array:
        assert rows.values is not None
        starts = range(0, len(rows), _BATCH)
        return np.vstack([describe(rows.values[start : start + _BATCH]) for start in starts])

    return features


def _means(length: int, parts: int) -> NDArray[np.float32]:
    """(parts, length): the matrix that averages a line over equal parts."""
    member = np.arange(length) * parts // length == np.arange(parts)[:, None]
    return np.asarray(member / member.sum(axis=1, keepdims=True), np.float32)
