"""Taking a file of labels into the ledger: all of it or none, and only what is new."""

import hashlib
import json
import logging
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from deepstate.datasets.readers.formats.tables import Table, read_table
from deepstate.errors import InputError, some
from deepstate.labeling.entries import Answer, Channel, user_name
from deepstate.labeling.filled import Answerable, Reading, Stored, read_filled
from deepstate.labeling.ledger import Ledger
from deepstate.labeling.options import LabelingOptions
from deepstate.labeling.resolve import Resolution, resolve
from deepstate.labeling.studio.exports import read_export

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

    def remarks(self) -> Iterator[str]:
        """What was not taken as the sender may expect."""
        if self.counted_as:
            yield (
                "The same file was imported without a name, so its answers count as those of "
                f"{self.counted_as}. If a second person gave the same answers, "
                "`deepstate labels import --again --labeler NAME` adds them."
            )
        if self.outdated:
            yield (
                f"{self.outdated:,} of the answers were imported before and have since been "
                "replaced or reopened, so they were left out. `deepstate labels import --again` "
                "takes them."
            )
        if self.erased:
            yield f"{self.erased:,} lines of erased rows were passed over."
        if self.shared:
            yield (
                "A pool row and a row that came labeled share each of these ids: "
                f'{some(self.shared)}. The pool row was taken. For the other, write "labeled:" '
                "before its id."
            )


@dataclass
class Importer:
    """Takes one file of answers into the ledger, or one table of them from Python.

    `labeler` stands in where the answers name nobody. `review` makes them final. `again` takes
    them even where they were imported before and have been replaced since.
    """

    ledger: Ledger
    classes: Sequence[str]
    options: LabelingOptions = field(default_factory=LabelingOptions)
    stored: Stored = field(default_factory=Stored)
    labeler: str | None = None
    review: bool = False
    reason: str = ""
    skip_invalid: bool = False
    again: bool = False
    encoding: str | None = None
    sheet: str | None = None

    def __post_init__(self) -> None:
        entries = self.ledger.entries()
        self.known = resolve(entries, self.options)
        self.rows = Answerable(self.known, entries, self.stored, review=self.review)
        self.classes = list(dict.fromkeys([*self.classes, *self.known.added_classes]))

    def take_file(self, path: Path) -> Imported:
        """Import a filled-in handoff file, or an export of a labeling tool."""
        if not path.is_file():
            raise InputError(f"{path} is not a file. Name the filled-in CSV or xlsx, or an export.")
        self._require_rows()
        raw = path.read_bytes()
        channel, reading = self._read(path, raw)
        if path.read_bytes() != raw:
            raise InputError(f"{path} is still being written. Import it again once it is saved.")
        if reading.problems and not self.skip_invalid:
            raise InputError(_refusal(path, reading))
        return self._take(reading, channel, path, raw)

    def take_labels(self, labels: list[list[str]]) -> Imported:
        """Import rows of id, label and text. Unlike a file, they are never out of date."""
        self._require_rows()
        path = Path("Workspace.label")
        table = Table(["id", "label", "text"], labels, [*range(1, len(labels) + 1)])
        reading = read_filled(path, table, self.rows, self.classes)
        if reading.problems:
            lines = (problem.removeprefix("line ").partition(": ") for problem in reading.problems)
            named = [f"{labels[int(line) - 1][0]}: {what}" for line, _, what in lines]
            raise InputError(some(named, 20, "\n") + "\nNothing was recorded.")
        reading.answers = [answer._replace(line=None) for answer in reading.answers]
        return self._take(reading, "python", path, b"")

    def _require_rows(self) -> None:
        if not self.known.batch_of and not self.stored.given:
            raise InputError("No rows have been handed out yet. `deepstate run` hands out a batch.")

    def _read(self, path: Path, raw: bytes) -> tuple[Channel, Reading]:
        found: Table | list[dict[str, Any]] | None = _json_records(path, raw)
        if found is None:
            columns = ("id", "label")
            found = read_table(path, expect=columns, encoding=self.encoding, sheet=self.sheet)
            if found.find("annotation_id") is None or found.find("annotator") is None:
                return "file", read_filled(path, found, self.rows, self.classes)
        control = self.options.label_studio.control
        return "label_studio", read_export(path, found, self.rows, self.classes, control)

    def _take(self, reading: Reading, channel: Channel, path: Path, raw: bytes) -> Imported:
        known, review, labeler = self.known, self.review, (self.labeler or "").strip()
        digest = hashlib.sha256(raw).hexdigest()
        done = Imported(invalid=[*reading.problems], erased=reading.erased, shared=reading.shared)
        with self.ledger.locked():
            entries = self.ledger.entries()
            known.catch_up(entries)
            known.merge_names(reading.aliases)
            # Two people who agree can return the same bytes, so a file is old only for its senders.
            copies = [entry.body for entry in entries if entry.body.get("sha256") == digest]
            senders = {known.labeler(name) for body in copies for name in body.get("labelers", ())}
            # Giving a name to a file that came without one must not make two votes of one.
            if labeler and known.labeler(labeler) not in senders and not (self.again or review):
                done.counted_as = next((c["assumed"] for c in copies if "assumed" in c), None)
            taken: dict[str, list[Answer]] = {}
            labelers, assumed, strangers = set(), None, []
            # A cell that was left as it was exported must not undo a later correction.
            exported = self.stored.as_exported(path.name) if review else {}
            for given in (known.renamed(a) for a in reading.answers if a.id not in known.erased):
                stated = given.labeler or done.counted_as or labeler
                name = known.labeler(stated or self._unnamed(path, given.id, digest))
                answer = given._replace(labeler=name, review=review)
                untouched = answer.id in exported and exported[answer.id] == answer.label
                is_news = _is_fresh(answer, known, channel, path.name, name in senders)
                fresh = self.again or (is_news and not untouched)
                if fresh and not stated and _passes_for_a_second_person(answer, known):
                    strangers.append(answer)
                    continue
                if not stated and not review and name not in senders:
                    assumed = name
                labelers.add(name)
                if self._count(done, answer, channel, fresh=fresh):
                    taken.setdefault(answer.id, []).append(answer)
            ties = [_tie(answer, known) for answer in strangers]
            if ties and not self.skip_invalid:
                raise InputError(_refusal_of_ties(path, ties, strangers, known))
            done.invalid += ties
            done.unsettled = [row for row, own in taken.items() if self._unsettles(row, own)]
            done.labelers = sorted(labelers)
            # A file with nothing new is kept too, so that it is known for old if it comes again.
            if taken or reading.aliases or (raw and labelers - senders):
                self.ledger.record(
                    [answer for answers in taken.values() for answer in answers],
                    channel,
                    source=path.name,
                    raw=raw or None,
                    suffix=path.suffix,
                    labelers=done.labelers,
                    assumed=assumed,
                    aliases=reading.aliases,
                    reason=self.reason,
                    keep_raw=not (known.erased if channel == "label_studio" else reading.erased),
                )
        if aside := sorted(labelers.intersection(known.distrusted)):
            log.warning(
                "The answers of %s are on record, but do not count until `deepstate labels trust`.",
                some(aside),
            )
        return done

    def _count(self, done: Imported, answer: Answer, channel: Channel, *, fresh: bool) -> bool:
        """Count an answer in the summary, and say whether it is to be recorded."""
        known, given, row = self.known, self.stored.given, answer.id
        if known.leaves_to_others(answer) or self._only_restates(answer):
            done.unchanged += 1
            return False
        current = known.current(row, answer.labeler)
        repeats = answer.says(current) and not _is_overruled(answer, known)
        is_given = row in given and answer.verdict != "skip"
        if repeats or (is_given and given[row] == answer.label):
            done.unchanged += 1
        elif not fresh:
            done.outdated += 1
        elif is_given or (answer.review and known.outcome(row).label not in (None, answer.label)):
            done.corrected += 1
        elif current is None or current.verdict == "skip":
            done.new += 1
        else:
            done.corrected += 1
        if not repeats or (answer.review and known.awaits_review(row)):
            return fresh
        if current and current.review:
            # A vote would replace the same person's review, even one that it only repeats.
            return False
        return fresh and (channel != "python" or known.awaits_second_opinion(row))

    def _only_restates(self, answer: Answer) -> bool:
        """Whether it is a review of a label that nobody doubts, as an export's untouched cell."""
        known, row, label = self.known, answer.id, answer.label
        if not answer.review or label is None or known.awaits_review(row):
            return False
        if row in self.stored.given:
            return self.stored.given[row] == label
        votes = {vote.label for vote in known.standing(row)}
        settled = known.review(row) is not None or votes == {label}
        return settled and known.state(row) == "labeled" and known.outcome(row).label == label

    def _unsettles(self, row: str, answers: list[Answer]) -> bool:
        """Whether the row has a label, and these answers take it away."""
        return (
            bool(self.known.outcome(row).label or self.stored.given.get(row))
            and self.known.outcome_after(row, answers).label is None
            and any(answer.verdict != "skip" or not answer.review for answer in answers)
            and any(answer.labeler not in self.known.distrusted for answer in answers)
        )

    def _unnamed(self, path: Path, row: str, digest: str) -> str:
        """The labeler of an answer for which neither the file nor the command names one."""
        for earlier in self.known.answers(row):
            if earlier.sha256 == digest and earlier.review == self.review:
                return earlier.labeler
        if (needed := self.known.needed(row)) > 1 and not self.review:
            raise InputError(
                f"Each row needs answers from {needed} people, and {path} does not say whose "
                "these are. Nothing was imported. Pass --labeler NAME, or add a labeler column."
            )
        return user_name()


def import_file(path: Path, ledger: Ledger, classes: Sequence[str], **terms: Any) -> Imported:
    """`terms` are further fields of `Importer`."""
    return Importer(ledger, classes, **terms).take_file(path)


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


def _json_records(path: Path, raw: bytes) -> list[dict[str, Any]] | None:
    """Those of a JSON export of Label Studio. None for any other file, JSON Lines included."""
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
    # Other tools have a key "data" too, with the text itself in it.
    fitting = ("annotation_id" in item or isinstance(item.get("data"), dict) for item in value)
    return value if not value or any(fitting) else None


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
