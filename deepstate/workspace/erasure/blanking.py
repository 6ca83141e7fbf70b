"""Blank the rows wherever they are stored: as rows, variants, features or traces."""

import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from deepstate.datasets.store import write_table
from deepstate.labeling.resolve import resolve
from deepstate.workspace.audit.erasures import (
    BLANK_TEXT,
    own_folders,
    stored_tables,
)
from deepstate.workspace.catalog import Catalog, has_catalog
from deepstate.workspace.erasure.targets import Targets
from deepstate.workspace.folder import WorkspaceFolder
from deepstate.workspace.labeled.curated import Curated
from deepstate.workspace.layout import RoundFolder
from deepstate.workspace.records import Opening
from deepstate.workspace.tracefiles import VALIDATION
from deepstate.workspace.versioning.journal import Rewrite

Mask = NDArray[np.bool_]

# The arrays of a trace from which a row could be read back. The others are the model's opinions.
TELLING_TRACES = ("tokens.npy", "states.npy")


def rewrites(workspace: WorkspaceFolder, targets: Targets) -> Iterator[Rewrite]:
    """Each stored file that holds some of the rows' content, in set-aside ledgers too."""
    root = workspace.root
    for shard, table, kind in stored_tables(root, *own_folders(root), workspace.backups):
        found = targets.among(table, kind)
        yield from _texts(shard, table, found)
        yield from _array(shard.with_suffix(".npy"), found)
    for round_ in workspace.rounds():
        if round_.changed.is_file() and len(table := pd.read_parquet(round_.changed)):
            yield from _texts(round_.changed, table, targets.among(table, "pool"))
        for folder, found in _traces(workspace, round_, targets):
            for name in TELLING_TRACES:
                yield from _array(folder / name, found)


def _traces(
    workspace: WorkspaceFolder, round_: RoundFolder, targets: Targets
) -> Iterator[tuple[Path, Mask]]:
    """Traces carry no ids: each folder follows the order of some other table."""
    if round_.picks.is_file():
        yield round_.pick_traces, targets.among(pd.read_parquet(round_.picks), "pool")
    if round_.traces.is_dir():
        seen = workspace.ledger.entries(Opening.read(round_.opening).entries)
        rows = Curated(workspace, resolve(seen)).split("validation", variants=True)
        found = targets.among(rows.table, "labeled")
        if not len(rows) and has_catalog(round_):
            # With no validation rows, the first pool row was traced in their place.
            found = Catalog(round_).ids.head(1).isin(targets.ids("pool")).to_numpy()
        yield round_.traces / VALIDATION, found
    if round_.candidate_traces.is_dir() and has_catalog(round_):
        catalog = Catalog(round_)
        found = catalog.ids.isin(targets.ids("pool")).to_numpy()[catalog.parents[catalog.traced]]
        for lengths in sorted(round_.candidate_traces.glob("*/lengths.npy")):
            own, found = np.split(found, [len(np.load(lengths, mmap_mode="r"))])
            yield lengths.parent, own


def _texts(path: Path, table: pd.DataFrame, found: Mask) -> Iterator[Rewrite]:
    if "text" in table and (table["text"][found].dropna() != BLANK_TEXT).any():
        yield path, partial(_blank_text, path, found)


def _array(path: Path, found: Mask) -> Iterator[Rewrite]:
    if found.any() and path.is_file():
        array = np.load(path, mmap_mode="r")
        # The traces of a stage that is due again may follow an order that is no longer known.
        found = found if len(found) == len(array) else np.ones(len(array), bool)
        if array[found].any():
            yield path, partial(_blank_array, path, found)


def _blank_text(source: Path, found: Mask, to: Path) -> None:
    table = pd.read_parquet(source)
    write_table(to, table.assign(text=table["text"].mask(found, BLANK_TEXT)))


def _blank_array(source: Path, found: Mask, to: Path) -> None:
    shutil.copyfile(source, to)
    array = np.lib.format.open_memmap(to, "r+")
    array[found] = 0
    array.flush()
