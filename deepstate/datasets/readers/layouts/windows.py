"""Windows of continuous recordings, labeled where one label holds from first step to last."""

import logging
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from deepstate.datasets import limits
from deepstate.datasets.classes import label_key
from deepstate.datasets.problems import Chunk
from deepstate.datasets.readers.layouts.label_files import label_columns, rows_of
from deepstate.datasets.readers.layouts.long import Steps, per_series, set_aside
from deepstate.datasets.readers.layouts.shapes import Array
from deepstate.datasets.readers.request import Cells, Request
from deepstate.errors import InputError, some

logger = logging.getLogger(__name__)

# A pause of this many usual intervals is a gap in the recording.
_GAP = 10
_FRACTION = re.compile(r"^(\d+)[.,](\d\d?|\d{4,})$")


def read_windows(steps: Steps, request: Request) -> Iterator[Chunk]:
    """Each recording is cut from its first step on, so a file that grows keeps its windows."""
    size = request.options.window or 1
    stride, lengths = request.options.stride or size, np.bincount(steps.series)
    offsets = np.arange(len(steps.series)) - (np.cumsum(lengths) - lengths)[steps.series]
    firsts = np.flatnonzero((offsets % stride == 0) & (offsets + size <= lengths[steps.series]))
    if short := [steps.ids[number] for number in np.flatnonzero(lengths < size)]:
        logger.warning("Left out, since they are shorter than data.window: %s", some(short))
    texts = steps.cells.get("time", pa.array(offsets).cast(pa.large_string()))

    def spanning(marks: Array, skip: int = 0) -> Array:
        """Whether each window has a marked step, beyond its first `skip`."""
        count = np.concatenate([[0], np.cumsum(marks)])
        return np.asarray(count[firsts + size] > count[firsts + skip])

    own, faults = per_series(steps, ("group", "split"))
    bad = np.any([*steps.faults.values(), *faults.values()], axis=0)
    set_aside(steps, steps.faults | faults)
    labels = np.array([""])
    if request.labeled:
        labels = _step_labels(steps, texts, own, request)
        codes, distinct = pd.factorize(labels)
        meanings = pd.factorize(np.array([label_key(x) if x[1:] else x for x in distinct]))[0]
        whole = ~spanning(np.diff(meanings[codes], prepend=0) != 0, 1) & (labels[firsts] != "")
        request.left_out["no one label holds for the whole window"] += int((~whole).sum())
        firsts = firsts[whole]
        if (len(firsts) * size - len(bad)) * len(steps.channels) * 4 > limits.ADDED_BYTES:
            raise InputError(f"{request.name} gives {len(firsts):,} windows. Raise data.stride.")
    firsts = firsts[~spanning(bad)]
    if len(firsts) and (gaps := int(spanning(_after_gap(steps, texts), 1).sum())):
        doubt = "windows span a pause in their recording. Give each stretch an id of its own."
        logger.warning("%s: %d %s", request.name, gaps, doubt)

    recordings = Cells(own, dtype=object)
    at_once = request.rows_at_once((size, len(steps.channels)))
    for start in range(0, max(len(firsts), 1), at_once):
        part = firsts[start : start + at_once]
        cells = recordings.iloc[steps.series[part]].set_axis(steps.lines[part])
        names, places = cells["id"].tolist(), offsets[part].tolist()
        cells = cells.assign(
            id=[f"{name}@{at}+{size}" for name, at in zip(names, places, strict=True)],
            group=[g or n for g, n in zip(cells.get("group", names), names, strict=True)],
            label=labels[part] if request.labeled else "",
            recording=names,
            step=[*map(str, places)],
            start=texts.take(part).to_pylist(),
            end=texts.take(part + size - 1).to_pylist(),
        )
        yield steps.chunk(request, steps.values[part[:, None] + np.arange(size)], cells)


def _times(steps: Steps, texts: pa.Array) -> Array:
    return steps.numbers.times(texts, np.resize(steps.lines, len(texts)))[0]


def _after_gap(steps: Steps, texts: pa.Array) -> Array:
    intervals = np.diff(_times(steps, texts), prepend=np.nan)
    usual = np.median(intervals[intervals > 0]) if (intervals > 0).any() else np.inf
    return np.asarray(intervals > _GAP * usual)


def _step_labels(
    steps: Steps, texts: pa.Array, own: dict[str, list[str]], request: Request
) -> Array:
    """Each step's label, or "". A file of labels also adds its groups and splits to `own`."""
    if "label" in steps.cells:
        return np.asarray(pd.Series(steps.cells["label"], dtype="str"), object)
    path = Path(request.options.labels_path or "")
    table = label_columns(path, request)
    if "id" not in table and ("start" not in table or len(steps.ids) > 1 or request.root.is_dir()):
        raise InputError(f"{path.name} needs the columns recording, start, end and label.")
    listed = rows_of(steps.ids, table.get("id", steps.ids * len(table["label"])))
    if unlisted := [name for name, rows in zip(steps.ids, listed, strict=True) if not rows]:
        logger.warning("Left out, since %s does not list them: %s", path.name, some(unlisted))
    for role in ({"group", "split"} & table.keys()) - own.keys():
        own[role] = [table[role][rows[0]] if rows else "" for rows in listed]
    ranges = [(number, row) for number, rows in enumerate(listed) for row in rows]
    times, bounds = np.zeros(len(steps.series)), np.zeros((len(ranges), 2))
    if "start" in table:
        # Read in one go, the steps and the ranges have one format and one origin.
        written = [table[role][row] for _, row in ranges for role in ("start", "end")]
        # The two files may come from different programs, each with its own decimal mark.
        mark = steps.numbers.decimal or "."
        written = [_FRACTION.sub(rf"\1{mark}\2", cell) for cell in written]
        both = _times(steps, pa.concat_arrays([texts, pa.array(written, texts.type)]))
        times, bounds = both[: len(texts)], both[len(texts) :].reshape(-1, 2)

    labels = np.full(len(steps.series), "", object)
    edges = np.searchsorted(steps.series, np.arange(len(steps.ids) + 1))
    for at in np.argsort(bounds[:, 0], kind="stable"):
        (number, row), (start, end) = ranges[at], bounds[at]
        label = table["label"][row]
        where = f'{path.name}: range {row + 1}, of "{steps.ids[number]}",'
        if not start <= end:
            raise InputError(
                f"{where} ends before it starts, or its times are not written as in {request.name}."
            )
        within = times[edges[number] : edges[number + 1]]
        low, high = edges[number] + [within.searchsorted(start), within.searchsorted(end, "right")]
        # Where one range ends and the next starts, the step belongs to the next.
        if {*map(label_key, set(labels[low + 1 : high]))} - {"", label_key(label)}:
            raise InputError(f"{where} overlaps one with another label. Correct the file.")
        if low == high:
            logger.warning("%s covers no step of the recording.", where)
        labels[low:high] = label
    return labels
