"""Take in the labeled rows, and each round's new pool rows."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

import pandas as pd

from deepstate._files import file_hash, write_json
from deepstate.datasets.options import DataOptions
from deepstate.datasets.problems import Chunk, Problem, stop_on
from deepstate.datasets.readers.read import read_rows
from deepstate.datasets.rows import Rows, concat
from deepstate.datasets.schema import Schema, describe
from deepstate.datasets.store import StoredRows, write_rows, write_table
from deepstate.errors import DeepStateError, InputError, some
from deepstate.labeling.entries import GIVEN
from deepstate.stages.job import Job
from deepstate.workspace.catalog import read_parts
from deepstate.workspace.fingerprints import DERIVED_ID, erased_content, require_keys
from deepstate.workspace.layout import SPLITS, Base, Round
from deepstate.workspace.records import Sources
from deepstate.workspace.settings import Settings
from deepstate.workspace.sources import collected_path

log = logging.getLogger(__name__)

LEFT_OUT = "left-out.parquet"


def read_labeled(settings: Settings) -> tuple[Rows, Schema, list[Problem]]:
    """The labeled rows, with the user's own validation and test files if there are any."""
    problems: list[Problem] = []

    def read(path: str, like: Schema | None) -> Rows:
        # `labels_path` goes with the main file only.
        options = settings.data.model_copy(update={"labels_path": None} if like else {})
        chunks = list(read_rows(Path(path).expanduser(), options, labeled=True, like=like))
        problems.extend(problem for chunk in chunks for problem in chunk.problems)
        return concat([chunk.rows for chunk in chunks])

    rows = read(str(settings.labeled.path), None)
    own = {"validation": settings.split.validation_path, "test": settings.split.test_path}
    for split, path in own.items():
        if path and len(rows):
            more = read(path, describe(rows)).assign(split=split)
            if more.table["id"].isin(rows.table["id"]).any():
                more = more.assign(id=f"{split}:" + more.table["id"])
            rows = concat([rows, more])
    if settings.data.bad_rows == "stop" or not len(rows):
        stop_on(problems)
    if not len(rows):
        raise InputError(f"{settings.labeled.path} has no rows. Check the path.")
    return rows, describe(rows), problems


def ingest_labeled(job: Job[Base]) -> None:
    rows, schema, problems = read_labeled(job.settings)
    known = job.workspace.resolution()
    require_keys(known)
    erased = (GIVEN + rows.table["id"]).isin(known.erased) | erased_content(known, rows.table)
    rows = rows.take(~erased)
    write_rows(job.where.labeled, rows.kind, [rows])
    write_json(job.where.schema, schema.to_json())
    _record_left_out(job.where.labeled, problems, [])
    log.info("  %s %s rows, %d classes", f"{len(rows):,}", rows.kind, len(schema.classes))


def ingest_pool(job: Job[Round]) -> None:
    files = {job.root / name: h for name, h in Sources.read(job.where.sources).files.items()}
    sieve = _Sieve(job)
    if files:
        sieve.recall()
    count = write_rows(job.where.pool, job.schema().kind, sieve.sift(_read_pool(job, list(files))))
    if changed := [path for path, digest in files.items() if file_hash(path) != digest]:
        raise DeepStateError(
            f"{some(changed)} changed after {job.where} listed it. Run `deepstate run` again."
        )
    if job.settings.data.bad_rows == "stop":
        stop_on(sieve.problems)
    _record_left_out(job.where.pool, sieve.problems, sieve.dropped)
    reasons = Counter(reason for _, _, _, reason in sieve.dropped)
    left_out = "".join(f"; {n:,} left out: {reason}" for reason, n in reasons.items())
    log.info("  %s new rows%s", f"{count:,}", left_out)


def _read_pool(job: Job[Round], files: list[Path]) -> Iterator[Chunk]:
    """The user's files as the settings say, then those of a server as it wrote them."""
    settings, collected = job.settings, collected_path(job.workspace)
    ours = [file for file in files if file.parent == collected]
    read = partial(read_rows, labeled=False, like=job.schema(), shard_rows=settings.pool.shard_rows)
    if theirs := [file for file in files if file.parent != collected]:
        yield from read(
            job.root / Path(settings.pool.path).expanduser(), settings.data, files=theirs
        )
    if ours:
        kept = settings.data.model_dump(include={"mask", "max_text_length", "max_steps"})
        options = DataOptions(text_column="text", values_key="x", channels_first=False, **kept)
        yield from read(collected, options, files=ours)


class _Sieve:
    """Lets through the pool rows whose label would be news, and would leak nothing."""

    def __init__(self, job: Job[Round]) -> None:
        self._job = job
        self._ledger = job.curated.known
        self._digest_of: dict[str, str] = {}
        self._earlier: set[str] = set()
        self._reason_against: dict[str, str] = {}
        self._held_groups: set[str] = set()
        self.problems: list[Problem] = []
        self.dropped: list[tuple[str, str, int, str]] = []

    def recall(self) -> None:
        job = self._job
        require_keys(self._ledger)
        for part in read_parts(job.where.previous):
            table = StoredRows(job.root / part.pool).table(["id", "digest"])
            self._digest_of.update(zip(table["id"].tolist(), table["digest"].tolist(), strict=True))
        self._earlier = set(self._digest_of)
        self._reason_against = dict.fromkeys(self._digest_of.values(), _REPEAT)
        for split in SPLITS:
            table = job.split(split).table
            reason = f"already labeled, in the {split} split"
            self._reason_against.update(dict.fromkeys(table["digest"].tolist(), reason))
            if split != "train" and "group" in table:
                self._held_groups.update(filter(None, table["group"].dropna()))

    def sift(self, chunks: Iterable[Chunk]) -> Iterator[Rows]:
        for chunk in chunks:
            self.problems += chunk.problems
            rows = self._without_erased(chunk.rows)
            table = rows.table
            groups = table["group"].tolist() if "group" in table else [None] * len(table)
            columns = (table[name].tolist() for name in ("id", "digest", "source", "line"))
            kept = [
                n for n, row in enumerate(zip(*columns, groups, strict=True)) if self._new(*row)
            ]
            if kept:
                yield rows.take(kept)

    def _without_erased(self, rows: Rows) -> Rows:
        table = rows.table
        erased = table["id"].isin(self._ledger.erased) | erased_content(self._ledger, table)
        for row, source, line in table[erased][["id", "source", "line"]].itertuples(index=False):
            # An id that derives from the content would confirm a guess at it.
            name = "" if DERIVED_ID.search(row) else row
            self.dropped.append((name, source, line, "erased on request"))
        return rows.take(~erased)

    def _new(self, row: str, digest: str, source: str, line: int, group: str | None) -> bool:
        known = self._digest_of.get(row)
        if known == digest:
            return False
        # A clash among the new rows is for validation to report, with both rows.
        taken = known and (row in self._earlier or self._job.settings.data.bad_rows != "stop")
        if taken or self._ledger.digests.get(row, digest) != digest:
            clash = f'the id "{row}" is taken by a row with other content; give this one a new id'
            self.problems.append(Problem(source, line, clash))
            return False
        reason = self._reason_against.get(digest)
        if group in self._held_groups:
            reason = "in a group that is held out for validation or test"
        if reason:
            self.dropped.append((row, source, line, reason))
            return False
        self._digest_of[row], self._reason_against[digest] = digest, _REPEAT
        return True


_REPEAT = "the same content as another pool row"


def _record_left_out(
    folder: Path, problems: list[Problem], dropped: list[tuple[str, str, int, str]]
) -> None:
    if problems:
        log.warning("%d rows were set aside: %s", len(problems), some(problems, 5, "; "))
    lines = [("", problem.source, problem.line, problem.reason) for problem in problems] + dropped
    write_table(folder / LEFT_OUT, pd.DataFrame(lines, columns=["id", "source", "line", "reason"]))
