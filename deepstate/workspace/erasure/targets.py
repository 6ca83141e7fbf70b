"""Which rows an erasure is about."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from deepstate.errors import InputError, some
from deepstate.labeling.entries import GIVEN
from deepstate.workspace import layout
from deepstate.workspace.audit.erasures import stored_shards
from deepstate.workspace.batches import handed_out
from deepstate.workspace.folder import WorkspaceFolder

POOL = "pool:"
_COLUMNS = ["id", "digest", "source", "line", "text", "recording"]


@dataclass(frozen=True)
class Targets:
    """`rows` has `id`, `set` (labeled or pool), `digest`, `source`, `line`, `text` and `recording`.

    All but the first two may be missing: a row that was left out has no stored content.
    """

    rows: pd.DataFrame

    def ids(self, kind: str | None = None) -> set[str]:
        return set(self.rows["id"][self.rows["set"] == kind] if kind else self.rows["id"])

    @property
    def digests(self) -> set[str]:
        return set(self.rows["digest"].dropna())

    @property
    def keys(self) -> list[str]:
        """The rows as the ledger names them."""
        return sorted([*self.ids("pool"), *(GIVEN + row for row in self.ids("labeled"))])

    def among(self, table: pd.DataFrame, kind: str | None = None) -> NDArray[np.bool_]:
        """Marks these rows and their variants in a table of the set `kind`, or of either."""
        if "digest" not in table:
            return table["id"].isin(self.ids(kind)).to_numpy()
        found = table["digest"].isin(self.digests)
        if "parent" in table:
            found |= table["parent"].isin(self.ids(kind))
        return found.to_numpy()


def set_of(root: Path, path: Path) -> str:
    """The set that the ids in a stored file belong to."""
    pool = (root / layout.ROUNDS, layout.Base(root).reference)
    return "pool" if any(map(path.is_relative_to, pool)) else "labeled"


def find_targets(workspace: WorkspaceFolder, names: Sequence[str]) -> Targets:
    """The rows with these ids, and every other row with the same content.

    Where the pool and the labeled data use one id for two rows, a prefix says which is meant.
    """
    if not names:
        raise InputError("Name the id of at least one row to erase.")
    bare = {*names, *(name.removeprefix(prefix) for name in names for prefix in (GIVEN, POOL))}
    found = _search(workspace, "id", bare)
    named = [_meant(found, name) for name in names]
    if unknown := [f'"{name}"' for name, rows in zip(names, named, strict=True) if rows.empty]:
        raise InputError(
            f"No row has the id {some(unknown)}, so nothing was erased. `deepstate lineage ID` "
            "finds the row that a variant comes from."
        )
    asked = pd.concat(named)
    rows = pd.concat([asked, _search(workspace, "digest", set(asked["digest"].dropna()))])
    return Targets(rows.drop_duplicates(["id", "set"], ignore_index=True))


def _meant(found: pd.DataFrame, name: str) -> pd.DataFrame:
    rows = found[found["id"] == name]
    if rows.empty:
        return found[found["set"] + ":" + found["id"] == name]
    if rows["set"].nunique() > 1 and rows["digest"].nunique() > 1:
        raise InputError(
            f'A labeled row and a pool row both have the id "{name}", so nothing was erased. '
            f'Name "{GIVEN}{name}", "{POOL}{name}" or both; `deepstate lineage` shows each.'
        )
    return rows


def _search(workspace: WorkspaceFolder, column: str, values: set[str]) -> pd.DataFrame:
    parts = [
        table[table[column].isin(values)].reindex(columns=_COLUMNS).assign(set=kind).astype(object)
        for kind, table in _tables(workspace)
        if column in table
    ]
    return pd.concat(parts) if parts else pd.DataFrame(columns=[*_COLUMNS, "set"], dtype=object)


def _tables(workspace: WorkspaceFolder) -> Iterator[tuple[str, pd.DataFrame]]:
    """Every row that was taken in, handed out or left out, and no variant."""
    root, base, rounds = workspace.root, workspace.base, workspace.rounds()
    homes = (base.labeled, root / layout.LEDGER, *(r.pool for r in rounds), base.reference)
    for shard in stored_shards(*homes):
        if "parent" not in (table := pd.read_parquet(shard)):
            yield set_of(root, shard), table
    for round_ in rounds:
        # A row of a withdrawn batch may have left the pool, and still be in the batch's files.
        yield "pool", pd.DataFrame(handed_out(round_).items(), columns=["id", "digest"])
        if (left_out := round_.pool / "left-out.parquet").is_file():
            table = pd.read_parquet(left_out)
            yield "pool", table[table["id"] != ""]
