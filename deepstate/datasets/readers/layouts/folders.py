"""Files that are one row each, labeled by their folders or by a table that lists them."""

import logging
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from deepstate.datasets.files import is_plain, list_files, sort_of
from deepstate.datasets.problems import Chunk
from deepstate.datasets.readers import names
from deepstate.datasets.readers.class_columns import with_label_column
from deepstate.datasets.readers.columns import ColumnRoles, NoLabelsError
from deepstate.datasets.readers.formats.streams import first_bytes, read_lines, text_encoding
from deepstate.datasets.readers.formats.tables import stream_table
from deepstate.datasets.readers.request import Cells, Request, text_chunk
from deepstate.errors import InputError, some

logger = logging.getLogger(__name__)

# Label Studio puts this before the name of a file that was uploaded.
_UPLOAD = re.compile(r"^[0-9a-f]{8}-")


@dataclass(frozen=True)
class Item:
    """A file, and what is known of its id, label, group and split."""

    file: Path
    cells: dict[str, str]


def in_parts(
    items: Sequence[Item], size: int, line: int, request: Request
) -> Iterator[tuple[list[Path], Cells]]:
    """So many files at a time, with their cells. All count as being on this `line`."""
    for start in range(0, len(items), size):
        part = items[start : start + size]
        cells = [{**item.cells, "source": request.source(item.file)} for item in part]
        yield [item.file for item in part], Cells(cells, [line] * len(part)).fillna("")


def class_folders(files: Sequence[Path], request: Request) -> dict[Path, dict[str, str]]:
    """For the files in class folders, their label and the split of any folder above that."""
    folders = {file: parts for file in files if (parts := request.source(file).split("/")[:-1])}
    # An unpacked archive often has one folder around everything.
    while len({p[0] for p in folders.values()}) == 1 and any(len(p) > 1 for p in folders.values()):
        if sum(len(parts) > 1 for parts in folders.values()) < 0.9 * len(folders):
            break
        folders = {file: parts[1:] for file, parts in folders.items() if len(parts) > 1}
    splits = {parts[0]: names.split_in(parts[0]) or "" for parts in folders.values()}
    if not all(splits.values()):
        return {file: {"label": parts[0]} for file, parts in folders.items()}
    return {f: {"label": p[1], "split": splits[p[0]]} for f, p in folders.items() if len(p) > 1}


def labeled_items(files: Sequence[Path], tables: Sequence[Path], request: Request) -> list[Item]:
    """The files with what a table of them says, or else their folders."""
    named, listed = request.options.labels_path, []
    if request.labeled and named and request.like is None:
        listed = listed_in(Path(named), files, request)
        if not listed:
            raise InputError(f"{named} has no column with the names of the files. Add one.")
    else:
        if not request.labeled and request.root.is_dir():
            # A table that came with earlier files may also give the ids of these.
            others = (file for file in list_files(request.root) if not is_plain(file.name))
            tables = [*{*tables, *(file for file in others if sort_of(file.name) == "table")}]
        for table in sorted(tables):
            try:
                listed += listed_in(table, files, request)
            except InputError as error:
                logger.warning("%s is left out: %s", request.source(table), error)
    cells = {item.file: item.cells for item in listed}
    if not request.labeled:
        return [Item(file, cells.get(file, {})) for file in files]
    cause = "the table of labels does not list them" if listed else "they are in no class folder"
    cells = cells or class_folders(files, request)
    if not listed and len(cells) < len(files) / 2:
        raise NoLabelsError(
            f"The files in {request.root} have no labels. Put them in one folder a class, "
            "or name a table of file names and labels in data.labels_path."
        )
    if loose := [request.source(file) for file in files if file not in cells]:
        logger.warning("Left out, since %s: %s", cause, some(loose))
    return listed or [Item(*found) for found in cells.items()]


def listed_in(table: Path, files: Sequence[Path] | None, request: Request) -> list[Item]:
    """The files that a table lists by path, name or name without ending.

    They are looked for among `files`, or else among the pictures in the table's own folder.
    """
    request = request.at(table)
    stream = with_label_column(stream_table(request.table_file(txt="auto")), request)
    roles = ColumnRoles(stream, request)
    if files is None:
        files = [file for file in list_files(table.parent) if sort_of(file.name) == "picture"]
    known: dict[str, Path | None] = {}
    for file in files:
        for name in {file.name, file.name.replace(" ", "_"), file.stem, request.source(file)}:
            known[name] = None if name in known else file

    def find(cell: str) -> Path:
        name = cell.strip().replace("\\", "/")
        beside = Path(os.path.normpath(table.parent / name))
        spellings = (name, beside.name, _UPLOAD.sub("", unquote(beside.name)))
        return beside if beside.is_file() else next(filter(None, map(known.get, spellings)), beside)

    column = roles.picture_column()
    if column is None:
        columns = range(len(stream.top.columns))
        stems = (c for c in columns if not roles.repeats(c) and known.keys() >= {*roles.cells(c)})
        column = next(stems, None)
    if column is None or not stream.top.rows:
        return []
    meta = dict(roles.meta)
    if request.labeled:
        meta["label"] = roles.label_column([column])
    rows = stream.whole().rows
    for row in rows if request.labeled else ():
        (row[meta["label"]],) = request.stated([row[meta["label"]]])
    return [Item(find(row[column]), {r: row[c] for r, c in meta.items()}) for row in rows]


def documents_among(files: Sequence[Path], request: Request) -> list[Path]:
    """The .txt files that are one text each. A pool's are so if the labeled data's were."""
    texts, like = [file for file in files if is_plain(file.name)], request.like
    if request.options.txt != "auto":
        return texts if request.options.txt == "documents" else []
    if not texts or not request.root.is_dir() or request.kind not in (None, "text"):
        return []
    if not request.labeled:
        if len(texts) > 1 and not (like and like.whole_files):
            doubt = "each line of a .txt file is one text. If each file is one, set data.txt to "
            request.warn(f"{doubt}documents; if not, to lines.")
        return texts if like and like.whole_files else []
    labeled = (request.options.labels_path and len(texts) > 1) or class_folders(texts, request)
    return texts if labeled and not all(_is_table(request.at(f)) for f in texts[-5:]) else []


def _is_table(request: Request) -> bool:
    table = stream_table(request.table_file())
    top, roles = table.top, ColumnRoles(table, request)
    return bool(roles.numeric) or (len(top.columns) > 1 and (top.header or len(top.rows) > 2))


def read_documents(items: Sequence[Item], request: Request) -> Iterator[Chunk]:
    options = request.options

    def read(file: Path) -> str:
        first_bytes(file)
        text, encoding = "", text_encoding(file, options, request.at(file).dialect)
        for line in read_lines(file, encoding, options.max_unpacked_gb):
            text += line
            if len(text) > 10 * options.max_text_length:
                break
        return text

    size = request.rows_at_once([options.max_text_length])
    for files, cells in in_parts(items, size, 0, request):
        yield text_chunk(request, map(read, files), cells)
