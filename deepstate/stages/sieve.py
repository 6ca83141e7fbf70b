"""Which of the rows that were read join the pool."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import pandas as pd

from deepstate.datasets.content import content_keys
from deepstate.datasets.masking import Mask
from deepstate.datasets.problems import Chunk, Problem
from deepstate.datasets.rows import Rows, concat
from deepstate.datasets.store import StoredRows
from deepstate.datasets.windows import overlapping
from deepstate.stages.job import Job
from deepstate.workspace.catalog import places_of, read_parts
from deepstate.workspace.fingerprints import DERIVED_ID, erased_rows, require_keys
from deepstate.workspace.intake import mask_new_rows
from deepstate.workspace.layout import SPLITS, RoundFolder

# A row's id, source and line, and why it was left out.
Dropped = tuple[str, str, int, str]

_REPEAT = "the same content as another pool row"
_LINE = ["id", "digest", "source", "time"]


class Sieve:
    """Masks pool rows, and lets through those whose label would be news and would leak nothing.

    Unless it is `lenient`, new rows that share an id pass, for validation to name them both.
    """

    def __init__(
        self, job: Job[RoundFolder], former_masks: Sequence[Mask], *, lenient: bool
    ) -> None:
        self._ledger = job.curated.known
        require_keys(self._ledger)
        self._mask, self._former_masks = job.settings.data.mask, former_masks
        self._lenient = lenient
        self._digest_of: dict[str, str] = {}
        # That of each pool row, in their order.
        self._digests: list[str] = []
        for part in read_parts(job.where.previous):
            table = StoredRows(job.root / part.pool).table(["id", "digest"])
            self._digest_of.update(zip(table["id"].tolist(), table["digest"].tolist(), strict=True))
            self._digests += table["digest"].tolist()
        self._earlier = set(self._digest_of)
        self._reason_against = dict.fromkeys(self._digest_of.values(), _REPEAT)
        # Also those that the round cannot judge by, since their labels need not be bought again.
        splits = {name: job.curated.split(name) for name in SPLITS}
        for name, rows in splits.items():
            reason = f"already labeled, in the {name} split"
            self._reason_against.update(dict.fromkeys(rows.table["digest"].tolist(), reason))
        given = pd.concat([rows.table for rows in splits.values()]).drop_duplicates("digest")
        self._places = dict(zip(given["digest"], places_of(given), strict=True))
        self._lines = [pd.DataFrame(columns=_LINE, dtype="str")]
        self._held_out = concat([splits["validation"], splits["test"]])
        self._held_keys = set(content_keys(self._held_out.table))
        self._held_groups = {g for g in self._held_out.table.get("group", ()) if pd.notna(g) and g}
        self.problems: list[Problem] = []
        self.dropped: list[Dropped] = []

    def sift(self, unmasked: Iterable[Chunk]) -> Iterator[Rows]:
        for chunk in unmasked:
            self.problems += chunk.problems
            rows = mask_new_rows(chunk.rows, self._mask, self._former_masks, self._is_known)
            rows = self._without_erased(rows)
            times = rows.table.get("time", rows.table.get("end", ""))
            self._lines.append(rows.table.assign(time=times)[_LINE])
            rows = replace(rows, table=rows.table.drop(columns="time", errors="ignore"))
            columns = (rows.table[name].tolist() for name in ("id", "digest", "source", "line"))
            described = zip(*columns, self._leaks(rows), strict=True)
            if kept := [number for number, row in enumerate(described) if self._new(*row)]:
                yield rows.take(kept)

    def lines(self) -> pd.DataFrame:
        """All that was sifted and is, or repeats, a pool `row` or a `given` one.

        `row` is the number or else -1, and `given` the place or else empty.
        """
        lines = pd.concat(self._lines, ignore_index=True)
        numbers = {digest: number for number, digest in enumerate(self._digests)}
        lines["row"] = lines["digest"].map(numbers).fillna(-1).astype(int)
        lines["given"] = lines["digest"].map(self._places).astype("str").fillna("")
        return lines[(lines["row"] >= 0) | (lines["given"] != "")]

    def _is_known(self, table: pd.DataFrame) -> "pd.Series[bool]":
        stored = table["digest"].map(self._reason_against.__contains__)
        handed_out = table["id"].map(self._ledger.digests.get) == table["digest"]
        held_out = content_keys(table).isin(self._held_keys)
        return stored | handed_out | held_out | erased_rows(self._ledger, table)

    def _without_erased(self, rows: Rows) -> Rows:
        erased = erased_rows(self._ledger, rows.table)
        for row, source, line in rows.table[erased][["id", "source", "line"]].to_numpy():
            # An id that derives from the content would confirm a guess at it.
            name = "" if DERIVED_ID.search(row) else row
            self.dropped.append((name, source, line, "erased on request"))
        return rows.take(~erased)

    def _leaks(self, rows: Rows) -> list[str]:
        """For each row, how it would give a validation or test row away; else nothing."""
        leaks = pd.Series("", rows.table.index)
        leaks[content_keys(rows.table).isin(self._held_keys)] = "a copy of a held-out row"
        leaks[overlapping(rows, self._held_out)] = "overlaps a held-out window"
        if "group" in rows.table:
            grouped = rows.table["group"].isin(self._held_groups)
            leaks[grouped] = "in a group that is held out for validation or test"
        return leaks.tolist()

    def _new(self, row: str, digest: str, source: str, line: int, leak: str) -> bool:
        known = self._digest_of.get(row)
        if known == digest:
            return False
        taken = known and (row in self._earlier or self._lenient)
        if taken or self._ledger.digests.get(row, digest) != digest:
            clash = f'the id "{row}" is taken by a row with other content; give this one a new id'
            self.problems.append(Problem(source, line, clash))
            return False
        if reason := self._reason_against.get(digest, leak):
            self.dropped.append((row, source, line, reason))
            return False
        self._digest_of[row], self._reason_against[digest] = digest, _REPEAT
        self._digests.append(digest)
        return True
