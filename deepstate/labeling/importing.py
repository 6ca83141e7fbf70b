"""Taking a file of labels into the ledger: all of it or none, and only what is new."""

import hashlib
import json
import logging
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from deepstate.datasets.readers.formats.tables import Table, read_table
from deepstate.errors import InputError, some
from deepstate.labeling.cells import IdMatcher
from deepstate.labeling.entries import Answer, Channel, user_name
from deepstate.labeling.filled import Answerable, Reading, Stored, read_filled
from deepstate.labeling.ledger import Ledger
from deepstate.labeling.options import LabelingOptions
from deepstate.labeling.resolve import Resolution, resolve
from deepstate.labeling.studio import exports

log = logging.getLogger(__name__)


@dataclass
class Imported:
    """What became of a file's answers.

    `corrected` replaced the same person's earlier answers, `unchanged` were there already, and
    `outdated` have been replaced since they were first imported. `invalid` were left out.
    `counted_as` got the answers in place of the given labeler, having had them from the same file.
    `unsettled` are the rows that had a label, and now have none. `erased` lines were passed over.
    `shared` ids were taken for a pool row's, though a row that came labeled has them too.
    """

    new: int = 0
    corrected: int = 0
    unchanged: int = 0
    outdated: int = 0
    labelers: list[str] = field(default_factory=list)
    invalid: list[str] = field(default_factory=list)
    counted_as: str | None = None
    unsettled: list[str] = field(default_factory=list)
    erased: int = 0
    shared: list[str] = field(default_factory=list)


class _Delivery(NamedTuple):
    """Answers that have been read, and how they are to be taken."""

    path: Path
    raw: bytes
    channel: Channel
    reading: Reading
    labeler: str
    review: bool
    reason: str
    skip_invalid: bool = False
    again: bool = False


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
    reason: str = "",
    stored: Stored | None = None,
) -> Imported:
    """Import a filled-in handoff file or an export of Label Studio.

    `labeler` stands in where the file names nobody. `review` makes the answers final. `again`
    takes them even where they were imported before and have been replaced since.
    """
    if not path.is_file():
        raise InputError(f"{path} is not a file. Name the filled-in CSV or xlsx, or an export.")
    stored = stored or Stored()
    rows = _answerable(ledger, options, stored, review)
    raw = path.read_bytes()
    classes = list(dict.fromkeys([*classes, *rows.known.added_classes]))
    control = options.label_studio.control if options else None
    channel, reading = _read(path, raw, rows, classes, encoding, sheet, control)
    if path.read_bytes() != raw:
        raise InputError(f"{path} is still being written. Import it again once it is saved.")
    if reading.problems and not skip_invalid:
        raise InputError(_refusal(path, reading))
    name = (labeler or "").strip()
    delivery = _Delivery(path, raw, channel, reading, name, review, reason, skip_invalid, again)
    return _take(delivery, ledger, rows.known, stored)


def import_labels(
    labels: Sequence[tuple[str, str, str]],
    ledger: Ledger,
    classes: Sequence[str],
    *,
    labeler: str | None,
    options: LabelingOptions,
    review: bool,
    reason: str,
    stored: Stored,
) -> Imported:
    """Import rows of id, label and text. Unlike a file, they are never older than what is known."""
    rows, path = _answerable(ledger, options, stored, review), Path("Workspace.label")
    table = Table(["id", "label", "text"], [*map(list, labels)], [*range(1, len(labels) + 1)])
    reading = read_filled(path, table, rows, classes)
    if reading.problems:
        lines = (problem.removeprefix("line ").partition(": ") for problem in reading.problems)
        named = [f"{labels[int(line) - 1][0]}: {what}" for line, _, what in lines]
        raise InputError(some(named, 20, "\n") + "\nNothing was recorded.")
    reading.answers = [answer._replace(line=None) for answer in reading.answers]
    delivery = _Delivery(path, b"", "python", reading, (labeler or "").strip(), review, reason)
    return _take(delivery, ledger, rows.known, stored)


def _answerable(
    ledger: Ledger, options: LabelingOptions | None, stored: Stored, review: bool
) -> Answerable:
    entries = ledger.entries()
    known = resolve(entries, options)
    if not known.batch_of and not stored.given:
        raise InputError("No rows have been handed out yet. `deepstate run` hands out a batch.")
    return Answerable(known, entries, stored, review=review)


def _take(delivery: _Delivery, ledger: Ledger, known: Resolution, stored: Stored) -> Imported:
    path, raw, channel, reading, labeler, review = delivery[:6]
    digest = hashlib.sha256(raw).hexdigest()
    summary = Imported(invalid=[*reading.problems], erased=reading.erased, shared=reading.shared)
    with ledger.locked():
        entries = ledger.entries()
        known.catch_up(entries)
        known.merge_names(reading.aliases)
        # Two people who agree can return the same bytes, so a file is old only for its senders.
        copies = [entry.body for entry in entries if entry.body.get("sha256") == digest]
        senders = {known.labeler(name) for body in copies for name in body.get("labelers", ())}
        # Giving a name to a file that came without one must not make two votes of one.
        if labeler and known.labeler(labeler) not in senders and not (delivery.again or review):
            summary.counted_as = next((c["assumed"] for c in copies if "assumed" in c), None)
        taken: dict[str, list[Answer]] = {}
        labelers, assumed, strangers = set(), None, []
        # A cell that was left as it was exported must not undo a later correction.
        exported = stored.as_exported(path.name) if review else {}
        for given in (known.renamed(a) for a in reading.answers if a.id not in known.erased):
            stated = given.labeler or summary.counted_as or labeler
            name = known.labeler(stated or _unnamed(path, given.id, digest, known, review))
            answer = given._replace(labeler=name, review=review)
            untouched = answer.id in exported and exported[answer.id] == answer.label
            fresh = not untouched and _is_fresh(answer, known, channel, path.name, name in senders)
            fresh = fresh or delivery.again
            if fresh and not stated and _passes_for_a_second_person(answer, known):
                strangers.append(answer)
                continue
            if not stated and not review and name not in senders:
                assumed = name
            labelers.add(name)
            if _count(summary, answer, known, stored, fresh=fresh, channel=channel):
                taken.setdefault(answer.id, []).append(answer)
        ties = [_tie(answer, known) for answer in strangers]
        if ties and not delivery.skip_invalid:
            raise InputError(_refusal_of_ties(path, ties, strangers, known))
        summary.invalid += ties
        summary.unsettled = [
            row
            for row, answers in taken.items()
            if (known.outcome(row).label or stored.given.get(row))
            and known.outcome_after(row, answers).label is None
            and any(answer.verdict != "skip" or not answer.review for answer in answers)
            and any(answer.labeler not in known.distrusted for answer in answers)
        ]
        summary.labelers = sorted(labelers)
        # A file with nothing new is kept too, so that it is known for old if it comes again.
        if taken or reading.aliases or (raw and labelers - senders):
            ledger.record(
                [answer for answers in taken.values() for answer in answers],
                channel,
                source=path.name,
                raw=raw or None,
                suffix=path.suffix,
                labelers=summary.labelers,
                assumed=assumed,
                aliases=reading.aliases,
                reason=delivery.reason,
                keep_raw=not (known.erased if channel == "label_studio" else reading.erased),
            )
    if aside := sorted(labelers.intersection(known.distrusted)):
        log.warning(
            "The answers of %s are on record, but do not count until `deepstate labels trust`.",
            some(aside),
        )
    return summary


def _count(
    summary: Imported,
    answer: Answer,
    known: Resolution,
    stored: Stored,
    *,
    fresh: bool,
    channel: Channel,
) -> bool:
    """Count an answer in the summary, and say whether it is to be recorded."""
    if known.leaves_to_others(answer) or _only_restates(answer, known, stored):
        summary.unchanged += 1
        return False
    current = known.current(answer.id, answer.labeler)
    repeats = answer.says(current) and not _is_overruled(answer, known)
    is_given = answer.id in stored.given and answer.verdict != "skip"
    if repeats or (is_given and stored.given[answer.id] == answer.label):
        summary.unchanged += 1
    elif not fresh:
        summary.outdated += 1
    elif is_given or (answer.review and known.outcome(answer.id).label not in (None, answer.label)):
        summary.corrected += 1
    elif current is None or current.verdict == "skip":
        summary.new += 1
    else:
        summary.corrected += 1
    if not repeats or (answer.review and known.awaits_review(answer.id)):
        return fresh
    if current and current.review:
        # A vote would replace the same person's review, even one that it only repeats.
        return False
    return fresh and (channel != "python" or known.awaits_second_opinion(answer.id))


def _only_restates(answer: Answer, known: Resolution, stored: Stored) -> bool:
    """Whether this is a review of a label that nobody doubts, as an export's untouched cell is."""
    row = answer.id
    if not answer.review or answer.label is None or known.awaits_review(row):
        return False
    if row in stored.given:
        return stored.given[row] == answer.label
    votes = {vote.label for vote in known.standing(row)}
    settled = known.review(row) is not None or votes == {answer.label}
    return settled and known.state(row) == "labeled" and known.outcome(row).label == answer.label


def _passes_for_a_second_person(answer: Answer, known: Resolution) -> bool:
    """Whether the answer would be a further vote, and one that takes the row's label away."""
    row = answer.id
    if answer.review or known.current(row, answer.labeler) or known.outcome(row).label is None:
        return False
    return known.outcome_after(row, [answer]).label is None


def _tie(answer: Answer, known: Resolution) -> str:
    place = f"line {answer.line}: " if answer.line else ""
    people = some([a.labeler for a in known.standing(answer.id)])
    label = known.outcome(answer.id).label
    return (
        f'{place}row "{answer.id}" is "{label}" by {people}, and "{answer.label}" makes it a tie.'
    )


def _refusal_of_ties(path: Path, ties: list[str], answers: list[Answer], known: Resolution) -> str:
    earlier = shlex.quote(known.standing(answers[0].id)[0].labeler)
    return some([f"{path}, {tie}" for tie in ties], 20, "\n") + (
        "\nNothing was imported. Without a name these answers count as a second person's, and a "
        f"tie leaves training. To correct the labels, add --review, or --labeler {earlier} if "
        "they are that person's own. If they are a second opinion, add --labeler with its name."
    )


def _is_overruled(answer: Answer, known: Resolution) -> bool:
    """Whether this is a review, and the one that now decides the row says something else."""
    if not answer.review or answer.verdict == "skip":
        return False
    deciding = known.review(answer.id)
    return deciding is not None and not answer.says(deciding)


def _is_fresh(answer: Answer, known: Resolution, channel: Channel, name: str, seen: bool) -> bool:
    """Whether an answer is news, and not an old one that would undo a later correction."""
    if channel == "python":
        return True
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
    rows: Answerable,
    classes: Sequence[str],
    encoding: str | None,
    sheet: str | None,
    control: str | None,
) -> tuple[Channel, Reading]:
    records = _json_records(path, raw)
    texts: dict[int | None, str] = {}
    try:
        if records is None or (records and not any(map(_is_studios, records))):
            table = read_table(path, expect=("id", "label"), encoding=encoding, sheet=sheet)
            if table.find("annotation_id") is None or table.find("annotator") is None:
                return "file", read_filled(path, table, rows, classes)
            names = [name.strip().casefold() for name in table.columns]
            cells = [dict(zip(names, row, strict=False)) for row in table.rows]
            lines = list(zip(cells, table.lines, strict=True))
            found = list(exports.from_flat(lines))
            texts = {line: record.get("text", "") for record, line in lines}
        elif any("annotation_id" in record for record in records):
            found = list(exports.from_flat((record, None) for record in records))
        else:
            found = list(exports.from_tasks(records))
    except InputError:
        raise
    except (KeyError, TypeError, AttributeError, ValueError, OverflowError) as error:
        raise InputError(
            f"{path} looks like an export of Label Studio, but is not laid out like one "
            f"({error!r}). Export it again as JSON, JSON-MIN or CSV."
        ) from None
    ids, accepted = IdMatcher(rows.known.batch_of), rows.known.accepted(classes)
    control = exports.answered_control(found, accepted, control)
    reading = exports.read_annotations(found, ids, accepted, control, rows.known)
    # A project of people's own making may show another text, such as a translation.
    slips = {a: rows.content.swap(a.id, texts.get(a.line, "")) for a in reading.answers}
    reading.answers = [answer for answer, slip in slips.items() if not slip]
    reading.problems += [f"line {answer.line}: {slip}" for answer, slip in slips.items() if slip]
    reading.slipped = len(slips) - len(reading.answers)
    return "label_studio", reading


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


def _is_studios(record: dict[str, Any]) -> bool:
    """Other tools have a key "data" too, with the text itself in it."""
    return "annotation_id" in record or isinstance(record.get("data"), dict)


def _refusal(path: Path, reading: Reading) -> str:
    lines = some([f"{path}, {problem}" for problem in reading.problems], 20, "\n")
    if reading.slipped:
        return lines + (
            "\nNothing was imported. The ids have slipped against the rows, as they do when one "
            "column is sorted alone, so labels would land on the wrong rows. Undo the sorting, or "
            "give each row its id again from the file that was handed out."
        )
    lines += (
        "\nNothing was imported. Correct the file and run "
        f"`deepstate labels import {shlex.quote(str(path))}` again"
    )
    lines += ", or add --skip-invalid to take only its good rows." if reading.answers else "."
    if any("is not a class" in problem for problem in reading.problems):
        lines += "\n`deepstate labels add-class NAME` adds a class that is truly new."
    return lines
