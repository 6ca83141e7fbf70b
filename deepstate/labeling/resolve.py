"""From the ledger's entries to labels: the rules of voting, and of when a round goes on."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from functools import reduce
from typing import Literal, NamedTuple

from deepstate.labeling.agreement import Agreement, measure_agreement
from deepstate.labeling.entries import GIVEN, Answer, Entry, answers_in
from deepstate.labeling.options import LabelingOptions, parse_duration

State = Literal["labeled", "pending", "tied", "skipped", "cannot_tell"]
Outcome = tuple[State, str | None]


class Ask(NamedTuple):
    """A batch as it was handed out."""

    round: int
    ids: list[str]
    time: str


class Progress(NamedTuple):
    """How many of a batch's rows are in each state."""

    total: int
    labeled: int
    pending: int
    tied: int
    skipped: int
    cannot_tell: int

    def describe(self) -> str:
        rest = zip(self[2:], ("pending", "tied", "skipped", '"cannot tell"'), strict=True)
        counts = "".join(f", {count:,} {state}" for count, state in rest if count)
        return f"{self.labeled:,} of {self.total:,} rows labeled{counts}"


def deciding_review(standing: Sequence[Answer]) -> Answer | None:
    """The review that overrides the votes and all earlier reviews, if there is one."""
    return next((a for a in reversed(standing) if a.review and a.verdict != "skip"), None)


def decide(standing: Sequence[Answer], needed: int) -> Outcome:
    """The state and label of a row, from the answers that stand, oldest first."""
    if needed == 1 and len(standing) == 1 and standing[0].verdict == "label":
        return "labeled", standing[0].label
    if review := deciding_review(standing):
        return ("labeled", review.label) if review.verdict == "label" else ("cannot_tell", None)
    votes = [answer for answer in standing if not answer.review]
    tally = Counter(answer.label for answer in votes if answer.verdict == "label")
    unsure = sum(answer.verdict == "cannot_tell" for answer in votes)
    if tally.total() + unsure < needed:
        return ("skipped" if len(votes) >= needed else "pending"), None
    for label, count in tally.most_common(1):
        if 2 * count > max(tally.total(), needed):
            return "labeled", label
    return ("cannot_tell" if unsure > tally.total() else "tied"), None


class Resolution:
    """What the entries so far amount to. `add` takes in a further one.

    A row goes by its key: a pool row's id, or `GIVEN` and the id of a row that came labeled.
    Every label is under the name that its class has now.
    """

    def __init__(self, options: LabelingOptions) -> None:
        self.count = 0
        self.batches: dict[str, Ask] = {}
        self.withdrawn: set[str] = set()
        self.added_classes: list[str] = []
        # Every row ever handed out, with its latest batch.
        self.batch_of: dict[str, str] = {}
        # The class that each name from before a rename stands for.
        self.former: dict[str, str] = {}
        self.additions: list[Entry] = []
        # For each pool row that arrived labeled, the key of the added row with its content.
        self.covered: dict[str, str] = {}
        self.erased: set[str] = set()
        self.erased_digests: set[str] = set()
        # The latest entry that put each row up for review.
        self.listed: dict[str, Entry] = {}
        # The number of the last entry that changed the labeled rows or the classes, or 0.
        self.curated = 0
        self._renames: list[Entry] = []
        self._needed = options.answers_per_row
        # For each closed round, the fewest answers that it or a later one was content with.
        self._enough: dict[int, int] = {}
        self._history: dict[str, list[Answer]] = {}
        self._standing: dict[str, list[Answer]] = {}
        self._reopened: set[str] = set()
        self._labelers: dict[str, str] = {}

    def add(self, entry: Entry) -> None:
        body = entry.body
        self.count = entry.number
        if entry.kind == "answers":
            for answer in answers_in(entry):
                self._take(answer, joined="joined" in body)
        elif entry.kind == "ask":
            ask = Ask(body["round"], body["ids"], entry.time)
            self.batches[body["batch"]] = ask
            self.withdrawn.discard(body["batch"])
            self.batch_of.update(dict.fromkeys(ask.ids, body["batch"]))
            self._reopened.difference_update(ask.ids)
        elif entry.kind == "close":
            count, rounds = body["answers_per_row"], range(1, body["round"] + 1)
            self._enough = {n: min(self._enough.get(n, count), count) for n in rounds}
        elif entry.kind == "withdraw":
            self.withdrawn.add(body["batch"])
        elif entry.kind == "reopen":
            self._reopened.update(body["ids"])
            for row in body["ids"]:
                kept = self.standing(row) if body["keep_labels"] else []
                self._standing[row] = [answer for answer in kept if answer.verdict == "label"]
        elif entry.kind == "add_class":
            self.former.pop(body["name"], None)
            self.added_classes = list(dict.fromkeys([*self.added_classes, body["name"]]))
        elif entry.kind == "review":
            self.listed.update(dict.fromkeys(body["ids"], entry))
        elif entry.kind in ("add_rows", "rename", "erase"):
            self._curate(entry)

    def _curate(self, entry: Entry) -> None:
        body, self.curated = entry.body, entry.number
        if entry.kind == "add_rows":
            self.additions.append(entry)
            self.covered |= body["covers"]
        elif entry.kind == "erase":
            self.erased.update(body["ids"])
            self.erased_digests.update(body["digests"])
            for row in body["ids"]:
                self._standing.pop(row, None)
        else:
            names = body["names"]
            self._renames.append(entry)
            self.former = _followed_by(self.former, names)
            for name in names.values():
                self.former.pop(name, None)
            self.added_classes = list(dict.fromkeys(names.get(c, c) for c in self.added_classes))
            for said in (*self._history.values(), *self._standing.values()):
                said[:] = [
                    a._replace(label=names[a.label]) if a.label in names else a for a in said
                ]

    def _take(self, answer: Answer, *, joined: bool) -> None:
        answer = self.renamed(answer)
        self._history.setdefault(answer.id, []).append(answer)
        self._labelers.setdefault(answer.labeler.casefold(), answer.labeler)
        if answer.id in self.erased:
            return
        if self.is_given(answer.id):
            self.curated = answer.entry or 0
        earlier, later = self._standing.get(answer.id, []), []
        if joined:
            # An answer from another clone may be older than some here, and must not undo them.
            later = [a for a in earlier if str(a.time) > str(answer.time)]
            earlier = [a for a in earlier if a not in later]
        self._standing[answer.id] = reduce(_standing_after, later, _standing_after(earlier, answer))

    def is_given(self, row: str) -> bool:
        """Whether this is the key of a row from the first labeled file or from `data add`."""
        return row.startswith(GIVEN) and row not in self.batch_of

    def renames(self, since: int = 0) -> dict[str, str]:
        """The name that each class has now, by its name when the ledger had `since` entries."""
        names: dict[str, str] = {}
        for entry in self._renames:
            if entry.number > since:
                names = _followed_by(names, entry.body["names"])
        return {old: new for old, new in names.items() if old != new}

    def classes(self, first: Sequence[str]) -> list[str]:
        """Today's classes, from those of the first model."""
        names = self.renames()
        return list(dict.fromkeys([*(names.get(c, c) for c in first), *self.added_classes]))

    def accepted(self, classes: Sequence[str]) -> list[str]:
        """What an answer may name: a class, also as files from before a rename call it."""
        return list(dict.fromkeys([*classes, *self.added_classes, *self.former]))

    def renamed(self, answer: Answer) -> Answer:
        """The answer with today's name for its class."""
        label = answer.label
        return answer._replace(label=self.former[label]) if label in self.former else answer

    def labeler(self, name: str) -> str:
        """The name as this person first spelled it, so that "Ana" and "ana " are one vote."""
        name = " ".join(name.split())
        return self._labelers.setdefault(name.casefold(), name)

    def needed(self, row: str) -> int:
        """How many answers the row needs. Raising the setting unsettles no closed round."""
        ask = self.batches.get(self.batch_of.get(row, ""))
        return min(self._needed, self._enough.get(ask.round if ask else 0, self._needed))

    def outcome(self, row: str) -> Outcome:
        """A row that arrived labeled waits for nobody. Its label is stored with the added rows."""
        standing = self._standing.get(row)
        outcome: Outcome = decide(standing, self.needed(row)) if standing else ("pending", None)
        return ("labeled", None) if outcome[1] is None and row in self.covered else outcome

    def outcome_after(self, row: str, answers: Iterable[Answer]) -> Outcome:
        """What these further answers to the row would make of it."""
        return decide(reduce(_standing_after, answers, self.standing(row)), self.needed(row))

    def state(self, row: str) -> State:
        return self.outcome(row)[0]

    def answers(self, row: str) -> list[Answer]:
        """Every answer that the row ever got, oldest first, with those since replaced."""
        return list(self._history.get(row, ()))

    def standing(self, row: str) -> list[Answer]:
        """The answers to the row that count now."""
        return list(self._standing.get(row, ()))

    def current(self, row: str, labeler: str) -> Answer | None:
        """This person's latest answer to the row, if it still counts."""
        return next((a for a in reversed(self.standing(row)) if a.labeler == labeler), None)

    @property
    def labels(self) -> dict[str, str]:
        """The label of each resolved pool row, by id. It is worked out anew each time."""
        bought = (row for row in self._standing if not self.is_given(row))
        return {row: label for row in bought if (label := self.outcome(row)[1]) is not None}

    @property
    def corrections(self) -> dict[str, str | None]:
        """The label that a review gave each given row, by its key. None is "cannot tell"."""
        given = (said for row, said in self._standing.items() if self.is_given(row))
        return {review.id: review.label for review in map(deciding_review, given) if review}

    @property
    def taught(self) -> dict[str, str]:
        """Differs whenever there is something new to train on. Without curation it is `labels`."""
        return self.labels | ({"": str(self.curated)} if self.curated else {})

    def awaits_review(self, row: str) -> bool:
        """Whether the row was put up for review, and has had none since."""
        if row not in self.listed or row in self.erased:
            return False
        review = deciding_review(self.standing(row))
        return review is None or (review.entry or 0) < self.listed[row].number

    def review_note(self, row: str) -> str:
        """Why the row was put up for review."""
        body = self.listed[row].body
        return str(body["notes"].get(row) or body["reason"])

    @property
    def under_review(self) -> list[str]:
        return [row for row in self.listed if self.awaits_review(row)]

    @property
    def asked(self) -> set[str]:
        """The rows that must not be picked again."""
        out = {row for row, batch in self.batch_of.items() if batch not in self.withdrawn}
        out.update(row for row, said in self._standing.items() if said)
        out -= {row for row in self._reopened if self.state(row) == "pending"}
        return {row for row in (*out, *self.covered, *self.erased) if not self.is_given(row)}

    @property
    def newest_batch(self) -> str | None:
        live = [name for name in self.batches if name not in self.withdrawn]
        return max(reversed(live), key=lambda name: self.batches[name].round, default=None)

    @property
    def ties(self) -> list[str]:
        """The rows that wait for a review."""
        several = (row for row, said in self._standing.items() if len(said) > 1)
        return [row for row in several if self.state(row) == "tied"]

    @property
    def agreement(self) -> Agreement | None:
        return measure_agreement(
            {a.labeler: a.label for a in said if a.label is not None and not a.review}
            for said in self._standing.values()
            if len(said) > 1
        )

    def rows(self, batch: str | None = None) -> list[str]:
        """The ids of a batch, or of every batch that was not withdrawn and every row answered."""
        if batch is not None:
            ids = self.batches[batch].ids if batch in self.batches else []
            return [row for row in ids if row not in self.erased]
        return [
            row
            for row, name in self.batch_of.items()
            if row not in self.erased and (name not in self.withdrawn or self._standing.get(row))
        ]

    def pending(self, batch: str | None = None) -> list[str]:
        """The rows that still lack answers."""
        return [row for row in self.rows(batch) if self.state(row) == "pending"]

    def progress(self, batch: str | None = None) -> Progress:
        counts: Counter[str] = Counter(map(self.state, self.rows(batch)))
        return Progress(counts.total(), *(counts[state] for state in Progress._fields[1:]))

    def may_proceed(
        self, batch: str, options: LabelingOptions, now: datetime | None = None
    ) -> str | None:
        """Why the batch's round may go on, or None while it must wait."""
        if batch not in self.batches:
            return None
        progress = self.progress(batch)
        share = f"{progress.labeled:,} of {progress.total:,} rows are labeled"
        if progress.labeled >= options.proceed_share * progress.total - 1e-9:
            return share
        if not progress.pending:
            return f"every row has its answers, and {share}"
        # With no label at all, going on would only pile up batches that nobody works on.
        if options.deadline and progress.labeled:
            handed_out = datetime.fromisoformat(self.batches[batch].time)
            if (now or datetime.now(UTC)).astimezone(UTC) - handed_out >= parse_duration(
                options.deadline
            ):
                return f"the deadline of {options.deadline} has passed, and {share}"
        return None


def _standing_after(standing: list[Answer], answer: Answer) -> list[Answer]:
    # A review leaves its author's vote in place, for agreement; a vote replaces both.
    kept = [a for a in standing if a.labeler != answer.labeler or (answer.review and not a.review)]
    return kept if answer.verdict == "undo" else [*kept, answer]


def _followed_by(first: Mapping[str, str], then: Mapping[str, str]) -> dict[str, str]:
    return {**then, **{old: then.get(new, new) for old, new in first.items()}}


def resolve(entries: Iterable[Entry], options: LabelingOptions | None = None) -> Resolution:
    resolution = Resolution(options or LabelingOptions())
    for entry in entries:
        resolution.add(entry)
    return resolution
