"""Where windows lie in their recordings: which overlap, and what surrounds one."""

from collections.abc import Iterable
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from deepstate.datasets.rows import Rows, concat

# Two series count as overlapping when they share this many values, of which so many differ.
_SHARED_VALUES, _DISTINCT_VALUES = 12, 8
_BLOCK_VALUES = 4_000_000


def overlapping(rows: Rows, held_out: Rows) -> NDArray[np.bool_]:
    """Which of `rows` share a step with some row of `held_out`. Texts and images never do."""
    found = np.zeros(len(rows), bool)
    if rows.kind != "series" or not len(rows) or not len(held_out):
        return found
    places = locate(concat([rows, held_out]))
    own, held = places[: len(rows)], places[len(rows) :]
    # Laid end to end, all recordings share one axis.
    span = int(places["end"].max()) + 1
    starts, ends = (np.sort(held["recording"] * span + held[edge]) for edge in ("start", "end"))
    begun = np.searchsorted(starts, own["recording"] * span + own["end"])
    over = np.searchsorted(ends, own["recording"] * span + own["start"], side="right")
    return np.asarray(begun > over)


def locate(rows: Rows) -> pd.DataFrame:
    """For each series, a number for its `recording`, its first step `start`, and `end`, one past.

    Windows that were cut here say where they lie. Those that came ready cut are pieced together
    where one's last steps are another's first. Any other series is a recording of its own.
    """
    table, lengths = rows.table, rows.table["length"].to_numpy(np.int64)
    if "recording" in table and table["recording"].notna().all():
        recordings, starts = pd.factorize(table["recording"])[0], table["step"].to_numpy(np.int64)
    else:
        recordings, starts = _pieced_together(np.asarray(rows.values), lengths)
    return pd.DataFrame({"recording": recordings, "start": starts, "end": starts + lengths})


def _pieced_together(
    values: NDArray[Any], lengths: NDArray[np.int64]
) -> tuple[NDArray[np.intp], NDArray[np.int64]]:
    following, offsets = _next_windows(values, lengths)
    # Each window points at the next. Doubling the pointers leads all to their recording's last.
    for _ in range(len(values).bit_length()):
        offsets, following = offsets + offsets[following], following[following]
    longest = pd.Series(offsets).groupby(following).transform("max").to_numpy()
    return following, longest - offsets


def _next_windows(
    values: NDArray[Any], lengths: NDArray[np.int64]
) -> tuple[NDArray[np.intp], NDArray[np.int64]]:
    """For each series, the first other one to start within it, and at which step; else itself."""
    count, steps, channels = values.shape
    following, offsets = np.arange(count), np.zeros(count, np.int64)
    run = -(-_SHARED_VALUES // channels)
    if steps <= run:
        return following, offsets
    heads = pd.Series(following, _run_hashes(values[:, :run], run)[:, 0])
    heads = heads[~heads.index.duplicated()]
    at_once = max(1, _BLOCK_VALUES // (steps * channels))
    for first in range(0, count, at_once):
        hashes = _run_hashes(values[first : first + at_once, 1:], run)
        found = heads.index.get_indexer(pd.Index(hashes.ravel())).reshape(hashes.shape)
        for within in np.flatnonzero((found >= 0).any(axis=1)):
            row, step = first + within, int((found[within] >= 0).argmax()) + 1
            other = heads.iloc[found[within, step - 1]]
            shared = values[row, step : lengths[row]]
            same = other != row and np.array_equal(shared, values[other, : len(shared)])
            if same and len(shared) >= run and len(np.unique(shared)) >= _DISTINCT_VALUES:
                following[row], offsets[row] = other, step
    return following, offsets


def _run_hashes(values: NDArray[Any], run: int) -> NDArray[np.uint64]:
    """(rows, steps - run + 1): a hash of the `run` steps from each step on."""
    bits = np.ascontiguousarray(values, np.float32).view(np.uint32).astype(np.uint64)
    factors = np.random.default_rng(0).integers(2**63, size=bits.shape[2] + run, dtype=np.uint64)
    by_step = bits @ (factors[run:] | 1)
    return np.asarray(sliding_window_view(by_step, run, axis=1) @ (factors[:run] | 1))


def surroundings(batch: Rows, shards: Iterable[Rows]) -> dict[str, tuple[NDArray[Any], int]]:
    """By id, (steps, channels) of up to a window's length either side, and the window's first step.

    They are pieced together from the other windows in `shards`. Steps that none has are NaN.
    """
    if batch.values is None or "recording" not in batch.table:
        return {}
    size, wanted = batch.values.shape[1], batch.table.dropna(subset="recording")
    around = np.full((len(batch), 3 * size, batch.values.shape[2]), np.nan, np.float32)
    for rows in chain(shards, [batch]):
        if rows.values is None or "recording" not in rows.table:
            continue
        of = rows.table.groupby("recording").indices
        steps, lengths = rows.table["step"].to_numpy(), rows.table["length"].to_numpy()
        for row, name, first in zip(wanted.index, wanted["recording"], wanted["step"], strict=True):
            others = np.asarray(of.get(name, ()), np.intp)
            for other in others[np.abs(steps[others] - first) < 2 * size]:
                places = np.arange(lengths[other]) + int(steps[other] - first) + size
                inside = np.flatnonzero((places >= 0) & (places < 3 * size))
                around[row, places[inside]] = rows.values[other, inside]
    found = {}
    for row, row_id in zip(wanted.index, wanted["id"], strict=True):
        known = np.flatnonzero(np.isfinite(around[row, :, 0]))
        found[row_id] = around[row, known[0] : known[-1] + 1], size - int(known[0])
    return found
