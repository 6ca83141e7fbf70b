"""Series as the answers of random convolutions (ROCKET, Dempster et al. 2020), and as levels."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy.special import ndtri

from deepstate.datasets.rows import Rows

_KERNELS, _TAPS = 384, 9
_MOST_STEPS = 256
_BATCH_STEPS = 8192
_PARTS = np.array([(n / count, (n + 1) / count) for count in (1, 2, 4) for n in range(count)])

Array = NDArray[Any]


def series_features(reference: Rows, seed: int) -> Callable[[Rows], Array]:
    """Each kernel gives its largest answer, and how often it fires in each half of a series.

    Channels are scaled, and the kernels' thresholds drawn, on the `reference` rows.
    """
    rng = np.random.default_rng(seed)
    pace = math.ceil(int(np.median(reference.table["length"])) / _MOST_STEPS)
    values, real = _thinned(reference, pace)
    mean, spread = values[real].mean(axis=0), values[real].std(axis=0) + 1e-12
    channels, widest = values.shape[2], max((np.median(real.sum(axis=1)) - 1) / (_TAPS - 1), 1)
    dilations = np.unique(np.geomspace(1, widest, 4).astype(int))
    count = _KERNELS // len(dilations)
    kernels = rng.normal(size=(len(dilations), channels, _TAPS, count)).astype(np.float32)
    # Most kernels see shape alone. The others see level too, such as which way gravity points.
    kernels -= kernels.mean(axis=2, keepdims=True) * (np.arange(count) % 4 > 0)
    used = rng.random((len(dilations), channels, 1, count))
    kernels *= used <= np.maximum(used.min(axis=1, keepdims=True), 2 / channels)

    def answers(values: Array, real: Array) -> Array:
        """(rows, steps, kernels)"""
        scaled = ((values - mean) / spread * real[..., None]).astype(np.float32)
        parts = []
        for dilation, bank in zip(dilations, kernels, strict=True):
            reach = _TAPS // 2 * dilation
            padded = np.pad(scaled, ((0, 0), (reach, reach), (0, 0)))
            windows = sliding_window_view(padded, 2 * reach + 1, axis=1)[..., ::dilation]
            parts.append(windows.reshape(-1, channels * _TAPS) @ bank.reshape(-1, count))
        return np.hstack(parts).reshape(*real.shape, -1)

    few = slice(None, None, math.ceil(values[..., 0].size / _BATCH_STEPS))
    seen = answers(values[few], real[few])[real[few]]
    thresholds = seen[rng.integers(len(seen), size=seen.shape[1]), np.arange(seen.shape[1])]

    def describe(values: Array, real: Array) -> Array:
        answered = answers(values, real)
        early = np.arange(real.shape[1]) < real.sum(axis=1, keepdims=True) / 2
        halves = np.stack([real & early, real & ~early], axis=1).astype(np.float32)
        halves /= np.maximum(halves.sum(axis=2, keepdims=True), 1)
        shares = halves @ (answered > thresholds).astype(np.float32)
        largest = answered.max(axis=1, where=real[..., None], initial=-np.inf)
        return np.hstack([shares.reshape(len(real), -1), np.arcsinh(largest)])

    def features(rows: Rows) -> Array:
        values, real = _thinned(rows, pace)
        size = max(_BATCH_STEPS // real.shape[1], 1)
        batches = (slice(start, start + size) for start in range(0, len(rows), size))
        return np.vstack([describe(values[batch], real[batch]) for batch in batches])

    return features


def series_summaries(rows: Rows) -> Array:
    """Each channel's spread, and its mean over the whole series, its halves and its quarters.

    Each is given by its rank among these rows, so neither units nor outliers play a part.
    """
    assert rows.values is not None
    lengths, parts = rows.table["length"].to_numpy()[:, None, None], []
    size = max(_BATCH_STEPS // rows.values.shape[1], 1)
    for start in range(0, len(rows), size):
        values, own = rows.values[start : start + size].astype(float), lengths[start : start + size]
        places = (np.arange(values.shape[1]) + 0.5) / own
        members = (places >= _PARTS[:, :1]) & (places < _PARTS[:, 1:])
        shares = members / members.sum(axis=2, keepdims=True).clip(1)
        means = shares @ values
        variances = shares[:, :1] @ np.square(values - means[:, :1])
        parts.append(np.hstack([means, variances]).reshape(len(values), -1))
    ranks = pd.DataFrame(np.vstack(parts)).rank().to_numpy()
    return np.asarray(ndtri(ranks / (len(rows) + 1)), np.float32)


def _thinned(rows: Rows, pace: int) -> tuple[Array, Array]:
    """Every `pace`-th step, and (rows, steps) which of them are real."""
    assert rows.values is not None
    steps = np.arange(0, rows.values.shape[1], pace)
    return rows.values[:, ::pace], steps < rows.table["length"].to_numpy()[:, None]
