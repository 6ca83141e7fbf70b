"""What the ledger says of erasures, which tells them from damage.

An erased row keeps its place, since catalogs, manifests and traces point at rows by position. Its
content is blank, and the entry lists each file that was rewritten, with its hash before and after.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from deepstate.labeling.entries import GIVEN, Entry
from deepstate.labeling.resolve import resolve
from deepstate.workspace import layout
from deepstate.workspace.fingerprints import erased_content
from deepstate.workspace.layout import Base

# Not empty, so that a stage that reads a whole shard can still read this one.
BLANK_TEXT = "[erased]"


def erasures(entries: Iterable[Entry]) -> list[Entry]:
    return [entry for entry in entries if entry.kind == "erase"]


def hashes_since(erased: Iterable[Entry], name: str, digest: str) -> list[str]:
    """The SHA-256 that a file once had, and those that erasures have given it since."""
    hashes = [digest]
    for entry in erased:
        before, after = entry.body["rewritten"].get(name, (None, None))
        if before in hashes:
            hashes.append(after)
    return hashes


def own_folders(root: Path) -> list[Path]:
    """The folders that hold all of the workspace's stored data."""
    return [Base(root).folder, root / layout.ROUNDS, root / layout.LEDGER]


def stored_tables(root: Path, *homes: Path) -> Iterator[tuple[Path, pd.DataFrame, str]]:
    """Every shard of rows, variants or features in these folders, or else in the workspace.

    Each comes as its path, its table, and the set that its ids belong to.
    """
    pool = (root / layout.ROUNDS, Base(root).reference)
    for home in homes or own_folders(root):
        for index in sorted(home.rglob("rows.json")):
            kind = "pool" if any(map(index.is_relative_to, pool)) else "labeled"
            for shard in sorted(index.parent.glob("[0-9]*.parquet")):
                yield shard, pd.read_parquet(shard), kind


def returned_content(root: Path, erased: list[Entry]) -> Iterator[Path]:
    """The files that hold an erased row again, as after a `dvc pull` of an older version."""
    known = resolve(erased)
    for shard, table, kind in stored_tables(root):
        array = shard.with_suffix(".npy")
        # What later rounds work out from a blank row is not blank, and is no content.
        if "source" not in table:
            continue
        keys = table["id"] if kind == "pool" else GIVEN + table["id"]
        found = keys.isin(known.erased).to_numpy()
        # A variant of another row may be the same as an erased one, and tells nothing of it.
        if "parent" not in table:
            found = found | erased_content(known, table).to_numpy()
        if "text" in table and (table["text"][found] != BLANK_TEXT).any():
            yield shard
        if array.is_file() and np.load(array, mmap_mode="r")[found].any():
            yield array
    for entry in erased:
        dropped = (name for name, digest in entry.body["files"].items() if digest is None)
        yield from (path for name in dropped if (path := root / layout.LEDGER / name).exists())
