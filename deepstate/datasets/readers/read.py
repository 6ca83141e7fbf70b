"""The user's files as rows: the one way in, for labeled data and for pools."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from deepstate.datasets import limits
from deepstate.datasets.classes import doubts, match_label, usual_spellings
from deepstate.datasets.files import (
    Sort,
    list_files,
    no_data,
    sort_of,
    unread_types,
    without_ending,
)
from deepstate.datasets.options import DataOptions
from deepstate.datasets.problems import Chunk, Problem, stop_on
from deepstate.datasets.readers import names
from deepstate.datasets.readers.columns import ColumnRoles, expected_names
from deepstate.datasets.readers.formats.arrays import holds_arrays
from deepstate.datasets.readers.formats.tables import stream_table
from deepstate.datasets.readers.layouts import folders
from deepstate.datasets.readers.layouts.array_roles import may_be_side_file, side_files
from deepstate.datasets.readers.layouts.arrays import read_arrays
from deepstate.datasets.readers.layouts.listed_arrays import listed_file, read_listed
from deepstate.datasets.readers.layouts.lists import read_lists
from deepstate.datasets.readers.layouts.long import load_steps, read_long
from deepstate.datasets.readers.layouts.pictures import read_pictures
from deepstate.datasets.readers.layouts.tables import read_texts, read_wide
from deepstate.datasets.readers.layouts.windows import read_windows
from deepstate.datasets.readers.reading import CHUNK_VALUES, Reading
from deepstate.datasets.rows import concat
from deepstate.datasets.schema import Schema, describe
from deepstate.errors import InputError, some

__all__ = ["Chunk", "Problem", "companions", "list_files", "read_rows", "stop_on"]

logger = logging.getLogger(__name__)


def read_rows(
    path: Path,
    options: DataOptions,
    *,
    labeled: bool,
    files: Sequence[Path] | None = None,
    like: Schema | None = None,
    shard_rows: int = 20_000,
) -> Iterator[Chunk]:
    """The rows of a file or folder, or of just these `files` of it, a shard at a time.

    Bad rows come as problems, so a chunk may have no rows. `like` brings the rows to the shape,
    type and class spellings of the labeled data. A pool's labels are never read. Without an id
    column, rows with the same content share an id.
    """
    reading = Reading(path, options, labeled, like, shard_rows)
    chosen = list_files(path) if files is None else list(files)
    if files is None and not chosen and (labeled or unread_types(path)):
        raise no_data(path)
    chunks = _packed(_chunks(chosen, reading), shard_rows)
    # What the labels are, and their usual spelling, is only known once all are read.
    return iter(_checked(list(chunks), reading, like)) if labeled else chunks


def companions(path: Path, options: DataOptions, *, labeled: bool) -> list[Path]:
    """The files outside `path` that reading it depends on, such as the labels of an array."""
    found = [Path(options.labels_path)] if labeled and options.labels_path else []
    if path.is_file() and _sort(path) == "array":
        beside = side_files(path, {}, labeled=labeled)
        found += [file for role, file in beside.items() if labeled or role != "label"]
    return sorted(set(found))


def _sort(file: Path) -> Sort:
    sort = sort_of(file.name)
    if sort == "picture":
        return sort
    return "array" if sort == "array" or holds_arrays(file) else "table"


def _chunks(files: Sequence[Path], reading: Reading) -> Iterator[Chunk]:
    sorts = {file: _sort(file) for file in files}
    pictures = [file for file in files if sorts[file] == "picture"]
    others = [file for file in files if sorts[file] != "picture"]
    if reading.root.is_dir():
        others = _without_side_files(others, reading)
    tables = [file for file in others if sorts[file] == "table"]
    arrays = [file for file in others if sorts[file] == "array"]
    # A few pictures beside a table or an array are its previews, and not the data.
    rivals = 10 * len(arrays) + (0 if reading.kind else len(tables))
    if pictures and reading.kind in (None, "image") and (reading.like or len(pictures) > rivals):
        yield from read_pictures(folders.labeled_items(pictures, tables, reading), reading)
        pictures, others = [], arrays if reading.like else []
    if pictures:
        if not others:
            raise _other_kind(reading.root.name, "pictures", reading)
        logger.warning("Pictures left out: %s", some([reading.source(file) for file in pictures]))
    if documents := folders.documents_among([f for f in others if sorts[f] == "table"], reading):
        tables = sorted({*tables} - {*documents})
        items = folders.labeled_items(documents, tables, reading)
        yield from folders.read_documents(items, reading)
        # Beside labeled documents, a table can only list them.
        others = [] if reading.labeled else [*tables, *arrays]

    by_folder = reading.labeled and not reading.options.labels_path
    classed = folders.class_folders(others, reading) if by_folder else {}
    if reading.like is None and len({cells["label"] for cells in classed.values()}) < 2:
        # One folder around the files is no class.
        classed = {}
    for file in others:
        split = None
        if reading.labeled and reading.root.is_dir() and reading.named("split") is None:
            split = names.split_in(reading.source(file))
        given = classed.get(file, {})
        for chunk in (read_arrays if sorts[file] == "array" else _table)(file, reading, given):
            window, rows = reading.options.window, chunk.rows
            if window and len(rows) and describe(rows).shape[:1] != (window,):
                raise InputError(
                    f"data.window cuts tables of one line a step, and {file.name} is none. "
                    "Save the recordings so, or empty the setting."
                )
            if reading.like is None and len(chunk.rows):
                # Later files must be like the first.
                reading.like = describe(chunk.rows)
            if split and "split" not in chunk.rows.table:
                chunk = replace(chunk, rows=chunk.rows.assign(split=split))
            yield chunk


def _without_side_files(files: Sequence[Path], reading: Reading) -> list[Path]:
    """Leave out the files that hold the labels, ids or lengths of others."""
    named = reading.options.labels_path and Path(reading.options.labels_path).resolve()
    sides = {
        side
        for folder in {file.parent for file in files if may_be_side_file(file)}
        for array in folder.iterdir()
        if sort_of(array.name) == "array"
        for side in side_files(array, reading.neighbours, labeled=True).values()
    }
    return [file for file in files if file not in sides and not (named and file.resolve() == named)]


def _other_kind(source: str, found: str, reading: Reading) -> InputError:
    wanted = {"text": "texts", "image": "images"}.get(reading.kind or "", "series")
    said = "the labeled data holds" if reading.like else "data.kind says"
    return InputError(f"{source} holds {found}, but {said} {wanted}. Check the path.")


def _table(file: Path, reading: Reading, given: dict[str, str]) -> Iterator[Chunk]:
    """`given` has the label and split of a file in a class folder."""
    source, options, like = reading.source(file), reading.options, reading.like
    labels_inside = reading.labeled and not options.labels_path
    classes = None if labels_inside else like.classes if like else ()
    table = stream_table(
        file, options, expect=expected_names(reading), classes=classes, within=source
    )
    if not table.top.rows:
        stop_on([record for record in table.records if isinstance(record, Problem)])
        return iter(())
    roles = ColumnRoles(table.top, source, reading)
    if arrays := listed_file(file, roles):
        return read_listed(arrays, table, roles, reading)
    layout = roles.layout(reading.kind)
    if layout in ("long", "wide") and not roles.numeric and not options.channel_columns:
        raise _other_kind(source, "texts" if roles.worded else "no numbers", reading)
    if layout == "text" and not options.text_column and roles.list_columns() == roles.free != []:
        raise _other_kind(source, "lists of numbers", reading)
    if layout == "pictures":
        return read_pictures(folders.listed_in(file, None, reading), reading)
    # A column a channel and a column a step look alike, so something else must speak for one.
    tall = len(table.top.rows) > len(table.top.columns) and reading.kind != "image"
    channels = like and like.kind == "series" and 1 < like.shape[1] == len(roles.numeric)
    listed = reading.labeled and options.labels_path and reading.root.is_dir()
    own = channels or (like and like.whole_files) or ((given or listed) and not roles.has_labels())
    # Columns such as "ax" and "ay" are no steps.
    numbered = any(sign.isdecimal() for c in roles.numeric for sign in table.top.columns[c])
    named = reading.root.is_dir() and not numbered and options.kind == "auto"
    recording = layout == "long" or (layout == "wide" and tall and (own or named))
    if recording or (options.window and roles.numeric and layout != "lists"):
        if options.window or own or reading.root.is_dir() or reading.named("id") == "":
            given = given | {"id": without_ending(source)}
        steps = load_steps(table, roles, reading, given)
        return (read_windows if options.window else read_long)(steps, reading)
    reader = {"text": read_texts, "wide": read_wide, "lists": read_lists}[layout]
    return reader(table, roles, reading)


def _packed(chunks: Iterator[Chunk], shard_rows: int) -> Iterator[Chunk]:
    """Join small chunks, so that a thousand small files do not make a thousand shards."""
    held: list[Chunk] = []
    count, widest = 0, 0

    def joined() -> Chunk:
        rows = held[0].rows if len(held) == 1 else concat([chunk.rows for chunk in held])
        return Chunk(rows, [problem for chunk in held for problem in chunk.problems])

    for chunk in chunks:
        rows = chunk.rows
        size = rows.table["text"].str.len().sum() if rows.values is None else rows.values.size
        width = int(size) // max(len(rows), 1)
        total = count + len(rows)
        if held and (total > shard_rows or total * max(widest, width) > CHUNK_VALUES):
            yield joined()
            held, count, widest = [], 0, 0
        held.append(chunk)
        count, widest = count + len(rows), max(widest, width)
    if held:
        yield joined()


def _checked(chunks: list[Chunk], reading: Reading, like: Schema | None) -> list[Chunk]:
    """The labeled rows with each class in one spelling, if they are within the limits."""
    path = reading.root
    for reason, count in (+reading.left_out).items():
        logger.info("%s: %s rows are left out, since %s.", path.name, f"{count:,}", reason)
    if not chunks:
        raise InputError(f"{path} has no rows. Check the path.")
    series = [chunk.rows for chunk in chunks if chunk.rows.kind == "series" and len(chunk.rows)]
    lengths = np.concatenate([[1], *(rows.table["length"] for rows in series)])
    step_bytes = 4 * describe(series[0]).shape[1] if series else 0
    if (lengths.max() - lengths).sum() * step_bytes > limits.ADDED_BYTES:
        raise InputError(
            f"{path.name} has series of up to {lengths.max():,} steps, and padding the others to "
            "that length takes too much memory. Lower data.max_steps, or set data.window."
        )
    counts = Counter(label for chunk in chunks for label in chunk.rows.table["label"].tolist())
    spellings = usual_spellings(counts)
    classes = Counter(spellings[label] for label in counts.elements())
    if len(classes) > limits.CLASSES:
        raise InputError(
            f"{path.name} has {len(classes):,} classes, and the most is {limits.CLASSES:,}. "
            "Check that data.label_column names the labels, or merge classes."
        )
    for doubt in doubts(classes) if like is None else ():
        logger.warning("%s: %s", path.name, doubt)
    if like is not None:
        spellings = {k: match_label(k, like.classes) or usual for k, usual in spellings.items()}
    changed = [f'"{label}" as "{usual}"' for label, usual in spellings.items() if label != usual]
    if not changed:
        return chunks
    logger.info("%s: reading the label %s.", path.name, some(changed))
    return [
        replace(c, rows=c.rows.assign(label=c.rows.table["label"].map(spellings).astype("str")))
        for c in chunks
    ]
