"""The user's files as rows: the one way in, for labeled data and for pools."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from deepstate.datasets.classes import match_label, usual_spellings
from deepstate.datasets.files import Sort, list_files, sort_of
from deepstate.datasets.options import DataOptions
from deepstate.datasets.problems import Chunk, Problem, stop_on
from deepstate.datasets.readers import names
from deepstate.datasets.readers.columns import ColumnRoles, expected_names
from deepstate.datasets.readers.formats.arrays import holds_arrays
from deepstate.datasets.readers.formats.tables import stream_table
from deepstate.datasets.readers.layouts.array_roles import may_be_side_file, side_files
from deepstate.datasets.readers.layouts.arrays import read_arrays
from deepstate.datasets.readers.layouts.lists import read_lists
from deepstate.datasets.readers.layouts.long import read_long
from deepstate.datasets.readers.layouts.pictures import (
    Picture,
    in_folders,
    listed_in,
    read_pictures,
)
from deepstate.datasets.readers.layouts.tables import read_texts, read_wide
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
    if files is None and not chosen:
        others = [file.name for file in path.iterdir() if not file.name.startswith(".")]
        if labeled or any(name.endswith((".pkl", ".pickle", ".zip", ".h5")) for name in others):
            only = f", only {some(sorted(others))}" if others else ""
            raise InputError(
                f"{path} has no tables, arrays or pictures{only}. DeepState reads CSV, TSV, xlsx, "
                "JSON Lines, Parquet, .npy, .npz, IDX, PNG and JPEG."
            )
    chunks = _packed(_chunks(chosen, reading), shard_rows)
    # The usual spelling of a label is only known once all are read.
    return iter(_spelled_alike(list(chunks), path, like)) if labeled else chunks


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
        yield from read_pictures(_pictures(pictures, tables, reading), reading)
        pictures, others = [], arrays if reading.like else []
    if pictures:
        if not others:
            raise InputError(f"{reading.root} holds pictures, but the data is {reading.kind}.")
        logger.warning("Pictures left out: %s", some([reading.source(file) for file in pictures]))

    for file in others:
        split = None
        if reading.labeled and reading.root.is_dir() and reading.named("split") is None:
            split = names.split_in(reading.source(file))
        for chunk in (
            read_arrays(file, reading) if sorts[file] == "array" else _table(file, reading)
        ):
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


def _pictures(files: Sequence[Path], tables: Sequence[Path], reading: Reading) -> list[Picture]:
    named = reading.options.labels_path
    if reading.labeled and named and reading.like is None:
        listed = listed_in(Path(named), files, reading)
        if listed is None:
            raise InputError(f"{named} has no column with the names of the pictures. Add one.")
    else:
        listed = []
        if not reading.labeled and reading.root.is_dir():
            # A table that came with earlier pictures may also give the ids of these.
            tables = [f for f in list_files(reading.root) if sort_of(f.name) == "table"]
        for table in tables:
            try:
                listed += listed_in(table, files, reading) or []
            except InputError as error:
                logger.warning("%s is left out: %s", reading.source(table), error)
    if not listed:
        return in_folders(files, reading)
    cells = {picture.file: picture.cells for picture in listed}
    if not reading.labeled:
        return [Picture(file, cells.get(file, {})) for file in files]
    unlisted = [reading.source(file) for file in files if file not in cells]
    if unlisted:
        logger.warning("Left out, since the table of labels does not list them: %s", some(unlisted))
    return listed


def _table(file: Path, reading: Reading) -> Iterator[Chunk]:
    source = reading.source(file)
    table = stream_table(file, reading.options, expect=expected_names(reading))
    if not table.top.rows:
        stop_on([record for record in table.records if isinstance(record, Problem)])
        return iter(())
    roles = ColumnRoles(table.top, source, reading)
    layout = roles.layout()
    if layout == "pictures":
        return read_pictures(listed_in(file, None, reading) or [], reading)
    reader = {"text": read_texts, "long": read_long, "wide": read_wide, "lists": read_lists}[layout]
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


def _spelled_alike(chunks: list[Chunk], path: Path, like: Schema | None) -> list[Chunk]:
    if not chunks:
        raise InputError(f"{path} has no rows. Check the path.")
    counts = Counter(label for chunk in chunks for label in chunk.rows.table["label"].tolist())
    spellings = usual_spellings(counts)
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
