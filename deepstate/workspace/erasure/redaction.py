"""Replace what would confirm a guess at a row: its digests, and the ids that derive from them."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from deepstate.datasets.content import content_ids
from deepstate.datasets.store import write_table
from deepstate.labeling.entries import Entry, decode, encode_redacted
from deepstate.workspace.audit.erasures import (
    erasures,
    own_folders,
    stored_tables,
)
from deepstate.workspace.erasure.targets import Targets
from deepstate.workspace.fingerprints import DERIVED_ID, key_for
from deepstate.workspace.folder import WorkspaceFolder

_DIGEST = re.compile(r"\b[0-9a-f]{32}\b")
# Raw copies are deleted whole, and the words of a vocabulary are no ids.
_PASSED_OVER = ("sources", "model")


class Redaction:
    """A digest becomes its fingerprint, and a derived id a stand-in, wherever either is stored."""

    def __init__(self, workspace: WorkspaceFolder, targets: Targets) -> None:
        self._workspace, self.key = workspace, key_for(workspace.resolution())
        keyed = (e for e in erasures(workspace.ledger.entries()) if e.body.get("key"))
        own = targets.digests.difference(*(entry.body["digests"] for entry in keyed))
        contents = {*own, *targets.rows["content"].dropna()}
        self.fingerprints = sorted((targets.digests - own) | {*map(self.key.fingerprint, contents)})
        self._digests = own | _digests_of_variants(workspace, targets, own)
        named = (found[1] for row in targets.ids() for found in DERIVED_ID.finditer(row))
        self._ids = {*named, *content_ids(own)}

    def text(self, text: str) -> str:
        return _DIGEST.sub(self._digest, DERIVED_ID.sub(self._id, text))

    def files(self) -> Iterator[Path]:
        """The tables, arrays, JSON files and ledger segments that have something to replace."""
        for home in (*own_folders(self._workspace.root), self._workspace.backups):
            for path in sorted(home.rglob("*")):
                kept = path.parent.name in _PASSED_OVER
                if path.is_file() and not kept and self.changes(path, path.suffix):
                    yield path

    def changes(self, path: Path, suffix: str) -> bool:
        if suffix == ".parquet":
            table = pd.read_parquet(path)
            return not self._table(table).equals(table)
        if suffix == ".npz":
            with np.load(path) as arrays:
                return any(
                    self._array(a).tolist() != a.tolist() for a in _texts_in(arrays).values()
                )
        if suffix in (".json", ".jsonl"):
            text = path.read_text("utf-8", "surrogateescape")
            return self.text(text) != text
        return False

    def write(self, source: Path, to: Path) -> None:
        if source.suffix == ".parquet":
            write_table(to, self._table(pd.read_parquet(source)))
        elif source.suffix == ".npz":
            with np.load(source) as stored:
                arrays = {**stored} | {n: self._array(a) for n, a in _texts_in(stored).items()}
            np.savez_compressed(to, allow_pickle=False, **arrays)
        elif source.suffix == ".json":
            to.write_bytes(self.text(source.read_text("utf-8")).encode())
        else:
            to.write_bytes(b"".join(map(self._line, source.read_bytes().splitlines())))

    def body(self, entry: Entry) -> dict[str, Any]:
        return dict(json.loads(self.text(json.dumps(entry.body))))

    def _line(self, line: bytes) -> bytes:
        try:
            entry = decode(line)
        except ValueError:  # A damaged ledger that was set aside.
            return self.text(line.decode(errors="replace")).encode() + b"\n"
        body = self.body(entry)
        return line + b"\n" if body == entry.body else encode_redacted(entry, body)

    def _table(self, stored: pd.DataFrame) -> pd.DataFrame:
        table = stored.copy()
        if "digest" in table and (found := table["digest"].isin(self._digests)).any():
            table.loc[found, "digest"] = table["digest"][found].map(self.key.fingerprint)
        for name in set(map(str, table.select_dtypes("str").columns)) - {"text", "digest"}:
            found = table[name].str.contains("row-", regex=False, na=False)
            if found.any():
                table.loc[found, name] = table[name][found].map(self.text)
        if "seed" in table and "parent" in table:
            # A variant's seed derives from its parent's id.
            table.loc[table["parent"].ne(stored["parent"]) & table["parent"].notna(), "seed"] = 0
        return table

    def _array(self, ids: NDArray[np.str_]) -> NDArray[np.str_]:
        return np.array([self.text(row) for row in ids.tolist()], str)

    def _digest(self, found: re.Match[str]) -> str:
        return self.key.fingerprint(found[0]) if found[0] in self._digests else found[0]

    def _id(self, found: re.Match[str]) -> str:
        return self.key.stand_in(found) if found[1] in self._ids else found[0]


def _texts_in(arrays: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[np.str_]]:
    return {name: a for name, a in arrays.items() if a.dtype.kind == "U" and a.ndim == 1}


def _digests_of_variants(workspace: WorkspaceFolder, targets: Targets, own: set[str]) -> set[str]:
    """Of those that are not yet fingerprints, and that no other row has."""
    ours: set[str] = set()
    others: set[str] = set()
    for _, table, kind in stored_tables(workspace.root) if own else ():
        if "source" in table:
            found = targets.among(table, kind)
            ours.update(table["digest"][found])
            others.update(table["digest"][~found])
    return ours - others - targets.digests
