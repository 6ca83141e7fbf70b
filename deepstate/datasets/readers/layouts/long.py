"""Series from a long table: one line a step, with an id, a time and the channels, in any order."""

import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from deepstate.datasets.classes import usual_spellings
from deepstate.datasets.problems import Chunk, Problem
from deepstate.datasets.readers.columns import ColumnRoles
from deepstate.datasets.readers.formats.numbers import Numbers, holds_numbers, time_readings
from deepstate.datasets.readers.formats.tables import TableStream
from deepstate.datasets.readers.layouts.label_files import labels_from_file
from deepstate.datasets.readers.layouts.shapes import Array, padded_parts, series_chunk
from deepstate.datasets.readers.layouts.tables import blocks, without_units
from deepstate.datasets.readers.reading import Reading
from deepstate.errors import InputError

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Steps:
    """A whole table in compact form. `cells` has an Arrow array for id, time, label and so on."""

    values: Array
    lines: Array
    cells: dict[str, Any]


def read_long(table: TableStream, roles: ColumnRoles, reading: Reading) -> Iterator[Chunk]:
    source = roles.source
    meta, channels = _columns(roles, reading)
    numbers = Numbers(source, reading.options.decimal)
    steps, loose = _load(without_units(table, channels), source, meta, channels, numbers)
    series, ids = pd.factorize(pd.Series(steps.cells["id"], dtype="str"))
    lengths = np.bincount(series)
    if len(ids) > 1 and lengths.max() == 1:
        raise roles.refusal(
            f"has only one line for each {roles.title([meta['id']])}",
            "Name the column that says which series a line belongs to in data.id_column.",
        )
    firsts = steps.lines[np.unique(series, return_index=True)[1]]
    faults: dict[int, tuple[int, str]] = {}

    def blame(bad: Array, reason: str) -> None:
        found, at = np.unique(series[bad], return_index=True)
        for number, line in zip(found.tolist(), steps.lines[bad][at].tolist(), strict=True):
            faults.setdefault(number, (line, f'series "{ids[number]}" {reason}'))

    order, untimed = _order(steps, series, numbers, reading, source)
    blame(untimed, "has a time that cannot be read (see data.time_format)")
    for column, channel in zip(channels, steps.values.T, strict=True):
        blame(~np.isfinite(channel), f"has no number under {roles.title([column])}")
    limit = reading.options.max_steps
    blame(lengths[series] > limit, f"has over {limit:,} steps, which is data.max_steps")
    columns = {"id": ids.tolist()}
    for role in steps.cells.keys() & {"label", "group", "split"}:
        columns[role], differs = _one_a_series(steps.cells[role], series, len(ids), role)
        blame(differs, f"has more than one {role}")
    if reading.labeled and "label" not in columns:
        path = Path(reading.options.labels_path or "")
        columns["label"] = labels_from_file(path, len(ids), columns["id"], reading)["label"]

    starts = np.cumsum(lengths) - lengths
    good = np.delete(np.arange(len(ids)), list(faults))
    problems = sorted([*loose, *(Problem(source, *fault) for fault in faults.values())])
    titles = tuple(roles.top.columns[column] for column in channels)
    for part in padded_parts(good, lengths * len(channels), reading.shard_rows):
        offsets = np.arange(lengths[part].max(initial=1))
        real = offsets < lengths[part, None]
        values = np.zeros((*real.shape, len(channels)), np.float32)
        values[real] = steps.values[order[(starts[part, None] + offsets)[real]]]
        own = {role: [cells[number] for number in part] for role, cells in columns.items()}
        lines = firsts[part].tolist()
        chunk = series_chunk(reading, values, source, lines, own, lengths=lengths[part])
        yield Chunk(replace(chunk.rows, channels=titles), [*problems, *chunk.problems])
        problems = []


def _columns(roles: ColumnRoles, reading: Reading) -> tuple[dict[str, int], list[int]]:
    series = roles.series_id()
    if series is None:
        raise roles.refusal(
            "does not say which series each line belongs to", "Name that column in data.id_column."
        )
    meta = {**roles.meta, "id": series}
    time = roles.time
    if time is not None:
        meta["time"] = time
        dates = [column for column in roles.usual(["date"]) if column != time]
        clock = ":" in roles.cells(time)[0][:3] and not holds_numbers(roles.cells(time))
        if dates and clock:
            meta["date"] = dates[0]
    elif reading.named("time") is None:
        guess = "steps are taken in the order of the lines. data.time_column names their order."
        reading.tell(roles.source, guess)

    known = reading.like.channels if reading.like and roles.top.header else ()
    if wanted := reading.options.channel_columns or known:
        channels = [roles.require(name, "channel_columns") for name in wanted]
    else:
        channels = [column for column in roles.numeric if column not in meta.values()]
        if not channels:
            raise roles.refusal("has no column of numbers", "Check data.channel_columns.")
        stacked = roles.usual(("channel", "variable", "signal", "metric"))
        if len(channels) == 1 and set(stacked) & set(roles.worded):
            raise roles.refusal(
                f"seems to have a line for each {roles.title(stacked)}",
                "Give each channel a column, or if there is only one, set data.channel_columns.",
            )
        guess = f"the channels are {roles.title(channels)}. data.channel_columns names others."
        reading.tell(roles.source, guess)
    if not reading.labeled:
        meta.pop("split", None)
    elif not reading.options.labels_path or roles.role("label", ["label"]) is not None:
        meta["label"] = roles.label_column([*channels, *meta.values()])
    return meta, channels


def _load(
    table: TableStream, source: str, meta: dict[str, int], channels: list[int], numbers: Numbers
) -> tuple[_Steps, list[Problem]]:
    values, lines, problems = [], [], []
    cells: dict[str, list[Any]] = {role: [] for role in meta}
    for block in blocks(table, source, 50_000):
        with np.errstate(over="ignore"):
            values.append(block.numbers(channels, numbers).astype(np.float32))
        lines.append(np.array(block.lines, np.int64))
        problems += block.problems
        for role, texts in block.columns(meta).items():
            cells[role].append(pc.utf8_trim_whitespace(pa.array(texts, pa.large_string())))
    whole = {role: pa.concat_arrays(cells.pop(role)) for role in meta}
    if "date" in whole:
        space = pa.scalar(" ", pa.large_string())
        whole["time"] = pc.binary_join_element_wise(whole.pop("date"), whole["time"], space)
    return _Steps(np.concatenate(values), np.concatenate(lines), whole), problems


def _order(
    steps: _Steps, series: Array, numbers: Numbers, reading: Reading, source: str
) -> tuple[Array, Array]:
    """The lines sorted by series and time, and a mask of those whose time cannot be read."""
    if "time" not in steps.cells or not len(series):
        return np.argsort(series, kind="stable"), np.zeros(len(series), bool)
    texts = steps.cells["time"]
    times, *others = time_readings(texts, steps.lines, numbers, reading.options.time_format)
    order = np.lexsort((times, series))
    for other in others:
        differs = order != np.lexsort((other, series))
        if differs.any():
            at = order[differs.argmax()]
            raise InputError(
                f'{source}, line {steps.lines[at]}: "{texts[at]}" may have the day or the month '
                "first, and the order of steps depends on it. "
                'Set data.time_format, such as "%d/%m/%Y".'
            )
    tied = (np.diff(series[order]) == 0) & (np.diff(times[order]) == 0)
    if tied.any():
        logger.warning(
            "%s: %d lines, from line %d on, repeat a time of their series. They keep their order.",
            *(source, tied.sum(), steps.lines[order[1:][tied]].min()),
        )
    return order, ~np.isfinite(times)


def _one_a_series(cells: Any, series: Array, count: int, role: str) -> tuple[list[str], Array]:
    """Each series' first value that is not empty, and a mask of the lines that give another."""
    codes, distinct = pd.factorize(pd.Series(cells, dtype="str"))
    texts = np.array([*distinct, ""], dtype=object)
    given = (texts != "")[codes]
    first = np.full(count, len(distinct))
    found, at = np.unique(series[given], return_index=True)
    first[found] = codes[given][at]
    if role != "group":
        usual = usual_spellings(
            Counter(dict(zip(distinct, np.bincount(codes).tolist(), strict=True)))
        )
        texts = np.array([usual.get(text, "") for text in texts], dtype=object)
    meaning = pd.factorize(texts)[0]
    return texts[first].tolist(), given & (meaning[codes] != meaning[first[series]])
