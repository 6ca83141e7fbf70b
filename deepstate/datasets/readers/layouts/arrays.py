"""Rows from arrays, with the labels, ids and lengths that lie beside them."""

from collections.abc import Iterator
from pathlib import Path

from deepstate.datasets.classes import mark_of, takes_names
from deepstate.datasets.files import without_ending
from deepstate.datasets.kinds import Kind
from deepstate.datasets.problems import Chunk
from deepstate.datasets.readers import names
from deepstate.datasets.readers.columns import NoLabelsError
from deepstate.datasets.readers.formats.arrays import StoredArray, holds_arrays, open_arrays
from deepstate.datasets.readers.layouts import shapes
from deepstate.datasets.readers.layouts.array_roles import (
    class_names,
    side_arrays,
    side_files,
    value_keys,
)
from deepstate.datasets.readers.layouts.label_files import as_cells, as_labels, labels_from_file
from deepstate.datasets.readers.request import Cells, Request, text_chunk
from deepstate.errors import InputError


def read_arrays(request: Request) -> Iterator[Chunk]:
    file, like = request.file, request.like
    if request.held is None:
        arrays = open_arrays(file, request.options.max_unpacked_gb)
    else:
        arrays = {key: StoredArray.in_memory(f'"{key}"', x) for key, x in request.held.items()}
    whole = request.given or (like and like.whole_files and like.kind == "series")
    single = "" in arrays and len(arrays[""].shape) in (1, 2) and arrays[""].dtype.kind in "iuf"
    single = single and arrays[""].size > 0
    if whole and single and not side_files(file, request.neighbours, labeled=request.labeled):
        yield _one_series(arrays[""], request)
        return
    if {"origin", "split"} <= arrays.keys():
        request.exports.add(file)
    keys = value_keys(arrays, file.name, request)
    first = 1
    for key in keys:
        values = arrays[key]
        count = values.shape[0]
        sides = side_arrays(arrays, key, request, alone=len(keys) == 1)
        listed = class_names(arrays, sides) if request.labeled else []
        columns, lengths = _columns(sides, count, request)
        if listed:
            columns["label"] = _named(columns["label"], listed, request)
        named = request.named("time")
        times = [arrays[n] for n in (names.WHEN if named is None else [named]) if n in arrays]
        times = [array for array in times if array.shape == (count,) and array is not values]
        if times and not request.labeled:
            columns["time"] = times[0].load().astype(str).tolist()
        if len(keys) > 1:
            columns.setdefault("split", [names.split_in(key) or ""] * count)
        pictured = {"images", "image", "imgs"} & {*names.words(key), *names.words(file.name)}
        hint: Kind | None = "image" if pictured else None
        if lengths is not None or request.options.channels_first:
            hint = "series"
        cells = Cells(columns, range(first, first + count), dtype=object)
        yield from _chunks(values, cells, lengths, hint, request)
        first += count


def _named(labels: list[str], classes: list[str], request: Request) -> list[str]:
    """Numbered labels under the names that the file gives its classes. -1 stands for no label."""
    task, name_of = request.options.task, {str(n): name for n, name in enumerate(classes)}
    numbered = {*task.counts(labels)} <= {"", "-1", *name_of}
    if not numbered or not takes_names(classes, request.classes):
        return labels
    request.dialect.class_names["label"] = classes
    return ["" if label in ("", "-1") else task.renamed(label, name_of) for label in labels]


def _one_series(array: StoredArray, request: Request) -> Chunk:
    turned = shapes.channels_first(array.shape, request)
    shapes.check_size("series", array.shape[:: -1 if turned else 1], request)
    values = array.load().T if turned else array.load()
    cells = Cells([{**request.given, "id": without_ending(request.name)}], [0], dtype=object)
    return shapes.array_chunk(request, "series", values.reshape(1, len(values), -1), cells)


def _columns(
    sides: dict[str, StoredArray], count: int, request: Request
) -> tuple[dict[str, list[str]], shapes.Array | None]:
    beside = side_files(request.file, request.neighbours, labeled=request.labeled)
    for role, path in beside.items():
        if role not in (*sides, "label") and request.named(role) != "" and holds_arrays(path):
            sides[role] = next(iter(open_arrays(path, request.options.max_unpacked_gb).values()))
    if not request.labeled:
        sides = {role: sides[role] for role in ("id", "group", "length") if role in sides}
    for side in sides.values():
        if side.shape[:1] != (count,):
            raise InputError(
                f"{side.name} has the shape {side.shape}, but there are {count:,} rows."
            )

    lengths = None
    if "length" in sides:
        side = sides.pop("length")
        if side.dtype.kind not in "iuf" or side.size != count * side.dtype.itemsize:
            raise InputError(f"{side.name} must hold one number a row: its count of real steps.")
        lengths = side.load().reshape(-1)
    columns = {}
    if "is_test" in sides:
        side = sides.pop("is_test")
        split_of = {True: "test", False: "train", None: "?"}
        columns["split"] = [split_of[mark_of(cell)] for cell in as_cells(side.load(), side.name)]
    for role, side in sides.items():
        if role == "label":
            columns[role] = as_labels(side.load(), side.name, request.options.task)
        else:
            columns[role] = as_cells(side.load(), side.name)
    if request.labeled and "label" not in columns:
        named = request.options.labels_path
        # By position, the named labels fit the first file alone, and not the user's own test set.
        own = Path(named) if named and (request.like is None or "id" in columns) else None
        labels = own or beside.get("label")
        if labels is None:
            raise NoLabelsError(
                f'{request.file.name} has no labels. Save them under the key "y" of an .npz, '
                "or name their array in data.label_column or their file in data.labels_path."
            )
        columns = labels_from_file(labels, range(count), columns.get("id"), request) | columns
    return columns, lengths


def _chunks(
    values: StoredArray,
    cells: Cells,
    lengths: shapes.Array | None,
    hint: Kind | None,
    request: Request,
) -> Iterator[Chunk]:
    if not values.shape[0]:
        return
    shape = values.shape[1:]
    kind: Kind = "text"
    nan_padding = turned = False
    if values.dtype.kind in "US":
        if request.kind not in (None, "text"):
            raise InputError(f"{values.name} holds texts, but the data is {request.kind}.")
    elif values.dtype.kind not in "biufO" or 0 in shape:
        raise InputError(f"{values.name} holds {values.dtype} {values.shape}, not rows of numbers.")
    else:
        if shape:
            shapes.check_size("image", shape, request)
        sample = next(values.blocks(max(1, min(500, 1_000_000 * values.shape[0] // values.size))))
        kind = shapes.guess_kind(sample, request, hint)
        turned = kind == "series" and shapes.channels_first(shape, request)
        sample = sample.swapaxes(1, 2) if turned else sample
        shapes.check_size(kind, sample.shape[1:], request)
        nan_padding = kind == "series" and shapes.padded_with_nan(sample)

    start = 0
    width = (values.dtype.itemsize // 4,) if kind == "text" else shape
    for block in values.blocks(request.rows_at_once(width)):
        part = slice(start, start + len(block))
        start, own = part.stop, cells.iloc[part]
        if kind == "text":
            yield text_chunk(request, as_cells(block, values.name), own)
        else:
            block = block.swapaxes(1, 2) if turned else block
            real = None if lengths is None else lengths[part]
            yield shapes.array_chunk(request, kind, block, own, real, nan_padding=nan_padding)
