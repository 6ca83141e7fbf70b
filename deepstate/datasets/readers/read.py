"""The user's files as rows: the one way in, for labeled data and for pools."""

import logging
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from deepstate.datasets.content import mask_rows
from deepstate.datasets.dialects import Dialect, Layout
from deepstate.datasets.files import (
    Sort,
    list_files,
    no_data,
    sort_of,
    unread_types,
    without_ending,
)
from deepstate.datasets.options import DataOptions
from deepstate.datasets.problems import Chunk, stop_on
from deepstate.datasets.readers import labels, names
from deepstate.datasets.readers.class_columns import with_label_column
from deepstate.datasets.readers.columns import ColumnRoles
from deepstate.datasets.readers.formats.arrays import holds_arrays
from deepstate.datasets.readers.formats.tables import stream_table
from deepstate.datasets.readers.layouts import folders
from deepstate.datasets.readers.layouts.array_roles import may_be_side_file, side_files
from deepstate.datasets.readers.layouts.arrays import read_arrays
from deepstate.datasets.readers.layouts.listed_arrays import listed_file, read_listed
from deepstate.datasets.readers.layouts.lists import read_lists
from deepstate.datasets.readers.layouts.long import load_steps, read_long
from deepstate.datasets.readers.layouts.pictures import read_pictures
from deepstate.datasets.readers.layouts.shapes import runs
from deepstate.datasets.readers.layouts.tables import read_texts, read_wide
from deepstate.datasets.readers.layouts.windows import read_windows
from deepstate.datasets.readers.memory import Held
from deepstate.datasets.readers.request import Request
from deepstate.datasets.rows import concat
from deepstate.datasets.schema import Schema, describe, no_rows
from deepstate.errors import InputError, some

logger = logging.getLogger(__name__)


def read_rows(
    source: Path | Held,
    options: DataOptions,
    *,
    labeled: bool,
    files: Sequence[Path] | None = None,
    like: Schema | None = None,
    classes: Collection[str] = (),
    dialects: dict[str, Dialect] | None = None,
    shard_rows: int = 20_000,
) -> Iterator[Chunk]:
    """The rows in memory, in a file or folder, or in just these `files` of it, a shard at a time.

    Labeled rows come as one. Bad rows come as problems. `like` brings the rows to the shape,
    type and class spellings of the labeled data. A pool's labels are never read. Without an id
    column, rows with the same content share an id. Texts come with their personal data masked.

    `classes` are those known beforehand, where there is no `like`. `dialects` say, by ending, how
    the source's files are written. They are followed, and completed as rows are read.
    """
    classes = like.classes if like else classes
    path = source if isinstance(source, Path) else Path("the rows")
    dialects = {} if dialects is None else dialects
    request = Request(path, path, options, labeled, like, shard_rows, dialects, classes)
    if isinstance(source, Path):
        chosen = list_files(path) if files is None else list(files)
        if files is None and not chosen and (labeled or unread_types(path)):
            raise no_data(path)
        found: Iterable[Chunk] = _chunks(chosen, request)
    else:
        request.held = source
        request.neighbours[path.parent] = []
        found = (read_arrays if isinstance(source, dict) else _table)(request)
    packed = _packed(found, shard_rows)
    chunks = (replace(chunk, rows=mask_rows(chunk.rows, options.mask)) for chunk in packed)
    return iter([labels.joined(list(chunks), request, like)]) if labeled else chunks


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


def _chunks(files: Sequence[Path], request: Request) -> Iterator[Chunk]:
    sorts = {file: _sort(file) for file in files}
    pictures = [file for file in files if sorts[file] == "picture"]
    others = [file for file in files if sorts[file] != "picture"]
    if request.root.is_dir():
        others = _without_side_files(others, request)
    tables = [file for file in others if sorts[file] == "table"]
    arrays = [file for file in others if sorts[file] == "array"]
    # A few pictures beside a table or an array are its previews, and not the data.
    rivals = 10 * len(arrays) + (0 if request.kind else len(tables))
    if pictures and request.kind in (None, "image") and (request.like or len(pictures) > rivals):
        yield from read_pictures(folders.labeled_items(pictures, tables, request), request)
        pictures, others = [], arrays if request.like else []
    if pictures:
        if not others:
            raise _other_kind("pictures", request)
        logger.warning("Pictures left out: %s", some([request.source(file) for file in pictures]))
    if documents := folders.documents_among([f for f in others if sorts[f] == "table"], request):
        tables = sorted({*tables} - {*documents})
        items = folders.labeled_items(documents, tables, request)
        yield from folders.read_documents(items, request)
        # Beside labeled documents, a table can only list them.
        others = [] if request.labeled else [*tables, *arrays]

    by_folder = request.labeled and not request.options.labels_path
    classed = folders.class_folders(others, request) if by_folder else {}
    if request.like is None and len({cells["label"] for cells in classed.values()}) < 2:
        # One folder around the files is no class.
        classed = {}
    for file in others:
        request, split = request.at(file, classed.get(file)), None
        if request.labeled and request.root.is_dir() and request.named("split") is None:
            split = names.split_in(request.name)
        for chunk in (read_arrays if sorts[file] == "array" else _table)(request):
            window, rows = request.options.window, chunk.rows
            if window and len(rows) and describe(rows).shape[:1] != (window,):
                raise InputError(
                    f"data.window cuts tables of one line a step, and {file.name} is none. "
                    "Save the recordings so, or empty the setting."
                )
            if request.like is None and len(chunk.rows):
                # Later files must be like the first.
                request.like = describe(chunk.rows)
            if split and "split" not in chunk.rows.table:
                chunk = replace(chunk, rows=chunk.rows.assign(split=split))
            yield chunk


def _without_side_files(files: Sequence[Path], request: Request) -> list[Path]:
    """Leave out the files that hold the labels, ids or lengths of others."""
    named = request.options.labels_path and Path(request.options.labels_path).resolve()
    sides = {
        side
        for folder in {file.parent for file in files if may_be_side_file(file)}
        for array in folder.iterdir()
        if sort_of(array.name) == "array"
        for side in side_files(array, request.neighbours, labeled=True).values()
    }
    return [file for file in files if file not in sides and not (named and file.resolve() == named)]


def _other_kind(found: str, request: Request) -> InputError:
    wanted = {"text": "texts", "image": "images"}.get(request.kind or "", "series")
    said = "the labeled data holds" if request.like else "data.kind says"
    return InputError(f"{request.name} holds {found}, but {said} {wanted}. Check the path.")


def _table(request: Request) -> Iterable[Chunk]:
    """The last chunk comes once all the table is read, so that no bad line is left behind it."""
    options, file = request.options, request.table_file(request.dialect)
    file.within, file.held = request.name, request.held
    file.unlabeled = not request.labeled or bool(options.labels_path)
    table = stream_table(file)
    if not table.top.rows:
        if request.like and not request.labeled and file.problems:
            return [Chunk(no_rows(request.like), file.problems)]
        stop_on(file.problems)
        return []
    table = table if options.labels_path or request.given else with_label_column(table, request)
    if {"origin", "split"} <= {*table.top.columns}:
        request.exports.add(request.file)
    roles = ColumnRoles(table, request)
    if arrays := listed_file(request.file, roles):
        return read_listed(arrays, table, roles, request)
    layout = file.dialect.layout = file.dialect.layout or _layout(roles, request)
    _check_fit(roles, request)
    if layout == "pictures":
        return read_pictures(folders.listed_in(request.file, None, request), request)
    if layout != "long":
        reader = {"text": read_texts, "wide": read_wide, "lists": read_lists}[layout]
        return reader(table, roles, request)
    one_series = request.root.is_dir() or request.named("id") == ""
    if one_series or options.window or _is_recording(roles, request):
        request.given = {**request.given, "id": without_ending(request.name)}
    steps = load_steps(table, roles, request)
    return (read_windows if options.window else read_long)(steps, request)


def _layout(roles: ColumnRoles, request: Request) -> Layout:
    options, top, layout = request.options, roles.top, roles.layout(request.kind)
    if options.window and roles.numeric and layout not in ("lists", "pictures"):
        return "long"
    # A column a channel and a column a step look alike, so something else must speak for one.
    tall = len(top.rows) > len(top.columns) and request.kind != "image"
    # Columns such as "ax" and "ay" are no steps.
    numbered = any(sign.isdecimal() for column in roles.numeric for sign in top.columns[column])
    named = request.root.is_dir() and not numbered and options.kind == "auto"
    if layout == "wide" and tall and (named or _is_recording(roles, request)):
        return "long"
    return layout


def _is_recording(roles: ColumnRoles, request: Request) -> bool:
    """Whether the labeled data, or the way the file is labeled, says that it is one series."""
    like = request.like
    if like and like.whole_files:
        return True
    if like and like.kind == "series" and 1 < like.shape[1] == len(roles.numeric):
        return True
    listed = request.labeled and request.options.labels_path and request.root.is_dir()
    return bool(request.given or listed) and not roles.has_labels()


def _check_fit(roles: ColumnRoles, request: Request) -> None:
    """Refuse a table that holds another kind of rows, or unnamed columns that may have moved."""
    options, dialect, width = request.options, roles.dialect, len(roles.top.columns)
    if dialect.layout in ("long", "wide") and not roles.numeric and not options.channel_columns:
        raise _other_kind("texts" if roles.worded else "no numbers", request)
    if (
        dialect.layout == "text"
        and not options.text_column
        and roles.list_columns() == roles.free != []
    ):
        raise _other_kind("lists of numbers", request)
    if not roles.top.header and dialect.layout != "wide":
        dialect.width = dialect.width or width
        if width != dialect.width:
            raise roles.refusal(
                f"has {width} columns, and the files before it have {dialect.width}",
                "Write it like them.",
            )


def _packed(chunks: Iterable[Chunk], shard_rows: int) -> Iterator[Chunk]:
    """Join small chunks, so that a thousand small files do not make a thousand shards."""
    for run in filter(None, runs(chunks, _size, shard_rows)):
        rows = run[0].rows if len(run) == 1 else concat([chunk.rows for chunk in run])
        yield Chunk(rows, [problem for chunk in run for problem in chunk.problems])


def _size(chunk: Chunk) -> tuple[int, int]:
    rows = chunk.rows
    size = rows.table["text"].str.len().sum() if rows.values is None else rows.values.size
    return len(rows), int(size) // max(len(rows), 1)
