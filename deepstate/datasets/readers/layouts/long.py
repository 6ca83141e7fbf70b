"""Series from a long table: one line a step, with an id, a time and the channels, in any order."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from deepstate.datasets.classes import missing_marks, usual_spellings
from deepstate.datasets.problems import Chunk
from deepstate.datasets.readers.columns import ColumnRoles
from deepstate.datasets.readers.formats.numbers import Numbers, holds_numbers
from deepstate.datasets.readers.formats.table_file import TableFile
from deepstate.datasets.readers.formats.tables import TableStream
from deepstate.datasets.readers.layouts.label_files import labels_from_file
from deepstate.datasets.readers.layouts.shapes import Array, array_chunk, padded
from deepstate.datasets.readers.layouts.tables import blocks, numbers_in, without_units
from deepstate.datasets.readers.request import Cells, Request
from deepstate.errors import InputError

logger = logging.getLogger(__name__)

_NAME_THE_ID = "Name the column that says which in data.id_column."


@dataclass(frozen=True)
class Steps:
    """A whole table in compact form, with its lines in the order of series and time.

    `series` numbers each step's entry in `ids`. `cells` has an Arrow array for time, label and so
    on. `faults` gives, by reason, a mask of the steps that cannot be used.
    """

    channels: tuple[str, ...]
    ids: list[str]
    series: Array
    values: Array
    lines: Array
    cells: dict[str, pa.Array]
    faults: dict[str, Array]
    file: TableFile
    numbers: Numbers
    whole_file: bool

    def chunk(
        self, request: Request, values: Array, cells: Cells, lengths: Array | None = None
    ) -> Chunk:
        chunk = array_chunk(request, "series", values, cells, lengths)
        return replace(chunk, rows=replace(chunk.rows, channels=self.channels))


def read_long(steps: Steps, request: Request) -> Iterator[Chunk]:
    ids, series = steps.ids, steps.series
    lengths, limit = np.bincount(series), request.options.max_steps
    columns, faults = per_series(steps, ("label", "group", "split"))
    faults = steps.faults | {_too_long(limit): lengths[series] > limit} | faults
    starts = np.cumsum(lengths) - lengths
    firsts = [0] * len(ids) if steps.whole_file else np.minimum.reduceat(steps.lines, starts)
    if not request.labeled and "time" in steps.cells:
        columns["time"] = steps.cells["time"].take(starts + lengths - 1).to_pylist()
    if request.labeled and "label" not in columns:
        path = Path(request.options.labels_path or "")
        columns = labels_from_file(path, range(len(ids)), ids, request) | columns | {"id": ids}

    cells = Cells(columns, firsts, dtype=object)
    good = np.delete(np.arange(len(ids)), set_aside(steps, faults))
    for part, values in padded(steps.values, lengths, good, request.shard_rows):
        yield steps.chunk(request, values, cells.iloc[part], lengths[part])


def _too_long(limit: int) -> str:
    return f"has over {limit:,} steps, which is data.max_steps (data.window cuts a recording)"


def set_aside(steps: Steps, faults: Mapping[str, Array]) -> list[int]:
    """The series that have a fault. The first fault of each becomes a bad line of the file."""
    found: set[int] = set()
    for reason, bad in faults.items():
        numbers, at = np.unique(steps.series[bad], return_index=True)
        for number, line in zip(numbers.tolist(), steps.lines[bad][at].tolist(), strict=True):
            if number not in found:
                found.add(number)
                steps.file.set_aside(line, f'series "{steps.ids[number]}" {reason}')
    return sorted(found)


def per_series(steps: Steps, roles: Sequence[str]) -> tuple[dict[str, list[str]], dict[str, Array]]:
    """The id and these roles' one value for each series, and the steps that give another."""
    columns, faults = {"id": steps.ids}, {}
    for role in (role for role in roles if role in steps.cells):
        columns[role], differs = _one_a_series(
            steps.cells[role], steps.series, len(steps.ids), role
        )
        hint = " (data.window cuts a recording)" if role == "label" else ""
        faults[f"has more than one {role}{hint}"] = differs
    return columns, faults


def load_steps(table: TableStream, roles: ColumnRoles, request: Request) -> Steps:
    """`request.given` holds for every line. With an id among it, the file may be one series."""
    given, numbers = request.given, roles.numbers
    meta, channels = _columns(roles, request)
    values, lines, cells = _load(table, roles, meta, channels, request)
    for role in given.keys() - cells.keys():
        cells[role] = pa.repeat(pa.scalar(given[role], pa.large_string()), len(lines))
    series, ids = pd.factorize(pd.Series(cells.pop("id"), dtype="str"))
    if len(ids) == len(lines) > 1:
        raise roles.refusal(
            f"has only one line for each {roles.title([meta['id']])}",
            "Name the column that says which series a line belongs to in data.id_column, or set "
            'it to "" if each file is one.',
        )
    order, untimed, tied = _order(cells.get("time"), lines, series, numbers, request.name)
    if "id" not in meta and tied > len(lines) / 3 and not request.options.window:
        raise roles.refusal("repeats its times, so it may hold several series", _NAME_THE_ID)
    values = values[order]
    faults = {"has a time that cannot be read (see data.time_format)": untimed[order]}
    for column, channel in zip(channels, values.T, strict=True):
        faults[f"has no number under {roles.title([column])}"] = ~np.isfinite(channel)
    return Steps(
        tuple(roles.top.columns[column] for column in channels),
        ids.tolist(),
        series[order],
        values,
        lines[order],
        {role: texts.take(order) for role, texts in cells.items()},
        faults,
        table.file,
        numbers,
        whole_file="id" not in meta,
    )


def _columns(roles: ColumnRoles, request: Request) -> tuple[dict[str, int], list[int]]:
    meta = {role: column for role, column in roles.meta.items() if role in ("group", "split")}
    if (series := roles.series_id()) is not None:
        meta["id"] = series
    elif "id" not in request.given:
        raise roles.refusal(
            "does not say which series each line belongs to",
            f"{_NAME_THE_ID} If it is one long recording, set data.window.",
        )
    time = roles.time()
    if time is not None:
        meta["time"] = time
        dates = [column for column in roles.usual(["date"]) if column != time]
        clock = ":" in roles.cells(time)[0][:3] and not holds_numbers(roles.cells(time))
        if dates and clock:
            meta["date"] = dates[0]
    elif request.named("time") is None:
        guess = "steps are taken in the order of the lines. data.time_column names their order."
        request.tell(guess)

    channels = roles.channels(meta.values())
    # Beside a column that could hold the labels, the folder may as well be a day's or a site's.
    by_folder = "label" in request.given and (series is None or not {*roles.worded} - {series})
    if not request.labeled:
        meta.pop("split", None)
    elif roles.has_labels() or not (request.options.labels_path or by_folder):
        meta["label"] = roles.label_column([*channels, *meta.values()])
    return meta, channels


def _load(
    table: TableStream,
    roles: ColumnRoles,
    meta: dict[str, int],
    channels: list[int],
    request: Request,
) -> tuple[Array, Array, dict[str, pa.Array]]:
    source, limit, lengths = request.name, request.options.max_steps, Counter[str]()
    values, lines = [], []
    cells: dict[str, list[pa.Array]] = {role: [] for role in meta}
    for block in blocks(without_units(table, channels), 50_000):
        if not request.options.window:
            lengths.update(row[meta["id"]] if "id" in meta else source for row in block.rows)
            # Merely to set such a series aside, all of it would have to be read.
            if max(lengths.values(), default=0) > 3 * limit:
                raise InputError(f'{source}: "{lengths.most_common(1)[0][0]}" {_too_long(limit)}.')
        with np.errstate(over="ignore"):
            values.append(numbers_in(block, channels, roles.numbers).astype(np.float32))
        lines.append(np.array(block.lines, np.int64))
        for role, column in meta.items():
            texts = pa.array([row[column] for row in block.rows], pa.large_string())
            cells[role].append(pc.utf8_trim_whitespace(texts))
    whole = {role: pa.concat_arrays(cells.pop(role)) for role in meta}
    if "label" in whole:
        marks = missing_marks(whole["label"].unique().to_pylist(), request.classes)
        missing = pc.is_in(whole["label"], pa.array(marks, pa.large_string()))
        whole["label"] = pc.if_else(missing, "", whole["label"])
    if "date" in whole:
        space = pa.scalar(" ", pa.large_string())
        whole["time"] = pc.binary_join_element_wise(whole.pop("date"), whole["time"], space)
    return np.concatenate(values), np.concatenate(lines), whole


def _order(
    texts: pa.Array | None, lines: Array, series: Array, numbers: Numbers, source: str
) -> tuple[Array, Array, int]:
    """The lines sorted by series and time, those with no time, and how many repeat a time."""
    if texts is None or not len(series):
        return np.argsort(series, kind="stable"), np.zeros(len(series), bool), 0
    times, *others = numbers.times(texts, lines)
    order = np.lexsort((times, series))
    for other in others:
        differs = order != np.lexsort((other, series))
        if differs.any():
            at = order[differs.argmax()]
            raise InputError(
                f'{source}, line {lines[at]}: "{texts[at]}" may have the day or the month '
                "first, and the order of steps depends on it. "
                'Set data.time_format, such as "%d/%m/%Y".'
            )
    tied = (np.diff(series[order]) == 0) & (np.diff(times[order]) == 0)
    if tied.any():
        first = lines[order[1:][tied]].min()
        doubt = "repeat a time of their series. They keep their order."
        logger.warning("%s: %d lines, from line %d on, %s", source, tied.sum(), first, doubt)
    return order, ~np.isfinite(times), int(tied.sum())


def _one_a_series(cells: pa.Array, series: Array, count: int, role: str) -> tuple[list[str], Array]:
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
