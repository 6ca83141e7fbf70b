"""Rows from a table whose column `array` names the .npz that holds them, as an export's does."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import pandas as pd

from deepstate.datasets.problems import Chunk
from deepstate.datasets.readers.columns import ColumnRoles
from deepstate.datasets.readers.formats.tables import TableStream
from deepstate.datasets.readers.layouts.arrays import read_arrays
from deepstate.datasets.readers.layouts.tables import blocks
from deepstate.datasets.readers.request import Request
from deepstate.errors import InputError, some


def listed_file(file: Path, roles: ColumnRoles) -> Path | None:
    """The .npz beside this table that it lists, if it lists one."""
    names = {cell for column in roles.usual(["array"]) for cell in roles.cells(column)}
    if len(names) != 1 or "id" not in roles.meta or not (name := names.pop()).endswith(".npz"):
        return None
    if not (arrays := file.with_name(Path(name).name)).is_file():
        raise InputError(f"{file.name} lists the rows of {name}, which is not beside it.")
    return arrays


def read_listed(
    arrays: Path, table: TableStream, roles: ColumnRoles, request: Request
) -> Iterator[Chunk]:
    """The table says which rows count, and has the last word on their labels and splits."""
    meta = {role: column for role, column in roles.meta.items() if role != "answer"}
    if request.labeled:
        meta["label"] = roles.label_column([])
    listed = pd.concat(part.by_role(meta) for part in blocks(table, request.shard_rows))
    ids = pd.Index(listed["id"].str.strip())
    if not ids.is_unique:
        twice = ids[ids.duplicated()].tolist()
        raise InputError(f"{request.name} lists these ids twice: {some(twice)}.")
    missing = set(ids)
    for chunk in read_arrays(replace(request.at(arrays), labeled=False)):
        rows = chunk.rows.take(chunk.rows.table["id"].isin(ids))
        missing.difference_update(rows.table["id"])
        cells = listed.iloc[ids.get_indexer(pd.Index(rows.table["id"]))]
        lengths = rows.table["length"].to_numpy() if rows.kind == "series" else None
        content = rows.table["text"].tolist() if rows.values is None else rows.values
        request.problems += chunk.problems
        yield request.chunk(rows.kind, content, cells, {}, lengths)
    if missing:
        raise InputError(f"{arrays.name} has no rows with these ids: {some(sorted(missing))}.")
