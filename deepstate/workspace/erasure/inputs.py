"""What we keep of the inputs: rows from memory, requests, must-pass rows, a database's keys."""

import tempfile
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from deepstate.datasets.content import content_keys
from deepstate.datasets.readers.read import read_rows
from deepstate.datasets.rows import Rows
from deepstate.errors import DeepStateError
from deepstate.workspace import intake, layout
from deepstate.workspace.audit.lineage import settings_of
from deepstate.workspace.catalog import last_with_catalog
from deepstate.workspace.fingerprints import ErasureKey
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.labeled.adding import read_must_pass
from deepstate.workspace.labeled.curated import Curated
from deepstate.workspace.records import Marker
from deepstate.workspace.sources import collected_path
from deepstate.workspace.versioning.journal import Rewrite


def changes(workspace: WorkspaceFolder, contents: set[str]) -> tuple[list[Rewrite], list[Path]]:
    """The files to write without the rows of these contents, and those that would be left empty.

    A file that then reads otherwise, as a recording does, is left to the user like any source file.
    """
    stored = Marker.read(workspace.root / layout.MARKER).stored_inputs
    paths = (workspace.root / name for name in stored)
    rewrites: list[Rewrite] = []
    emptied = []
    for path in (*filter(Path.is_file, paths), *_collected(workspace)):
        rows = _read(workspace, path, contents)
        if not (found := rows["content"].isin(contents).to_numpy()).any():
            continue
        if found.all():
            emptied.append(path)
            continue
        write = partial(_write_without, path, rows, found)
        with tempfile.TemporaryDirectory() as folder:
            trial = Path(folder, path.parent.name, path.name)
            trial.parent.mkdir()
            write(trial)
            left = _read(workspace, trial, contents)
        if left["digest"].tolist() == rows["digest"][~found].tolist():
            rewrites.append((path, write))
    return rewrites, emptied


def database_keys(workspace: WorkspaceFolder, key: ErasureKey) -> Iterator[Rewrite]:
    """Any of them may be a hash of the row, so a key's first erasure disguises them all."""
    if key.name in workspace.resolution().erasure_keys:
        return
    for round_ in workspace.rounds():
        if plain := intake.keys_read([round_]):
            disguised = [*map(key.disguised, plain)]
            yield round_.pool / intake.KEYS, partial(intake.write_keys, keys=disguised)


def collected_rows(workspace: WorkspaceFolder) -> Iterator[pd.DataFrame]:
    """What servers have collected, whether or not a round has read it yet."""
    for path in _collected(workspace):
        yield _read(workspace, path, set()).drop(columns="content")


def must_pass_rows(workspace: WorkspaceFolder) -> Iterator[pd.DataFrame]:
    """Those of each file that `gate.must_pass` names or named, and then a round's other copies."""
    rounds = {r: settings_of(r) for r in workspace.rounds() if r.changed.is_file()}
    files = {own.gate.must_pass: own.data for own in (*rounds.values(), workspace.settings)}
    seen: set[str] = set()
    for name, options in files.items():
        # A file that is gone or unreadable must not keep its copies from being erased.
        with suppress(DeepStateError, OSError):
            if name:
                table = read_must_pass(Curated(workspace), name, options)[0].table
                seen.update(table["digest"])
                yield table
    for round_, own in rounds.items():
        if (name := own.gate.must_pass) and len(table := pd.read_parquet(round_.changed)):
            is_other = (table["source"] == "must pass") & ~table["digest"].isin(seen)
            yield table[is_other].assign(source=name, line=0)


def _collected(workspace: WorkspaceFolder) -> list[Path]:
    files = sorted(collected_path(workspace).glob("[0-9]*"))
    return [path for path in files if path.suffix in (".jsonl", ".npz")]


def _read(workspace: WorkspaceFolder, path: Path, contents: set[str]) -> pd.DataFrame:
    like, options = workspace.schema(), workspace.settings.data
    columns = ["id", "digest", "content", "source", "line", "text"]
    masks = intake.former_masks(workspace.root, last_with_catalog(workspace))

    def as_stored(raw: Rows) -> pd.DataFrame:
        rows = intake.mask_new_rows(
            raw, options.mask, masks, lambda t: content_keys(t).isin(contents)
        )
        return rows.table.assign(content=content_keys(rows.table)).filter(columns)

    is_collected = path.parent.name == collected_path(workspace).name
    layout_of = intake.for_collected if is_collected else intake.unmasked
    try:
        chunks = read_rows(path, layout_of(options), labeled=False, like=like)
        tables = [as_stored(chunk.rows) for chunk in chunks]
    except DeepStateError:
        tables = []
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=columns)


def _write_without(source: Path, rows: pd.DataFrame, found: np.ndarray, to: Path) -> None:
    lines = rows["line"].to_numpy() - 1
    if source.suffix == ".jsonl":
        erased = set(lines[found])
        each = enumerate(source.read_bytes().splitlines(keepends=True))
        to.write_bytes(b"".join(line for number, line in each if number not in erased))
        return
    if source.suffix == ".npz":
        with np.load(source) as stored:
            count = max(len(array) for array in stored.values() if array.ndim)
            arrays = {
                name: np.delete(array, lines[found], 0) if array.shape[:1] == (count,) else array
                for name, array in stored.items()
            }
        np.savez(to, allow_pickle=False, **arrays)
        return
    table = pd.read_parquet(source)
    going = table.index.isin(lines[found])
    # A series in a long table has a line a step, and all of them carry its id.
    for _, column in table.loc[:, table.dtypes.map(str) != "object"].astype("str").items():
        if len(table) > len(rows) and column.iloc[lines].tolist() == rows["id"].tolist():
            going |= column.isin(rows["id"][found])
    table[~going].to_parquet(to, index=False)
