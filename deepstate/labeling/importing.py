"""Taking a file of labels into the ledger: all of it or none, and only what is new."""

import hashlib
import json
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from deepstate.datasets.readers.formats.tables import Table, read_table
from deepstate.errors import InputError, some
from deepstate.labeling.cells import IdMatcher
from deepstate.labeling.entries import Answer, Channel, user_name
from deepstate.labeling.filled import Reading, read_filled
from deepstate.labeling.ledger import Ledger
from deepstate.labeling.options import LabelingOptions
from deepstate.labeling.resolve import Resolution, deciding_review, resolve
from deepstate.labeling.studio import exports


@dataclass
class Imported:
    """What became of a file's answers.

    `corrected` replaced the same person's earlier answers, `unchanged` were there already, and
    `outdated` have been replaced since they were first imported. `invalid` were left out.
    `counted_as` got the answers in place of the given labeler, having had them from the same file.
    """

    new: int = 0
    corrected: int = 0
    unchanged: int = 0
    outdated: int = 0
    labelers: list[str] = field(default_factory=list)
    invalid: list[str] = field(default_factory=list)
    counted_as: str | None = None


def import_file(
    path: Path,
    ledger: Ledger,
    classes: Sequence[str],
    *,
    labeler: str | None = None,
    options: LabelingOptions | None = None,
    review: bool = False,
    skip_invalid: bool = False,
    again: bool = False,
    encoding: str | None = None,
    sheet: str | None = None,
) -> Imported:
    """Import a filled-in handoff file or an export of Label Studio.

    `labeler` stands in where the file names nobody. `review` makes the answers final. `again`
    takes them even where they were imported before and have been replaced since.
    """
    if not path.is_file():
        raise InputError(f"{path} is not a file. Name the filled-in CSV or xlsx, or an export.")
    known = resolve(ledger.entries(), options)
    if not known.batch_of:
        raise InputError("No rows have been handed out yet. `deepstate run` hands out a batch.")
    classes = [*classes, *(name for name in known.added_classes if name not in classes)]
    raw = path.read_bytes()
    channel, reading = _read(path, raw, IdMatcher(known.batch_of), classes, encoding, sheet)
    if path.read_bytes() != raw:
        raise InputError(f"{path} is still being written. Import it again once it is saved.")
    if reading.problems and not skip_invalid:
        raise InputError(_refusal(path, reading))

    digest = hashlib.sha256(raw).hexdigest()
    with ledger.locked():
        entries = ledger.entries()
        for entry in entries[known.count :]:
            known.add(entry)
        # Two people who agree can return the same bytes, so a file is old only for its senders.
        copies = [entry.body for entry in entries if entry.body.get("sha256") == digest]
        senders = {name for body in copies for name in body.get("labelers", ())}
        summary = Imported(invalid=reading.problems)
        labeler = (labeler or "").strip()
        # Giving a name to a file that came without one must not make two votes of one.
        if labeler and known.labeler(labeler) not in senders and not (again or review):
            summary.counted_as = next((c["assumed"] for c in copies if "assumed" in c), None)
        taken, labelers, assumed = [], set(), None
        for given in reading.answers:
            stated = given.labeler or summary.counted_as or labeler
            name = known.labeler(stated or _unnamed(path, given.id, digest, known, review))
            if not stated and not review and name not in senders:
                assumed = name
            answer = given._replace(labeler=name, review=review)
            current = known.current(answer.id, name)
            labelers.add(name)
            fresh = again or _is_fresh(answer, known, channel, path.name, name in senders)
            repeats = answer.says(current) and not _is_overruled(answer, known)
            if repeats:
                summary.unchanged += 1
            elif not fresh:
                summary.outdated += 1
            elif current is None or current.verdict == "skip":
                summary.new += 1
            else:
                summary.corrected += 1
            # A vote would replace the same person's review, even one that it only repeats.
            if fresh and not (current and current.review and repeats):
                taken.append(answer)
        # A file with nothing new is kept too, so that it is known for old if it comes again.
        summary.labelers = names = sorted(labelers)
        if taken or labelers - senders:
            ledger.record(
                taken,
                channel,
                source=path.name,
                raw=raw,
                suffix=path.suffix,
                labelers=names,
                assumed=assumed,
            )
    return summary


def _is_overruled(answer: Answer, known: Resolution) -> bool:
    """Whether this is a review, and the one that now decides the row says something else."""
    if not answer.review or answer.verdict == "skip":
        return False
    deciding = deciding_review(known.standing(answer.id))
    return deciding is not None and not answer.says(deciding)


def _is_fresh(answer: Answer, known: Resolution, channel: Channel, name: str, seen: bool) -> bool:
    """Whether an answer is news, and not an old one that would undo a later correction."""
    earlier = [a for a in known.answers(answer.id) if a.labeler == answer.labeler]
    if answer.review:
        earlier = [a for a in earlier if a.review]
    if channel == "label_studio":
        return all(str(a.time) < str(answer.time) for a in earlier if a.channel == channel)
    if seen:
        return not earlier
    # Of a file that comes back edited, only the cells that changed are news.
    return not answer.says(next((a for a in reversed(earlier) if a.source == name), None))


def _unnamed(path: Path, row: str, digest: str, known: Resolution, review: bool) -> str:
    """The labeler of an answer for which neither the file nor the command names one."""
    for earlier in known.answers(row):
        if earlier.sha256 == digest and earlier.review == review:
            return earlier.labeler
    if known.needed(row) > 1 and not review:
        raise InputError(
            f"Each row needs answers from {known.needed(row)} people, and {path} does not say "
            "whose these are. Nothing was imported. Pass --labeler NAME, or add a labeler column."
        )
    return user_name()


def _read(
    path: Path,
    raw: bytes,
    ids: IdMatcher,
    classes: Sequence[str],
    encoding: str | None,
    sheet: str | None,
) -> tuple[Channel, Reading]:
    records = _json_records(path, raw)
    try:
        if records is None:
            table = read_table(path, expect=("id", "label"), encoding=encoding, sheet=sheet)
            if table.find("annotation_id") is None or table.find("annotator") is None:
                return "file", read_filled(path, table, ids, classes)
            names = [name.strip().casefold() for name in table.columns]
            cells = (dict(zip(names, row, strict=False)) for row in table.rows)
            found = list(exports.from_flat(zip(cells, table.lines, strict=True)))
        elif any("annotation_id" in record for record in records):
            found = list(exports.from_flat((record, None) for record in records))
        elif all("data" in record for record in records):
            found = list(exports.from_tasks(records))
        else:
            return "file", read_filled(path, _as_table(records), ids, classes)
    except InputError:
        raise
    except (KeyError, TypeError, AttributeError, ValueError, OverflowError) as error:
        raise InputError(
            f"{path} looks like an export of Label Studio, but is not laid out like one "
            f"({error!r}). Export it again as JSON, JSON-MIN or CSV."
        ) from None
    return "label_studio", exports.read_annotations(found, ids, classes)


def _json_records(path: Path, raw: bytes) -> list[dict[str, Any]] | None:
    """The objects in a JSON list, or None for any other file, JSON Lines included."""
    try:
        value = json.loads(raw)
    except (ValueError, RecursionError) as error:
        if path.suffix.lower() == ".json" and "Extra data" not in str(error):
            raise InputError(f"{path} is not whole JSON ({error}). Export it again.") from None
        return None
    if isinstance(value, dict):
        value = value.get("tasks", [value])
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise InputError(f"{path} holds no list of tasks, nor of objects with an id and a label.")
    return value


def _as_table(records: list[dict[str, Any]]) -> Table:
    columns = list(dict.fromkeys(key for record in records for key in record))
    rows = [["" if r.get(key) is None else str(r[key]) for key in columns] for r in records]
    return Table(columns, rows, list(range(1, len(rows) + 1)))


def _refusal(path: Path, reading: Reading) -> str:
    lines = some([f"{path}, {problem}" for problem in reading.problems], 20, "\n")
    lines += (
        "\nNothing was imported. Correct the file and run "
        f"`deepstate labels import {shlex.quote(str(path))}` again"
    )
    lines += ", or add --skip-invalid to take only its good rows." if reading.answers else "."
    if any("is not a class" in problem for problem in reading.problems):
        lines += "\n`deepstate labels add-class NAME` adds a class that is truly new."
    return lines
