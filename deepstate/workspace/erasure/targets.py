"""Which rows an erasure is about."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from deepstate.datasets.content import content_keys, folded
from deepstate.datasets.formulas import unescaped
from deepstate.datasets.readers.formats.tables import read_table
from deepstate.errors import InputError, some
from deepstate.labeling.channels import handoff_path
from deepstate.labeling.entries import GIVEN
from deepstate.workspace import layout
from deepstate.workspace.audit.erasures import BLANK_TEXT, stored_tables
from deepstate.workspace.erasure.inputs import collected_rows, must_pass_rows
from deepstate.workspace.fingerprints import current_id
from deepstate.workspace.folder import WorkspaceFolder

POOL = "pool:"
_MUST_PASS = "must_pass"
_COLUMNS = ["id", "digest", "content", "source", "line", "text", "recording"]


@dataclass(frozen=True)
class Targets:
    """`rows` has `id`, `set` (labeled, pool or must_pass), and the other `_COLUMNS` if known.

    `content` is the same for texts that differ only in letter case or spacing. `former_ids` are
    those that rows had before an earlier erasure, and may still have in old files.
    """

    rows: pd.DataFrame
    former_ids: frozenset[str] = frozenset()

    def ids(self, kind: str | None = None) -> set[str]:
        """A must-pass row goes by its content alone, since its id may be another row's too."""
        kinds = [kind] if kind else ["labeled", "pool"]
        return {*self.rows["id"][self.rows["set"].isin(kinds)], *self.former_ids}

    @property
    def digests(self) -> set[str]:
        return set(self.rows["digest"].dropna())

    @property
    def contents(self) -> set[str]:
        return {*self.digests, *self.rows["content"].dropna()}

    @property
    def keys(self) -> list[str]:
        """The rows as the ledger names them."""
        ids, sets = self.rows["id"], self.rows["set"]
        return sorted([*ids[sets == "pool"], *(GIVEN + row for row in ids[sets == "labeled"])])

    def among(self, table: pd.DataFrame, kind: str | None = None) -> NDArray[np.bool_]:
        """Marks these rows and their variants in a table of the set `kind`, or of either."""
        if "digest" not in table:
            return table["id"].isin(self.ids(kind)).to_numpy()
        found = table["digest"].isin(self.digests)
        if "parent" in table:
            found |= table["parent"].isin(self.ids(kind))
        elif kind is None:
            found |= table["id"].isin(self.ids())
        return found.to_numpy()


def find_targets(workspace: WorkspaceFolder, names: Sequence[str], matching: str | None) -> Targets:
    """The rows with these ids or with this in their text, and all others with the same content.

    Where two sets use one id for two rows, a prefix says which is meant.
    """
    if not names and matching is None:
        raise InputError("Name the rows to erase: their ids, or --matching TEXT.")
    known = workspace.resolution()
    current = {name: current_id(known, name) for name in names}
    parts = _named(workspace, list(current.values()))
    if matching is not None:
        parts.append(_holding(workspace, matching))
    asked = pd.concat(parts)
    alike = _search(
        workspace,
        lambda table: (
            table["digest"].isin(asked["digest"].dropna())
            | table["content"].isin(asked["content"].dropna())
        ),
    )
    # A row is stored with more facts than the ledger has of it.
    rows = pd.concat([alike, asked]).drop_duplicates(ignore_index=True)
    # A must-pass id may stand in several files, or for another text than it once did.
    rows = rows[~rows.duplicated(["id", "set"]) | (rows["set"] == _MUST_PASS)]
    former = {_bare(name) for name, now in current.items() if now != name}
    return Targets(rows, frozenset(former))


def _bare(name: str) -> str:
    return name.removeprefix(GIVEN).removeprefix(POOL).removeprefix(f"{_MUST_PASS}:")


def _named(workspace: WorkspaceFolder, names: list[str]) -> list[pd.DataFrame]:
    if not names:
        return []
    found = _search(workspace, lambda table: table["id"].isin({*names, *map(_bare, names)}))
    named = [_meant(found, name) for name in names]
    if unknown := [f'"{name}"' for name, rows in zip(names, named, strict=True) if rows.empty]:
        raise InputError(
            f"No row has the id {some(unknown)}, so nothing was erased. `deepstate lineage ID` "
            "finds the row that a variant comes from."
        )
    return named


def _meant(found: pd.DataFrame, name: str) -> pd.DataFrame:
    rows = found[found["id"] == name]
    if rows.empty:
        return found[found["set"] + ":" + found["id"] == name]
    if rows["set"].nunique() > 1 and rows["digest"].nunique() > 1:
        choices = ", ".join(f'"{kind}:{name}"' for kind in sorted(set(rows["set"])))
        raise InputError(
            f'Different rows have the id "{name}", so nothing was erased. Name one or more of '
            f"{choices}; `deepstate lineage` shows the labeled and pool rows."
        )
    return rows


def _holding(workspace: WorkspaceFolder, text: str) -> pd.DataFrame:
    if not (wanted := folded(text)):
        raise InputError("--matching needs some text. An empty one would match every row.")

    def holds(table: pd.DataFrame) -> "pd.Series[bool]":
        texts = table["text"].astype("str").fillna("").replace(BLANK_TEXT, "")
        return texts.map(lambda own: wanted in folded(own)).astype(bool)

    if (found := _search(workspace, holds)).empty:
        raise InputError(
            "No stored row holds that text, so nothing was erased. What `data.mask` replaces was "
            "never stored, and a file that no round has read is yours to edit."
        )
    return found


def _search(
    workspace: WorkspaceFolder, wanted: Callable[[pd.DataFrame], "pd.Series[bool]"]
) -> pd.DataFrame:
    parts = [pd.DataFrame(columns=[*_COLUMNS, "set"], dtype=object)]
    for kind, stored in _tables(workspace):
        table = stored.reindex(columns=_COLUMNS)
        if "digest" in stored and "text" in stored:
            table["content"] = content_keys(stored).mask(stored["text"] == BLANK_TEXT)
        parts.append(table[wanted(table)].assign(set=kind).astype(object))
    return pd.concat(parts)


def _tables(workspace: WorkspaceFolder) -> Iterator[tuple[str, pd.DataFrame]]:
    """Every row that was taken in, handed out, left out or judged on, and no variant."""
    root, base, rounds = workspace.root, workspace.base, workspace.rounds()
    homes = (base.labeled, root / layout.LEDGER, *(r.pool for r in rounds), base.reference)
    for _, table, kind in stored_tables(root, *homes):
        if "parent" not in table:
            yield kind, table
    for round_ in rounds:
        if (left_out := round_.pool / "left-out.parquet").is_file():
            table = pd.read_parquet(left_out)
            yield "pool", table[table["id"] != ""]
    yield from (("pool", table) for table in collected_rows(workspace))
    yield from ((_MUST_PASS, table) for table in must_pass_rows(workspace))
    # A row of a withdrawn batch may have left the pool, and still be in the batch's files.
    known = workspace.resolution()
    for name in sorted(known.withdrawn):
        ids = pd.Series(known.batches[name].ids, dtype="str")
        table = pd.DataFrame({"id": ids, "digest": ids.map(known.digests)})
        if texts := _shown_texts(workspace, name):
            table["text"] = ids.map(texts).astype("str")
        yield "pool", table


def _shown_texts(workspace: WorkspaceFolder, batch: str) -> dict[str, str]:
    if not (path := handoff_path(workspace.handoff, batch)).is_file():
        return {}
    table = read_table(path, expect=("id", "label"))
    id_at, text_at = table.find("id"), table.find("text")
    if id_at is None or text_at is None:
        return {}
    return {unescaped(cells[id_at]): unescaped(cells[text_at]) for cells in table.rows}
