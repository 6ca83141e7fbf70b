"""Rows from picture files, labeled by their folders or by a table that lists them."""

import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from deepstate.datasets.files import list_files, sort_of
from deepstate.datasets.problems import Chunk, Problem, stop_on
from deepstate.datasets.readers import names
from deepstate.datasets.readers.columns import ColumnRoles, expected_names
from deepstate.datasets.readers.formats.pictures import (
    BrokenPictureError,
    load_picture,
    usual_shape,
)
from deepstate.datasets.readers.formats.tables import stream_table
from deepstate.datasets.readers.layouts.shapes import Array, by
from deepstate.datasets.readers.reading import Reading
from deepstate.datasets.schema import Schema
from deepstate.errors import InputError, some

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Picture:
    """A file, and what is known of its id, label, group and split."""

    file: Path
    cells: dict[str, str]


def in_folders(files: Sequence[Path], reading: Reading) -> list[Picture]:
    """Pictures with the label of their class folder, and the split of any folder above that."""
    if not reading.labeled:
        return [Picture(file, {}) for file in files]
    folders = {file: reading.source(file).split("/")[:-1] for file in files}
    loose = [reading.source(file) for file, parts in folders.items() if not parts]
    if len(loose) > len(files) / 2:
        raise InputError(
            f"The pictures in {reading.root} have no labels. Put them in one folder a class, "
            "or name a table of file names and labels in data.labels_path."
        )
    if loose:
        logger.warning("Left out, since they are in no class folder: %s", some(loose))
    folders = {file: parts for file, parts in folders.items() if parts}
    # An unpacked archive often has one folder around everything.
    while len({p[0] for p in folders.values()}) == 1 and all(len(p) > 1 for p in folders.values()):
        folders = {file: parts[1:] for file, parts in folders.items()}
    splits = {parts[0]: names.split_in(parts[0]) for parts in folders.values()}
    if not all(splits.values()) or not any(len(parts) > 1 for parts in folders.values()):
        return [Picture(file, {"label": parts[0]}) for file, parts in folders.items()]
    return [
        Picture(file, {"label": "".join(parts[1:2]), "split": splits[parts[0]] or ""})
        for file, parts in folders.items()
    ]


def listed_in(table: Path, files: Sequence[Path] | None, reading: Reading) -> list[Picture] | None:
    """The pictures that a table lists by path, name or name without ending; None if it lists none.

    They are looked for among `files`, or else in the table's own folder.
    """
    stream = stream_table(table, reading.options, expect=expected_names(reading))
    roles = ColumnRoles(stream.top, table.name, reading)
    if files is None:
        files = [file for file in list_files(table.parent) if sort_of(file.name) == "picture"]
    known: dict[str, Path | None] = {}
    for file in files:
        for name in {file.name, file.stem, reading.source(file)}:
            known[name] = None if name in known else file

    def find(cell: str) -> Path:
        name = cell.strip().replace("\\", "/")
        beside = Path(os.path.normpath(table.parent / name))
        return beside if beside.is_file() else known.get(name) or known.get(beside.name) or beside

    column = roles.picture_column()
    if column is None:
        columns = range(len(stream.top.columns))
        stems = (c for c in columns if not roles.repeats(c) and known.keys() >= {*roles.cells(c)})
        column = next(stems, None)
    if column is None or not stream.top.rows:
        return None
    meta = dict(roles.meta)
    if reading.labeled:
        meta["label"] = roles.label_column([column])
    records = list(stream.records)
    stop_on([record for record in records if isinstance(record, Problem)])
    rows = [record[1] for record in records if not isinstance(record, Problem)]
    return [Picture(find(row[column]), {r: row[c] for r, c in meta.items()}) for row in rows]


def read_pictures(pictures: Sequence[Picture], reading: Reading) -> Iterator[Chunk]:
    if not pictures:
        return
    like, most_pixels = reading.like, reading.options.max_image_pixels
    shape = like.shape if like else tuple(reading.options.image_shape or ())
    if not shape:
        shape = usual_shape([picture.file for picture in pictures], most_pixels)
        guess = f"pictures are read as {by(shape)}. data.image_shape sets another shape."
        reading.tell(reading.root.name, guess)
    if len(shape) > 2 and shape[2] > 4:
        raise InputError(f"Pictures cannot be read as {by(shape)}: they have 1 to 4 channels.")
    step = reading.rows_at_once(shape)
    for start in range(0, len(pictures), step):
        part = pictures[start : start + step]
        values = np.zeros((len(part), *shape), np.uint8)
        faults = {}
        for row, picture in enumerate(part):
            try:
                values[row] = load_picture(picture.file, shape, most_pixels)
            except BrokenPictureError as error:
                faults[row] = str(error)
        roles = {role for picture in part for role in picture.cells}
        columns = {role: [picture.cells.get(role, "") for picture in part] for role in roles}
        sources = [reading.source(picture.file) for picture in part]
        scaled = _in_scale(values, like) if like else values
        yield reading.chunk("image", scaled, sources, [1] * len(part), columns, faults)


def _in_scale(values: Array, like: Schema) -> Array:
    """Pictures run from 0 to 255; labeled arrays may run from 0, or from -1, to 1."""
    if like.low is not None and like.high is not None and np.dtype(like.dtype).kind == "f":
        if like.low < -1:
            raise InputError(
                f"The labeled images run from {like.low:g} to {like.high:g}, and it is not known "
                "how to bring pictures to that scale. Give the pool as an array in the same scale."
            )
        if like.high <= 1:
            values = values / 255 if like.low >= 0 else values / 127.5 - 1
    return values.astype(like.dtype, copy=False)
