"""Take in the labeled rows, and each round's new pool rows."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import pandas as pd

from deepstate._files import file_hash, write_json
from deepstate.datasets.content import mask_rows
from deepstate.datasets.dialects import Dialect, Dialects
from deepstate.datasets.problems import Chunk, Problem, stop_on
from deepstate.datasets.readers.read import read_rows
from deepstate.datasets.rows import Rows, concat
from deepstate.datasets.schema import Schema, describe
from deepstate.datasets.store import write_rows, write_table
from deepstate.errors import DeepStateError, InputError, some
from deepstate.labeling.entries import GIVEN
from deepstate.stages.counting import new_occurrences
from deepstate.stages.job import Job
from deepstate.stages.sieve import Dropped, Sieve
from deepstate.workspace import intake, notices
from deepstate.workspace.catalog import read_occurrences
from deepstate.workspace.fingerprints import DERIVED_ID, erased_rows, require_keys
from deepstate.workspace.layout import Base, RoundFolder
from deepstate.workspace.records import Sources
from deepstate.workspace.settings import Settings
from deepstate.workspace.sources import collected_path

log = logging.getLogger(__name__)

LEFT_OUT = "left-out.parquet"


def read_labeled(
    settings: Settings, dialects: Dialects, mask: Callable[[Rows], Rows] | None = None
) -> tuple[Rows, list[Problem]]:
    """The labeled rows, with the user's own validation and test files if there are any.

    `mask` takes the place of plain masking by the settings.
    """
    problems: list[Problem] = []

    def read(path: str, like: Schema | None) -> Rows:
        # `labels_path` goes with the main file only.
        options = settings.data.model_copy(update={"labels_path": None} if like else {})
        [chunk] = read_rows(
            Path(path).expanduser(),
            intake.unmasked(options),
            labeled=True,
            like=like,
            classes=settings.model.classes or (),
            dialects=intake.of_labeled(dialects, path),
        )
        problems.extend(chunk.problems)
        return mask(chunk.rows) if mask else mask_rows(chunk.rows, options.mask)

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
    return rows, problems


def ingest_labeled(job: Job[Base]) -> None:
    settings, known = job.settings, job.workspace.resolution()
    require_keys(known)

    def in_ledger(table: pd.DataFrame) -> "pd.Series[bool]":
        derived = table["id"].str.fullmatch(DERIVED_ID.pattern)
        answered = (GIVEN + table["id"]).isin([*known.labels])
        return erased_rows(known, table, GIVEN) | (derived & answered)

    def mask(raw: Rows) -> Rows:
        masks = intake.former_masks(job.root)
        return intake.mask_new_rows(raw, settings.data.mask, masks, in_ledger)

    rows, problems = read_labeled(settings, intake.stored_dialects(job.root, settings), mask)
    schema = describe(rows)
    rows = rows.take(~erased_rows(known, rows.table, GIVEN))
    write_rows(job.where.labeled, rows.kind, [rows])
    write_json(job.where.schema, schema.to_json())
    _record_left_out(job.where.labeled, problems, [])
    log.info("  %s %s rows, %d classes", f"{len(rows):,}", rows.kind, len(schema.classes))


@dataclass(frozen=True)
class Intake:
    """What came of reading sources: the `count` of new rows, and what later rounds must know."""

    count: int
    occurrences: pd.DataFrame
    problems: list[Problem] = field(default_factory=list)
    dropped: list[Dropped] = field(default_factory=list)
    keys: list[int] = field(default_factory=list)


def take_in(job: Job[RoundFolder], sources: Sources, dialects: Dialects, folder: Path) -> Intake:
    """Store the rows that are new to the job's round in a folder."""
    settings, kind = job.settings, job.schema().kind
    if not sources.files:
        return Intake(write_rows(folder, kind, []), read_occurrences([]))
    # Nobody is there to correct a row, or it lies in a database that is not theirs to change.
    lenient = settings.data.bad_rows != "stop" or sources.unattended or bool(settings.pool.query)
    sieve = Sieve(job, intake.former_masks(job.root, job.where.previous), lenient=lenient)
    keys: list[int] = []
    chunks = _read_sources(job, sources, intake.of_pool(dialects, settings), keys)
    count = write_rows(folder, kind, sieve.sift(chunks))
    if not lenient:
        stop_on(sieve.problems)
    occurrences = new_occurrences(job, sources, sieve.lines())
    return Intake(count, occurrences, sieve.problems, sieve.dropped, keys)


def ingest_pool(job: Job[RoundFolder]) -> None:
    round_, settings, sources = job.where, job.settings, Sources.read(job.where.sources)
    dialects = intake.stored_dialects(job.root, settings, round_.previous)
    taken = take_in(job, sources, dialects, round_.pool)
    problems, masks = taken.problems, intake.former_masks(job.root, round_.previous)
    write_table(round_.occurrences, taken.occurrences)
    _record_left_out(round_.pool, problems, taken.dropped)
    intake.pass_on(round_, dialects, [*masks, settings.data.mask], taken.keys)
    if problems:
        listed = job.workspace.relative(round_.pool / LEFT_OUT)
        message = f"{len(problems):,} bad pool rows were set aside in {round_}. See {listed}."
        notices.post(job.workspace, "rows_set_aside", message)
    reasons = Counter(reason for _, _, _, reason in taken.dropped)
    left_out = "".join(f"; {n:,} left out: {reason}" for reason, n in reasons.items())
    log.info("  %s new rows%s", f"{taken.count:,}", left_out)


def _read_sources(
    job: Job[RoundFolder], sources: Sources, dialects: dict[str, Dialect], keys: list[int]
) -> Iterator[Chunk]:
    """The round's rows, unmasked: the user's as the settings say, then a server's as it wrote them.

    Those of a database add their `keys`.
    """
    settings, collected = job.settings, collected_path(job.workspace)
    files = {job.root / n: digest for n, digest in sources.files.items() if n != intake.DATABASE}
    read = partial(read_rows, labeled=False, like=job.schema(), shard_rows=settings.pool.shard_rows)
    theirs = [file for file in files if file.parent != collected]
    if theirs or intake.DATABASE in sources.files:
        with intake.pool_on_disk(job.root, settings, job.where.earlier) as (path, new_keys):
            keys += new_keys
            options = intake.unmasked(settings.data)
            yield from read(path, options, files=theirs or [path], dialects=dialects)
    if ours := [file for file in files if file.parent == collected]:
        yield from read(collected, intake.for_collected(settings.data), files=ours)
    if changed := [path for path, digest in files.items() if file_hash(path) != digest]:
        raise DeepStateError(
            f"{some(changed)} changed after {job.where} listed it. Run `deepstate run` again."
        )


def _record_left_out(folder: Path, problems: list[Problem], dropped: list[Dropped]) -> None:
    if problems:
        log.warning("%d rows were set aside: %s", len(problems), some(problems, 5, "; "))
    lines = [("", problem.source, problem.line, problem.reason) for problem in problems] + dropped
    write_table(folder / LEFT_OUT, pd.DataFrame(lines, columns=["id", "source", "line", "reason"]))
