"""The files that `Workspace.create` wrote from rows in memory. They are ours, not the user's."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from deepstate._files import read_json
from deepstate.datasets.content import content_keys
from deepstate.datasets.readers.read import read_rows
from deepstate.datasets.rows import Rows
from deepstate.datasets.schema import Schema
from deepstate.errors import DeepStateError
from deepstate.workspace import intake, layout
from deepstate.workspace.catalog import has_catalog
from deepstate.workspace.erasure.blanking import Rewrite
from deepstate.workspace.erasure.targets import Targets
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.records import Marker


def rewrites(workspace: WorkspaceFolder, targets: Targets) -> Iterator[Rewrite]:
    """Each such file that reads the same without the rows' lines, but for the rows themselves.

    One that does not, as a recording does not, is left to the user like any source file.
    """
    contents = {*targets.digests, *targets.rows["content"].dropna()}
    for name in Marker.read(workspace.root / layout.MARKER).stored_inputs:
        path = workspace.root / name
        if not path.is_file():
            continue
        with tempfile.TemporaryDirectory() as folder:
            rows, trial = _read(workspace, path, contents), Path(folder, path.name)
            if not (found := rows["content"].isin(contents).to_numpy()).any():
                continue
            write = partial(_write_without, path, rows, found)
            write(trial)
            if (
                _read(workspace, trial, contents)["digest"].tolist()
                == rows["digest"][~found].tolist()
            ):
                yield path, write


def _read(workspace: WorkspaceFolder, path: Path, contents: set[str]) -> pd.DataFrame:
    like, options = Schema.from_json(read_json(workspace.base.schema)), workspace.settings.data
    columns = ["id", "digest", "content", "line"]
    last = next(filter(has_catalog, reversed(workspace.rounds())), None)
    masks = intake.former_masks(workspace.root, last)

    def as_stored(raw: Rows) -> pd.DataFrame:
        rows = intake.mask_new_rows(
            raw, options.mask, masks, lambda t: content_keys(t).isin(contents)
        )
        return rows.table.assign(content=content_keys(rows.table))[columns]

    try:
        chunks = read_rows(path, intake.unmasked(options), labeled=False, like=like)
        tables = [as_stored(chunk.rows) for chunk in chunks]
    except DeepStateError:
        tables = []
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=columns)


def _write_without(source: Path, rows: pd.DataFrame, found: np.ndarray, to: Path) -> None:
    lines = rows["line"].to_numpy() - 1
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
